"""The bodies of `steps()` and `capture()`: the program's lines between the gates' cues."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from coherence.export import names
from coherence.export.graphs import Graphs
from coherence.export.lines import Lines
from coherence.export.messages import held_back
from coherence.oracle import Analysis, Conflict, controls, schedule
from coherence.oracle.schedule import CAPTURED, Action, Target
from coherence.program import Listing, Stream
from coherence.program.effects import COPIES, FREES, MEMSETS, Op

STATEMENTS = {
    Action.EXPECT_CLOSED: "need_gate_closed();",
    Action.OPEN: "open_gate();",
    Action.ARM: "arm_gate();",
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


def slowed(listing: Listing, targets: list[Target]) -> set[int]:
    """The host functions that some gate makes sleep."""
    return {
        listing.original(target.conflict.first)
        for target in targets
        if _has(listing, target.conflict, Action.SLOW_HOST_FUNCTION)
    }


def _has(listing: Listing, conflict: Conflict, action: Action) -> bool:
    return any(cue.action is action for cue in schedule.cues(listing, conflict))


def _hooks(
    source: Lines, targets: list[Target], captured: bool
) -> Callable[[int, bool], Iterator[str]]:
    """Gives the gates' lines before or after a step: those that are captured, or the others."""
    listing = source.listing
    hooks: dict[tuple[int, bool], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, target in enumerate(targets, 1):
        places: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for step, after, action in schedule.cues(listing, target.conflict):
            if (action in CAPTURED) == captured:
                place = listing.original(step) if captured else step, after
                places[place].append(_statement(source, target, action))
        for place, statements in places.items():
            hooks[place][" ".join(filter(None, statements))].append(number)

    def hooked(index: int, after: bool) -> Iterator[str]:
        for statement, numbers in hooks[index, after].items():
            yield names.only_if(names.conflict_is(numbers), statement)

    return hooked


def capture(source: Lines, graphs: Graphs, targets: list[Target]) -> Iterator[str]:
    hooked = _hooks(source, targets, captured=True)

    def node(index: int) -> Iterator[str]:
        yield from hooked(index, False)
        yield f"{source.line(index)}  // step {index + 1}"
        yield from hooked(index, True)

    return graphs.capture(node)


def body(source: Lines, targets: list[Target]) -> list[str]:
    listing, hooked = source.listing, _hooks(source, targets, captured=False)

    def block(indices: Sequence[int]) -> Iterator[str]:
        for index in indices:
            yield from hooked(index, False)
            if not listing.steps[index].in_graph:
                last = listing.launches[index].stop if index in listing.launches else None
                steps = f"steps {index + 1} to {last}" if last else f"step {index + 1}"
                yield f"{source.line(index)}  // {steps}"
            yield from hooked(index, True)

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


def _statement(source: Lines, target: Target, action: Action) -> str:
    listing, conflict = source.listing, target.conflict
    first, later = (listing.steps[index] for index in conflict.pair)
    earlier_queue, later_queue = map(listing.stream_of, conflict.pair)
    posts = ", ".join(f"post_end{index + 1}()" for index in held_back(listing, target))
    match action:
        case Action.CLOSE:
            return _in("close_gate", earlier_queue)
        case Action.SLOW_HOST_FUNCTION:
            return f"slow_step = {listing.original(conflict.first) + 1};"
        case Action.ARM if listing.original(conflict.first) != conflict.first:
            return f"{_in('finish_launches', earlier_queue)} arm_gate();"
        case Action.CAPTURE_GATE:
            return _in("capture_gate", first.queue)
        case Action.CAPTURE_MARK:
            return _in("capture_mark", later.queue)
        case Action.POST_LATE:
            return f"be_late(), {posts};"
        case Action.POST_TOGETHER:
            return f"barrier(), {posts};"
        case Action.FINISH if _has(listing, conflict, Action.CAPTURE_MARK):
            return _in("see_mark", later_queue)
        case Action.FINISH if later_queue:
            return _in("let_finish", later_queue)
        case Action.FINISH if later.op is Op.ONE_SIDED:
            return f"OK(MPI_Win_flush(peer, window{source.windows[later.posts]}));"
        case Action.FINISH:
            return f"let_complete({later.posts});" if later.posts else ""
    return STATEMENTS[action]


def _in(function: str, queue: Stream | None) -> str:
    queue = queue or Stream("null")
    return names.on(queue.device, f"{function}({names.stream(queue)});")
