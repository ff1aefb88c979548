"""Compares a run that has reversals with the baseline, and names the suspect pairs."""

from dataclasses import dataclass

from coherence.audit.confirm.observed import Difference, RunData
from coherence.audit.confirm.pairs import RankPair
from coherence.audit.confirm.schedule import Planned, Reversal, Schedule, items_of
from coherence.audit.replay.overlap import uncertainty


@dataclass
class Comparison:
    """The differences between one run and the baseline, without the known noise."""

    planned: Schedule
    run: RunData
    differences: list[Difference]
    failure: bool  # exactly one of the two runs failed
    other_calls: bool

    @property
    def differs(self) -> bool:
        return bool(self.differences) or self.failure or self.other_calls

    @property
    def earliest(self) -> list[Difference]:
        """The differences at the first call on each rank that has any."""
        first: dict[int, object] = {}
        return [
            it
            for it in self.differences
            if first.setdefault(it.rank, it.digest.where[:2]) == it.digest.where[:2]
        ]

    @property
    def origins(self) -> list[Difference]:
        """Where the difference began. That is not on a rank that first got it in a message."""
        own = [it for it in self.earliest if it.digest.where.kind != "received"] or self.earliest
        return sorted(own, key=lambda it: it.digest.reversal)

    @property
    def reversals(self) -> int:
        return sum(len({number for _, number, _ in it.overtook}) for it in self.run.ranks.values())

    def reversal_before(self, difference: Difference) -> Reversal | None:
        number = difference.digest.reversal
        return self.planned[difference.rank][number] if number >= 0 else None

    def suspects(self) -> list[Planned]:
        """The instances reversed just before the first difference, the likeliest cause first."""
        found: list[Planned] = []
        changed = {it.digest.where.allocation for it in self.earliest}
        for it in self.origins:
            if reversal := self.reversal_before(it):
                found += sorted(reversal.items, key=lambda item: _likelihood(item, it, changed))
        return found or items_of(self.planned)

    def includes(self, races: list[RankPair]) -> bool:
        """Whether the run also reversed one of these races. A delay reverses all that it holds."""
        planned = [(rank, it) for rank, each in self.planned.items() for it in each]
        before = [(it.rank, each) for it in self.origins if (each := self.reversal_before(it))]
        return any(
            reversal.covers(it)
            for rank, reversal in before or planned
            for race in races
            if race.rank == rank
            for it in race.instances.chosen
        )


def _likelihood(item: Planned, first: Difference, changed: set[str]) -> tuple[object, ...]:
    """A sort key. A difference in a message points to that call, and one in memory to a kernel that
    writes there. Short reversals come first, since longer ones contain them."""
    pair, instance = item
    where = first.digest.where
    call, buffer = instance.transfer or (None, None)
    if where.kind == "memory":
        fits = (not buffer or buffer.mode == "write"), bool(changed & pair.instances.written)
    else:
        same_direction = bool(buffer and (buffer.mode == "read") == (where.kind == "sent"))
        fits = call == where.call, same_direction
    span = max(instance.held, instance.other).position - instance.held.position
    return -sum(fits), uncertainty(pair.calls.doubts), span, -instance.held.position
