"""A library's descriptor races where another thread's set falls between a set and its launch."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from coherence.audit.replay.pairs import Pairs
from coherence.audit.replay.touches import Doer
from coherence.audit.trace.records import Descriptor
from coherence.oracle.clocks import NEVER, Lane, last_done


@dataclass
class Shared:
    """All by thread."""

    unused: dict[int, Doer] = field(default_factory=dict)  # its set, until its launch
    set_at: dict[int, int] = field(default_factory=dict)
    spoilt: dict[int, Doer] = field(default_factory=dict)  # another thread's set since then
    # Its set before its latest launch, and when that was.
    rounds: dict[int, tuple[Doer, Lane, float]] = field(default_factory=dict)
    rivals: dict[int, set[Doer]] = field(default_factory=dict)  # rounds not ordered before its set


class Descriptors:
    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self.released_at: dict[int, int] = {}  # by thread
        self._live: dict[int, Shared] = defaultdict(Shared)

    def add(self, call: Descriptor, number: int) -> None:
        it, thread = self._live[call.descriptor], call.thread
        host = self.pairs.engine.threads[thread]
        if call.what == "new":
            del self._live[call.descriptor]
        elif call.what == "set":
            setter = it.unused[thread] = Doer(call.site, "set")
            it.set_at[thread] = number
            it.rivals[thread] = {
                rival
                for rival, lane, launch in it.rounds.values()
                if lane is not host.lane and last_done(host.clock, lane) < launch
            }
            it.spoilt.pop(thread, None)
            it.spoilt |= {other: setter for other in it.unused if other != thread}
        elif thread in it.unused:
            user = Doer(call.site, "kernel", blocking=False)
            # A lock that was dropped since the set kept the next thread out only by chance.
            dropped = self.released_at.get(thread, NEVER) >= it.set_at[thread]
            it.rounds[thread] = it.unused.pop(thread), host.lane, math.inf if dropped else number
            if intruder := it.spoilt.pop(thread, None):
                self.pairs.descriptor(intruder, user, ())
                return
            for setter in it.rivals[thread]:
                self.pairs.descriptor(setter, user, ("no-overlap-seen",))
