"""Threads and streams, their accesses, and what orders one's access before another's."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from coherence.facts import Rule
from coherence.oracle.clocks import NEVER, Clock, Lane, Visibility, merged
from coherence.oracle.contract import Promise
from coherence.oracle.triggers import Then
from coherence.program.effects import DATA, Access

UNKNOWN = NEVER


class OrderedBy(NamedTuple):
    call: int
    rule: Rule
    then: Then


@dataclass(eq=False, slots=True)
class Agent:
    lane: Lane
    # Each clock that it has had, and the rule or the other agent that it came from.
    joins: "list[tuple[Clock, OrderedBy | Agent]] | None"
    clock: Clock = field(default_factory=dict)
    partners: "list[Agent]" = field(default_factory=list)  # under the null stream's rule

    def join(self, other: Clock, cause: "OrderedBy | Agent") -> None:
        clock = merged(self.clock, other)
        if self.joins is not None and clock is not self.clock:
            self.joins.append((clock, cause))
        self.clock = clock

    def learnt(self, use: "Use", visibility: int) -> OrderedBy | None:
        """The first cause by which this agent knew that `use` is done, with that visibility."""
        assert self.joins is not None, "this engine keeps no log"
        at = bisect_left(self.joins, visibility, key=lambda join: use.seen_by(join[0]))
        if at == len(self.joins):
            return None
        cause = self.joins[at][1]
        return cause.learnt(use, visibility) if isinstance(cause, Agent) else cause


@dataclass(eq=False, slots=True)
class Use:
    """One access of one call."""

    call: int
    access: Access
    cache: int | None  # None: by the CPU, by MPI or by another rank
    needs: Visibility  # before one who has another cache may read or write these bytes
    promise: Promise
    host: Agent
    actor: Agent  # its stream, or the host again
    issued: Clock  # the host's
    before: Clock  # all that it comes after
    # Any one of these orders it. A second one serves an order that is no prefix of a lane.
    epochs: dict[Lane, int]
    staged: bool = False  # a copy's pageable source, which the call itself may read

    def seen_by(self, clock: Clock) -> int:
        """The access's `Visibility` to that agent, or UNKNOWN if it may not have finished."""
        best = UNKNOWN
        for lane, call in self.epochs.items():
            counters = clock.get(lane)
            if counters and counters[0] >= call:
                if self.cache is None or counters[2] >= call:
                    return Visibility.SYSTEM
                best = max(best, int(counters[1] >= call))
        return best

    def must_be_visible_to(self, later: "Use") -> bool:
        return bool(self.needs) and self.cache != later.cache and later.access.mode in DATA

    def _seen_from(self, later: "Use") -> int:
        """A call that stages its source does not wait for a host function of its stream."""
        early = later.staged and Then.SEES_EARLIER in self.promise.rules
        return self.seen_by(later.issued if early else later.before)

    def precedes(self, later: "Use") -> bool:
        seen = self._seen_from(later)
        return seen >= self.needs or (seen != UNKNOWN and not self.must_be_visible_to(later))

    def cause(self, later: "Use") -> OrderedBy | None:
        """What orders `later` after this access: the host's wait, if there is one."""
        visibility = self._seen_from(later)
        if visibility == UNKNOWN:
            return None
        agent = later.host if self.seen_by(later.issued) >= visibility else later.actor
        return agent.learnt(self, visibility)
