"""The checks after a trial. Ranges at even distances, as a strided step leaves, become a loop."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from coherence.export import names, values
from coherence.export.endings import Endings
from coherence.oracle import Tags, right_values
from coherence.program import Buffer, Listing

SHORTEST_LOOP = 3


class Range(NamedTuple):
    start: int
    stop: int
    moved: int

    def minus(self, other: "Range") -> "Range":
        return Range(*(mine - theirs for mine, theirs in zip(self, other, strict=True)))


class Checks:
    def __init__(self, listing: Listing, tags: Tags, endings: Endings, plain: bool = False) -> None:
        """The plain form has one function for all memory, which is done when it returns."""
        self._ranks, self._endings, self._plain = tags.ranks, endings, plain
        self.most_on_gpu = 0  # in one trial
        # For each line, and each step before which a trial ends: the ranks and roots that run it.
        self._where: dict[tuple[Buffer, str], dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        for stop, root in product(reversed(endings.stops), range(tags.ranks)):
            for rank, checks in enumerate(right_values(listing, tags.ranks, root, stop)):
                on_gpu = sum(not check.span.buffer.on_host for check in checks)
                self.most_on_gpu = max(self.most_on_gpu, on_gpu)
                alike: dict[tuple[Buffer, str], list[Range]] = defaultdict(list)
                for span, value in checks:
                    pattern, moved = values.expected(tags, value, rank)
                    alike[span.buffer, pattern].append(Range(span.start, span.stop, moved))
                for (buffer, pattern), ranges in alike.items():
                    for run in _runs(ranges):
                        line = _line(buffer, pattern, run, plain)
                        self._where[buffer, line].setdefault(stop, []).append((rank, root))

    def lines(self) -> Iterator[str]:
        for key in sorted(self._where, key=lambda key: key[0].on_host):  # the GPU checks meanwhile
            stops: dict[str, list[int]] = defaultdict(list)
            for stop, pairs in self._where[key].items():
                stops[names.ranks_where(pairs, self._ranks)].append(stop)
            for ranks, ends in stops.items():
                yield names.only_if(names.both(ranks, self._endings.at(ends)), key[1])
        devices = {buffer.device for buffer, _ in self._where if not buffer.on_host}
        if devices and not self._plain:
            yield from names.synchronize(devices)
            yield "read_gpu_checks();"


def _runs(ranges: list[Range]) -> Iterator[list[Range]]:
    """Each is one range, or enough for a loop."""
    first = 0
    while first < len(ranges):
        end = min(first + 2, len(ranges))
        step = ranges[end - 1].minus(ranges[first])
        while end < len(ranges) and ranges[end].minus(ranges[end - 1]) == step:
            end += 1
        if end - first < SHORTEST_LOOP:
            end = first + 1
        yield ranges[first:end]
        first = end


def _line(buffer: Buffer, pattern: str, run: list[Range], plain: bool) -> str:
    step = run[1].minus(run[0]) if len(run) > 1 else Range(0, 0, 0)
    start, stop, moved = map(_linear, run[0], step)
    name = names.buffer(buffer)
    arguments = f'"{name}", {name}, {start}, {stop}, {pattern}'
    if moved != "0":
        arguments += f", {moved}"
    function = "cpu_check" if buffer.on_host else "gpu_check"
    call = f"{'check' if plain else function}({arguments});"
    if len(run) > 1:
        call = f"for (int n = 0; n < {len(run)}; n++) {call}"
    return call if buffer.on_host else names.on(buffer.device, call)


def _linear(first: int, step: int) -> str:
    if not step:
        return str(first)
    return f"{first} {'+' if step > 0 else '-'} {abs(step)} * n" if first else f"{step} * n"
