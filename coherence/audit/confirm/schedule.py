"""Fits many instances into one run. A rank has one gate at a time, which several may share."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from coherence.audit.confirm.instances import Instance
from coherence.audit.confirm.plan import Action, Row
from coherence.audit.confirm.trials import Trial


class Item(NamedTuple):
    trial: Trial
    instance: Instance


@dataclass
class Reversal:
    items: list[Item]

    @property
    def first(self) -> Instance:
        return self.items[0].instance

    def __post_init__(self) -> None:
        self.end, self.last_end = self.first.end, self.first.last_end

    def take(self, item: Item) -> bool:
        """True if this gate holds that instance's work too, and not its other call."""
        first, it = self.first, item.instance
        end = max(self.end, it.end)
        if it.lane != first.lane or it.awaited >= first.hold_number:
            return False
        if it.own_gate and it.hold != first.hold:
            return False
        if it.hold.position > first.end.position:  # or it could grow to the whole run
            return False
        if end.position > min(self.last_end, it.last_end):
            return False
        self.items.append(item)
        self.end, self.last_end = end, min(self.last_end, it.last_end)
        return True

    def covers(self, it: Instance) -> bool:
        """Whether it reverses that instance, planned or not."""
        first = self.first
        behind_gate = it.lane == first.lane and it.held.position >= first.hold.position
        return behind_gate and max(it.held, it.other).position <= self.end.position


Schedule = dict[int, list[Reversal]]  # by rank; a reversal's number is its index


def schedule(items: Iterable[Item]) -> Schedule:
    """What does not fit is left for another run."""
    found: Schedule = defaultdict(list)
    for item in sorted(items, key=lambda it: (it.instance.hold, it.instance.end)):
        reversals = found[item.trial.rank]
        if not reversals or item.instance.hold.position > reversals[-1].end.position:
            reversals.append(Reversal([item]))
        else:
            reversals[-1].take(item)
    return dict(found)


def items_of(planned: Schedule) -> list[Item]:
    return [item for reversals in planned.values() for it in reversals for item in it.items]


def rows(reversals: list[Reversal]) -> Iterator[Row]:
    for number, reversal in enumerate(reversals):
        yield Row(reversal.first.hold.call, Action.HOLD, number)
        yield Row(reversal.end.call, Action.OPEN, number)
        yield Row(reversal.end.call, Action.DIGEST)
        for _, instance in reversal.items:
            yield Row(instance.other.call, Action.OVERTAKE, number)
            if instance.how == "send":
                yield Row(instance.other.call, Action.READ_LATE, number)
