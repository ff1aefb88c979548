"""Compares each new access with the earlier accesses that may not have finished."""

import math
from collections.abc import Callable, Iterable, Sequence

from coherence.audit.replay import ranges
from coherence.audit.replay.accesses import (
    ExactAccess,
    KernelAccess,
    MemoryAccess,
    TimedAccess,
    moved,
)
from coherence.audit.replay.history import AccessHistory, RegionIndex
from coherence.audit.replay.memory import Region
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Lane, last_done
from coherence.program.handles import Request

MAX_PER_SITE = 8
Accesses = Sequence[TimedAccess]


class PendingAccesses:
    def __init__(self, unordered: Callable[[MemoryAccess, Use, MemoryAccess, Use], None]) -> None:
        self.unordered = unordered
        self._histories: dict[tuple[Lane, bool], AccessHistory] = {}
        # MPI requests finish in any order, so they are kept apart from the histories.
        self._requests: dict[Request, Accesses] = {}
        self._in_flight = RegionIndex()
        self.max_per_site: int | None = MAX_PER_SITE  # how many to compare with a kernel

    @property
    def forgotten(self) -> int:
        return sum(it.forgotten for it in self._histories.values())

    def add(self, accesses: Accesses, request: Request | None) -> None:
        """Adds the accesses of one call."""
        self._check_all(accesses)
        if request is None:
            first = accesses[0][1]
            self._keep(accesses, first.actor.lane, first.call)
            return
        self._requests[request] = accesses
        for access, use in accesses:
            for region in access.regions:
                self._in_flight.add((access, use), region, (access, use, math.inf))

    def add_late(self, accesses: Accesses, stream: Lane) -> None:
        """Adds a host function's accesses, which may be recorded after later work of its stream."""
        self._check_all(accesses)
        self._keep(accesses, stream, accesses[0][1].call, late=True)

    def _check_all(self, accesses: Accesses) -> None:
        first = accesses[0][1]
        places: list[tuple[AccessHistory | RegionIndex, float]] = [
            (history, after)
            for history in self._histories.values()
            if (after := history.ordered_up_to(first)) < history.last
        ]
        if self._in_flight.regions:
            places.append((self._in_flight, 0))
        for access, use in accesses if places else ():
            most = None if type(access) is KernelAccess and access.sample else self.max_per_site
            for place, since in places:
                self._check(dict.fromkeys(place.candidates(access, since, most)), access, use)

    def completed(self, request: Request, waiter: Agent, call: int) -> None:
        accesses = self._requests.pop(request, ())
        for access, use in accesses:
            for region in access.regions:
                self._in_flight.remove((access, use), region, access)
        self._keep(accesses, waiter.lane, call)

    def hand_over(self, former: Sequence[Region], region: Region) -> None:
        """Host memory can become an allocation while it is in use."""
        for history in self._histories.values():
            history.hand_over(former, region)
        for request, accesses in self._requests.items():
            for access, use in accesses:
                if set(access.regions).issubset(former) and (new := moved(access, region)):
                    self._requests[request] = [*self._requests[request], (new, use)]
                    self._in_flight.add((new, use), region, (new, use, math.inf))

    def drop(self, region: Region) -> None:
        self._in_flight.regions.pop(region, None)
        for history in self._histories.values():
            history.by_region.regions.pop(region, None)

    def _keep(self, accesses: Accesses, lane: Lane, at: int, late: bool = False) -> None:
        key = lane, late
        history = self._histories.get(key) or self._histories.setdefault(key, AccessHistory(lane))
        for access, use in accesses:
            history.add(access, use, at)

    def _check(self, others: Iterable[TimedAccess], access: MemoryAccess, use: Use) -> None:
        for old, earlier in others:
            if old.mode == access.mode == "read" or _disjoint(old, access):
                continue
            if earlier.precedes(use) and (issued_in_order(earlier, use) or _in_task(access)):
                continue
            if earlier.call <= use.call:
                self.unordered(old, earlier, access, use)
            elif not use.precedes(earlier):  # a host function's access dates from its launch
                self.unordered(access, use, old, earlier)


def issued_in_order(earlier: Use, later: Use) -> bool:
    """False if two threads made the calls, and nothing in the trace orders those threads."""
    return earlier.host is later.host or last_done(later.issued, earlier.host.lane) >= earlier.call


def _in_task(access: MemoryAccess) -> bool:
    """A task follows another by their dependences, whichever was created first."""
    return access.call.stream is not None and access.call.stream.kind == "task"


def _disjoint(old: MemoryAccess, new: MemoryAccess) -> bool:
    if type(old) is ExactAccess and type(new) is ExactAccess:
        return ranges.disjoint(old.bytes, new.bytes)
    return False
