"""Collects the pairs of calls that nothing orders, with the doubts about each."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import lru_cache

from coherence.audit import status
from coherence.audit.findings import Certainty, Doubt, Memory, Outcome
from coherence.audit.replay import ranges
from coherence.audit.replay.accesses import Call, ExactAccess, KernelAccess, MemoryAccess
from coherence.audit.replay.flags import PollDetector
from coherence.audit.replay.overlap import Overlap, may_overlap, overlap, uncertainty
from coherence.audit.replay.pending import issued_in_order
from coherence.audit.trace.records import FIRST_RUNTIME_THREAD
from coherence.facts import Rule
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import Clock
from coherence.oracle.disputes import DisputingEngine
from coherence.program import Stream
from coherence.program.effects import Mode
from coherence.program.handles import WORD

# Disputed rules that real runtimes are known to break. No runtime is known to break the others.
BROKEN_RULES = ("memset-device", "copy-device", "free-pool")
NOTE_DOUBTS = {"disputed", "visibility", "string", "only-hip"}
MAX_CONFLICTS = 64  # kept for each pair; those with a sample are always kept
MAX_CALLS = 8
Conflict = tuple[MemoryAccess, MemoryAccess]


@dataclass(eq=False, slots=True)
class Pair:
    earlier: Call
    later: Call
    modes: tuple[Mode, Mode] = ("write", "read")
    memory: Memory | None = None  # None for a descriptor
    allocation: int = 0  # the site that allocated it
    doubts: tuple[Doubt, ...] = ()
    rule: Rule | None = None
    times: int = 0
    either_order: bool = False  # two threads make the calls, and either may come first
    calls: list[tuple[int, int]] = field(default_factory=list)  # the first few, and the last

    @property
    def certainty(self) -> Certainty:
        if NOTE_DOUBTS.intersection(self.doubts) and "no-fence" not in self.doubts:
            return "note"
        return "possible" if self.doubts else "race"

    @property
    def untestable(self) -> Outcome | None:
        return status.untestable(self.earlier, self.later, self.doubts)


@dataclass(slots=True)
class Candidate:
    """A pair while the trace is being read. Its overlap is judged at the end, with all samples."""

    pair: Pair
    readers: frozenset[int] = frozenset()  # sites that may have polled a flag in between
    conflicts: dict[Conflict, None] = field(default_factory=dict)


class Pairs:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.thread = 0  # the thread that makes the current call
        self.not_modelled = -1  # the latest call that may order work in an unknown way
        self.unfenced = -1  # the latest wait for an event that was made without a system fence
        self.unseen_since = math.inf  # after this call, an untraced module may have waited
        # The clock of each stream's latest host function, which may signal the application unseen.
        self.host_functions: dict[Stream, Clock] = {}
        self.flags = PollDetector()
        self.on_conflict: Callable[[Pair, MemoryAccess, Use, MemoryAccess, Use], None] | None = None
        self._candidates: dict[tuple[object, ...], Candidate] = {}
        self._may_overlap = lru_cache(maxsize=4096)(may_overlap)

    def unordered(self, old: MemoryAccess, earlier: Use, new: MemoryAccess, later: Use) -> None:
        if not self._may_overlap(old, new):
            return
        by_cpu = new.call.action == "cpu"
        cpu_read = by_cpu and new.mode == "read"
        if cpu_read and isinstance(old, KernelAccess) and isinstance(new, ExactAccess):
            self.flags.read_early(old, earlier, new.region, new.call.site)
        doubts, rule = self._doubts(earlier, later, by_cpu)
        readers = self.flags.readers(earlier, later)
        key = old.call.site, old.call.graph, new.call.site, new.call.graph, doubts, readers
        if not (candidate := self._candidates.get(key)):
            pair = Pair(old.call, new.call, doubts=doubts, rule=rule)
            candidate = self._candidates[key] = Candidate(pair, readers)
        candidate.pair.either_order |= not issued_in_order(earlier, later)
        _count(candidate.pair, (earlier.call, later.call))
        if len(candidate.conflicts) < MAX_CONFLICTS or _sampled(old) or _sampled(new):
            candidate.conflicts[old, new] = None
        if self.on_conflict:
            self.on_conflict(candidate.pair, old, earlier, new, later)

    def descriptor(self, setter: Call, user: Call, doubts: tuple[Doubt, ...]) -> None:
        key = setter.site, user.site, doubts
        new = Candidate(Pair(setter, user, doubts=doubts))
        self._candidates.setdefault(key, new).pair.times += 1

    def unseen_module(self, since: int) -> None:
        """`since` is -1 if the module was only found afterwards, and may have acted at any time."""
        self.unseen_since = min(self.unseen_since, since)

    def found(self) -> list[Pair]:
        for candidate in self._candidates.values():
            if candidate.conflicts:
                self._judge(candidate)
        return [candidate.pair for candidate in self._candidates.values()]

    def _judge(self, candidate: Candidate) -> None:
        pair = candidate.pair
        found, old, new = _best(candidate.conflicts)
        pair.earlier, pair.later, pair.modes = old.call, new.call, found.modes
        pair.memory, pair.allocation = _memory(old, new, found), found.region.site or 0
        pair.doubts = found.doubts + pair.doubts
        pair.doubts += tuple(it for it in _own_doubts(old, new) if it not in pair.doubts)
        in_polled_memory = new.call.action == "cpu" and self.flags.is_polled(found.region)
        if in_polled_memory or any(map(self.flags.may_poll, candidate.readers)):
            pair.doubts += ("flag",)
        # Through the driver, a module can wait for GPU work. If bound directly, also for MPI.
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
        rule = min(rules, key=lambda it: it.name in BROKEN_RULES, default=None)
        if earlier.seen_by(later.before) != UNKNOWN:
            doubts.append("visibility")
            if not rule and self.unfenced > earlier.call:
                doubts.append("no-fence")
        elif rule and rule.name not in BROKEN_RULES:
            doubts.append("disputed")
        elif self._threads_could_order(earlier, later, by_cpu):
            doubts.append("threads")
        signals = (earlier.seen_by(clock) != UNKNOWN for clock in self.host_functions.values())
        if self.not_modelled >= earlier.call or (self.host_functions and any(signals)):
            doubts.append("not-modelled")
        return tuple(doubts), rule

    def _threads_could_order(self, earlier: Use, later: Use, by_cpu: bool) -> bool:
        """Unseen thread synchronization can only help if some thread has waited for `earlier`."""
        if later.actor is later.host and self.thread >= FIRST_RUNTIME_THREAD:
            return True  # a host function in a graph: its position in the order is unknown
        if by_cpu and not issued_in_order(earlier, later):
            return True  # watchpoint hits are recorded late, so this one may have come first
        threads = earlier.host, *self.engine.threads.values(), self.engine.any_thread
        return any(it is not later.host and earlier.seen_by(it.clock) != UNKNOWN for it in threads)


def _count(pair: Pair, calls: tuple[int, int]) -> None:
    if not pair.calls or pair.calls[-1] != calls:
        pair.times += 1
        pair.calls[MAX_CALLS - 1 :] = [calls]


def _sampled(access: MemoryAccess) -> bool:
    return isinstance(access, KernelAccess) and access.sample is not None


def _own_doubts(*accesses: MemoryAccess) -> list[Doubt]:
    return [doubt for it in accesses if isinstance(it, ExactAccess) for doubt in it.doubts]


def _best(conflicts: Collection[Conflict]) -> tuple[Overlap, MemoryAccess, MemoryAccess]:
    judged = []
    for old, new in conflicts:
        judged.append((found := overlap(old, new), old, new))
        if found.doubts in ((), ("atomics",)):
            break
    return min(judged, key=lambda it: (uncertainty(it[0].doubts), not _points_into(*it[1:])))


def _points_into(old: MemoryAccess, new: MemoryAccess) -> bool:
    """Whether one access is a kernel's, with a pointer into the other's bytes."""
    if isinstance(old, KernelAccess):
        return isinstance(new, ExactAccess) and old.points_into(new.bytes)
    return isinstance(new, KernelAccess) and new.points_into(old.bytes)


def _memory(old: MemoryAccess, new: MemoryAccess, found: Overlap) -> Memory:
    region, shared = found.region, found.bytes
    exact = [it for it in (old, new) if isinstance(it, ExactAccess) and it.call.action != "cpu"]
    if "cpu" in (old.call.action, new.call.action):
        other = old if new.call.action == "cpu" else new
        # A watchpoint covers one byte, so report the other call's range.
        written = other.bytes if isinstance(other, ExactAccess) else other.writes.changed
        if not {"unmeasured", "kernel-reads"}.intersection(found.doubts):
            shared = ranges.within(written, *region.bounds) or shared
    start, stop = shared[0], shared[-1]
    size = sum(ranges.sizes(shared))
    if "kernel" in (old.call.action, new.call.action) and 8 * size >= stop - start:
        # A sample misses bytes that were overwritten with the same value, so round to whole words.
        low, high = (exact[0].bytes[0], exact[0].bytes[-1]) if exact else region.bounds
        start, stop = max(start - start % WORD, low), min(stop + -stop % WORD, high)
        size = stop - start
    variable = region.variable or max((it.variable for it in exact), default="")
    if region.site is None:
        return Memory(exact[0].kind if exact else old.kind, size, 0, None, None, variable)
    whole = region.stop - region.start
    return Memory(region.kind, size, start - region.start, whole, None, variable)
