"""Groups pairs of calls by the wait that they lack."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from coherence.audit.findings import CERTAINTIES, Certainty
from coherence.audit.replay.overlap import grade
from coherence.audit.replay.pairs import Pair

Found = tuple[int, Pair]  # with the index of its trace
Kind = tuple[Certainty, bool]  # and whether --confirm cannot settle it
RACE: Kind = "race", False


@dataclass(eq=False)
class Stacks:
    """One pair of call stacks, as all ranks have met it."""

    id: str
    lines: object  # equal for pairs that one wait in a wrapper of theirs would order
    found: list[Found] = field(default_factory=list)

    @cached_property
    def surest(self) -> Found:
        return min(self.found, key=lambda it: (_rank(it[1].certainty), grade(it[1].doubts)))

    @property
    def certainty(self) -> Certainty:
        return self.surest[1].certainty

    @cached_property
    def as_sure(self) -> list[Found]:
        return [it for it in self.found if it[1].certainty == self.certainty]

    @cached_property
    def kind(self) -> Kind:
        return self.certainty, self.certainty == "possible" and bool(self.surest[1].untestable)


Group = list[Stacks]  # the first one's fix is the group's


def by_missing_wait(all_stacks: Iterable[Stacks]) -> list[Group]:
    """Pretends that a wait stands before each group's later call, and adds the pairs that it would
    order. So do pairs that meet in the same wrapper."""
    groups: list[Group] = []
    by_lines: dict[tuple[Kind, object], Group] = {}
    waits = Waits()
    for it in sorted(all_stacks, key=_order):
        # A `possible` joins a race, whose fix orders it too.
        kinds = [RACE, it.kind] if it.certainty == "possible" else [it.kind]
        covering = next(filter(None, (waits.ordering(it, kind) for kind in kinds)), None)
        alike = next(filter(None, (by_lines.get((kind, it.lines)) for kind in kinds)), None)
        group = covering or alike
        if group is None:
            groups.append(group := [])
        group.append(it)
        if not covering:
            waits.add(it, group)
        by_lines.setdefault((group[0].kind, it.lines), group)
    return groups


class Waits:
    """By trace, and by the stream that they wait for."""

    def __init__(self) -> None:
        self._calls: dict[object, list[int]] = defaultdict(list)  # that they stand before
        self._groups: dict[tuple[object, int], Group] = {}

    def add(self, stacks: Stacks, group: Group) -> None:
        for key, _, later in _instances(stacks, group[0].kind):
            insort(self._calls[key], later)
            self._groups.setdefault((key, later), group)

    def ordering(self, stacks: Stacks, kind: Kind) -> Group | None:
        for key, earlier, later in _instances(stacks, kind):
            calls = self._calls[key]
            at = bisect_right(calls, earlier)
            if at < len(calls) and calls[at] <= later:
                return self._groups[key, calls[at]]
        return None


def _instances(stacks: Stacks, kind: Kind) -> Iterator[tuple[object, int, int]]:
    for at, pair in stacks.as_sure:
        for earlier, later in pair.calls:
            yield (kind, at, pair.earlier.stream), earlier, later


def _order(stacks: Stacks) -> tuple[object, ...]:
    at, first = min((at, pair.calls[0][1] if pair.calls else 0) for at, pair in stacks.as_sure)
    return _rank(stacks.certainty), at, first, grade(stacks.surest[1].doubts)


def _rank(certainty: Certainty) -> int:
    return CERTAINTIES.index(certainty)
