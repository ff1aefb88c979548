"""The checks after a trial. Evenly spaced ranges, as a strided step leaves them, become a loop."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from coherence.export import emit, names, values
from coherence.export.trial_ends import TrialEnds
from coherence.oracle import Tags, right_values
from coherence.oracle.observers import right_output
from coherence.program import Buffer, Listing

SHORTEST_LOOP = 3


class Range(NamedTuple):
    start: int
    stop: int
    moved: int  # how far the data is from where it was first written

    def minus(self, other: "Range") -> "Range":
        return Range(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class CheckCode:
    def __init__(
        self, listing: Listing, tags: Tags, trial_ends: TrialEnds, plain: bool = False
    ) -> None:
        """The plain form checks all kinds of memory with one blocking function."""
        self._ranks, self._trial_ends, self._plain = tags.ranks, trial_ends, plain
        self.most_on_gpu = 0  # the most checks that one trial runs on the GPU
        # For each check, by the step before which a trial ends: the (rank, root) pairs that run it.
        self._checks: dict[tuple[Buffer, str], dict[int, list[tuple[int, int]]]] = {}
        for stop, root in product(reversed(trial_ends.stops), range(tags.ranks)):
            for rank, checks in enumerate(right_values(listing, tags.ranks, root, stop)):
                on_gpu = sum(not check.span.buffer.on_host for check in checks)
                self.most_on_gpu = max(self.most_on_gpu, on_gpu)
                by_pattern: dict[tuple[Buffer, str], list[Range]] = defaultdict(list)
                for span, value in checks:
                    pattern, moved = values.expected(tags, value, rank)
                    by_pattern[span.buffer, pattern].append(Range(span.start, span.stop, moved))
                for (buffer, pattern), ranges in by_pattern.items():
                    for run in _runs(ranges):
                        line = _line(buffer, pattern, run, plain)
                        by_stop = self._checks.setdefault((buffer, line), {})
                        by_stop.setdefault(stop, []).append((rank, root))
        at_once = (len(output_checks(listing, tags, index)) for index in trial_ends.checked_at_once)
        self.most_on_gpu += max(at_once, default=0)

    def lines(self) -> Iterator[str]:
        # The GPU's checks are launched first, so that they run while the CPU does its own.
        for key in sorted(self._checks, key=lambda key: key[0].on_host):
            stops: dict[str, list[int]] = defaultdict(list)
            for stop, pairs in self._checks[key].items():
                stops[emit.rank_condition(pairs, self._ranks)].append(stop)
            for ranks, ends in stops.items():
                yield emit.only_if(emit.all_of(ranks, self._trial_ends.ending_at(ends)), key[1])
        devices = {buffer.device for buffer, _ in self._checks if not buffer.on_host}
        if self.most_on_gpu and not self._plain:
            yield from emit.synchronize(devices)
            yield "read_gpu_checks();"


def output_checks(listing: Listing, tags: Tags, index: int) -> list[str]:
    """The checks that a delayed trial launches right behind this step, on its stream."""
    stream, calls = listing.steps[index].queue, defaultdict(list)
    assert stream
    for root in range(tags.ranks):
        for rank, checks in enumerate(right_output(listing, index, tags.ranks, root)):
            for span, value in checks:
                pattern, moved = values.expected(tags, value, rank)
                where = f"{names.buffer(span.buffer, on_gpu=True)}, {span.start}, {span.stop}"
                arguments = f"{where}, {pattern}, {moved}, {names.stream(stream)}"
                call = f'gpu_check("the output of step {index + 1}", {arguments});'
                calls[emit.on_device(stream.device, call)].append((rank, root))
    return [emit.only_if(emit.rank_condition(at, tags.ranks), call) for call, at in calls.items()]


def _runs(ranges: list[Range]) -> Iterator[list[Range]]:
    """Splits the ranges into single ones and evenly spaced runs that are worth a loop."""
    first = 0
    while first < len(ranges):
        end = min(first + 2, len(ranges))
        stride = ranges[end - 1].minus(ranges[first])
        while end < len(ranges) and ranges[end].minus(ranges[end - 1]) == stride:
            end += 1
        if end - first < SHORTEST_LOOP:
            end = first + 1
        yield ranges[first:end]
        first = end


def _line(buffer: Buffer, pattern: str, run: list[Range], plain: bool) -> str:
    stride = run[1].minus(run[0]) if len(run) > 1 else Range(0, 0, 0)
    start, stop, moved = map(_linear, run[0], stride)
    name = names.buffer(buffer)
    arguments = f'"{name}", {name}, {start}, {stop}, {pattern}'
    if moved != "0":
        arguments += f", {moved}"
    function = "cpu_check" if buffer.on_host else "gpu_check"
    call = f"{'check_data' if plain else function}({arguments});"
    if len(run) > 1:
        call = f"for (int n = 0; n < {len(run)}; n++) {call}"
    return call if buffer.on_host else emit.on_device(buffer.device, call)


def _linear(first: int, stride: int) -> str:
    if not stride:
        return str(first)
    return f"{first} {'+' if stride > 0 else '-'} {abs(stride)} * n" if first else f"{stride} * n"
