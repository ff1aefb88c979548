"""What tells one stack from another, and the order of versions."""

import re
from typing import NamedTuple

from coherence.results.schema import Run, Stack
from coherence.results.variables import comparable

# These differ between the steps of one job, or between the ranks of one step.
_VOLATILE = re.compile(
    r".*(_VISIBLE_DEVICES|_DEVICE_ORDINAL|PATH|_DIR|JOB_?ID|_RANK)|(SLURM|FLUX|PALS|PMIX?)_.*"
)
_BEFORE_RELEASE = {"dev", "alpha", "beta", "pre", "rc"}


class Facet(NamedTuple):
    """One thing that can differ. They sort with the best name for a column first."""

    rank: int
    name: str

    def says(self, value: str | None) -> str:
        if self.rank == VARIABLE:
            return f"{self.name} unset" if value is None else f"{self.name}={value}"
        if self.rank == RUNTIME:
            return value or "unknown runtime"
        return f"no {self.name}" if value is None else f"{self.name} {value}".strip()


RUNTIME, COMPONENT, VARIABLE, SETTING, MODULE = range(5)
Facets = dict[Facet, str]
Version = tuple[tuple[int, int, str], ...]
QUIRK = Facet(SETTING, "quirk")


def is_volatile(variable: str) -> bool:
    return bool(_VOLATILE.fullmatch(variable))


def stack_facets(stack: Stack) -> Facets:
    number = stack.version or ("of unknown release" if stack.runtime == "ROCm" else "")
    found = {Facet(RUNTIME, "runtime"): f"{stack.runtime} {number}".strip()}
    found |= {Facet(COMPONENT, name): part.version for name, part in stack.components.items()}
    found |= {
        Facet(VARIABLE, name): comparable(name, value)
        for name, value in stack.environment.items()
        if not is_volatile(name)
    }
    for module in stack.modules:
        name, _, version = module.rpartition("/") if "/" in module else (module, "", "")
        found[Facet(MODULE, f"module {name}")] = version
    return found


def facets(run: Run) -> Facets:
    found = stack_facets(run.stack)
    found[Facet(SETTING, "back end")] = run.backend + (" (simulated)" if run.simulated else "")
    found[Facet(SETTING, "delays")] = "on" if run.gates else "off"
    if run.emulated:
        found[Facet(SETTING, "emulator")] = "rocjitsu"
    if run.quirks:
        found[QUIRK] = " + ".join(sorted(run.quirks))
    if run.placements:
        found[Facet(SETTING, "GPU")] = " + ".join(sorted({at.arch for at in run.placements}))
    return found


def differences(ours: Facets, theirs: Facets) -> list[str]:
    """Such as "UCX 1.15.0 -> 1.16.0"."""
    words = []
    for facet in sorted(ours.keys() | theirs.keys()):
        before, after = ours.get(facet), theirs.get(facet)
        if before != after:
            short = before and after and facet.rank != RUNTIME
            words.append(f"{facet.says(before)} -> {after if short else facet.says(after)}")
    return words


def release(stack: Stack) -> str:
    """Where ROCm's own number is unknown, HIP's is the best guide to its place in a series."""
    hip = stack.components.get("HIP")
    return stack.version or (hip.version if hip else "")


def version_key(text: str) -> Version:
    """6.4 < 6.10.0rc1 < 6.10.0 < 6.10.0.1, also inside a longer name."""
    parts = [
        (3, int(word), "") if word.isdecimal() else (0 if word in _BEFORE_RELEASE else 2, 0, word)
        for word in re.findall(r"\d{1,18}|[^\W\d_]+", text.lower())
    ]
    return (*parts, (1, 0, ""))
