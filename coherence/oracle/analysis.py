"""Runs a program through the engine, to find each conflict, its rule and how to delay it."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from functools import cache, cached_property, lru_cache

from msgspec import structs

from coherence.facts import Rule
from coherence.oracle import loops
from coherence.oracle.agents import UNKNOWN, Agent, OrderedBy, Use
from coherence.oracle.clocks import Visibility
from coherence.oracle.conflicts import Conflict, Gate
from coherence.oracle.contract import Contract, contract
from coherence.oracle.engine import Engine
from coherence.oracle.history import History
from coherence.oracle.misuse import misuses
from coherence.oracle.rules import FINE_GRAINED
from coherence.oracle.tags import changing_steps
from coherence.oracle.triggers import Then
from coherence.program import Buffer, CaseError, Listing, Span, Stream
from coherence.program.effects import DATA, Op
from coherence.program.handles import Descriptor
from coherence.program.steps import Step

DEPTH = 6  # how many rewrites back a conflict is still found, to stand in for a nearer one
MAX_CONFLICTS = 300_000


def analyse(listing: Listing, api: str) -> "Analysis":
    return Analysis(listing, api, contract(api))


def analysed(listing: Listing, api: str) -> "Analysis":
    """Keeps the latest few, since a test asks again about the controls that ran just before it."""
    return _latest(id(listing), listing, api)


@lru_cache(maxsize=16)
def _latest(_identity: int, listing: Listing, api: str) -> "Analysis":
    """Equal programs can differ in their names and loops."""
    return analyse(listing, api)


def fork_or_join(engine: Engine, thread: int) -> None:
    """In a case, the main thread starts each other one, and its next step joins them all."""
    if thread not in engine.threads:
        engine.release(0, "fork")
        engine.acquire(thread, "fork")
    elif not thread:
        for other in list(engine.threads)[1:]:
            engine.release(other, "join")
            engine.end(other)
            engine.acquire(0, "join")


class Analysis:
    def __init__(self, listing: Listing, api: str, rules: Contract) -> None:
        self.listing, self.api, self.contract = listing, api, rules
        self.misuses = tuple(misuses(listing, api))
        self._history = History(DEPTH)
        self._engine = Engine(rules, explain=True, uses_of=self._history.uses)
        self._uses: list[list[Use]] = []  # by step
        self._met: dict[Use, dict[Use, bool]] = {}  # whether each earlier access precedes it
        self._run()

    def _run(self) -> None:
        engine, count = self._engine, 0
        for index, step in enumerate(self.listing.steps):
            fork_or_join(engine, step.thread)
            self._uses.append(uses := [])
            for effect in step.effects:
                for use in engine.apply(index, effect, step.thread):
                    uses.append(use)
                    earlier = self._history.add(use)
                    if step.thread:
                        earlier = self._between_threads(use, earlier)
                    elif effect.op is Op.CONSUME:
                        earlier = self._from_the_cpu(use, earlier)
                    elif self.listing.kernels:
                        earlier = self._past_a_flag(use, earlier)
                    self._met[use] = earlier
                    count += len(earlier)
            if count > MAX_CONFLICTS:
                raise CaseError(
                    f"{step.where}: by this step, over {MAX_CONFLICTS:,} pairs of steps touch the "
                    "same bytes, which is the limit; use fewer iterations or fewer byte ranges"
                )

    # What is asked of it

    @cached_property
    def ordered(self) -> bool:
        return not self.misuses and all(all(met.values()) for met in self._met.values())

    @cached_property
    def can_fault(self) -> bool:
        return any(use.access.unmaps and not all(met.values()) for use, met in self._met.items())

    @cached_property
    def every(self) -> tuple[Conflict, ...]:
        """One conflict for each pair of steps, sorted by the later step."""
        found = [c for index in range(len(self._uses)) for c in self._ending_at(index).values()]
        return tuple(loops.with_repeats_implied(self.listing, found))

    @cached_property
    def conflicts(self) -> list[Conflict]:
        return [conflict for conflict in self.every if not conflict.implied]

    @cached_property
    def races(self) -> list[Conflict]:
        return [conflict for conflict in self.conflicts if conflict.racy]

    def between(self, first: int, second: int) -> Conflict | None:
        return self._ending_at(second, first).get(first)

    def uses(self, conflict: Conflict) -> tuple[Use, Use]:
        a, b = (
            next(use for use in self._uses[index] if use.access == access)
            for index, access in zip(conflict.pair, conflict.accesses, strict=True)
        )
        return a, b

    @property
    def streams(self) -> dict[Stream, Agent]:
        return self._engine.streams

    def follows(self, later: int, first: int) -> bool:
        """Whether an access of one step comes after an access of the other."""
        pairs = ((a, b) for a in self._uses[first] for b in self._uses[later])
        return any(a.seen_by(b.before) != UNKNOWN for a, b in pairs)

    def destroys(self, a: Use, b: Use) -> list[int]:
        """The steps that destroy a stream or an event while it still has to order the two."""
        found = []
        awaited = self._engine.any_thread.learnt(a, Visibility.DEVICE)
        for handle, at in self.listing.destroyed.items():
            if isinstance(handle, Stream):
                clock = self.streams[handle].clock if handle in self.streams else {}
            else:
                clock = self._engine.events.get(handle, {})
            pending = not awaited or at < awaited.call
            matters = at < b.call or handle == self.listing.stream_of(b.call)
            if pending and matters and a.seen_by(clock) != UNKNOWN:
                found.append(at)
        return found

    def outliving(self, destroy: int) -> Rule:
        return self.contract.promise(self.listing.steps[destroy].effect).rules[Then.OUTLIVES]

    def leaves_a_trace(self, conflict: Conflict) -> bool:
        """False if the write stores the bytes that are already there, so that no check can fail."""
        if not isinstance(conflict.place, Buffer):
            return True
        writer = conflict.second if conflict.accesses[1].mode == "write" else conflict.first
        return writer in self._changing

    def telling(self, group: loops.Group) -> loops.Group:
        """The iterations of a loop that are worth a delayed trial."""
        return tuple(filter(self.leaves_a_trace, group)) if group[1:] else group

    def disputed(self, conflict: Conflict) -> Rule | None:
        """The rule that would order a race, if the vendor's docs are read generously."""
        again = self._generous.between(*conflict.pair) if conflict.racy else None
        if not again or not again.rule:
            return None
        if conflict.finished and again.rule.grade != "disputed":
            return self._generous.contract.rules["release-default"]
        return again.rule

    def describe(self, conflict: Conflict) -> str:
        a, b = conflict.accesses
        what: object = a.place
        if isinstance(what, Buffer):
            what = Span(what, max(a.start, b.start), min(a.stop, b.stop))
        first, second = map(self.step_name, conflict.pair)
        return f"{first} {a.mode}s {what}, and {second} {b.mode}s it"

    def step_name(self, index: int) -> str:
        return f"step {index + 1} ({self.listing.steps[index].name(self.api)})"

    @property
    def keyed(self) -> "Analysis":
        """The same analysis with each step's index as its key, by which a control finds it."""
        numbered = enumerate(self.listing.steps)
        steps = tuple(step if step.key == i else replace(step, key=i) for i, step in numbered)
        same = copy(self)
        same.listing = Listing(self.listing.buffers, steps)
        return same

    @cached_property
    def _changing(self) -> set[int]:
        return changing_steps(self.listing)

    @cached_property
    def _recorded_again(self) -> set[object]:
        records = self.listing.doing({Op.RECORD})
        counts = Counter(step.effect.target for _, step in records if not step.in_graph)
        return {event for event, count in counts.items() if count > 1}

    @cached_property
    def _generous(self) -> "Analysis":
        return Analysis(self.listing, self.api, contract(self.api, disputed=True))

    # Finding them

    def _ending_at(self, second: int, first: int | None = None) -> dict[int, Conflict]:
        """For each earlier step, the worst conflict between its accesses and this step's."""
        found = [each for b in self._uses[second] if self._met[b] for each in self._of(b, first)]
        if len(found) < 2:
            return {each.first: each for each in found}
        worst: dict[int, Conflict] = {}
        for each in sorted(found, key=lambda c: (c.first, not c.racy, c.implied, c.finished)):
            worst.setdefault(each.first, each)
        return worst

    def _of(self, b: Use, first: int | None) -> Iterator[Conflict]:
        met = self._met[b]
        implied = {
            a
            for c in met
            if c.access.mode in DATA
            for a, ordered in self._met[c].items()
            # `c` comes after `a`, so whatever orders `c` and `b` orders `a` too.
            if ordered and a in met and (met[a] or not met[c]) and _covers(c, a, b)
        }
        wanted = (a for a in met if first in (None, a.call))
        for a in sorted(wanted, key=lambda use: use.access.mode != "read"):
            yield self._conflict(a, b, met[a], a in implied)

    def _conflict(self, a: Use, b: Use, ordered: bool, implied: bool) -> Conflict:
        cause, gate, rule, deadline = a.cause(b), self._gate(a, b), None, b.call
        if ordered:
            rule = self._rule(a, b, cause) if cause else self._lock_rule(b)
        finished = not ordered and (cause is not None or self._flagged(a.call))
        if finished:
            gate = "none"
        if gate == "stream" and (awaited := self._engine.any_thread.learnt(a, Visibility.DEVICE)):
            deadline = min(awaited.call, b.call)
        if rule and gate == "stream" and self.listing.destroyed:
            for at in self.destroys(a, b):
                if (lasts := self.outliving(at)).grade == "assumed" and lasts.text not in rule.text:
                    rule = resting_on(rule, f", and {lasts.text}", lasts)
                if isinstance(self.listing.steps[at].effect.target, Stream):
                    deadline = min(deadline, at)  # the call may wait out the delay
        by, through = (cause.call, cause.then) if cause else (b.call, None)
        accesses = a.access, b.access
        return Conflict(
            a.call, b.call, accesses, gate, rule, by, through, deadline, finished, implied
        )

    def _gate(self, a: Use, b: Use) -> Gate:
        first, second = self.listing.steps[a.call], self.listing.steps[b.call]
        if self._concurrent(a, b):
            return "thread"
        if first.op is Op.CONSUME:  # it was launched before, so no kernel can go in front
            return "none"
        if a.actor.lane.device is not None:
            return "stream"
        if second.thread or (second.op is Op.CONSUME and self._beside_kernel(a, b)):
            return "none"
        if a.call in self.listing.in_order:
            return "none" if self._needs_the_peer(a.call, b.call) else "peer"
        return "collective" if first.op is Op.COLLECTIVE and first.posts else "none"

    def _needs_the_peer(self, first: int, second: int) -> bool:
        """Whether a message that must match after the first is needed while that is held back."""
        listing = self.listing
        opens = min(listing.completion(first), listing.group(second).stop)
        behind = listing.held_with(first)[1:]
        return any((at if at == second else listing.completion(at)) < opens for at in behind)

    def _from_the_cpu(self, b: Use, met: dict[Use, bool]) -> dict[Use, bool]:
        """A flag orders only the CPU's own stores. MPI's may come from a NIC or a copy engine."""
        steps = self.listing.steps
        return {
            a: ordered and not (steps[a.call].uses_mpi and self._beside_kernel(a, b))
            for a, ordered in met.items()
        }

    def _past_a_flag(self, b: Use, met: dict[Use, bool]) -> dict[Use, bool]:
        """A fence also covers its stream's earlier writes, but only in fine-grained memory."""
        place = b.access.place
        if not isinstance(place, Buffer) or place.memory in FINE_GRAINED:
            return met

        def by_flag(a: Use) -> bool:
            cause = a.cause(b) if a.must_be_visible_to(b) else None
            return cause is not None and self.listing.steps[cause.call].op is Op.POLL_FLAG

        return {a: ordered and not by_flag(a) for a, ordered in met.items()}

    def _flagged(self, index: int) -> bool:
        """Whether it is a running kernel's write, and the CPU polls the flag behind it."""
        steps = self.listing.steps
        return steps[index].op is Op.PUBLISH and steps[index + 1].op is Op.POLL_FLAG

    def _beside_kernel(self, a: Use, b: Use) -> bool:
        """Whether `a` ends before the kernel's flag is set, so that the flag orders it."""
        return self.listing.completion(a.call) in self.listing.group(b.call)

    def _rule(self, a: Use, b: Use, cause: OrderedBy) -> Rule:
        """The rule that orders the two, with any assumption that a write leaves a GPU's cache."""
        event = self.listing.steps[cause.call].effect.target
        again = self.contract.rules["record-again"]
        if again.grade == "assumed" and event in self._recorded_again:
            return resting_on(cause.rule, f", and {again.text}", again)
        if cause.rule.name == "stream-order":  # a graph, say, follows by a rule of its own
            own = b.promise.rules
            cause = cause._replace(rule=own.get(Then.IN_LAUNCH) or own.get(cause.then, cause.rule))
        if not a.must_be_visible_to(b):
            return cause.rule
        if assumed := a.promise.rules.get(Then.SEEN_FROM_OUTSIDE):
            return resting_on(cause.rule, f", and {assumed.text}", assumed)
        if cause.then is Then.AWAITS and self.listing.steps[cause.call].op is Op.QUERY_STREAM:
            return resting_on(cause.rule, " and visible", self.contract.rules["query-coherent"])
        return cause.rule

    # Threads that run at the same time

    def _concurrent(self, a: Use, b: Use) -> bool:
        return a.host is not b.host and a.call in self.listing.group(b.call)

    def _between_threads(self, b: Use, met: dict[Use, bool]) -> dict[Use, bool]:
        """A lock leaves the order open, so it helps only where either order is right."""
        mine = self._lock(b)
        if mine is None or not self._lock_rule(b) or self._outlives_threads(b):
            return met

        def excluded(a: Use) -> bool:
            theirs = self._lock(a) if self._concurrent(a, b) else None
            return theirs is not None and theirs.effect.target == mine.effect.target

        return {a: ordered or excluded(a) for a, ordered in met.items()}

    def _outlives_threads(self, use: Use) -> bool:
        """Whether it sets a descriptor that is used after the join, where the order does matter."""
        after = self.listing.steps[self.listing.group(use.call).stop :]
        modes = (a.mode for step in after for a in step.accesses if a.place == use.access.place)
        return use.access.mode == "write" and next(modes, None) == "read"

    def _lock(self, use: Use) -> Step | None:
        """The step that took the lock which has been held since the descriptor was set."""
        if not isinstance(use.access.place, Descriptor):
            return None
        is_set, thread = False, self.listing.steps[use.call].thread
        for index in range(use.call, -1, -1):
            step = self.listing.steps[index]
            if step.thread != thread or step.op is Op.UNLOCK:
                break
            if step.op is Op.LOCK:
                return step if is_set else None
            is_set |= any((a.place, a.mode) == (use.access.place, "write") for a in step.accesses)
        return None

    def _lock_rule(self, use: Use) -> Rule | None:
        lock = self._lock(use)
        return self.contract.promise(lock.effect).rules.get(Then.EXCLUDES) if lock else None


def _covers(c: Use, a: Use, b: Use) -> bool:
    """Whether `c` touches all the bytes that the other two have in common."""
    x, y, z = a.access, b.access, c.access
    return z.start <= max(x.start, y.start) and min(x.stop, y.stop) <= z.stop


@cache
def resting_on(rule: Rule, more: str, assumed: Rule) -> Rule:
    if rule.grade == "disputed":
        return structs.replace(rule, text=rule.text + more)
    source = f"{assumed.source}. For the ordering alone: {rule.source}"
    return structs.replace(rule, text=rule.text + more, grade=assumed.grade, source=source)
