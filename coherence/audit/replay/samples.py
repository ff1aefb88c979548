"""What samples prove about a kernel's writes. They never prove that it leaves a byte alone."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.ranges import Ranges, both, union, without
from coherence.audit.trace.records import Change, Sample
from coherence.program.memory import MEMORY

LONGEST_NUMBER = 8  # bytes; some of them may keep their value by chance


class Written(NamedTuple):
    bytes: Ranges
    # Pieces in which so many unchanged bytes in a row may have counted as changed.
    coarse: dict[int, Ranges]

    def proves(self, some: Ranges) -> bool:
        """Whether at least one of these bytes was really written."""
        shared = both(self.bytes, some)
        if without(shared, union(self.coarse.values())):
            return True
        slack = max((slack for slack, it in self.coarse.items() if both(shared, it)), default=0)
        return max(ranges.sizes(shared), default=0) > slack


@dataclass(eq=False)
class Measurement:
    """One sample. Its bytes are worked out only if a pair needs them, which few do."""

    changes: tuple[Change, ...]
    shared: Ranges  # what others could write meanwhile

    @cached_property
    def changed(self) -> Ranges:
        return ranges.of([it.start + edge for it in self.changes for edge in it.edges])

    @cached_property
    def written(self) -> Written:
        """What that launch itself is sure to have written."""
        slacks = {it.slack for it in self.changes} - {0}
        coarse = {each: _bounds(it for it in self.changes if it.slack == each) for each in slacks}
        return Written(without(self.changed, self.shared), coarse)


@dataclass(eq=False, slots=True)
class Writes:
    """Of the launches that share a call stack and their pointer arguments."""

    samples: int = 0
    regions: frozenset[Region] = frozenset()  # in which something changed
    _unread: list[Measurement] = field(default_factory=list)
    _changed: Ranges = ()  # in some sample
    _twice: Ranges = ()
    _unchanged: Ranges = ()  # in some sample
    _coarse: dict[int, Ranges] = field(default_factory=dict)

    def add(self, sample: Sample, memory: AddressSpace, open_to_others: Ranges) -> Measurement:
        changes = [(it, memory.find(it.start)) for it in sample.changes if it.edges]
        doubted = (it for it, home in changes if _others_could_write(sample, home))
        new = Measurement(sample.changes, union([open_to_others, _bounds(doubted)]))
        found = {home for it, home in changes if _is_own(it, new.shared)} - {memory.rest}
        if not found <= self.regions:
            self.regions = memory.live(self.regions) | found
        self.samples += 1
        self._unread.append(new)
        return new

    @property
    def changed(self) -> Ranges:
        return self.ever().bytes

    def ever(self) -> Written:
        for it in self._unread:
            own = it.written
            self._twice = union([self._twice, both(self._changed, own.bytes)])
            self._changed = union([self._changed, own.bytes])
            self._unchanged = union([self._unchanged, without(_bounds(it.changes), it.changed)])
            for slack, pieces in own.coarse.items():
                self._coarse[slack] = union([self._coarse.get(slack, ()), pieces])
        self._unread.clear()
        return Written(self._changed, self._coarse)

    def steady(self) -> Written:
        """What changed twice or more, and in every sample that watched it. Nothing if whole words
        come and go: then a scalar or the data chooses the bytes of each launch."""
        moves = max(ranges.sizes(both(self.changed, self._unchanged)), default=0) >= LONGEST_NUMBER
        return Written(() if moves else without(self._twice, self._unchanged), self._coarse)


def _bounds(pieces: Iterable[Change]) -> Ranges:
    return ranges.of([edge for it in pieces for edge in (it.start, it.start + it.size)])


def _is_own(change: Change, shared: Ranges) -> bool:
    if not ranges.within(shared, change.start, change.start + change.size):
        return True
    return bool(without(ranges.of([change.start + edge for edge in change.edges]), shared))


def _others_could_write(sample: Sample, region: Region) -> bool:
    return sample.other_calls or (sample.other_threads and MEMORY[region.kind].home != "device")
