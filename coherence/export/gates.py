"""The body of `steps()`: the program's lines, with each conflict's gate between them."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from coherence.export import names
from coherence.export.lines import line
from coherence.oracle import Analysis, Conflict, analyse, controls, observers
from coherence.program import Listing, Stream, steps

BEFORE, AFTER = 0, 1
Place = tuple[int, int]  # a step's index, and which side of it
Hooks = Iterator[tuple[Place, str]]


class Gated(NamedTuple):
    conflict: Conflict
    watchers: str  # a C++ condition for the ranks that would see it go wrong; empty for all


def gated(analysis: Analysis) -> list[Gated]:
    """The conflicts that a gate can force, and that a check would then see."""
    listing = analysis.listing
    if len(listing.steps) == 1 and listing.has(steps.Memset, steps.Memcpy, steps.Free):
        text = "the gate is in front of step 1, and runs out if that call waits"
        return [Gated(Conflict(0, 0, listing.buffers[0], text, "stream", None, 0, "", 0), "")]
    # Each conflict, with the program and the race that show who would see it.
    wanted = [(race, analysis, race) for race in analysis.races]
    for control in controls(analysis) if analysis.ordered else ():
        if control.conflict:
            weak = analyse(control.listing or listing, analysis.api)
            wanted.append((control.conflict, weak, control.race or control.conflict))
    found, ranks = [], names.ranks(listing)
    for conflict, weak, race in wanted:
        pairs = [(r, root) for root in range(ranks) for r in observers(weak, race, ranks, root)]
        if pairs and conflict.gate != "none":
            found.append(Gated(conflict, names.ranks_where(pairs, ranks)))
    return found


def body(listing: Listing, races: list[Gated]) -> list[str]:
    hooks: dict[Place, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, (conflict, _) in enumerate(races, 1):
        for place, statement in HOOKS[conflict.gate](listing, conflict):
            hooks[place][statement].append(number)

    def hooked(place: Place) -> Iterator[str]:
        for statement, numbers in hooks[place].items():
            yield names.only_if(" || ".join(f"conflict == {n}" for n in numbers), statement)

    def block(indices: Iterator[int]) -> Iterator[str]:
        for index in indices:
            yield from hooked((index, BEFORE))
            yield f"{line(listing, index)}  // step {index + 1}"
            yield from hooked((index, AFTER))

    def thread(index: int) -> int:
        return listing.steps[index].thread

    lines: list[str] = []
    for threaded, group in groupby(range(len(listing.steps)), lambda index: thread(index) > 0):
        if not threaded:
            lines += block(group)
            continue
        lines.append("in_threads({")
        for _, own in groupby(group, thread):
            lines += ["  [] {", *(f"    {each}" for each in block(own)), "  },"]
        lines.append("});")
    return lines


def _finish(listing: Listing, conflict: Conflict) -> str:
    """Lets the later step's work end, with no call that could wait for the earlier step's."""
    later = listing.steps[conflict.second]
    if conflict.first == conflict.second:
        return ""
    if later.queue:
        return names.on(later.queue.device, f"let_finish({names.stream(later.queue)});") + " "
    if isinstance(later, steps.Put | steps.Get):
        return f"OK(MPI_Win_flush(peer, window{conflict.second + 1})); "
    if isinstance(later, steps.Message) and later.request:
        return f"let_complete({later.request}); "
    return ""


def _by_a_kernel(listing: Listing, conflict: Conflict) -> Hooks:
    queue = listing.steps[conflict.first].queue or Stream("null")
    yield (conflict.first, BEFORE), names.on(queue.device, f"close_gate({names.stream(queue)});")
    yield (conflict.deadline, BEFORE), "need_gate_closed();"
    yield (conflict.second, AFTER), f"{_finish(listing, conflict)}open_gate();"


def _by_a_thread(listing: Listing, conflict: Conflict) -> Hooks:
    held, other = (
        [index for index, step in enumerate(listing.steps) if step.thread == own.thread]
        for own in (listing.steps[conflict.first], listing.steps[conflict.second])
    )
    # In a race, a lock taken for this step alone would only keep the other thread out.
    locked = conflict.racy and isinstance(listing.steps[conflict.first - 1], steps.Lock)
    yield (conflict.first - locked, BEFORE), "hold_thread();"
    yield (held[-1], AFTER), "resumed = true;"
    yield (other[0], BEFORE), "wait_for(held), need_thread_held();"
    yield (conflict.second, AFTER), f"{_finish(listing, conflict)}open_gate(), wait_for(resumed);"


def _by_the_peer(listing: Listing, conflict: Conflict) -> Hooks:
    first, post = listing.steps[conflict.first], f"post_end{conflict.first + 1}();"
    assert isinstance(first, steps.Message)
    waits = (i for i, wait in listing.numbered(steps.Wait) if wait.request == first.request)
    latest = next(waits, conflict.first)  # any later, and the two ranks would deadlock
    if latest <= conflict.second:
        yield (latest, BEFORE), f"be_late(), {post}"
    else:
        yield (conflict.second, AFTER), f"{_finish(listing, conflict)}barrier(), {post}"


HOOKS = {"stream": _by_a_kernel, "thread": _by_a_thread, "peer": _by_the_peer}
