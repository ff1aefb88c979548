"""Names what a row does, from its stored steps: "hipMemset, then MPI_Send, with no wait"."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from coherence.results.schema import ConflictResult, Result

# The steps that are no call of a library, by how their stored text begins.
_DEEDS = {
    "kernel(": "a kernel",
    "host_read(": "a CPU read",
    "host_write(": "a CPU write",
    "next_rank_reads_by_ipc(": "the next rank's read through IPC",
    "allocate(": "a new allocation",
    "the CPU sets a flag": "a running kernel's read",
    "the CPU polls": "the CPU's poll of a flag",
}
_STEP = re.compile(r"(?:thread (\d+): |(in the graph: ))?(([^(]*)\(?([^)]*).*)", re.DOTALL)
_STREAM = re.compile(r"\b(?:stream\d+|branch\d+|null|per.thread)\b")
_WAIT = re.compile(r"Synchronize|Query|WaitEvent|MPI_(Wait|Test|Win_flush|Barrier)")
_ACCESSES = re.compile(r"step \d+ \(.*?\) (\w+)s (\w+).*, and step \d+ \(.*\) (\w+)s it")


class Step(NamedTuple):
    name: str  # the call, or else words such as "a kernel"
    stream: str
    thread: str
    in_graph: bool

    @property
    def definite(self) -> str:
        return re.sub("^a ", "the ", self.name)


@lru_cache(maxsize=4096)
def parse(text: str) -> Step:
    match = _STEP.fullmatch(text)
    assert match  # every part of it is optional
    thread, in_graph, rest, call, arguments = match.groups("")
    name = next((deed for start, deed in _DEEDS.items() if rest.startswith(start)), call)
    stream = _STREAM.search(arguments)
    blocking = "null" if re.fullmatch(r"(hip|cuda)Mem(set|cpy)(2D|Peer)?", call) else ""
    return Step(name, stream[0] if stream else blocking, thread, bool(in_graph))


def step(steps: Sequence[str], number: int) -> Step | None:
    """Steps count from 1."""
    return parse(steps[number - 1]) if 0 < number <= len(steps) else None


def capital(text: str) -> str:
    """A call's name keeps its spelling."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+[ ,:']", text) else text


def telling(conflicts: Iterable[ConflictResult]) -> ConflictResult | None:
    """The first race that did not prove harmless; else what went wrong, or was put to the test."""

    def rank(one: ConflictResult) -> tuple[int, ...]:
        tried, wrong = bool(one.gated.trials), bool(one.gated.wrong)
        return (1, not wrong, not tried) if one.ordered else (0, tried and not wrong, one.second)

    return min(conflicts, key=rank, default=None)


def pattern(row: Result) -> str:
    """Empty if the row stores neither steps nor a description."""
    conflict = telling(row.conflicts)
    first = conflict and step(row.steps, conflict.first)
    second = conflict and step(row.steps, conflict.second)
    # A mistake that no wait mends, such as a stale cache, is not between two steps.
    if not (conflict and first and second) or (conflict.ordered and not row.ordered):
        return row.doc.split(". ")[0].rstrip(".") or _sequence(row.steps)
    between = _waits(row, conflict)
    earlier = first.name + (" in a graph" if first.in_graph else "")
    later = second.name + _place(first, second)
    accesses = _ACCESSES.match(conflict.text)
    if accesses and (accesses[1], accesses[3]) == ("read", "write"):
        later += " that overwrites its input"
    if conflict.ordered:
        return capital(", ".join([earlier, *between[:2], f"then {later}"]))
    lack = _in_vain(between[-1], row) if between else "with no wait"
    return capital(f"{earlier}, then {later}, {lack}")


def memory(rows: Iterable[Result]) -> str:
    """Such as " (device or pinned memory)": one pattern may be safe on one kind alone."""
    kinds = list(dict.fromkeys(filter(None, map(_memory, rows))))
    listed = " or ".join(filter(None, [", ".join(kinds[:-1]), *kinds[-1:]]))
    return f" ({listed} memory)" if kinds else ""


def delayed(row: Result) -> str:
    """What the kit held back to force the race."""
    conflict = telling(row.conflicts)
    first = conflict and step(row.steps, conflict.first)
    if first and first.name.startswith("MPI_"):
        return "the other rank"
    return "one thread" if first and first.thread and not first.stream else "the GPU"


def _waits(row: Result, conflict: ConflictResult) -> list[str]:
    """The synchronizing calls between its two steps."""
    if conflict.rule.startswith("a lock"):
        return ["a lock"]
    between = map(parse, row.steps[conflict.first : conflict.second - 1])
    return list(dict.fromkeys(one.name for one in between if _WAIT.search(one.name)))


def _in_vain(wait: str, row: Result) -> str:
    """Where the fix is the very same call, the one that is there waits for something else."""
    for call, other in (("Stream", "stream"), ("Device", "GPU"), ("MPI_Wait", "request")):
        if call in wait and f"{wait}(" in row.advice:
            return f"with {wait} only for another {other}"
    return f"with {wait}, which does not cover it"


def _place(first: Step, second: Step) -> str:
    if first.thread and second.thread and first.thread != second.thread:
        return " on another thread"
    if not first.stream or not second.stream:
        return ""
    if first.in_graph != second.in_graph:
        return " in a graph" if second.in_graph else " outside it"
    if first.stream == second.stream:
        return " on the same branch" if first.in_graph else " on the same stream"
    if second.stream == "null":
        return " on the null stream"
    return " on another branch" if first.in_graph else " on another stream"


def _memory(row: Result) -> str:
    conflict = telling(row.conflicts)
    accesses = conflict and _ACCESSES.match(conflict.text)
    if not accesses or (conflict and conflict.ordered and not row.ordered):
        return ""
    declared = (re.match(rf"{accesses[2]}: \d+ bytes of (\w+)", line) for line in row.setup)
    return next((match[1] for match in declared if match), "")


def _sequence(steps: Sequence[str]) -> str:
    names = list(dict.fromkeys(parse(text).name for text in steps))
    return capital(", then ".join(names[:3]) + (", and more" if names[3:] else ""))
