"""The earlier accesses of one stream or thread, kept so that few must be looked at."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

from coherence.audit.replay.memory import TOP, Region
from coherence.audit.replay.touches import Exact, Reach, Touch
from coherence.oracle.agents import Use
from coherence.oracle.clocks import NEVER, Lane, last_done

MOST_PENDING = 4096  # in one allocation, from one call stack of one stream or thread
FEW = 32
# Each kernel is also kept under this, for a symbol that the application names only later.
ANY_SYMBOL = Region(0, 0, "device")
Entry = tuple[Touch, Use, float]  # with its place in the lane


@dataclass(slots=True)
class FromSite:
    """The entries of one call stack in one allocation, the oldest first."""

    entries: dict[Hashable, Entry] = field(default_factory=dict)
    start: int = TOP  # of all their bytes
    stop: int = 0


class ByRegion:
    def __init__(self) -> None:
        self.regions: dict[Region, dict[tuple[int, int], FromSite]] = {}

    def add(self, key: Hashable, region: Region, entry: Entry) -> dict[Hashable, Entry]:
        touch, sites = entry[0], self.regions.setdefault(region, {})
        site = touch.doer.site, touch.doer.graph
        it = sites.get(site) or sites.setdefault(site, FromSite())
        it.entries.pop(key, None)
        it.entries[key] = entry
        start, stop = _hull(touch)
        it.start, it.stop = min(it.start, start), max(it.stop, stop)
        return it.entries

    def remove(self, key: Hashable, region: Region, touch: Touch) -> None:
        sites, site = self.regions.get(region, {}), (touch.doer.site, touch.doer.graph)
        if site not in sites:  # the allocation is freed
            return
        sites[site].entries.pop(key, None)
        if not sites[site].entries:
            del sites[site]
        if not sites:
            del self.regions[region]

    def near(self, touch: Touch, settled: float, most: int | None) -> Iterator[tuple[Touch, Use]]:
        """Those past `settled` that may share its bytes. A kernel meets all in an allocation, so
        there the `most` latest of each call stack stand for the rest."""
        start, stop = _hull(touch)
        regions = (*touch.regions, ANY_SYMBOL) if _is_symbol(touch) else touch.regions
        for region in self.regions.keys() & regions:
            for it in self.regions[region].values():
                if it.start >= stop or it.stop <= start:
                    continue
                with_kernel = TOP in (stop, it.stop) and region.site is not None
                latest = islice(reversed(it.entries.values()), most if with_kernel else None)
                for old, use, at in latest:
                    if at <= settled:
                        break
                    yield old, use


class Backlog:
    """Its accesses finish in the order of their issue."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.last, self.forgotten = lane, NEVER, 0
        self.hosts: dict[Lane, int] = {}  # the latest call of each thread that has issued some
        self.by_region, self._sorted_last = ByRegion(), NEVER
        self._unsorted: dict[Touch, Entry] = {}  # a code that waits never needs them by allocation

    def add(self, touch: Touch, use: Use, at: int) -> None:
        self._unsorted.pop(touch, None)
        self._unsorted[touch] = touch, use, at
        self.last, self.hosts[use.host.lane] = at, use.call
        if len(self._unsorted) > MOST_PENDING:
            self._sort(lambda it: not _done(it))

    def settled(self, later: Use) -> int:
        """All up to this place in the lane comes before `later`."""
        done, _, visible = later.before.get(self.lane, (NEVER, NEVER, NEVER))
        settled = done if later.cache == self.lane.device else visible
        for host, last in self.hosts.items():
            if host is not later.host.lane and (known := known_of(host, later)) < last:
                settled = min(settled, known)
        return settled

    def near(self, touch: Touch, settled: float, most: int | None) -> Iterable[tuple[Touch, Use]]:
        """As `ByRegion.near`. A few late entries are quicker to search than to sort."""
        late = takewhile(lambda it: it[2] > settled, reversed(self._unsorted.values()))
        few = list(islice(late, FEW + 1))
        if len(few) <= FEW and self._sorted_last <= settled and not _is_symbol(touch):
            regions = frozenset(touch.regions)
            return [(old, use) for old, use, _ in few if not regions.isdisjoint(old.regions)]
        self._sort(lambda use: True)
        return self.by_region.near(touch, settled, most)

    def _sort(self, matters: Callable[[Use], bool]) -> None:
        for entry in (it for it in self._unsorted.values() if matters(it[1])):
            touch = entry[0]
            for region in (*touch.regions, *[ANY_SYMBOL] * (type(touch) is Reach)):
                if region.freed:
                    continue
                entries = self.by_region.add(touch, region, entry)
                if len(entries) > MOST_PENDING:  # a later launch stands for one that is dropped
                    old, use, _ = entries.pop(next(iter(entries)))
                    self.forgotten += type(old) is Exact and not _done(use)
        self._unsorted.clear()
        self._sorted_last = self.last


def known_of(thread: Lane, later: Use) -> int:
    """The latest of that thread's calls that `later` was issued after."""
    return last_done(later.issued, thread)


def _is_symbol(touch: Touch) -> bool:
    return type(touch) is Exact and touch.region.symbol


def _hull(touch: Touch) -> tuple[int, int]:
    return (touch.bytes[0], touch.bytes[-1]) if type(touch) is Exact else (0, TOP)


def _done(use: Use) -> bool:
    """Its own thread has waited for it."""
    return use.seen_by(use.host.clock) >= use.needs
