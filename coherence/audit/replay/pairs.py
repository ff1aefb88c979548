"""Two calls that nothing orders, and how sure that is."""

import math
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from coherence.audit.findings import Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.flags import Flags
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.touches import Doer, Touch
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.contract import Rule
from coherence.oracle.disputes import DisputingEngine
from coherence.program.effects import Mode
from coherence.program.handles import WORD

# Disputed rules that the runtime is known to break. It keeps the others, as far as is known.
BROKEN = ("memset-device", "copy-device", "free-pool")
MOST_CLAIMS = 1024
GUESSES = {"unmeasured", "other-writer"}


class Bytes(NamedTuple):
    kind: str
    size: int
    offset: int
    allocation_size: int | None
    allocation: int | None  # its site


@dataclass(slots=True)
class Pair:
    earlier: Doer
    later: Doer
    modes: tuple[Mode, Mode]
    bytes: Bytes | None  # None for a descriptor
    doubts: tuple[Doubt, ...]
    rule: Rule | None = None
    times: int = 0

    def with_doubt(self, doubt: Doubt) -> "Pair":
        return replace(self, doubts=tuple(dict.fromkeys((*self.doubts, doubt))))


@dataclass(slots=True)
class Case:
    pair: Pair
    first: int = 0  # the later call, the first time
    calls: tuple[int, int] = (-1, -1)  # the latest two
    # What it rests on, if later samples may disprove all of that; None once it stands anyway.
    claims: set[tuple[Touch, Touch, Ranges]] | None = field(default_factory=set)

    def outcome(self) -> Pair | None:
        if self.claims is None or not all(
            any(it.disproved and it.disproved(shared) for it in (old, new))
            for old, new, shared in self.claims
        ):
            return self.pair
        if GUESSES & {*self.pair.doubts}:
            return None if len(self.claims) < MOST_CLAIMS else self.pair
        return self.pair.with_doubt("varies")


class Pairs:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.thread = 0  # that makes the current call
        self.not_modelled = -1  # the latest call that may order work in an unknown way
        self.unseen_since = math.inf  # the call after which a module may have waited unseen
        self.flags = Flags()
        self._cases: dict[tuple[object, ...], Case] = {}
        self._overlap = lru_cache(maxsize=4096)(_overlap)

    def unordered(self, old: Touch, earlier: Use, new: Touch, later: Use) -> None:
        shared, doubts = self._overlap(old, new)
        if not shared:
            return
        if old.flag and new.doer.action == "cpu":
            self.flags.read_early(old, earlier)
        more, rule = self._doubts(earlier, later)
        doubts += more
        key = old.doer.site, old.doer.graph, new.doer.site, new.doer.graph, doubts
        if not (case := self._cases.get(key)):
            pair = Pair(
                old.doer, new.doer, (old.mode, new.mode), _bytes(old, new, shared), doubts, rule
            )
            case = self._cases[key] = Case(pair, later.call)
        case.pair.times += case.calls != (earlier.call, later.call)
        case.calls = earlier.call, later.call
        if case.claims is None or not (old.disproved or new.disproved):
            case.claims = None
        elif len(case.claims) < MOST_CLAIMS:
            case.claims.add((old, new, shared))

    def descriptor(self, setter: Doer, user: Doer, doubts: tuple[Doubt, ...]) -> None:
        pair = Pair(setter, user, ("write", "read"), None, doubts)
        case = self._cases.setdefault((setter.site, user.site, doubts), Case(pair, claims=None))
        case.pair.times += 1

    def unseen_module(self, since: int) -> None:
        """-1 if the module was found only afterwards."""
        self.unseen_since = min(self.unseen_since, since)

    def found(self) -> list[Pair]:
        return [
            pair.with_doubt("unseen-wait") if self._may_be_waited_for(case) else pair
            for case in self._cases.values()
            if (pair := case.outcome())
        ]

    def _may_be_waited_for(self, case: Case) -> bool:
        """The driver can wait for GPU work. A module that is bound directly can also call MPI."""
        if case.pair.bytes is None or case.first <= self.unseen_since:
            return False
        return case.pair.earlier.queue is not None or self.unseen_since < 0

    def _doubts(self, earlier: Use, later: Use) -> tuple[tuple[Doubt, ...], Rule | None]:
        doubts: list[Doubt] = []
        others = (each for each in self.engine.threads.values() if each is not later.host)
        if earlier.host is not later.host or any(
            earlier.seen_by(it.clock) != UNKNOWN for it in others
        ):
            doubts.append("threads")
        if self.not_modelled >= earlier.call:
            doubts.append("not-modelled")
        if self.flags.may_vouch_for(earlier, later):
            doubts.append("flag")
        rules = self.engine.would_order(earlier, self.thread)
        rule = min(rules, key=lambda it: it.name in BROKEN, default=None)
        if earlier.seen_by(later.before) != UNKNOWN:
            doubts.append("visibility")
        elif rule and rule.name not in BROKEN:
            doubts.append("disputed")
        return tuple(doubts), rule


def _overlap(old: Touch, new: Touch) -> tuple[Ranges, tuple[Doubt, ...]]:
    """Kernels on two streams often point to one array, each to write its own part."""
    kernels = old.doer.action == new.doer.action == "kernel"
    if kernels and (old.explained or new.explained):
        return (), ()
    shared, doubts = ranges.both(old.bytes, new.bytes), [*old.doubts, *new.doubts]
    slack = max(old.slack, new.slack)
    if slack and shared and max(ranges.sizes(shared)) <= slack:
        doubts.append("unmeasured")
    if kernels and old.mode == new.mode and "unmeasured" not in doubts:
        doubts.append("atomics")
    return shared, tuple(dict.fromkeys(doubts))


def _bytes(old: Touch, new: Touch, shared: Ranges) -> Bytes:
    region = old.region
    if new.doer.action == "cpu":  # a watchpoint has one byte, which stands for the range
        shared = old.bytes
    start, stop = shared[0], shared[-1]
    size = sum(ranges.sizes(shared))
    if "kernel" in (old.doer.action, new.doer.action) and 8 * size >= stop - start:
        # A sample lacks each byte that kept its value.
        exact = [it.bytes for it in (old, new) if it.doer.action not in ("kernel", "cpu")]
        low, high = (exact[0][0], exact[0][-1]) if exact else (region.start, region.stop)
        start, stop = max(start - start % WORD, low), min(stop + -stop % WORD, high)
        size = stop - start
    if region.site is None:
        return Bytes(old.kind, size, 0, None, None)
    return Bytes(region.kind, size, start - region.start, region.stop - region.start, region.site)
