"""A sweep's configurations: each is one version, with one choice of modules and variables."""

import csv
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import product
from math import prod
from typing import NamedTuple

from coherence.errors import InputError

MAX_CONFIGURATIONS = 200
UNSET = "unset"
_VERSION = r"[0-9]+(?:\.[0-9]+)*(?:[_+-]?[a-z][\w.+-]*)?"
_ENTRY = re.compile(
    rf"(?:(?:[a-z]+[/-]?)?({_VERSION}):)?(?:(?:rocm|cuda)[/-]?|v)?({_VERSION})",
    re.IGNORECASE | re.ASCII,
)
_MODULE = re.compile(r"\w[\w.+@-]*(/\w[\w.+@-]*)+", re.ASCII)
_CPE = re.compile(r"[2-9][0-9]\.[0-9]{2}\b")  # year and month
# The HIP major that Cray MPICH's GPU library links, by range of programming environments.
_CRAY_HIP = [("22.12", "23.12", "5"), ("24.03", "25.09", "6"), ("26.03", "26.03", "7")]


class Pair(NamedTuple):
    """An empty part stands for the site's default."""

    cpe: str = ""
    version: str = ""


class Configuration(NamedTuple):
    name: str  # of its files
    cpe: str
    version: str
    settings: list[str]  # NAME=VALUE, or a bare NAME to unset
    modules: tuple[str, ...] = ()  # NAME/VERSION, loaded after the profile's


def parse_pairs(texts: Sequence[str]) -> list[Pair]:
    text = re.sub(r"\s*:\s*", ":", " ".join(texts))
    text = re.sub(r"\b(rocm|cuda|cpe)\s+", r"\1/", text, flags=re.IGNORECASE)
    pairs = []
    for word in re.findall(r"[^\s,;]+", text):
        if not (match := _ENTRY.fullmatch(word)):
            raise InputError(
                f"{word!r} is not a version. Write 6.2.4, or 24.11:6.2.4 for a programming "
                "environment and its ROCm, with commas between them."
            )
        pairs.append(Pair(*match.groups("")))
    if texts and not pairs:
        raise InputError("the list of versions is empty. Write, for instance, --rocm 6.2.4,6.4.1")
    return list(dict.fromkeys(pairs)) or [Pair()]


def parse_variables(texts: Sequence[str]) -> dict[str, list[str]]:
    variables: dict[str, list[str]] = {}
    for text in texts:
        name, _, rest = (part.strip() for part in text.partition("="))
        values = [value.strip() for value in next(csv.reader([rest], skipinitialspace=True), [])]
        if not (re.fullmatch(r"[A-Z]\w*", name, re.ASCII) and values and all(values)):
            raise InputError(
                f"--sweep {text!r}: write a variable in capitals and its values, as in "
                f"HSA_XNACK=0,1. The value `{UNSET}` removes the variable."
            )
        variables[name] = list(dict.fromkeys(variables.get(name, []) + values))
    return variables


def parse_modules(texts: Sequence[str]) -> list[list[str]]:
    """The full names to try, for each module. A bare version is of the module before it."""
    modules: dict[str, list[str]] = {}
    for text in texts:
        name = ""
        for word in re.findall(r"[^\s,;]+", re.sub(r"\s*=\s*", "/", text)) or [text]:
            full = word if "/" in word or not name else f"{name}/{word}"
            if not _MODULE.fullmatch(full):
                raise InputError(
                    f"--module {text!r}: write a module and its versions, as in "
                    "cray-mpich=8.1.31,9.0.1"
                )
            name = full.rpartition("/")[0]
            if name.lower() in ("rocm", "cuda"):
                raise InputError(f"sweep {name} with --{name.lower()}, not with --module.")
            modules.setdefault(name, []).append(full)
    return [list(dict.fromkeys(names)) for names in modules.values()]


def configurations(
    backend: str,
    pairs: list[Pair],
    variables: dict[str, list[str]],
    modules: Sequence[list[str]] = (),
) -> list[Configuration]:
    if (count := len(pairs) * prod(map(len, [*modules, *variables.values()]))) > MAX_CONFIGURATIONS:
        raise InputError(
            f"this sweep has {count} configurations; the limit is {MAX_CONFIGURATIONS}. Split it."
        )
    found = []
    for number, (cpe, version) in enumerate(pairs, 1):
        # A file's name can reach a report, and simulated results never carry a ROCm version.
        stem = f"{'rocm' if backend == 'hip' else backend}-{version or 'default'}"
        stem = f"sim-{number}" if backend == "sim" else stem + (cpe and f"-cpe-{cpe}")
        for loaded, values in product(product(*modules), product(*variables.values())):
            chosen = list(zip(variables, values, strict=True))
            versions = ("=".join(module.rsplit("/", 1)) for module in loaded)
            name = "+".join([stem, *versions, *(f"{key}={value}" for key, value in chosen)])
            settings = [key if value == UNSET else f"{key}={value}" for key, value in chosen]
            found.append(Configuration(_file_name(name), cpe, version, settings, loaded))
    return found


def _file_name(name: str) -> str:
    plain = re.sub(r"[^\w.+=-]", "_", name, flags=re.ASCII)[:150]
    return plain if plain == name else f"{plain}-{sha256(name.encode()).hexdigest()[:8]}"


def cray_warnings(pairs: list[Pair], backend: str = "hip") -> Iterator[str]:
    """Warns of pairs that are likely to fail on the node, before the job waits in the queue."""
    well_formed = []
    for pair in pairs:
        if mistake := _misplaced_cpe(pair, backend):
            yield mistake
        else:
            well_formed.append(pair)
    if backend == "hip":
        yield from _mismatched_pairs(well_formed)


def _misplaced_cpe(pair: Pair, backend: str) -> str:
    cpe, version = pair
    if cpe and not _CPE.match(cpe):
        if _CPE.match(version):
            return f"{cpe}:{version} looks reversed. The CPE comes first: {version}:{cpe}"
        return f"{cpe} in {cpe}:{version} is not a CPE. A CPE is a year and a month, such as 25.09"
    if backend == "hip" and _CPE.match(version):  # NVIDIA numbers its SDK as a CPE is numbered
        return f"{version} looks like a CPE, not a ROCm. Join the two by a colon: {version}:ROCM"
    return ""


def _mismatched_pairs(pairs: list[Pair]) -> Iterator[str]:
    if len({pair.version.split(".")[0] for pair in pairs if not pair.cpe}) > 1:
        yield (
            "the default Cray MPICH works with only one major version of ROCm. "
            "Give each ROCm its programming environment, as in 24.11:6.2.4,26.03:7.0.2"
        )
    for (cpe, version), (first, last, major) in product(pairs, _CRAY_HIP):
        if first <= cpe <= last and version.split(".")[0] != major:
            yield f"the Cray MPICH of CPE {cpe} is built for ROCm {major}, not for {version}."
