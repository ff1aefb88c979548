"""The earlier accesses of one stream or thread, indexed so that few need to be compared."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile

from coherence.audit.replay.accesses import (
    ExactAccess,
    KernelAccess,
    MemoryAccess,
    TimedAccess,
    moved,
)
from coherence.audit.replay.memory import MAX_ADDRESS, Region
from coherence.oracle.agents import Use
from coherence.oracle.clocks import NEVER, Lane, last_done

MAX_PENDING = 4096  # for each allocation and call stack
MAX_SCAN = 32
# Kernels are also indexed under this, since a symbol may become known only after their launch.
ANY_SYMBOL = Region(0, 0, "device")
Entry = tuple[MemoryAccess, Use, float]  # the number is its position in the stream or thread


@dataclass(slots=True)
class SiteAccesses:
    """The entries of one call stack in one allocation, the oldest first."""

    entries: dict[Hashable, Entry] = field(default_factory=dict)
    start: int = MAX_ADDRESS  # with `stop`, the bounds of all their bytes
    stop: int = 0


class RegionIndex:
    def __init__(self) -> None:
        self.regions: dict[Region, dict[tuple[int, int], SiteAccesses]] = {}

    def add(self, key: Hashable, region: Region, entry: Entry) -> dict[Hashable, Entry]:
        access, sites = entry[0], self.regions.setdefault(region, {})
        site = access.call.site, access.call.graph
        it = sites.get(site) or sites.setdefault(site, SiteAccesses())
        it.entries.pop(key, None)
        it.entries[key] = entry
        start, stop = _bounds(access)
        it.start, it.stop = min(it.start, start), max(it.stop, stop)
        return it.entries

    def remove(self, key: Hashable, region: Region, access: MemoryAccess) -> None:
        sites, site = self.regions.get(region, {}), (access.call.site, access.call.graph)
        if site not in sites:  # the allocation has been freed
            return
        sites[site].entries.pop(key, None)
        if not sites[site].entries:
            del sites[site]
        if not sites:
            del self.regions[region]

    def candidates(
        self, access: MemoryAccess, after: float, most: int | None
    ) -> Iterator[TimedAccess]:
        """Yields the entries past position `after` that may overlap the access. A kernel conflicts
        with a whole allocation, so for it only the `most` latest of each call stack count."""
        start, stop = _bounds(access)
        regions = (*access.regions, ANY_SYMBOL) if _is_symbol(access) else access.regions
        for region in self.regions.keys() & regions:
            for it in self.regions[region].values():
                if it.start >= stop or it.stop <= start:
                    continue
                with_kernel = MAX_ADDRESS in (stop, it.stop) and region.site is not None
                latest = islice(reversed(it.entries.values()), most if with_kernel else None)
                for old, use, at in latest:
                    if at <= after:
                        break
                    yield old, use


class AccessHistory:
    """The accesses of one stream or thread, which finish in the order in which they were issued."""

    def __init__(self, lane: Lane) -> None:
        self.lane, self.last, self.forgotten = lane, NEVER, 0
        self.hosts: dict[Lane, int] = {}  # the latest call of each issuing thread
        self.by_region, self._indexed_last = RegionIndex(), NEVER
        self._unindexed: dict[MemoryAccess, Entry] = {}  # synchronized code never needs the index

    def add(self, access: MemoryAccess, use: Use, at: int) -> None:
        self._unindexed.pop(access, None)
        self._unindexed[access] = access, use, at
        self.last, self.hosts[use.host.lane] = at, use.call
        if len(self._unindexed) > MAX_PENDING:
            self._index(lambda it: not _done(it))

    def ordered_up_to(self, later: Use) -> int:
        """The position up to which all accesses in this history happen before `later`."""
        done, _, visible = later.before.get(self.lane, (NEVER, NEVER, NEVER))
        after = done if later.cache == self.lane.device else visible
        for host, last in self.hosts.items():
            if host is not later.host.lane and (known := last_done(later.issued, host)) < last:
                after = min(after, known)
        return after

    def candidates(
        self, access: MemoryAccess, after: float, most: int | None
    ) -> Iterable[TimedAccess]:
        """Like `RegionIndex.candidates`, but scans a few recent entries without indexing them."""
        late = takewhile(lambda it: it[2] > after, reversed(self._unindexed.values()))
        few = list(islice(late, MAX_SCAN + 1))
        if len(few) <= MAX_SCAN and self._indexed_last <= after and not _is_symbol(access):
            regions = frozenset(access.regions)
            return [(old, use) for old, use, _ in few if not regions.isdisjoint(old.regions)]
        self._index(lambda use: True)
        return self.by_region.candidates(access, after, most)

    def hand_over(self, former: Iterable[Region], region: Region) -> None:
        self._index(lambda use: True)
        sites = [it for old in former for it in self.by_region.regions.get(old, {}).values()]
        entries = (it for site in sites for it in _unfinished(site, region))
        for access, use, at in sorted(entries, key=lambda it: it[2]):
            if new := moved(access, region):
                self.by_region.add(new, region, (new, use, at))

    def _index(self, matters: Callable[[Use], bool]) -> None:
        for entry in (it for it in self._unindexed.values() if matters(it[1])):
            access = entry[0]
            for region in (*access.regions, *[ANY_SYMBOL] * (type(access) is KernelAccess)):
                if region.freed:
                    continue
                entries = self.by_region.add(access, region, entry)
                if len(entries) > MAX_PENDING:  # a dropped launch is covered by a later one
                    old, use, _ = entries.pop(next(iter(entries)))
                    self.forgotten += type(old) is ExactAccess and not _done(use)
        self._unindexed.clear()
        self._indexed_last = self.last


def _unfinished(site: SiteAccesses, region: Region) -> Iterable[Entry]:
    if site.start >= region.stop or site.stop <= region.start:
        return ()
    return takewhile(lambda it: not _done(it[1]), reversed(site.entries.values()))


def _is_symbol(access: MemoryAccess) -> bool:
    return type(access) is ExactAccess and access.region.symbol


def _bounds(access: MemoryAccess) -> tuple[int, int]:
    return (access.bytes[0], access.bytes[-1]) if type(access) is ExactAccess else (0, MAX_ADDRESS)


def _done(use: Use) -> bool:
    """Whether the issuing thread has already waited for this access."""
    return use.seen_by(use.host.clock) >= use.needs
