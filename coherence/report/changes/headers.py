"""Names columns by what tells them apart."""

import re
from collections.abc import Sequence


def without_shared_parts(names: Sequence[str]) -> list[str]:
    """For a sentence: "CUDA 13.0, UCX 1.15.0" becomes "UCX 1.15.0"."""
    return _split(names, ", ")[1]


def shared_prefix(names: Sequence[str]) -> tuple[str, list[str]]:
    """For a table, which shows "CUDA 13.0, UCX" once, and "1.15.0" over the column."""
    prefix, rests = _split(names, " ")
    return prefix.rstrip(","), rests


def next_release(old: str, new: str) -> bool:
    """Only a patch number that goes up by one leaves no room for a release in between."""
    before, after = (re.fullmatch(r"(.*\d\.\d+\.)(\d{1,9})", name) for name in (old, new))
    return bool(before and after and (before[1], int(before[2]) + 1) == (after[1], int(after[2])))


def _split(names: Sequence[str], separator: str) -> tuple[str, list[str]]:
    """Each name keeps at least its last part."""
    parts = [name.split(separator) for name in names]
    shared = 0
    while len(parts) > 1 and all(
        shared + 1 < len(own) and own[shared] == parts[0][shared] for own in parts
    ):
        shared += 1
    prefix = separator.join(parts[0][:shared]) if shared else ""
    return prefix, [separator.join(own[shared:]) for own in parts]
