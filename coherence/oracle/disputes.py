"""An engine that also knows what each disputed rule would have ordered, in the same pass."""

from coherence.oracle.agents import UNKNOWN, Agent, Use
from coherence.oracle.clocks import Clock, released
from coherence.oracle.contract import TRIGGERS, Promise, Rule, contract
from coherence.oracle.engine import Engine, Meeting
from coherence.oracle.triggers import Then
from coherence.program import Event, Stream
from coherence.program.effects import Effect, Op

EVENT_WAITS = (Op.SYNC_EVENT, Op.QUERY_EVENT)


class DisputingEngine(Engine):
    """Each thread has a shadow for each disputed rule, which learns what only that rule tells."""

    def __init__(self, api: str) -> None:
        super().__init__(contract(api))
        self.generous = contract(api, disputed=True)
        self._shadows: dict[tuple[int, Rule], Agent] = {}
        self._releases: dict[object, tuple[Rule, Clock]] = {}  # by event
        disputed = self.generous.rules.keys() - self.contract.rules.keys()
        self._ops = {op for name in disputed for when in TRIGGERS[name] for op in when.ops}

    def apply(self, call: int, effect: Effect, thread: int = 0) -> list[Meeting]:
        meetings = super().apply(call, effect, thread)
        if effect.op in self._ops:
            promise = self.generous.promise(effect)
            for then, rule in promise.rules.items():
                if rule.grade == "disputed":
                    self._suppose(rule, then, promise, effect, thread, meetings)
        elif effect.op in EVENT_WAITS and (release := self._releases.get(effect.target)):
            shadow = self._shadow(thread, release[0])
            shadow.join(release[1], shadow)
        return meetings

    def would_order(self, earlier: Use, thread: int) -> list[Rule]:
        """The disputed rules by which that thread would know that `earlier` is done and visible."""
        return [
            rule
            for (owner, rule), shadow in self._shadows.items()
            if owner == thread and UNKNOWN != earlier.seen_by(shadow.clock) >= earlier.needs
        ]

    def forget(self, event: Event) -> None:
        self.events.pop(event, None)
        self._releases.pop(event, None)

    def _suppose(
        self,
        rule: Rule,
        then: Then,
        promise: Promise,
        effect: Effect,
        thread: int,
        meetings: list[Meeting],
    ) -> None:
        shadow = self._shadow(thread, rule)
        if not isinstance(stream := effect.order, Stream):
            self._await(shadow, effect, promise)
            return
        clock = meetings[0][0].before if then is Then.EARLIER_DONE else self.streams[stream].clock
        clock = released(clock, stream.device, promise.visibility)
        if isinstance(effect.target, Event):
            self._releases[effect.target] = rule, clock
        else:
            shadow.join(clock, shadow)

    def _shadow(self, thread: int, rule: Rule) -> Agent:
        if (thread, rule) not in self._shadows:
            self._shadows[thread, rule] = self._agent(self.threads[thread].lane)
        return self._shadows[thread, rule]
