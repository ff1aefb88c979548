"""Names what a test does: "hipMemset, then MPI_Send, with no wait (device memory)"."""

from collections.abc import Sequence

from coherence.facts import StepFacts
from coherence.results.schema import ConflictResult, Result
from coherence.wording.snippets import declarations
from coherence.wording.steps import MEMORY_KINDS, STREAM_KINDS, capital, either, label

STREAM_WAITS = ("sync_stream", "query_stream")
EVENT_WAITS = ("sync_event", "query_event", "wait_event")
WAITS = (*STREAM_WAITS, *EVENT_WAITS, "sync_device", "mpi_wait", "barrier", "poll_flag")
COPIES = ("copy", "copy_async", "copy_2d_async", "peer_copy")
HELD_BACK = {
    "stream": "the GPU",
    "peer": "the other rank",
    "collective": "the other rank",
    "thread": "one thread",
}
RELEASES = {
    "default": "a default event",
    "device": "an event with a device-scope release",
    "none": "an event with no system fence",
}


def main_conflict(test: Result) -> ConflictResult | None:
    """The two steps that the test is about. None for a misuse of the API, which is no race."""
    traced = {(cause.first, cause.second) for cause in test.causes}

    def rank(one: ConflictResult) -> tuple[int, ...]:
        tried, wrong = bool(one.gated.trials), bool(one.gated.wrong)
        # Steps that only prepare the data come first, so of two writers the later one counts.
        nearest = one.second, -one.first
        if one.ordered:
            between = test.step_facts[one.first : one.second - 1]
            waited = any(step.op in WAITS for step in between)
            return (one.first, one.second) not in traced, not wrong, not tried, not waited, *nearest
        return tried and not wrong, *nearest

    known = range(1, len(test.steps) + 1)
    conflicts = (one for one in test.conflicts if one.first in known and one.second in known)
    return min((one for one in conflicts if one.ordered == test.ordered), key=rank, default=None)


def title(test: Result) -> str:
    """Without its memory. Empty if the test stores neither steps nor a description."""
    conflict = main_conflict(test)
    if not conflict:
        about = "" if test.ordered and test.step_facts else test.doc.split(". ")[0].rstrip(".")
        return about or _sequence(test)
    if len(test.step_facts) != len(test.steps):
        return _as_stored(test, conflict)
    steps = test.step_facts[conflict.first - 1 : conflict.second] or test.step_facts
    first, second, between = steps[0], steps[-1], steps[1:-1]
    earlier, later = _with_streams(steps)
    if conflict.modes == ("read", "write"):
        later += " that overwrites its input"
    if first.thread and second.thread and first.thread != second.thread:
        later += " from another thread"
    # A wait between a graph's branches does nothing for a step outside the graph.
    one_graph = _one_graph(steps)
    waits = [step for step in between if step.op in WAITS and (one_graph or not step.branch)]
    if conflict.ordered:
        locked = first.thread != second.thread and any(step.op == "lock" for step in between)
        orderings = {
            *waits,
            *(step for step in between if step.op in ("free", "free_async", "destroy")),
        }
        shown = (step for step in between if step in orderings)
        names = ["a lock"] if locked else list(dict.fromkeys(map(label, shown)))
        return capital(", ".join([earlier, *names[:2], f"then {later}"]))
    if conflict.delay == "thread":
        return capital(f"{earlier}, then {later}, with no lock")
    if flagged := [step for step in (first, second) if step.op in ("publish", "consume")]:
        how = "with only" if flagged[0].fenced else "without both"
        return capital(f"{earlier}, then {later}, {how} a flag and a system fence")
    lack = _ineffective_wait(waits[-1], steps, conflict) if waits else "no wait"
    return capital(f"{earlier}, then {later}, with {lack}")


def memory(tests: Sequence[Result]) -> str:
    """Such as " (device or pinned memory)": a pattern may be safe on one kind and not another."""
    if tests and not tests[0].step_facts:
        return _stored_buffers(tests)
    kinds = list(dict.fromkeys(filter(None, map(_memory, tests))))
    return f" ({either(kinds)} memory)" if kinds else ""


def delayed(test: Result) -> str:
    """What the kit held back to force the race."""
    conflict = main_conflict(test)
    return HELD_BACK.get(conflict.delay if conflict else "", "the earlier step")


def _one_graph(steps: Sequence[StepFacts]) -> bool:
    return all(step.branch for step in steps)


def _with_streams(steps: Sequence[StepFacts]) -> tuple[str, str]:
    """The first and the last step, each with as much of its stream as decides their order."""
    first, second = steps[0], steps[-1]
    earlier, later = label(first), label(second)
    if _one_graph(steps):
        branch = "the same" if first.branch == second.branch else "another"
        return f"{earlier} in a graph", f"{later} on {branch} branch"
    if first.branch:
        earlier += " in a graph"
    if second.branch:
        later += " in another launch of a graph" if first.branch else " in a graph"
    streams = {step.stream: step.stream_kind for step in steps if step.stream}
    # Only the null stream orders other streams by their kind.
    by_kind = len(streams) > 1 and "null" in streams.values() and first.gpu == second.gpu
    if first.stream and by_kind:
        earlier += f" on {STREAM_KINDS.get(first.stream_kind, first.stream)}"
    if first.stream and second.stream:
        other = STREAM_KINDS.get(second.stream_kind, second.stream) if by_kind else "another stream"
        if first.gpu != second.gpu:
            other = "another GPU"
        elif by_kind and first.stream_kind == second.stream_kind:
            other = "another stream"
        later += f" on {'the same stream' if first.stream == second.stream else other}"
    return earlier, later


def _ineffective_wait(wait: StepFacts, steps: Sequence[StepFacts], race: ConflictResult) -> str:
    first, name = steps[0], label(wait)
    if race.invisible:
        records = (RELEASES.get(step.release) for step in reversed(steps) if step.release)
        event = next(records, None) if wait.op in EVENT_WAITS else None
        return f"only {name}{f' on {event}' if event else ''}, which need not flush the write"
    if first.stream and wait.op in (*STREAM_WAITS, "sync_device") and wait.gpu != first.gpu:
        return f"{name} only for another GPU"
    if first.stream and wait.op in STREAM_WAITS and wait.stream != first.stream:
        null = wait.stream_kind == "null"
        return f"{name} only for {'the null stream' if null else 'another stream'}"
    if first.stream and wait.op in ("sync_event", "query_event"):
        return f"{name} only for an event that does not follow it"
    if wait.op == "mpi_wait" and not first.stream:
        return f"{name} only for another request"
    return f"{name}, which does not cover it"


def _memory(test: Result) -> str:
    """Whether a copy waits depends on both its sides."""
    conflict = main_conflict(test)
    if not test.step_facts or len(test.step_facts) != len(test.steps):
        return ""
    first = test.step_facts[conflict.first - 1 if conflict else 0]
    touched = conflict.memory if conflict else first.writes or first.reads
    kinds = [first.reads, first.writes] if first.op in COPIES else [touched]
    return " to ".join(MEMORY_KINDS.get(kind, kind) for kind in kinds if kind)


def _as_stored(test: Result, conflict: ConflictResult) -> str:
    """Of a result that has no facts. Its streams and events decide whether it races."""
    steps = test.steps[conflict.first - 1 : conflict.second]
    shown = steps if len(steps) <= 4 else [steps[0], f"{len(steps) - 2} other steps", steps[-1]]
    handles = [line for line in declarations(test, shown) if line.startswith(("stream", "event"))]
    return ", then ".join(shown) + (f" ({'; '.join(handles)})" if handles else "")


def _stored_buffers(tests: Sequence[Result]) -> str:
    """Those of the earlier step, as the first of these tests declares them."""

    def buffers(test: Result) -> str:
        conflict = main_conflict(test)
        lines = declarations(test, [test.steps[conflict.first - 1]] if conflict else [])
        return "; ".join(line for line in lines if not line.startswith(("stream", "event")))

    first, *others = dict.fromkeys(map(buffers, tests))
    return first and f" ({first}{', and others' if others else ''})"


def _sequence(test: Result) -> str:
    names = list(dict.fromkeys(map(label, test.step_facts) if test.step_facts else test.steps))
    return capital(", then ".join(names[:3]) + (", and more" if names[3:] else ""))
