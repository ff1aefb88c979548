"""A pattern in a few lines of HIP or CUDA."""

import re
from collections.abc import Iterable

from coherence.results.schema import ConflictResult, Result

MOST_LINES = 8


def snippet(test: Result, conflict: ConflictResult | None) -> list[str]:
    """From the earlier call to the later one, with a comment where a wait is missing."""
    first, last = sorted((conflict.first, conflict.second)) if conflict else (1, len(test.steps))
    while first > 1 and any(step.branch for step in test.step_facts[first - 1 : first]):
        first -= 1  # back to the launch of its graph
    code = [step.code for step in test.step_facts] or test.steps
    waits = {edit.before for edit in test.edits}
    lines = []
    for number, line in enumerate(code[first - 1 : last], first):
        if number in waits and number > first:
            lines.append("// the fix goes here")
        lines.append(line)
    half = MOST_LINES // 2
    return lines if len(lines) <= MOST_LINES else [*lines[:half], "// ...", *lines[-half:]]


def declarations(test: Result, lines: Iterable[str]) -> list[str]:
    """The lines of the test's `setup` for the buffers, streams and events that these lines name."""
    code = "\n".join(lines)
    names = ((line, re.escape(line.partition(": ")[0])) for line in test.setup)
    return [line for line, name in names if re.search(rf"(?<!\w){name}(?!\w)", code)]
