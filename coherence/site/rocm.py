"""Which ROCm release a HIP library belongs to. HIP's own number does not say."""

import ctypes
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from coherence.errors import InputError
from coherence.site.libraries import suffix

_LAST_SHARED_NUMBER = (7, 2)  # up to here, HIP and ROCm share their major and minor numbers


def hip_version(number: int) -> tuple[int, int, int]:
    """The major, the minor and the build in what hipRuntimeGetVersion gives."""
    return number // 10**7, number // 10**5 % 100, number % 10**5


def release(library: str, number: int) -> str | None:
    """Such as "6.2.4"; None if no file that belongs to this library names the release."""
    hip = hip_version(number)[:2]
    for candidate in _candidate_versions(Path(library)):
        found = re.match(r"(\d+)\.(\d+)\.\d+", candidate)
        if found and (hip > _LAST_SHARED_NUMBER or hip == (int(found[1]), int(found[2]))):
            return found[0]
    return None


def _candidate_versions(library: Path) -> Iterator[str]:
    """The most reliable come first. Modules and variables such as ROCM_PATH are not trusted."""
    if found := re.match(r"(\d+)\.(\d+)\.(\d+)(\d\d)(\d\d)\b", suffix(str(library))):
        major, minor, *coded = map(int, found.groups())
        if coded[:2] == [major, minor]:  # else the last part is a build number
            yield ".".join(map(str, coded))
    prefix = library.parent.parent
    for record in prefix.glob("conda-meta/hip-runtime-amd-*.json"):
        yield record.name.removeprefix("hip-runtime-amd-")
    with suppress(OSError):
        yield (prefix / ".info" / "version").read_text(errors="replace").strip()
    for core in sorted(library.parent.glob("librocm-core.so*"))[:1]:
        parts = [ctypes.c_uint() for _ in range(3)]
        with suppress(OSError, AttributeError):
            if not ctypes.CDLL(str(core)).getROCmVersion(*map(ctypes.byref, parts)):
                yield ".".join(str(part.value) for part in parts)


def parse_version(text: str) -> str:
    """The number in what was given to --expect-rocm."""
    shape = r"(?:rocm[/ -]*|v)?([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?:-[0-9]+|\.)?"
    if not (found := re.fullmatch(shape, text.strip(), re.IGNORECASE)):
        raise InputError(f"--expect-rocm {text!r} is not a ROCm version. Write 6.2.4 or 6.2.")
    return ".".join(str(int(part)) for part in found[1].split("."))


def meets(version: str, expected: str) -> bool:
    """6.2.4 meets 6.2.4, 6.2 and 6."""
    return f"{version}.".startswith(f"{expected}.")
