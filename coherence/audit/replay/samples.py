"""What the samples of a kernel say about each of its launches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from coherence.audit.findings import Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.memory import TOP, AddressSpace, Region
from coherence.audit.replay.ranges import Ranges, both, union, without
from coherence.audit.replay.touches import Doer, Touch
from coherence.audit.trace.records import Sample
from coherence.program.memory import COARSE, MEMORY

FLAG = 8  # bytes


@dataclass(eq=False, slots=True)
class Writes:
    """Of the launches that share a call stack and their pointer arguments."""

    samples: int = 0
    watched: Ranges = ()
    changed: Ranges = ()  # in some sample
    twice: Ranges = ()
    unchanged: Ranges = ()  # in some sample
    suspect: Ranges = ()  # changed only while something else could write them
    steady: Ranges = ()  # changed twice or more, and in every sample that watched them
    varying: Ranges = ()  # the rest of `changed`
    # By the bounds of each watched allocation; a later one at that address may have others.
    slack: dict[tuple[int, int], int] = field(default_factory=dict)

    def add(self, sample: Sample, memory: AddressSpace, open_to_others: Ranges) -> Ranges:
        """Returns what that launch itself is sure to have written."""
        pieces = sample.changes
        watched = ranges.of([edge for it in pieces for edge in (it.start, it.start + it.size)])
        changed = ranges.of([it.start + edge for it in pieces for edge in it.edges])
        shared = [open_to_others]
        if sample.other_calls:
            shared.append(watched)
        if sample.other_threads:
            on_host = (it for it in pieces if MEMORY[memory.find(it.start).kind].home != "device")
            shared += [ranges.of((it.start, it.start + it.size)) for it in on_host]
        own = without(changed, union(shared))
        self.samples += 1
        self.watched = union([self.watched, watched])
        self.twice = union([self.twice, both(self.changed, own)])
        self.changed = union([self.changed, own])
        self.unchanged = union([self.unchanged, without(watched, changed)])
        suspect = union([self.suspect, without(changed, own)])
        self.suspect = without(suspect, union([self.changed, self.unchanged]))
        self.steady = without(self.twice, self.unchanged)
        self.varying = without(self.changed, self.steady)
        for it in pieces:
            home = memory.find(it.start)
            self.slack[home.bounds] = max(it.slack, self.slack.get(home.bounds, 0))
        return own

    def never_written(self, some: Ranges) -> bool:
        return not without(some, self.unchanged) and not both(some, self.changed)

    def not_steady(self, some: Ranges) -> bool:
        return not both(some, self.steady)

    def measured(
        self, doer: Doer, memory: AddressSpace, own: Ranges, pointers: Sequence[int]
    ) -> list[Touch]:
        """Launches that show no pointer may differ in others, so each speaks for itself alone."""
        steady: Ranges = ()
        varying, suspect = self.changed, self.suspect
        if pointers:
            steady, varying = self.steady, self.varying
            reached = (it.bounds for it in map(memory.find, pointers) if it is not memory.rest)
            suspect = suspect and both(suspect, union(reached))
        grades: list[tuple[Ranges, tuple[Doubt, ...], Callable[[Ranges], bool] | None]] = [
            (own, (), None),
            (without(steady, own), (), self.not_steady),
            (without(varying, own), ("varies",), None),
            (suspect, ("other-writer",), self.never_written),
        ]
        return [
            Touch(
                doer,
                region,
                part,
                "write",
                region.kind,
                doubts,
                slack=self.slack[region.bounds],
                flag=_is_flag(region, ranges.within(self.changed, *region.bounds)),
                disproved=disproved,
            )
            for whole, doubts, disproved in grades
            for region, part in memory.split(whole)
            if region is not memory.rest and region.bounds in self.slack
        ]

    def guessed(self, doer: Doer, memory: AddressSpace, pointers: Sequence[int]) -> Iterator[Touch]:
        """A pointer may reach the next one, or the end of its allocation."""
        for pointer, following in pairwise([*sorted(set(pointers)), TOP]):
            region = memory.find(pointer)
            # The recorder gives a pointer to other memory if MPI has used that very byte.
            reach = pointer, pointer + 1 if region is memory.rest else min(following, region.stop)
            read = Touch(doer, region, reach, "read", region.kind, ("kernel-reads",), guessed=True)
            read.explained = bool(both(self.changed, reach))
            yield read
            if rest := without(reach, self.watched) if region.bounds in self.slack else reach:
                write = Touch(doer, region, rest, "write", region.kind, ("unmeasured",))
                write.guessed, write.disproved = self.samples > 0, self.never_written
                yield write


def _is_flag(region: Region, changed: Ranges) -> bool:
    """A lone word in memory that the CPU can poll while the kernel runs."""
    return region.kind not in COARSE and bool(changed) and changed[-1] - changed[0] <= FLAG
