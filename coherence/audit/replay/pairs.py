"""Two calls that nothing orders, and how sure that is."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache

from coherence.audit import status
from coherence.audit.findings import Certainty, Doubt, Memory, Outcome
from coherence.audit.replay import ranges
from coherence.audit.replay.flags import Flags
from coherence.audit.replay.overlap import Overlap, grade, may_meet, overlap, points_into
from coherence.audit.replay.pending import issued_in_order
from coherence.audit.replay.touches import Doer, Exact, Reach, Touch
from coherence.audit.trace.records import FIRST_RUNTIME_THREAD
from coherence.facts import Rule
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import Clock
from coherence.oracle.disputes import DisputingEngine
from coherence.program import Stream
from coherence.program.effects import Mode
from coherence.program.handles import WORD

# Disputed rules that the runtime is known to break. It keeps the others, as far as is known.
BROKEN = ("memset-device", "copy-device", "free-pool")
OF_A_NOTE = {"disputed", "visibility", "string"}
MOST_MEETINGS = 64  # of a pair, beside those with a sample
MOST_CALLS = 8


@dataclass(eq=False, slots=True)
class Pair:
    earlier: Doer
    later: Doer
    modes: tuple[Mode, Mode] = ("write", "read")
    memory: Memory | None = None  # None for a descriptor
    allocation: int = 0  # the site that allocated it
    doubts: tuple[Doubt, ...] = ()
    rule: Rule | None = None
    times: int = 0
    either_order: bool = False  # two threads make the calls, and either may be the first
    calls: list[tuple[int, int]] = field(default_factory=list)  # the first few, and the last

    @property
    def certainty(self) -> Certainty:
        if OF_A_NOTE.intersection(self.doubts) and "no-fence" not in self.doubts:
            return "note"
        return "possible" if self.doubts else "race"

    @property
    def untestable(self) -> Outcome | None:
        return status.untestable(self.earlier, self.later, self.doubts)


@dataclass(slots=True)
class Case:
    """A pair while the trace is read. Its bytes are judged at the end, when all samples are in."""

    pair: Pair
    readers: frozenset[int] = frozenset()  # the sites that may have polled a flag in between
    meetings: dict[tuple[Touch, Touch], None] = field(default_factory=dict)


class Pairs:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.thread = 0  # that makes the current call
        self.not_modelled = -1  # the latest call that may order work in an unknown way
        self.unfenced = -1  # the latest wait for an event that was made without a system fence
        self.unseen_since = math.inf  # the call after which a module may have waited unseen
        # What the latest one in each stream comes after. It can tell the application in any way.
        self.host_functions: dict[Stream, Clock] = {}
        self.flags = Flags()
        self.on_meeting: Callable[[Pair, Touch, Use, Touch, Use], None] | None = None
        self._cases: dict[tuple[object, ...], Case] = {}
        self._may_meet = lru_cache(maxsize=4096)(may_meet)

    def unordered(self, old: Touch, earlier: Use, new: Touch, later: Use) -> None:
        if not self._may_meet(old, new):
            return
        by_cpu = new.doer.action == "cpu"
        if by_cpu and isinstance(old, Reach) and isinstance(new, Exact) and new.mode == "read":
            self.flags.read_early(old, earlier, new.region, new.doer.site)
        doubts, rule = self._doubts(earlier, later, by_cpu)
        readers = self.flags.readers(earlier, later)
        key = old.doer.site, old.doer.graph, new.doer.site, new.doer.graph, doubts, readers
        if not (case := self._cases.get(key)):
            pair = Pair(old.doer, new.doer, doubts=doubts, rule=rule)
            case = self._cases[key] = Case(pair, readers)
        case.pair.either_order |= not issued_in_order(earlier, later)
        _count(case.pair, (earlier.call, later.call))
        if len(case.meetings) < MOST_MEETINGS or _sampled(old) or _sampled(new):
            case.meetings[old, new] = None
        if self.on_meeting:
            self.on_meeting(case.pair, old, earlier, new, later)

    def descriptor(self, setter: Doer, user: Doer, doubts: tuple[Doubt, ...]) -> None:
        key = setter.site, user.site, doubts
        self._cases.setdefault(key, Case(Pair(setter, user, doubts=doubts))).pair.times += 1

    def unseen_module(self, since: int) -> None:
        """-1 if the module was found only afterwards."""
        self.unseen_since = min(self.unseen_since, since)

    def found(self) -> list[Pair]:
        for case in self._cases.values():
            if case.meetings:
                self._judge(case)
        return [case.pair for case in self._cases.values()]

    def _judge(self, case: Case) -> None:
        pair = case.pair
        found, old, new = _surest(case.meetings)
        pair.earlier, pair.later, pair.modes = old.doer, new.doer, found.modes
        pair.memory, pair.allocation = _memory(old, new, found), found.region.site or 0
        pair.doubts = found.doubts + pair.doubts
        pair.doubts += tuple(it for it in _own_doubts(old, new) if it not in pair.doubts)
        in_mailbox = new.doer.action == "cpu" and self.flags.is_polled(found.region)
        if in_mailbox or any(map(self.flags.may_poll, case.readers)):
            pair.doubts += ("flag",)
        # The driver can wait for GPU work. A module that is bound directly can also call MPI.
        could_wait = pair.earlier.stream is not None or self.unseen_since < 0
        if could_wait and pair.calls[0][1] > self.unseen_since:
            pair.doubts += ("unseen-wait",)

    def _doubts(
        self, earlier: Use, later: Use, by_cpu: bool
    ) -> tuple[tuple[Doubt, ...], Rule | None]:
        if earlier.precedes(later):
            return ("threads",), None
        doubts: list[Doubt] = []
        rules = self.engine.would_order(earlier, self.thread)
        rule = min(rules, key=lambda it: it.name in BROKEN, default=None)
        if earlier.seen_by(later.before) != UNKNOWN:
            doubts.append("visibility")
            if not rule and self.unfenced > earlier.call:
                doubts.append("no-fence")
        elif rule and rule.name not in BROKEN:
            doubts.append("disputed")
        elif self._threads_could_order(earlier, later, by_cpu):
            doubts.append("threads")
        signals = (earlier.seen_by(clock) != UNKNOWN for clock in self.host_functions.values())
        if self.not_modelled >= earlier.call or (self.host_functions and any(signals)):
            doubts.append("not-modelled")
        return tuple(doubts), rule

    def _threads_could_order(self, earlier: Use, later: Use, by_cpu: bool) -> bool:
        """If no thread has waited for the earlier call, none can pass that on."""
        if later.actor is later.host and self.thread >= FIRST_RUNTIME_THREAD:
            return True  # a host function in a graph, whose place in the order is not known
        if by_cpu and not issued_in_order(earlier, later):
            return True  # a hit is written down late, so it may have come before the other call
        threads = earlier.host, *self.engine.threads.values(), self.engine.any_thread
        return any(it is not later.host and earlier.seen_by(it.clock) != UNKNOWN for it in threads)


def _count(pair: Pair, calls: tuple[int, int]) -> None:
    if not pair.calls or pair.calls[-1] != calls:
        pair.times += 1
        pair.calls[MOST_CALLS - 1 :] = [calls]


def _sampled(touch: Touch) -> bool:
    return isinstance(touch, Reach) and touch.own is not None


def _own_doubts(*touches: Touch) -> list[Doubt]:
    return [doubt for it in touches if isinstance(it, Exact) for doubt in it.doubts]


def _surest(meetings: Collection[tuple[Touch, Touch]]) -> tuple[Overlap, Touch, Touch]:
    judged = []
    for old, new in meetings:
        judged.append((found := overlap(old, new), old, new))
        if found.doubts in ((), ("atomics",)):
            break
    return min(judged, key=lambda it: (grade(it[0].doubts), not _points_into(*it[1:])))


def _points_into(old: Touch, new: Touch) -> bool:
    """Whether one is a kernel with a pointer to the other's very bytes."""
    kernel, other = (old, new) if isinstance(old, Reach) else (new, old)
    return isinstance(kernel, Reach) and isinstance(other, Exact) and points_into(kernel, other)


def _memory(old: Touch, new: Touch, found: Overlap) -> Memory:
    region, shared = found.region, found.bytes
    exact = [it for it in (old, new) if isinstance(it, Exact) and it.doer.action != "cpu"]
    if "cpu" in (old.doer.action, new.doer.action):
        other = old if new.doer.action == "cpu" else new
        # A watchpoint has one byte, which stands for the other call's range.
        written = other.bytes if isinstance(other, Exact) else other.writes.changed
        if not {"unmeasured", "kernel-reads"}.intersection(found.doubts):
            shared = ranges.within(written, *region.bounds) or shared
    start, stop = shared[0], shared[-1]
    size = sum(ranges.sizes(shared))
    if "kernel" in (old.doer.action, new.doer.action) and 8 * size >= stop - start:
        # A sample lacks each byte that kept its value.
        low, high = (exact[0].bytes[0], exact[0].bytes[-1]) if exact else region.bounds
        start, stop = max(start - start % WORD, low), min(stop + -stop % WORD, high)
        size = stop - start
    if region.site is None:
        return Memory(exact[0].kind if exact else old.kind, size, 0, None, None)
    return Memory(region.kind, size, start - region.start, region.stop - region.start, None)
