"""The accesses that may not be done yet, against which each new one is held."""

from collections.abc import Callable, Iterable, Sequence

from coherence.audit.replay.memory import Region
from coherence.audit.replay.touches import Exact, Touch
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import NEVER, Lane
from coherence.program.handles import Request

MOST_PENDING = 4096  # in one allocation, of one stream or thread
Entries = dict[Touch, tuple[Use, int]]  # the latest use of each, with its place in the lane
Accesses = Sequence[tuple[Touch, Use]]


class Backlog:
    """The accesses of one stream or thread, the oldest first. They finish in that order."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.last, self.forgotten = lane, NEVER, 0
        self.hosts: dict[Lane, int] = {}  # the latest call of each thread that has issued some
        self.by_region: dict[Region, Entries] = {}
        self._unsorted: Entries = {}  # a code that waits never needs them by allocation

    def add(self, touch: Touch, use: Use, at: int) -> None:
        self._unsorted.pop(touch, None)
        self._unsorted[touch] = use, at
        self.last, self.hosts[use.host.lane] = at, use.call
        if len(self._unsorted) > MOST_PENDING:
            self._sort(lambda it: not _done(it))

    def settled(self, later: Use) -> int:
        """All up to this place in the lane comes before `later`."""
        done, _, visible = later.before.get(self.lane, (NEVER, NEVER, NEVER))
        settled = done if later.cache == self.lane.device else visible
        for host, last in self.hosts.items():
            if host is not later.host.lane and (known := _known(host, later)) < last:
                settled = min(settled, known)
        return settled

    def since(self, settled: int, regions: Iterable[Region]) -> dict[Touch, Use]:
        if self._unsorted:
            self._sort(lambda it: True)
        found = {}
        for region in self.by_region.keys() & regions:
            for touch, (use, at) in reversed(self.by_region[region].items()):
                if at <= settled:
                    break
                found[touch] = use
        return found

    def _sort(self, matters: Callable[[Use], bool]) -> None:
        for touch, entry in self._unsorted.items():
            for region in touch.regions if matters(entry[0]) else ():
                if region.freed:
                    continue
                entries = self.by_region.setdefault(region, {})
                entries.pop(touch, None)
                entries[touch] = entry
                if len(entries) > MOST_PENDING:
                    self.forgotten += not _done(entries.pop(next(iter(entries)))[0])
        self._unsorted.clear()


class Pending:
    def __init__(self, unordered: Callable[[Touch, Use, Touch, Use], None]) -> None:
        self.unordered = unordered
        self._backlogs: dict[tuple[Lane, bool], Backlog] = {}
        # Requests finish in any order.
        self._requests: dict[Request, Accesses] = {}
        self._in_flight: dict[Region, dict[tuple[Touch, Use], None]] = {}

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
        for access in accesses:
            for region in access[0].regions:
                self._in_flight.setdefault(region, {})[access] = None

    def add_late(self, accesses: Accesses, stream: Lane) -> None:
        """A host function's. Later work of its stream may be here already."""
        self._meet_all(accesses)
        self._keep(accesses, stream, accesses[0][1].call, apart=True)

    def _meet_all(self, accesses: Accesses) -> None:
        first = accesses[0][1]
        for backlog in self._backlogs.values():
            if (settled := backlog.settled(first)) < backlog.last:
                for touch, use in accesses:
                    self._meet(backlog.since(settled, touch.regions).items(), touch, use)
        if self._in_flight:
            for touch, use in accesses:
                for region in self._in_flight.keys() & touch.regions:
                    self._meet(self._in_flight[region], touch, use)

    def completed(self, request: Request, waiter: Agent, call: int) -> None:
        accesses = self._requests.pop(request, ())
        for access in accesses:
            for region in self._in_flight.keys() & access[0].regions:
                del self._in_flight[region][access]
                if not self._in_flight[region]:
                    del self._in_flight[region]
        self._keep(accesses, waiter.lane, call)

    def drop(self, region: Region) -> None:
        self._in_flight.pop(region, None)
        for backlog in self._backlogs.values():
            backlog.by_region.pop(region, None)

    def _keep(self, accesses: Accesses, lane: Lane, at: int, apart: bool = False) -> None:
        key = lane, apart
        backlog = self._backlogs.get(key) or self._backlogs.setdefault(key, Backlog(lane))
        for touch, use in accesses:
            backlog.add(touch, use, at)

    def _meet(self, others: Iterable[tuple[Touch, Use]], touch: Touch, use: Use) -> None:
        for old, earlier in others:
            if old.mode == touch.mode == "read" or _apart(old, touch):
                continue
            if earlier.call > use.call and use.precedes(earlier):
                continue
            if not (earlier.precedes(use) and issued_in_order(earlier, use)):
                self.unordered(old, earlier, touch, use)


def issued_in_order(earlier: Use, later: Use) -> bool:
    """If not, two threads made the calls in this order by chance, or by means that are unseen."""
    return earlier.host is later.host or _known(earlier.host.lane, later) >= earlier.call


def _known(thread: Lane, later: Use) -> int:
    return later.issued.get(thread, (NEVER,))[0]


def _apart(old: Touch, new: Touch) -> bool:
    if type(old) is Exact and type(new) is Exact:
        return old.bytes[0] >= new.bytes[-1] or old.bytes[-1] <= new.bytes[0]
    return False


def _done(use: Use) -> bool:
    """Its own thread has waited for it."""
    return use.seen_by(use.host.clock) >= use.needs
