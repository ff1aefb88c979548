"""Two steps that touch the same bytes, and the rule that orders them, if any does."""

from typing import Literal, NamedTuple

from coherence.facts import Rule
from coherence.oracle.triggers import Then
from coherence.program.effects import Access, Place

# What can hold the earlier step back: a kernel, the far end of a message, a rank that enters a
# collective late, or a barrier between threads.
Gate = Literal["stream", "peer", "collective", "thread", "none"]


class Conflict(NamedTuple):
    first: int  # step indices
    second: int
    accesses: tuple[Access, Access]
    gate: Gate
    rule: Rule | None  # what orders them; None in a race
    by: int  # the step that makes the second wait, or else the second itself
    through: Then | None  # how it does so
    deadline: int  # the gate must still be closed on entering this step
    finished: bool = False  # a race in which the write is done, but may not be visible
    implied: bool = False  # a nearer conflict tells the same story

    @property
    def racy(self) -> bool:
        return self.rule is None

    @property
    def pair(self) -> tuple[int, int]:
        return self.first, self.second

    @property
    def place(self) -> Place:
        return self.accesses[0].place

    @property
    def unmaps(self) -> bool:
        """Losing this race can fault."""
        return self.accesses[1].unmaps
