"""A pattern in a few lines of HIP or CUDA, made from the steps that a result has stored."""

import re
from difflib import SequenceMatcher

from coherence.report.hazards.remedies import Remedy, culprit

MOST_LINES = 8
# The stored steps leave out sizes and types. These are the common ones, with them put back.
_BUFFER = r"(\w+(?:\[\d+:\d+\])?)"
_SPELLED = [
    (rf"(\w+Memset)\({_BUFFER}\)", r"\1(\2, value, bytes)"),
    (rf"(\w+MemsetAsync)\({_BUFFER}, (\w+)\)", r"\1(\2, value, bytes, \3)"),
    (rf"(hip|cuda)Memcpy\({_BUFFER}, {_BUFFER}\)", r"\1Memcpy(\2, \3, bytes, \1MemcpyDefault)"),
    (
        rf"(hip|cuda)MemcpyAsync\({_BUFFER}, {_BUFFER}, (\w+)\)",
        r"\1MemcpyAsync(\2, \3, bytes, \1MemcpyDefault, \4)",
    ),
    (r"(\w+StreamWaitEvent)\((\w+, \w+)\)", r"\1(\2, 0)"),
    (r"kernel\((\w+), (.*)\)", r"kernel<<<grid, block, 0, \1>>>(\2)"),
    (rf"host_read\({_BUFFER}\)", r"memcpy(on_the_cpu, \1, bytes)"),
    (rf"host_write\({_BUFFER}\)", r"memcpy(\1, on_the_cpu, bytes)"),
    (r"MPI_Wait\((\w+)\)", r"MPI_Wait(&\1, MPI_STATUS_IGNORE)"),
    (r"(MPI_I\w+)\((.*), (request\d+)(, peer in .*)?\)", r"\1(\2, ..., &\3)"),
    (r"(MPI_\w+)\((\w[^()]*?)(, peer in .*)?\)", r"\1(\2, ...)"),
]


def snippet(remedy: Remedy) -> list[str]:
    """From the earlier call to the later one. What the fix adds stands between, as a comment."""
    row = remedy.example
    pair = culprit(row)
    first, last = sorted((pair.first, pair.second)) if pair else (1, len(row.steps))
    missing = _missing(row.steps, remedy.fixed.steps) if remedy.fixed else {}
    lines = []
    for number, step in enumerate(row.steps[first - 1 : last], first):
        if added := missing.get(number):
            lines.append(f"// missing: {' '.join(map(_code, added))}")
        lines.append(_code(step))
    if len(lines) <= MOST_LINES:
        return lines
    half = MOST_LINES // 2
    return [*lines[:half], "// ...", *lines[-half:]]


def _missing(steps: list[str], fixed: list[str]) -> dict[int, list[str]]:
    """By the number of the step that they must precede.

    Moving a wait up, as a fix does with MPI_Wait, may show as moving the steps before it down.
    """
    if sorted(steps) == sorted(fixed):
        pairs = enumerate(zip(steps, fixed, strict=True), 1)
        return next(({number: [ours]} for number, (theirs, ours) in pairs if ours != theirs), {})
    changes = SequenceMatcher(None, steps, fixed, autojunk=False).get_opcodes()
    return {at + 1: fixed[start:stop] for tag, at, _, start, stop in changes if tag == "insert"}


def _code(step: str) -> str:
    if thread := re.fullmatch(r"(thread \d+): (.*)", step):
        return f"/* {thread[1]} */ {_call(thread[2])}"
    if remark := re.fullmatch(r"(\w+\([^()]*\)) (.*)", step):
        return f"{_call(remark[1])}  // {remark[2]}"
    return _call(step)


def _call(step: str) -> str:
    for shape, spelled in _SPELLED:
        if match := re.fullmatch(shape, step):
            step = match.expand(spelled)
            break
    if not re.fullmatch(r"[\w<>, ]+\(.*\)", step):
        return step
    step = re.sub(r"\b(read|write)=", r"/*\1s*/ ", re.sub(r"\bnull\b", "0", step))
    step = re.sub(r"^(hip|cuda)(.*)\bper_thread\b", r"\1\2\1StreamPerThread", step)
    return re.sub(r"\[(\d+):\d+\]", r" + \1", step).replace(" + 0", "") + ";"
