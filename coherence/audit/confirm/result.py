"""A run with reversals: where it first differs, and what was reversed there."""

from dataclasses import dataclass

from coherence.audit.confirm.observed import Difference, Observed
from coherence.audit.confirm.schedule import Item, Reversal, Schedule, items_of
from coherence.audit.confirm.trials import Trial
from coherence.audit.replay.overlap import grade


@dataclass
class Result:
    """A run with reversals, held against the baseline. Noise is left out."""

    planned: Schedule
    run: Observed
    differences: list[Difference]
    failure: bool  # it failed and the baseline did not, or the reverse
    other_calls: bool

    @property
    def differs(self) -> bool:
        return bool(self.differences) or self.failure or self.other_calls

    @property
    def firsts(self) -> list[Difference]:
        """Each rank's first digest that differs, in all its allocations."""
        first: dict[int, object] = {}
        return [
            it
            for it in self.differences
            if first.setdefault(it.rank, it.digest.where[:2]) == it.digest.where[:2]
        ]

    @property
    def origins(self) -> list[Difference]:
        """A rank whose first difference came in a message is not where it began."""
        own = [it for it in self.firsts if it.digest.where.kind != "received"] or self.firsts
        return sorted(own, key=lambda it: it.digest.reversal)

    @property
    def reversals(self) -> int:
        return sum(len({number for _, number, _ in it.overtook}) for it in self.run.ranks.values())

    def reversal_before(self, it: Difference) -> Reversal | None:
        number = it.digest.reversal
        return self.planned[it.rank][number] if number >= 0 else None

    def suspects(self) -> list[Item]:
        """What was reversed just before the first difference, the likeliest first."""
        found: list[Item] = []
        changed = {it.digest.where.allocation for it in self.firsts}
        for it in self.origins:
            if reversal := self.reversal_before(it):
                found += sorted(reversal.items, key=lambda item: _likelihood(item, it, changed))
        return found or items_of(self.planned)

    def includes(self, races: list[Trial]) -> bool:
        """Holding a stream back reverses all pairs behind the gate."""
        planned = [(rank, it) for rank, each in self.planned.items() for it in each]
        before = [(it.rank, each) for it in self.origins if (each := self.reversal_before(it))]
        return any(
            reversal.covers(it)
            for rank, reversal in before or planned
            for race in races
            if race.rank == rank
            for it in race.instances.chosen
        )


def _likelihood(item: Item, first: Difference, changed: set[str]) -> tuple[object, ...]:
    """A difference in a message points to its call, and one in memory to a kernel that writes there
    and reads what the other call wrote. A short reversal lies within each longer one."""
    trial, it = item
    where = first.digest.where
    call, buffer = it.transfer or (None, None)
    if where.kind == "memory":
        fits = (not buffer or buffer.mode == "write"), bool(changed & trial.instances.written)
    else:
        same_direction = bool(buffer and (buffer.mode == "read") == (where.kind == "sent"))
        fits = call == where.call, same_direction
    span = max(it.held, it.other).position - it.held.position
    return -sum(fits), grade(trial.pair.doubts), span, -it.held.position
