"""What the samples of a kernel say about each of its launches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from coherence.audit.findings import Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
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
    slack: dict[int, int] = field(default_factory=dict)  # by the start of a piece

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
            if it.slack > self.slack.get(it.start, 0):
                self.slack[it.start] = it.slack
        return own

    def never_written(self, some: Ranges) -> bool:
        return not without(some, self.unchanged) and not both(some, self.changed)

    def measured(
        self, doer: Doer, memory: AddressSpace, own: Ranges, pointers: Sequence[int]
    ) -> list[Touch]:
        """Launches that show no pointer may differ in others, so each speaks for itself alone."""
        steady: Ranges = ()
        varying, suspect = self.changed, self.suspect
        if pointers:
            steady, varying = self.steady, self.varying
            reached = ((it.start, it.stop) for it in map(memory.find, pointers))
            suspect = suspect and both(suspect, union(reached))
        grades: list[tuple[Ranges, tuple[Doubt, ...]]] = [
            (union([own, steady]), ()),
            (without(varying, own), ("varies",)),
            (suspect, ("other-writer",)),
        ]
        flags = any(_is_flag(*each) for each in memory.split(self.changed))
        return [
            Touch(
                doer,
                region,
                part,
                "write",
                region.kind,
                (*doubts, "flag") if flags and region.kind not in COARSE else doubts,
                slack=self._slack_in(region),
                cleared=self.never_written if "other-writer" in doubts else None,
            )
            for whole, doubts in grades
            for region, part in memory.split(whole)
            if region is not memory.rest
        ]

    def guessed(self, doer: Doer, memory: AddressSpace, pointers: Sequence[int]) -> Iterator[Touch]:
        """A pointer may reach the end of its allocation."""
        lowest = {memory.find(pointer): pointer for pointer in sorted(pointers, reverse=True)}
        lowest.pop(memory.rest, None)
        for region, pointer in lowest.items():
            reach = pointer, region.stop
            explained = bool(both(self.changed, reach))
            yield Touch(
                doer, region, reach, "read", region.kind, ("kernel-reads",), 0, True, explained
            )
            if rest := without(reach, self.watched):
                touch = Touch(doer, region, rest, "write", region.kind, ("unmeasured",))
                touch.guessed, touch.cleared = self.samples > 0, self.never_written
                yield touch

    def _slack_in(self, region: Region) -> int:
        inside = (slack for at, slack in self.slack.items() if region.start <= at < region.stop)
        return max(inside, default=0)


def _is_flag(region: Region, changed: Ranges) -> bool:
    """A lone word in memory that the CPU can poll while the kernel runs."""
    return region.kind not in COARSE and changed[-1] - changed[0] <= FLAG
