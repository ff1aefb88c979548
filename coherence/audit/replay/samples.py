"""What samples prove about a kernel's writes. They never prove that it leaves a byte alone."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.ranges import Ranges, both, union, without
from coherence.audit.trace.records import Sample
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


@dataclass(eq=False, slots=True)
class Writes:
    """Of the launches that share a call stack and their pointer arguments."""

    samples: int = 0
    changed: Ranges = ()  # in some sample
    twice: Ranges = ()
    unchanged: Ranges = ()  # in some sample
    coarse: dict[int, Ranges] = field(default_factory=dict)
    regions: frozenset[Region] = frozenset()  # in which something changed

    def add(self, sample: Sample, memory: AddressSpace, open_to_others: Ranges) -> Written:
        """Returns what that launch itself is sure to have written."""
        watched: list[int] = []
        coarse: dict[int, list[int]] = defaultdict(list)
        shared = [open_to_others]
        for it in sample.changes:
            piece = it.start, it.start + it.size
            watched += piece
            if it.slack:
                coarse[it.slack] += piece
            if it.edges and _others_could_write(sample, memory.find(it.start)):
                shared.append(piece)
        changed = ranges.of([it.start + edge for it in sample.changes for edge in it.edges])
        own = Written(without(changed, union(shared)), {k: ranges.of(v) for k, v in coarse.items()})
        self.samples += 1
        self.twice = union([self.twice, both(self.changed, own.bytes)])
        self.changed = union([self.changed, own.bytes])
        self.unchanged = union([self.unchanged, without(ranges.of(watched), changed)])
        for slack, pieces in own.coarse.items():
            self.coarse[slack] = union([self.coarse.get(slack, ()), pieces])
        found = {region for region, _ in memory.split(own.bytes)} - {memory.rest}
        if not found <= self.regions:
            self.regions = memory.live(self.regions) | found
        return own

    def steady(self) -> Written:
        """What changed twice or more, and in every sample that watched it. Nothing if whole words
        come and go: then a scalar or the data chooses the bytes of each launch."""
        moves = max(ranges.sizes(both(self.changed, self.unchanged)), default=0) >= LONGEST_NUMBER
        return Written(() if moves else without(self.twice, self.unchanged), self.coarse)


def _others_could_write(sample: Sample, region: Region) -> bool:
    return sample.other_calls or (sample.other_threads and MEMORY[region.kind].home != "device")
