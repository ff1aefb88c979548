"""A kernel may tell the CPU that work is done by setting a word which the CPU polls."""

from coherence.audit.replay.memory import Region
from coherence.audit.replay.touches import Touch
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import Lane


class Flags:
    """A lone word counts as a flag once the CPU has read it early."""

    def __init__(self) -> None:
        self.blind = False  # with no watchpoints, each may be one
        self._polled: set[Region] = set()
        self._latest: dict[Lane, Use] = {}  # in each stream

    def read_early(self, touch: Touch, use: Use) -> None:
        self._polled.add(touch.region)
        self.written(touch, use)

    def written(self, touch: Touch, use: Use) -> None:
        latest = self._latest.get(use.actor.lane, use)
        if (self.blind or touch.region in self._polled) and latest.call <= use.call:
            self._latest[use.actor.lane] = use

    def freed(self, region: Region) -> None:
        self._polled.discard(region)

    def may_vouch_for(self, earlier: Use, later: Use) -> bool:
        return any(
            flag.call == earlier.call or earlier.seen_by(flag.before) != UNKNOWN
            for flag in self._latest.values()
            if flag.call < later.call
        )
