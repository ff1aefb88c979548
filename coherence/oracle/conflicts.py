"""Which accesses conflict, and whether a rule orders them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

from coherence.oracle.clocks import Timeline, Use, Visibility
from coherence.oracle.contract import COARSE, Rule, table
from coherence.oracle.misuse import Misuse, misuses
from coherence.program import Buffer, Listing, Span, steps
from coherence.program.handles import Descriptor

# What can hold the earlier step back: a kernel, the far end of a message, a thread's barrier.
Gate = Literal["stream", "peer", "thread", "none"]


@dataclass(frozen=True)
class Conflict:
    first: int  # step indices
    second: int
    place: steps.Place
    text: str
    gate: Gate
    rule: Rule | None  # what orders them; None in a race
    by: int  # the step that makes the second wait, or else the second itself
    through: str  # the name of the rule by which it waits
    deadline: int  # the gate must still be closed on entering this step
    finished: bool = False  # a race in which the write is done, but may not be visible
    unmaps: bool = False  # losing this race can fault
    disputed: Rule | None = None  # would order the race, in a generous reading of the docs
    implied: bool = False  # a step in between conflicts with both, and tells the same story

    @property
    def racy(self) -> bool:
        return self.rule is None

    @property
    def pair(self) -> tuple[int, int]:
        return self.first, self.second


@dataclass(frozen=True)
class Analysis:
    listing: Listing
    api: str
    every: tuple[Conflict, ...]  # one for each pair of steps: the worst of its accesses
    misuses: tuple[Misuse, ...]
    follows: tuple[frozenset[int], ...]  # for each step, the steps that it comes after

    @property
    def conflicts(self) -> list[Conflict]:
        return [conflict for conflict in self.every if not conflict.implied]

    @property
    def races(self) -> list[Conflict]:
        return [conflict for conflict in self.conflicts if conflict.racy]

    @property
    def ordered(self) -> bool:
        return not self.misuses and not any(conflict.racy for conflict in self.every)

    @property
    def can_fault(self) -> bool:
        return any(conflict.racy and conflict.unmaps for conflict in self.every)

    def between(self, first: int, second: int) -> Conflict | None:
        return next((c for c in self.every if c.pair == (first, second)), None)


def analyse(listing: Listing, api: str) -> Analysis:
    # Equal listings share the work, but keep their own steps' keys and source lines.
    return replace(_analyse(listing, api), listing=listing)


@lru_cache(maxsize=256)
def _analyse(listing: Listing, api: str) -> Analysis:
    timeline = Timeline(listing, table(api))
    found = _Finder(listing, api, timeline).by_pair()
    if any(conflict.racy for conflict in found.values()):
        generous = _Finder(listing, api, Timeline(listing, table(api, disputed=True))).by_pair()
        for pair, conflict in found.items():
            if conflict.racy and (rule := generous[pair].rule):
                if conflict.finished and rule.grade != "disputed":
                    rule = table(api, disputed=True)["release-default"]
                found[pair] = replace(conflict, disputed=rule)
    follows: list[set[int]] = [set() for _ in listing.steps]
    for use, clock in timeline.before.items():
        follows[use.index] |= {earlier.index for earlier in clock}
    every = tuple(found[pair] for pair in sorted(found, key=lambda pair: pair[::-1]))
    return Analysis(listing, api, every, tuple(misuses(listing)), tuple(map(frozenset, follows)))


def concurrent(listing: Listing, first: int, second: int) -> bool:
    """Whether two steps are on threads that run at the same time."""
    threads = [step.thread for step in listing.steps[first : second + 1]]
    return all(threads) and threads[0] != threads[-1]


def _clash(a: Use, b: Use) -> bool:
    x, y = a.access, b.access
    return (
        a.index != b.index
        and x.start < y.stop
        and y.start < x.stop
        and {x.mode, y.mode} != {"read"}
    )


class _Finder:
    def __init__(self, listing: Listing, api: str, timeline: Timeline) -> None:
        self.listing, self.api, self.timeline = listing, api, timeline

    def by_pair(self) -> dict[tuple[int, int], Conflict]:
        found: dict[tuple[int, int], Conflict] = {}
        for conflict in sorted(self._all(), key=lambda c: (not c.racy, c.implied, c.finished)):
            found.setdefault(conflict.pair, conflict)
        return found

    def _all(self) -> Iterator[Conflict]:
        history: dict[steps.Place, list[Use]] = defaultdict(list)
        for b in self.timeline.before:
            earlier = [a for a in history[b.access.place] if _clash(a, b)]
            for position, a in enumerate(earlier):
                implied = any(self._stands_between(a, c, b) for c in earlier[position + 1 :])
                yield self._conflict(a, b, implied)
            step = self.listing.steps[b.index]
            if isinstance(step, steps.Free) and step.unmaps:
                history[b.access.place].clear()  # what comes next is another allocation
            history[b.access.place].append(b)

    def _stands_between(self, a: Use, c: Use, b: Use) -> bool:
        """`c` comes after `a`, so whatever orders `c` and `b` orders `a` too."""
        start, stop = max(a.access.start, b.access.start), min(a.access.stop, b.access.stop)
        return (
            c.access.mode in ("read", "write")
            and c.access.start <= start
            and stop <= c.access.stop
            and _clash(a, c)
            and self._rule(a, c) is not None
            and (self._rule(a, b) is not None or self._rule(c, b) is None)
        )

    def _rule(self, a: Use, b: Use) -> Rule | None:
        if concurrent(self.listing, a.index, b.index):
            return self.timeline.rules["lock"] if self._excluded(a, b) else None
        known = self.timeline.before[b].get(a)
        if known is None:
            return None
        place = a.access.place
        if not isinstance(place, Buffer) or a.access.mode != "write" or a.device == b.device:
            return known.rule
        if b.access.mode in ("free", "allocate"):
            return known.rule
        if known.reach < (Visibility.SYSTEM if place.memory in COARSE else Visibility.COHERENT):
            return None
        assumed = self.timeline.rules["device-visible"]
        if not place.on_host and a.device is not None:
            text = f"{known.rule.text}, and {assumed.text}"
        elif known.rule.name == "stream-query":
            text = f"{known.rule.text} and visible"
        else:
            return known.rule
        if known.rule.grade == "disputed":
            return replace(known.rule, text=text)
        source = f"{assumed.source}. For the ordering alone: {known.rule.source}"
        return replace(known.rule, text=text, grade=assumed.grade, source=source)

    def _excluded(self, a: Use, b: Use) -> bool:
        """A lock leaves the order open, so it helps only where either order is right."""
        if not isinstance(a.access.place, Descriptor):
            return False
        lock = self._guard(a.index)
        return lock is not None and lock == self._guard(b.index)

    def _guard(self, index: int) -> str | None:
        """The lock that is held at this step, and has been since its descriptor was set."""
        step = self.listing.steps[index]
        assert isinstance(step, steps.SetBias | steps.Matmul)
        is_set = False
        for earlier in reversed(self.listing.steps[: index + 1]):
            if earlier.thread != step.thread or isinstance(earlier, steps.Unlock):
                break
            if isinstance(earlier, steps.Lock):
                return earlier.lock if is_set else None
            is_set |= isinstance(earlier, steps.SetBias) and earlier.descriptor == step.descriptor
        return None

    def _conflict(self, a: Use, b: Use, implied: bool) -> Conflict:
        first, second = self.listing.steps[a.index], self.listing.steps[b.index]
        rule, known = self._rule(a, b), self.timeline.before[b].get(a)
        finished = rule is None and known is not None
        gate: Gate = "none"
        if concurrent(self.listing, a.index, b.index):
            gate = "thread"
        elif a.device is not None and not finished:
            gate = "stream"
        elif isinstance(first, steps.Send | steps.Recv) and not second.thread:
            gate = "peer"
        by, through = (known.by, known.rule.name) if known else (b.index, "")
        deadline = min(self.timeline.awaited.get(a, b.index), b.index)
        unmaps = isinstance(second, steps.UnloadModule) or (
            isinstance(second, steps.Free) and second.unmaps
        )
        text = self._words(a, b)
        return Conflict(
            *(a.index, b.index, a.access.place, text, gate, rule, by, through, deadline),
            finished=finished,
            unmaps=unmaps,
            implied=implied,
        )

    def _words(self, a: Use, b: Use) -> str:
        what: object = a.access.place
        if isinstance(what, Buffer):
            start, stop = max(a.access.start, b.access.start), min(a.access.stop, b.access.stop)
            what = Span(what, start, stop)
        first, second = (
            f"step {use.index + 1} ({self.listing.steps[use.index].name(self.api)}) "
            f"{use.access.mode}s"
            for use in (a, b)
        )
        return f"{first} {what}, and {second} it"
