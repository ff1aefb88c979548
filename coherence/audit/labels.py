"""Reads the label of a Kokkos or YAKL kernel from the line that launches it.

The recorder does not ask the framework. That needs a Kokkos tool, and Kokkos may add fences for a
tool, which would hide the race."""

import re
from collections import defaultdict
from collections.abc import Container

# The second group is missing if the first argument is anything but one plain string.
LAUNCH = re.compile(r'\bparallel_(for|reduce|scan|outer)\s*\((?:\s*"([^"\\\n]+)"\s*,)?')


def labels_in(text: str, wanted: Container[int]) -> dict[int, str]:
    found: dict[int, list[str | None]] = defaultdict(list)
    for launch in LAUNCH.finditer(text):
        found[text.count("\n", 0, launch.start()) + 1].append(launch[2])
    return {
        line: label
        for line, (label, *others) in found.items()
        if label and not others and line in wanted
    }
