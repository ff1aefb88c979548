"""Tells a CPU that polls a kernel's completion flag from a CPU that reads data too early."""

from collections import Counter

from coherence.audit.replay import ranges
from coherence.audit.replay.accesses import KernelAccess
from coherence.audit.replay.memory import Region
from coherence.audit.trace.records import Probe
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import Lane
from coherence.program.memory import COARSE

MAX_FLAG_BYTES = 8
UNSEEN_POLL = 0  # the site of any poll when there are no watchpoints
MIN_PROBES = 2  # in one probe alone, a busy machine could hide a poll


class PollDetector:
    """An early read of a single written word counts as a poll until probes show that the thread
    does not wait there. An early read of other data counts as a poll only if a probe shows it."""

    def __init__(self) -> None:
        self.no_watchpoints = False  # if so, any single written word may be a flag
        self._readers: dict[Region, set[int]] = {}  # the call sites that read it early
        self._flag_readers = {UNSEEN_POLL}
        self._polled: set[Region] = set()
        self._latest: dict[tuple[Lane, int], Use] = {}  # by stream and reader
        self._probes: Counter[tuple[int, bool]] = Counter()

    def read_early(self, kernel: KernelAccess, use: Use, region: Region, site: int) -> None:
        if region.kind not in COARSE:
            self._readers.setdefault(region, set()).add(site)
            self._set(use, site)
            if _is_flag(kernel, region):
                self._flag_readers.add(site)

    def launched(self, kernel: KernelAccess, use: Use) -> None:
        if self.no_watchpoints and any(_is_flag(kernel, it) for it in kernel.writes.regions):
            self._set(use, UNSEEN_POLL)
        for region in self._readers.keys() & kernel.writes.regions if self._readers else ():
            for site in self._readers[region]:
                self._set(use, site)

    def probed(self, probe: Probe) -> None:
        self._probes[probe.site, probe.polled] += 1
        if probe.polled:
            self._polled.update(it for it, sites in self._readers.items() if probe.site in sites)

    def is_polled(self, region: Region) -> bool:
        return region in self._polled

    def freed(self, region: Region) -> None:
        self._readers.pop(region, None)

    def readers(self, earlier: Use, later: Use) -> frozenset[int]:
        """The call sites at which a successful poll would show that `earlier` is done."""
        return frozenset(
            site
            for (_, site), flag in self._latest.items()
            if flag.call < later.call
            and (flag.call == earlier.call or earlier.seen_by(flag.before) != UNKNOWN)
        )

    def may_poll(self, site: int) -> bool:
        undecided = site in self._flag_readers and self._probes[site, False] < MIN_PROBES
        return undecided or bool(self._probes[site, True])

    def _set(self, use: Use, site: int) -> None:
        key = use.actor.lane, site
        if self._latest.get(key, use).call <= use.call:
            self._latest[key] = use


def _is_flag(kernel: KernelAccess, region: Region) -> bool:
    """Whether the kernel writes at most one word there, which the CPU can see while it runs."""
    changed = ranges.within(kernel.writes.changed, *region.bounds)
    return region.kind not in COARSE and (not changed or changed[-1] - changed[0] <= MAX_FLAG_BYTES)
