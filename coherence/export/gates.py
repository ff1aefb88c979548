"""The body of `steps()`: the program's lines, with the gate schedule's cues between them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from coherence.export import names
from coherence.export.lines import Lines
from coherence.oracle import Analysis, Conflict, controls, schedule
from coherence.oracle.schedule import Action, Target
from coherence.program import Listing, Stream
from coherence.program.effects import COPIES, FREES, MEMSETS, Op

STATEMENTS = {
    Action.EXPECT_CLOSED: "need_gate_closed();",
    Action.OPEN: "open_gate();",
    Action.HOLD_ROOT: "hold_root();",
    Action.DELAY_ROOT: "be_late();",
    Action.SIGNAL_ROOT: "signal_root();",
    Action.HOLD_THREAD: "hold_thread();",
    Action.EXPECT_HELD: "wait_for(held), need_thread_held();",
    Action.RELEASE_THREAD: "open_gate(), wait_for(resumed);",
    Action.CAUGHT_UP: "resumed = true;",
}


def gated(analysis: Analysis, relied_on: Sequence[Conflict]) -> list[Target]:
    listing = analysis.listing
    if len(listing.steps) == 1 and listing.steps[0].op in MEMSETS | COPIES | FREES:
        return [schedule.in_front(listing)]
    twins = controls(analysis) if analysis.ordered else []
    return schedule.targets(analysis, names.ranks(listing), twins, relied_on)


def body(source: Lines, targets: list[Target]) -> list[str]:
    listing = source.listing
    hooks: dict[tuple[int, bool], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, target in enumerate(targets, 1):
        places: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for step, after, action in schedule.cues(listing, target.conflict):
            places[step, after].append(_statement(source, target.conflict, action))
        for place, statements in places.items():
            hooks[place][" ".join(filter(None, statements))].append(number)

    def hooked(index: int, after: bool) -> Iterator[str]:
        for statement, numbers in hooks[index, after].items():
            yield names.only_if(names.conflict_is(numbers), statement)

    def block(indices: Sequence[int]) -> Iterator[str]:
        for index in indices:
            yield from hooked(index, after=False)
            yield f"{source.line(index)}  // step {index + 1}"
            yield from hooked(index, after=True)

    def early_end(stop: int) -> Iterator[str]:
        numbers = [n for n, target in enumerate(targets, 1) if target.stop == stop]
        if numbers and stop < len(listing.steps):
            yield f"if ({names.conflict_is(numbers)}) {{  // later steps would erase the evidence"
            for index in listing.running(stop)[stop:]:
                yield from (f"  {line}" for line in (*hooked(index, False), source.line(index)))
            yield from ("  return;", "}")

    lines: list[str] = []
    for group in dict.fromkeys(map(listing.group, range(len(listing.steps)))):
        lines += (
            _in_threads(listing, group, block) if listing.steps[group[0]].thread else block(group)
        )
        lines += early_end(group.stop)
    return lines


def _in_threads(
    listing: Listing, group: range, block: Callable[[Sequence[int]], Iterator[str]]
) -> Iterator[str]:
    yield "in_threads({"
    for _, own in groupby(group, lambda index: listing.steps[index].thread):
        yield from ("  [] {", *(f"    {line}" for line in block(list(own))), "  },")
    yield "});"


def _statement(source: Lines, conflict: Conflict, action: Action) -> str:
    first, later = (source.listing.steps[index] for index in conflict.pair)
    post = f"post_end{conflict.first + 1}();"
    match action:
        case Action.CLOSE:
            queue = first.queue or Stream("null")
            return names.on(queue.device, f"close_gate({names.stream(queue)});")
        case Action.POST_LATE:
            return f"be_late(), {post}"
        case Action.POST_TOGETHER:
            return f"barrier(), {post}"
        case Action.FINISH if later.queue:
            return names.on(later.queue.device, f"let_finish({names.stream(later.queue)});")
        case Action.FINISH if later.op is Op.ONE_SIDED:
            return f"OK(MPI_Win_flush(peer, window{source.windows[later.posts]}));"
        case Action.FINISH:
            return f"let_complete({later.posts});" if later.posts else ""
    return STATEMENTS[action]
