"""Tracks the application's allocations, and maps a call's buffers to bytes in them."""

from bisect import bisect_right, insort
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from coherence.audit.replay import ranges
from coherence.audit.replay.ranges import Ranges
from coherence.audit.trace.records import Allocate, Block

MAX_RUNS = 1 << 18  # a buffer with more contiguous runs is treated as one, gaps included
MAX_ADDRESS = 1 << 62


@dataclass(eq=False, slots=True)
class Region:
    start: int
    stop: int
    kind: str
    device: int = 0
    site: int | None = None  # None for memory that the runtime did not allocate
    symbol: bool = False  # constant memory or a `__device__` variable
    private: bool = False  # the workspace of one of NVIDIA's libraries, which orders its own use
    variable: str = ""
    freed: bool = False

    @property
    def bounds(self) -> tuple[int, int]:
        return self.start, self.stop


class AddressSpace:
    def __init__(self) -> None:
        self.unallocated = Region(0, MAX_ADDRESS, "pageable")
        self.layouts: dict[int, Ranges] = {}  # the bytes of each MPI datatype
        self.version = self.held = self.most_held = 0
        self._starts: list[int] = []
        self._regions: dict[int, Region] = {}

    def allocate(self, record: Allocate) -> tuple[Region, list[Region]]:
        """Returns the new region, and the old ones at its address whose free was not seen."""
        stop = record.start + max(record.size, 1)
        region = Region(record.start, stop, record.kind, record.device, record.site, record.symbol)
        region.variable = record.variable.decode(errors="replace")
        stale = [old for old, _ in self.split(region.bounds) if old is not self.unallocated]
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
        region = self._regions[self._starts[at - 1]] if at else self.unallocated
        return region if address < region.stop else self.unallocated

    def is_allocated(self, address: int) -> bool:
        return self.find(address) is not self.unallocated

    def split(self, whole: Ranges) -> Iterator[tuple[Region, Ranges]]:
        at = whole[0] if whole else MAX_ADDRESS
        while at < MAX_ADDRESS:
            region, after = self.find(at), bisect_right(self._starts, at)
            stop = region.stop
            if region is self.unallocated and after < len(self._starts):
                stop = self._starts[after]
            yield region, ranges.within(whole, at, stop)
            edge = bisect_right(whole, stop)
            at = MAX_ADDRESS if edge == len(whole) else stop if edge % 2 else whole[edge]

    def bytes_of(self, blocks: Iterable[Block]) -> tuple[Ranges, bool]:
        """Returns the bytes, and False if they include the gaps of an oversized datatype."""
        parts = [self._expanded(block) for block in blocks]
        return ranges.union(part for part, _ in parts), all(exact for _, exact in parts)

    def _expanded(self, block: Block) -> tuple[Ranges, bool]:
        start, size, rows, slices = block.start, block.size, block.rows, block.slices
        stop = start + size + (rows - 1) * block.pitch + (slices - 1) * block.slice_pitch
        if not (size and rows and slices) or stop > MAX_ADDRESS:
            return (), True
        row = self.layouts.get(block.layout, ()) if block.layout else (0, size)
        dense = stop - start == size * rows * slices and block.pitch in (0, size)
        if dense and not block.layout:
            return (start, stop), True
        if not row or len(row) // 2 * rows * slices > MAX_RUNS:
            return (start, stop), False
        firsts = np.add.outer(np.arange(slices) * block.slice_pitch, np.arange(rows) * block.pitch)
        return ranges.of(np.add.outer(firsts.ravel() + start, row).ravel()), True
