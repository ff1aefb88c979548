"""An engine that also knows what each disputed rule would have ordered, in the same pass."""

from collections.abc import Collection, Hashable

from coherence.facts import Rule
from coherence.oracle.agents import UNKNOWN, Agent, Use
from coherence.oracle.clocks import Clock, Visibility, released
from coherence.oracle.contract import TRIGGERS, Contract, Promise, contract
from coherence.oracle.engine import Engine
from coherence.oracle.triggers import Then
from coherence.program import Event, Stream
from coherence.program.effects import Effect, Op

EVENT_WAITS = (Op.SYNC_EVENT, Op.QUERY_EVENT)
KEPT_BY_CUDA = ("async-copy-pageable", "async-copy-source", "free-host")


class DisputingEngine(Engine):
    """Keeps a copy of each thread for each disputed rule, which also follows that rule."""

    def __init__(self, api: str, without: Collection[str] = ()) -> None:
        """`without` names rules that are to order nothing."""
        every = [*contract(api, disputed=True, directives=True).rules.values(), *_unpromised(api)]
        self.generous = Contract(it for it in every if it.name not in without)
        super().__init__(
            Contract(it for it in self.generous.rules.values() if it.grade != "disputed")
        )
        self._shadows: dict[int, dict[Rule, Agent]] = {}  # by thread
        self._released: dict[Hashable, dict[Rule, Clock]] = {}  # the shadows', by key
        self._fenced: dict[object, tuple[Rule, Clock]] = {}  # by event
        disputed = self.generous.rules.keys() - self.contract.rules.keys()
        self._ops = {op for name in disputed for when in TRIGGERS[name] for op in when.ops}

    def apply(self, call: int, effect: Effect, thread: int = 0) -> list[Use]:
        uses = super().apply(call, effect, thread)
        if effect.op in self._ops:
            promise = self.generous.promise(effect)
            for then, rule in promise.rules.items():
                if rule.grade == "disputed":
                    self._suppose(rule, then, promise, effect, thread, uses)
        elif effect.op in EVENT_WAITS and (release := self._fenced.get(effect.target)):
            shadow = self._shadow(thread, release[0])
            shadow.join(release[1], shadow)
        return uses

    def release(self, thread: int, key: Hashable) -> None:
        super().release(thread, key)
        self._released[key] = {rule: it.clock for rule, it in self._shadows.get(thread, {}).items()}

    def acquire(self, thread: int, key: Hashable) -> None:
        super().acquire(thread, key)
        for rule, clock in self._released.get(key, {}).items():
            shadow = self._shadow(thread, rule)
            shadow.join(clock, shadow)

    def end(self, thread: int) -> None:
        super().end(thread)
        self._shadows.pop(thread, None)

    def forget_release(self, key: Hashable) -> None:
        self.releases.pop(key, None)
        self._released.pop(key, None)

    def would_order(self, earlier: Use, thread: int) -> list[Rule]:
        """The disputed rules by which that thread would know that `earlier` is done and visible."""
        return [
            rule
            for rule, shadow in self._shadows.get(thread, {}).items()
            if UNKNOWN != earlier.seen_by(shadow.clock) >= earlier.needs
        ]

    def forget(self, event: Event) -> None:
        self.events.pop(event, None)
        self._fenced.pop(event, None)

    def _suppose(
        self,
        rule: Rule,
        then: Then,
        promise: Promise,
        effect: Effect,
        thread: int,
        uses: list[Use],
    ) -> None:
        shadow = self._shadow(thread, rule)
        if not isinstance(stream := effect.order, Stream):
            self._await(shadow, effect, promise)
            return
        if then is Then.SOURCE_READ:
            lane = self._side_lane(shadow, stream.device, Visibility.COHERENT)
            shadow.join(self._mark([it for it in uses if it.access.mode == "read"], lane), shadow)
            return
        clock = uses[0].before if then is Then.EARLIER_DONE else self.streams[stream].clock
        clock = released(clock, stream.device, promise.visibility)
        if isinstance(effect.target, Event):
            self._fenced[effect.target] = rule, clock
        else:
            shadow.join(clock, shadow)

    def _shadow(self, thread: int, rule: Rule) -> Agent:
        shadows = self._shadows.setdefault(thread, {})
        if rule not in shadows:
            shadows[rule] = self._agent(self.threads[thread].lane)
        return shadows[rule]


def _unpromised(api: str) -> list[Rule]:
    """CUDA treats host memory as HIP does, but does not say so."""
    source = "CUDA promises nothing here, and known versions keep HIP's rule"
    names = KEPT_BY_CUDA if api == "cuda" else ()
    return [Rule(name, contract("hip").rules[name].text, "disputed", source) for name in names]
