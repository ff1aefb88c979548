"""The bodies of `steps()` and `capture()`: a test's steps, with the delays around them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from coherence.export import emit, names
from coherence.export.checks import output_checks
from coherence.export.graphs import GraphCode
from coherence.export.mpi import delayed_peer_calls
from coherence.export.steps import StepCode
from coherence.oracle import Analysis, Conflict, Tags, controls, schedule
from coherence.oracle.schedule import CAPTURED, Action, Target
from coherence.program import Listing, Stream
from coherence.program.effects import COPIES, FREES, MEMSETS

FIXED_STATEMENTS = {
    Action.EXPECT_CLOSED: "need_gate_closed();",
    Action.OPEN: "open_gate();",
    Action.ARM: "arm_gate();",
    Action.HOLD_ROOT: "hold_root();",
    Action.DELAY_ROOT: "delay_root();",
    Action.SIGNAL_ROOT: "signal_root();",
    Action.HOLD_THREAD: "hold_thread();",
    Action.EXPECT_HELD: "wait_for(held); need_thread_held();",
    Action.RELEASE_THREAD: "open_gate(); wait_for(resumed);",
    Action.CAUGHT_UP: "resumed = true;",
}


def rank_count(listing: Listing) -> int:
    return 2 if listing.uses_mpi else 1


def delay_targets(analysis: Analysis, relied_on: Sequence[Conflict]) -> list[Target]:
    """The conflicts that get delayed trials, as in a run of the kit."""
    listing = analysis.listing
    if len(listing.steps) == 1 and listing.steps[0].op in MEMSETS | COPIES | FREES:
        return [schedule.in_front(listing)]
    its_controls = controls(analysis) if analysis.ordered else []
    return schedule.targets(analysis, rank_count(listing), its_controls, relied_on)


def delayed_host_functions(listing: Listing, targets: list[Target]) -> set[int]:
    """The steps whose host function sleeps in some delayed trial."""
    return {
        listing.original(target.conflict.first)
        for target in targets
        if _has_action(listing, target, Action.SLOW_HOST_FUNCTION)
    }


def _has_action(listing: Listing, target: Target, action: Action) -> bool:
    return any(cue.action is action for cue in schedule.cues(listing, target))


def _delay_lines(
    steps: StepCode, targets: list[Target], captured: bool
) -> Callable[[int, bool], Iterator[str]]:
    """Returns a function that gives the delays' lines before or after a step.

    `captured` chooses the lines for `capture()`, and not those for `steps()`.
    """
    listing = steps.listing
    conflicts: dict[tuple[int, bool], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for number, target in enumerate(targets, 1):
        places: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for step, after, action in schedule.cues(listing, target):
            if (action in CAPTURED) == captured:
                place = listing.original(step) if captured else step, after
                places[place].append(_statement(steps, target, action))
        for place, parts in places.items():
            conflicts[place][" ".join(filter(None, parts))].append(number)

    def delay_lines(index: int, after: bool) -> Iterator[str]:
        for statement, numbers in conflicts[index, after].items():
            yield emit.only_if(emit.conflict_is(numbers), statement)

    return delay_lines


def capture(steps: StepCode, graphs: GraphCode, targets: list[Target]) -> Iterator[str]:
    delay_lines = _delay_lines(steps, targets, captured=True)

    def node(index: int) -> Iterator[str]:
        yield from delay_lines(index, False)
        yield f"{steps.line(index)}  // step {index + 1}"
        yield from delay_lines(index, True)

    return graphs.capture(node)


def body(steps: StepCode, targets: list[Target]) -> list[str]:
    listing, delay_lines = steps.listing, _delay_lines(steps, targets, captured=False)

    def block(indices: Sequence[int]) -> Iterator[str]:
        for index in indices:
            yield from delay_lines(index, False)
            if not listing.steps[index].in_graph:
                last = listing.launches[index].stop if index in listing.launches else None
                label = f"steps {index + 1} to {last}" if last else f"step {index + 1}"
                yield f"{steps.line(index)}  // {label}"
            yield from delay_lines(index, True)

    def early_end(stop: int) -> Iterator[str]:
        numbers = [n for n, target in enumerate(targets, 1) if target.stop == stop]
        if numbers and stop < len(listing.steps):
            yield f"if ({emit.conflict_is(numbers)}) {{  // later steps would hide wrong data"
            for index in listing.running(stop)[stop:]:
                yield from (f"  {line}" for line in (*delay_lines(index, False), steps.line(index)))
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


def _statement(steps: StepCode, target: Target, action: Action) -> str:
    listing, conflict = steps.listing, target.conflict
    first, later = (listing.steps[index] for index in conflict.pair)
    earlier_queue, later_queue = map(listing.stream_of, conflict.pair)
    posts = " ".join(f"post_end{index + 1}();" for index in delayed_peer_calls(listing, target))
    match action:
        case Action.CLOSE:
            return _call_on_stream("close_gate", earlier_queue)
        case Action.CHECK_OUTPUT:
            return " ".join(
                output_checks(listing, Tags(listing, rank_count(listing)), conflict.first)
            )
        case Action.SLOW_HOST_FUNCTION:
            return f"slow_step = {listing.original(conflict.first) + 1};"
        case Action.ARM if listing.original(conflict.first) != conflict.first:
            return f"{_call_on_stream('wait_for_earlier_launches', earlier_queue)} arm_gate();"
        case Action.CAPTURE_GATE:
            return _call_on_stream("capture_gate", first.queue)
        case Action.CAPTURE_MARK:
            return _call_on_stream("capture_mark", later.queue)
        case Action.POST_LATE:
            return f"delay_root(); {posts}"
        case Action.POST_TOGETHER:
            return f"barrier(); {posts}"
        case Action.FINISH if _has_action(listing, target, Action.CAPTURE_MARK):
            return _call_on_stream("wait_for_mark", later_queue)
        case Action.FINISH if later_queue:
            return _call_on_stream("wait_for_stream", later_queue)
        case Action.FINISH if later.posts and later.posts.flush:
            return steps.finish_one_sided(later.posts)
        case Action.FINISH:
            return f"wait_for_request({later.posts});" if later.posts else ""
    return FIXED_STATEMENTS[action]


def _call_on_stream(function: str, queue: Stream | None) -> str:
    queue = queue or Stream("null")
    return emit.on_device(queue.device, f"{function}({names.stream(queue)});")
