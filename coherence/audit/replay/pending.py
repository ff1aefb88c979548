"""The accesses that may not be done yet, against which each new one is held."""

import math
from collections.abc import Callable, Iterable, Sequence

from coherence.audit.replay import ranges
from coherence.audit.replay.backlog import Backlog, ByRegion, known_of
from coherence.audit.replay.memory import Region
from coherence.audit.replay.touches import Exact, Reach, Touch
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Lane
from coherence.program.handles import Request

MOST_ALIKE = 8
Accesses = Sequence[tuple[Touch, Use]]


class Pending:
    def __init__(self, unordered: Callable[[Touch, Use, Touch, Use], None]) -> None:
        self.unordered = unordered
        self._backlogs: dict[tuple[Lane, bool], Backlog] = {}
        # Requests finish in any order.
        self._requests: dict[Request, Accesses] = {}
        self._in_flight = ByRegion()
        self.most_alike: int | None = MOST_ALIKE  # of one call stack, to hold against a kernel

    @property
    def forgotten(self) -> int:
        return sum(it.forgotten for it in self._backlogs.values())

    def add(self, accesses: Accesses, request: Request | None) -> None:
        """They are those of one call."""
        self._meet_all(accesses)
        if request is None:
            first = accesses[0][1]
            self._keep(accesses, first.actor.lane, first.call)
            return
        self._requests[request] = accesses
        for touch, use in accesses:
            for region in touch.regions:
                self._in_flight.add((touch, use), region, (touch, use, math.inf))

    def add_late(self, accesses: Accesses, stream: Lane) -> None:
        """A host function's. Later work of its stream may be here already."""
        self._meet_all(accesses)
        self._keep(accesses, stream, accesses[0][1].call, apart=True)

    def _meet_all(self, accesses: Accesses) -> None:
        first = accesses[0][1]
        places: list[tuple[Backlog | ByRegion, float]] = [
            (backlog, settled)
            for backlog in self._backlogs.values()
            if (settled := backlog.settled(first)) < backlog.last
        ]
        if self._in_flight.regions:
            places.append((self._in_flight, 0))
        for touch, use in accesses if places else ():
            most = None if type(touch) is Reach and touch.own else self.most_alike
            for place, since in places:
                self._meet(dict.fromkeys(place.near(touch, since, most)), touch, use)

    def completed(self, request: Request, waiter: Agent, call: int) -> None:
        accesses = self._requests.pop(request, ())
        for touch, use in accesses:
            for region in touch.regions:
                self._in_flight.remove((touch, use), region, touch)
        self._keep(accesses, waiter.lane, call)

    def drop(self, region: Region) -> None:
        self._in_flight.regions.pop(region, None)
        for backlog in self._backlogs.values():
            backlog.by_region.regions.pop(region, None)

    def _keep(self, accesses: Accesses, lane: Lane, at: int, apart: bool = False) -> None:
        key = lane, apart
        backlog = self._backlogs.get(key) or self._backlogs.setdefault(key, Backlog(lane))
        for touch, use in accesses:
            backlog.add(touch, use, at)

    def _meet(self, others: Iterable[tuple[Touch, Use]], touch: Touch, use: Use) -> None:
        for old, earlier in others:
            if old.mode == touch.mode == "read" or _apart(old, touch):
                continue
            if earlier.precedes(use) and issued_in_order(earlier, use):
                continue
            if earlier.call <= use.call:
                self.unordered(old, earlier, touch, use)
            elif not use.precedes(earlier):  # a host function's access counts from its launch
                self.unordered(touch, use, old, earlier)


def issued_in_order(earlier: Use, later: Use) -> bool:
    """If not, two threads made the calls in this order by chance, or by means that are unseen."""
    return earlier.host is later.host or known_of(earlier.host.lane, later) >= earlier.call


def _apart(old: Touch, new: Touch) -> bool:
    return type(old) is Exact and type(new) is Exact and ranges.apart(old.bytes, new.bytes)
