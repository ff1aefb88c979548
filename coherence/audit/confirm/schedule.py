"""Fits many instances into one run. A rank has one delay at a time, which instances may share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from coherence.audit.confirm.instances import Instance
from coherence.audit.confirm.pairs import RankPair
from coherence.audit.confirm.plan import Action, PlanRow


class Planned(NamedTuple):
    pair: RankPair
    instance: Instance


@dataclass
class Reversal:
    items: list[Planned]

    @property
    def first(self) -> Instance:
        return self.items[0].instance

    def __post_init__(self) -> None:
        self.end, self.last_end = self.first.end, self.first.last_end

    def take(self, item: Planned) -> bool:
        """Adds the instance, if this delay holds its work back and lets its other call run."""
        first, new = self.first, item.instance
        end = max(self.end, new.end)
        if new.lane != first.lane or new.awaited >= first.hold_number:
            return False
        if new.own_delay and new.hold != first.hold:
            return False
        if new.hold.position > first.end.position:  # otherwise one delay could span the whole run
            return False
        if end.position > min(self.last_end, new.last_end):
            return False
        self.items.append(item)
        self.end, self.last_end = end, min(self.last_end, new.last_end)
        return True

    def covers(self, instance: Instance) -> bool:
        """Whether this delay reverses that instance, whether planned or not."""
        first = self.first
        delayed = instance.lane == first.lane and instance.held.position >= first.hold.position
        return delayed and max(instance.held, instance.other).position <= self.end.position


Schedule = dict[int, list[Reversal]]  # by rank; a reversal's number is its index


def schedule(items: Iterable[Planned]) -> Schedule:
    """Instances that do not fit are left for another run."""
    found: Schedule = defaultdict(list)
    for item in sorted(items, key=lambda it: (it.instance.hold, it.instance.end)):
        reversals = found[item.pair.rank]
        if not reversals or item.instance.hold.position > reversals[-1].end.position:
            reversals.append(Reversal([item]))
        else:
            reversals[-1].take(item)
    return dict(found)


def items_of(planned: Schedule) -> list[Planned]:
    return [item for reversals in planned.values() for it in reversals for item in it.items]


def rows(reversals: list[Reversal]) -> Iterator[PlanRow]:
    for number, reversal in enumerate(reversals):
        yield PlanRow(reversal.first.hold.call, Action.HOLD, number)
        yield PlanRow(reversal.end.call, Action.OPEN, number)
        yield PlanRow(reversal.end.call, Action.DIGEST)
        for _, instance in reversal.items:
            yield PlanRow(instance.other.call, Action.OVERTAKE, number)
            if instance.how == "send":
                yield PlanRow(instance.other.call, Action.READ_LATE, number)
