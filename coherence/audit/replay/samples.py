"""What samples show of a kernel's writes. They can prove a write, but never its absence."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.ranges import Ranges, intersect, subtract, union
from coherence.audit.trace.records import Change, Sample
from coherence.program.memory import MEMORY

LONGEST_NUMBER = 8  # bytes; some bytes of a rewritten number may keep their value by chance


class WrittenBytes(NamedTuple):
    bytes: Ranges
    # Imprecise ranges, keyed by the longest run of unchanged bytes that may count as changed.
    coarse: dict[int, Ranges]

    def includes_any(self, some: Ranges) -> bool:
        """Whether at least one of these bytes was really written."""
        shared = intersect(self.bytes, some)
        if subtract(shared, union(self.coarse.values())):
            return True
        slack = max((key for key, it in self.coarse.items() if intersect(shared, it)), default=0)
        return max(ranges.sizes(shared), default=0) > slack


@dataclass(eq=False)
class SampledWrites:
    """One sample. Its byte ranges are computed lazily, since few pairs need them."""

    changes: tuple[Change, ...]
    shared: Ranges  # bytes that something else could have written during the sample

    @cached_property
    def changed(self) -> Ranges:
        return ranges.of([it.start + edge for it in self.changes for edge in it.edges])

    @cached_property
    def written(self) -> WrittenBytes:
        """The bytes that this launch certainly wrote."""
        slacks = {it.slack for it in self.changes} - {0}
        coarse = {each: _bounds(it for it in self.changes if it.slack == each) for each in slacks}
        return WrittenBytes(subtract(self.changed, self.shared), coarse)


@dataclass(eq=False, slots=True)
class WriteHistory:
    """The samples of all launches with the same call stack and the same pointer arguments."""

    regions: frozenset[Region] = frozenset()  # the allocations in which some sample saw a change
    _unread: list[SampledWrites] = field(default_factory=list)
    _changed: Ranges = ()  # in some sample
    _twice: Ranges = ()
    _unchanged: Ranges = ()  # in some sample
    _coarse: dict[int, Ranges] = field(default_factory=dict)

    def add(self, sample: Sample, memory: AddressSpace, shared: Ranges) -> SampledWrites:
        changes = [(it, memory.find(it.start)) for it in sample.changes if it.edges]
        doubted = (it for it, home in changes if _others_could_write(sample, home))
        new = SampledWrites(sample.changes, union([shared, _bounds(doubted)]))
        found = {home for it, home in changes if _is_own(it, new.shared)} - {memory.unallocated}
        if not found <= self.regions:
            self.regions = memory.live(self.regions) | found
        self._unread.append(new)
        return new

    @property
    def changed(self) -> Ranges:
        return self.in_any_sample().bytes

    def in_any_sample(self) -> WrittenBytes:
        for it in self._unread:
            own = it.written
            self._twice = union([self._twice, intersect(self._changed, own.bytes)])
            self._changed = union([self._changed, own.bytes])
            self._unchanged = union([self._unchanged, subtract(_bounds(it.changes), it.changed)])
            for slack, pieces in own.coarse.items():
                self._coarse[slack] = union([self._coarse.get(slack, ()), pieces])
        self._unread.clear()
        return WrittenBytes(self._changed, self._coarse)

    def in_every_sample(self) -> WrittenBytes:
        """The bytes that changed at least twice, and in every sample that watched them.

        It is empty if whole words vary between samples: then each launch writes other bytes."""
        varying = ranges.sizes(intersect(self.changed, self._unchanged))
        moves = max(varying, default=0) >= LONGEST_NUMBER
        return WrittenBytes(() if moves else subtract(self._twice, self._unchanged), self._coarse)


def _bounds(pieces: Iterable[Change]) -> Ranges:
    return ranges.of([edge for it in pieces for edge in (it.start, it.start + it.size)])


def _is_own(change: Change, shared: Ranges) -> bool:
    if not ranges.within(shared, change.start, change.start + change.size):
        return True
    return bool(subtract(ranges.of([change.start + edge for edge in change.edges]), shared))


def _others_could_write(sample: Sample, region: Region) -> bool:
    return sample.other_calls or (sample.other_threads and MEMORY[region.kind].home != "device")
