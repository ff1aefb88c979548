"""The accesses that may not be done yet, against which each new one is held."""

from collections.abc import Callable

from coherence.audit.replay.memory import Region
from coherence.audit.replay.touches import Touch
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Lane

Uses = dict[Touch, Use]  # the latest of each
# A stream or a thread, whether they read, and whether they are guesses. Two guesses are no finding.
Group = tuple[Lane, bool, bool]
MOST_PENDING = 4096  # in one group of one allocation
SWEEP_EVERY = 256


class Pending:
    def __init__(
        self, threads: dict[int, Agent], unordered: Callable[[Touch, Use, Touch, Use], None]
    ) -> None:
        self.threads, self.unordered = threads, unordered
        self.forgotten = 0
        self._regions: dict[Region, dict[Group, Uses]] = {}

    def add(self, touch: Touch, use: Use) -> None:
        groups = self._regions.get(touch.region) or self._regions.setdefault(touch.region, {})
        on_gpu, reads, guessed = use.cache is not None, touch.mode == "read", touch.guessed
        own = use.actor.lane, reads, guessed
        for (lane, other_reads, other_guessed), uses in groups.items():
            if not uses or (reads and other_reads) or (guessed and other_guessed):
                continue
            if not (on_gpu and lane is own[0]):  # a stream's own work is in order
                self._meet(uses, touch, use)
        if not on_gpu and len(self.threads) == 1 and _done(use, use.host):
            return
        uses = groups.get(own) or groups.setdefault(own, {})
        is_new = touch not in uses
        uses[touch] = use
        if is_new and len(uses) % SWEEP_EVERY == 0:
            self._sweep(uses)

    def drop(self, region: Region) -> None:
        self._regions.pop(region, None)

    def _meet(self, uses: Uses, touch: Touch, use: Use) -> None:
        start, stop = touch.bytes[0], touch.bytes[-1]
        over = []
        for old, earlier in uses.items():
            if old.bytes[0] >= stop or old.bytes[-1] <= start or earlier.call == use.call:
                continue
            if not earlier.precedes(use):
                self.unordered(old, earlier, touch, use)
            elif all(_done(earlier, thread) for thread in self.threads.values()):
                over.append(old)
        for old in over:
            del uses[old]

    def _sweep(self, uses: Uses) -> None:
        """What its own thread has waited for could only still meet another thread's access."""
        latest = {(it.doer, it.mode, it.bytes, it.doubts): it for it in uses}
        kept = sorted(
            ((it, uses[it]) for it in latest.values() if not _done(uses[it], uses[it].host)),
            key=lambda each: each[1].call,
        )
        self.forgotten += max(len(kept) - MOST_PENDING, 0)
        uses.clear()
        uses.update(kept[-MOST_PENDING:])


def _done(use: Use, thread: Agent) -> bool:
    return use.seen_by(thread.clock) >= use.needs
