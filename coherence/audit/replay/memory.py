"""The application's allocations, and which bytes of which one a call's buffer is."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from coherence.audit.replay import ranges
from coherence.audit.replay.ranges import Ranges
from coherence.audit.trace.records import Allocate, Block

MOST_RUNS = 1 << 18  # of one buffer; past it, the gaps count too
TOP = 1 << 62


@dataclass(eq=False, slots=True)
class Region:
    start: int
    stop: int
    kind: str
    device: int = 0
    site: int | None = None  # None: all memory that the runtime did not allocate
    symbol: bool = False  # constant memory or a `__device__` variable
    freed: bool = False

    @property
    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop


class AddressSpace:
    def __init__(self) -> None:
        self.rest = Region(0, TOP, "pageable")
        self.layouts: dict[int, Ranges] = {}  # of MPI datatypes
        self.version = self.held = self.most_held = 0
        self._starts: list[int] = []
        self._regions: dict[int, Region] = {}

    def allocate(self, call: Allocate) -> tuple[Region, list[Region]]:
        """Also gives the regions in its place, whose free was not seen."""
        stop = call.start + max(call.size, 1)
        region = Region(call.start, stop, call.kind, call.device, call.site, call.symbol)
        stale = [old for old, _ in self.split((region.start, region.stop)) if old is not self.rest]
        for old in stale:
            self.free(old)
        insort(self._starts, region.start)
        self._regions[region.start] = region
        self.version += 1
        self.held += region.stop - region.start
        self.most_held = max(self.most_held, self.held)
        return region, stale

    def free(self, region: Region) -> None:
        del self._starts[bisect_right(self._starts, region.start) - 1]
        del self._regions[region.start]
        region.freed = True
        self.version += 1
        self.held -= region.stop - region.start

    def live(self, among: Iterable[Region] | None = None) -> frozenset[Region]:
        given = self._regions.values() if among is None else among
        return frozenset(it for it in given if not it.freed)

    def find(self, address: int) -> Region:
        at = bisect_right(self._starts, address)
        region = self._regions[self._starts[at - 1]] if at else self.rest
        return region if address < region.stop else self.rest

    def split(self, whole: Ranges) -> Iterator[tuple[Region, Ranges]]:
        at = whole[0] if whole else TOP
        while at < TOP:
            region, after = self.find(at), bisect_right(self._starts, at)
            stop = region.stop
            if region is self.rest and after < len(self._starts):
                stop = self._starts[after]
            yield region, ranges.within(whole, at, stop)
            edge = bisect_right(whole, stop)
            at = TOP if edge == len(whole) else stop if edge % 2 else whole[edge]

    def bytes_of(self, blocks: Iterable[Block]) -> tuple[Ranges, bool]:
        """Also tells whether the set is exact."""
        parts = [self._expanded(block) for block in blocks]
        return ranges.union(part for part, _ in parts), all(exact for _, exact in parts)

    def _expanded(self, block: Block) -> tuple[Ranges, bool]:
        start, size, rows, slices = block.start, block.size, block.rows, block.slices
        stop = start + size + (rows - 1) * block.pitch + (slices - 1) * block.slice_pitch
        if not (size and rows and slices) or stop > TOP:
            return (), True
        row = self.layouts.get(block.layout, ()) if block.layout else (0, size)
        dense = stop - start == size * rows * slices and block.pitch in (0, size)
        if dense and not block.layout:
            return (start, stop), True
        if not row or len(row) // 2 * rows * slices > MOST_RUNS:
            return (start, stop), False
        firsts = np.add.outer(np.arange(slices) * block.slice_pitch, np.arange(rows) * block.pitch)
        return ranges.of(np.add.outer(firsts.ravel() + start, row).ravel()), True
