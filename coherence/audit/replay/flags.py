"""A kernel may tell the CPU that work is done by setting a word which the CPU polls."""

from collections import Counter

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import Region
from coherence.audit.replay.touches import Reach
from coherence.audit.trace.records import Probe
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import Lane
from coherence.program.memory import COARSE

FLAG = 8  # bytes
UNSEEN_POLL = 0  # stands for the site of a poll, when there are no watchpoints
SURE_AFTER = 2  # probes; in one, a busy machine may have kept the thread from its second look


class Flags:
    """An early read of a lone word may be a poll, until probes show that its line does not wait.
    A read among other data is a poll only if a probe shows that it does."""

    def __init__(self) -> None:
        self.blind = False  # with no watchpoints, each lone word may be polled
        self._readers: dict[Region, set[int]] = {}  # the sites of early reads
        self._of_lone_words = {UNSEEN_POLL}
        self._polled: set[Region] = set()
        self._latest: dict[tuple[Lane, int], Use] = {}  # by stream and reader
        self._probes: Counter[tuple[int, bool]] = Counter()

    def read_early(self, kernel: Reach, use: Use, region: Region, site: int) -> None:
        if region.kind not in COARSE:
            self._readers.setdefault(region, set()).add(site)
            self._set(use, site)
            if _is_flag(kernel, region):
                self._of_lone_words.add(site)

    def launched(self, kernel: Reach, use: Use) -> None:
        if self.blind and any(_is_flag(kernel, it) for it in kernel.writes.regions):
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
        """The sites whose polls would tell that `earlier` is done."""
        return frozenset(
            site
            for (_, site), flag in self._latest.items()
            if flag.call < later.call
            and (flag.call == earlier.call or earlier.seen_by(flag.before) != UNKNOWN)
        )

    def may_poll(self, site: int) -> bool:
        undecided = site in self._of_lone_words and self._probes[site, False] < SURE_AFTER
        return undecided or bool(self._probes[site, True])

    def _set(self, use: Use, site: int) -> None:
        key = use.actor.lane, site
        if self._latest.get(key, use).call <= use.call:
            self._latest[key] = use


def _is_flag(kernel: Reach, region: Region) -> bool:
    """At most one word, in memory that the CPU can poll while the kernel runs."""
    changed = ranges.within(kernel.writes.changed, *region.bounds)
    return region.kind not in COARSE and (not changed or changed[-1] - changed[0] <= FLAG)
