"""Groups pairs of calls by the wait that they lack."""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from coherence.audit.findings import CERTAINTIES, Certainty
from coherence.audit.replay.overlap import uncertainty
from coherence.audit.replay.pairs import Pair

TracedPair = tuple[int, Pair]  # with the index of its trace
Kind = tuple[Certainty, bool]  # the flag is True if --confirm cannot test it
RACE: Kind = "race", False


@dataclass(eq=False)
class StackPair:
    """One pair of call stacks, with its occurrences on all ranks."""

    id: str
    lines: object  # equal for pairs that meet in the same wrapper function
    found: list[TracedPair] = field(default_factory=list)

    @cached_property
    def best(self) -> TracedPair:
        return min(self.found, key=lambda it: (_rank(it[1].certainty), uncertainty(it[1].doubts)))

    @property
    def certainty(self) -> Certainty:
        return self.best[1].certainty

    @cached_property
    def as_certain(self) -> list[TracedPair]:
        return [it for it in self.found if it[1].certainty == self.certainty]

    @cached_property
    def kind(self) -> Kind:
        return self.certainty, self.certainty == "possible" and bool(self.best[1].untestable)


Group = list[StackPair]  # the fix for the first one is the fix for all


def by_missing_wait(all_stacks: Iterable[StackPair]) -> list[Group]:
    """Assumes a wait before each group's later call, and adds to the group every pair that this
    wait would order. Pairs that meet in the same wrapper function also share a group."""
    groups: list[Group] = []
    by_lines: dict[tuple[Kind, object], Group] = {}
    waits = Waits()
    for it in sorted(all_stacks, key=_order):
        # A possible race joins a race whose fix would order it too.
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
    """The assumed waits, by trace and by the stream that they wait for."""

    def __init__(self) -> None:
        self._calls: dict[object, list[int]] = defaultdict(list)  # the calls that follow a wait
        self._groups: dict[tuple[object, int], Group] = {}

    def add(self, stacks: StackPair, group: Group) -> None:
        for key, _, later in _instances(stacks, group[0].kind):
            insort(self._calls[key], later)
            self._groups.setdefault((key, later), group)

    def ordering(self, stacks: StackPair, kind: Kind) -> Group | None:
        for key, earlier, later in _instances(stacks, kind):
            calls = self._calls[key]
            at = bisect_right(calls, earlier)
            if at < len(calls) and calls[at] <= later:
                return self._groups[key, calls[at]]
        return None


def _instances(stacks: StackPair, kind: Kind) -> Iterator[tuple[object, int, int]]:
    for at, pair in stacks.as_certain:
        for earlier, later in pair.calls:
            yield (kind, at, pair.earlier.stream), earlier, later


def _order(stacks: StackPair) -> tuple[object, ...]:
    at, first = min((at, pair.calls[0][1] if pair.calls else 0) for at, pair in stacks.as_certain)
    return _rank(stacks.certainty), at, first, uncertainty(stacks.best[1].doubts)


def _rank(certainty: Certainty) -> int:
    return CERTAINTIES.index(certainty)
