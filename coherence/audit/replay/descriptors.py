"""Finds races on a library's descriptor: a thread sets it between another's set and launch."""

import math
from collections import defaultdict
from dataclasses import dataclass, field

from coherence.audit.replay.accesses import Call
from coherence.audit.replay.pairs import Pairs
from coherence.audit.trace.records import Descriptor
from coherence.oracle.clocks import NEVER, Lane, last_done


@dataclass
class DescriptorState:
    """Each field is keyed by thread."""

    pending: dict[int, Call] = field(default_factory=dict)  # a set with no launch yet
    set_at: dict[int, int] = field(default_factory=dict)
    overwritten_by: dict[int, Call] = field(default_factory=dict)  # another thread's later set
    # The set that the thread's latest launch used, the thread's lane, and the launch's number.
    last_uses: dict[int, tuple[Call, Lane, float]] = field(default_factory=dict)
    unordered_sets: dict[int, set[Call]] = field(default_factory=dict)


class Descriptors:
    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self.released_at: dict[int, int] = {}  # by thread
        self._live: dict[int, DescriptorState] = defaultdict(DescriptorState)

    def add(self, record: Descriptor, number: int) -> None:
        state, thread = self._live[record.descriptor], record.thread
        host = self.pairs.engine.threads[thread]
        if record.what == "new":
            del self._live[record.descriptor]
        elif record.what == "set":
            setter = state.pending[thread] = Call(record.site, "set")
            state.set_at[thread] = number
            state.unordered_sets[thread] = {
                other_set
                for other_set, lane, launch in state.last_uses.values()
                if lane is not host.lane and last_done(host.clock, lane) < launch
            }
            state.overwritten_by.pop(thread, None)
            state.overwritten_by |= {other: setter for other in state.pending if other != thread}
        elif thread in state.pending:
            user = Call(record.site, "kernel", blocking=False)
            # If the thread released a lock after its set, only chance kept other threads out.
            dropped = self.released_at.get(thread, NEVER) >= state.set_at[thread]
            ordered_after = math.inf if dropped else number
            state.last_uses[thread] = state.pending.pop(thread), host.lane, ordered_after
            if other_setter := state.overwritten_by.pop(thread, None):
                self.pairs.descriptor(other_setter, user, ())
                return
            for setter in state.unordered_sets[thread]:
                self.pairs.descriptor(setter, user, ("no-overlap-seen",))
