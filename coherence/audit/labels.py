"""Reads the label of a Kokkos or YAKL kernel from the line that launches it.

The recorder does not ask the framework. That needs a Kokkos tool, and Kokkos may add fences for a
tool, which would hide the race."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

# The second group is missing if the first argument is anything but one plain string.
LAUNCH = re.compile(r'\bparallel_(for|reduce|scan|outer)\s*\((?:\s*"([^"\\\n]+)"\s*,)?')


def labels_in(path: Path, built: Mapping[int, int]) -> dict[int, str]:
    """`built` has the wanted lines, each with the time of its build. A newer file may differ."""
    try:
        changed, text = int(path.stat().st_mtime), path.read_text(errors="replace")
    except OSError:
        return {}
    found: dict[int, list[str | None]] = defaultdict(list)
    for launch in LAUNCH.finditer(text):
        found[text.count("\n", 0, launch.start()) + 1].append(launch[2])
    return {
        line: label
        for line, (label, *others) in found.items()
        if label and not others and changed <= built.get(line, -1)
    }
