"""Computes happens-before from effects and the contract, one effect at a time."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from coherence.oracle.agents import UNKNOWN, Agent, OrderedBy, Use
from coherence.oracle.clocks import Clock, Lane, Visibility, merged, released, tick
from coherence.oracle.contract import Contract, Promise
from coherence.oracle.triggers import Then
from coherence.program import Buffer, Event, Stream
from coherence.program.effects import COPIES, Access, Effect, Op, Place, Somewhere
from coherence.program.handles import Request
from coherence.program.memory import COARSE

MOST_IDLE_LANES = 256


class GraphLaunch(NamedTuple):
    stream: Agent
    start: Clock
    branches: dict[Stream, Agent]


class Engine:
    """By default its memory stays flat. With `explain`, `Use.cause` tells what ordered a pair.

    `uses_of` gives the earlier uses of a place, for a pool that hands the same bytes out again.
    """

    def __init__(
        self,
        contract: Contract,
        explain: bool = False,
        uses_of: Callable[[Place], Iterable[Use]] = lambda place: (),
    ) -> None:
        self.contract, self.explain, self.uses_of = contract, explain, uses_of
        self.threads = {0: self._agent(Lane(None))}
        self.any_thread = self._agent(Lane(None))  # knows what some thread has waited for
        self.streams: dict[Stream, Agent] = {}
        self.events: dict[Event, Clock] = {}
        self.requests: dict[Request, list[Use]] = {}
        self.pooled: dict[Place, Clock] = {}  # what came before each free into a pool
        self.flagged: Clock = {}  # what the flag of the latest running kernel vouches for
        # By GPU and by the GPU that copies: the latest peer copy that its later work comes after.
        self._peer_copies: dict[int, dict[int, tuple[Clock, OrderedBy]]] = {}
        self._launch: GraphLaunch | None = None  # the latest; a graph's nodes follow their launch
        self._branch_lanes: dict[tuple[Stream, Lane], Lane] = {}
        self._side_lanes: dict[tuple[Lane, int | None, int], Lane] = {}
        self.releases: dict[Hashable, tuple[Clock, Agent]] = {}
        self._idle_lanes: dict[Lane, int] = {}  # of threads that have ended, with their last call
        self._call = -1

    def release(self, thread: int, key: Hashable) -> None:
        """A thread that acquires the key comes after all that this one has done or waited for."""
        host = self.threads[thread]
        host.clock = merged(host.clock, tick(host.lane, self._call, Visibility.SYSTEM))
        self.releases[key] = host.clock, host

    def release_stream(self, stream: Stream, key: Hashable) -> Clock:
        """Releases the stream's work so far, for a host function that runs after it."""
        agent = self._stream(stream)
        agent.clock = merged(agent.clock, tick(agent.lane, self._call, Visibility.DEVICE))
        clock = released(agent.clock, stream.device, Visibility.SYSTEM)
        self.releases[key] = clock, agent
        return clock

    def acquire(self, thread: int, key: Hashable) -> None:
        """Orders the thread after any releases of the key. A new thread begins with this call."""
        clock, source = self.releases.get(key, ({}, self.any_thread))
        if thread not in self.threads:
            self.threads[thread] = self._agent(self._lane_after(clock))
        self.threads[thread].join(clock, source)

    def end(self, thread: int) -> None:
        """Ends a thread, and orders nothing. A join is a release before this, and an acquire."""
        ended = self.threads.pop(thread)
        on_gpus = {lane: at for lane, at in ended.clock.items() if lane.device is not None}
        self.any_thread.join(on_gpus, ended)
        if ended.lane in ended.clock:
            self._idle_lanes[ended.lane] = ended.clock[ended.lane][0]
        if len(self._idle_lanes) > MOST_IDLE_LANES:
            del self._idle_lanes[next(iter(self._idle_lanes))]

    def apply(self, call: int, effect: Effect, thread: int = 0) -> list[Use]:
        """`call` numbers the calls in the order of their issue; one may have several effects."""
        self._call, host, promise = call, self.threads[thread], self.contract.promise(effect)
        if Then.AWAITS in promise.rules:
            self._await(host, effect, promise)
        actor = self._actor(host, effect, promise)
        uses = [self._use(access, effect, promise, host, actor) for access in effect.accesses]
        if isinstance(effect.order, Request):
            self.requests[effect.order] = uses
        elif isinstance(effect.order, Stream):
            self._queued(uses, actor, promise)
        elif uses:
            then = Then.DONE if Then.DONE in promise.rules else Then.PROGRAM_ORDER
            self._learn(host, self._mark(uses, host.lane), promise, then)
        if Then.REPLACES in promise.rules and isinstance(event := effect.target, Event):
            self.events[event] = released(actor.clock, event.device, promise.visibility)
        elif Then.BEFORE_PEER in promise.rules and isinstance(peer := effect.target, int):
            assert effect.cache is not None
            done = released(actor.clock, effect.cache, Visibility.SYSTEM)
            copies = self._peer_copies.setdefault(peer, {})
            copies[effect.cache] = done, self._cause(promise, Then.BEFORE_PEER)
        elif effect.op is Op.GRAPH:
            self._launch = GraphLaunch(actor, actor.clock, {})
        elif effect.op is Op.PUBLISH and effect.cache is not None:
            vouches = Then.RELEASES in promise.rules
            self.flagged = (
                released(actor.clock, effect.cache, promise.visibility) if vouches else {}
            )
        for access in effect.accesses:
            if access.mode == "free" and access.pooled:
                self.pooled[access.place] = actor.clock
        return uses

    # Before the work

    def _await(self, host: Agent, effect: Effect, promise: Promise) -> None:
        def drain(streams: list[Agent], device: int, then: Then) -> None:
            clock: Clock = {}
            for stream in streams:
                clock = merged(stream.clock, clock)
            self._learn(host, released(clock, device, promise.visibility), promise, then)

        match effect.target:
            case _ if effect.op is Op.POLL_FLAG:
                self._learn(host, self.flagged, promise, Then.AWAITS)
            case Stream() as stream:
                agent = self._stream(stream)
                drain([agent], stream.device, Then.AWAITS)
                if Then.AWAITS_PARTNERS in promise.rules:
                    drain(agent.partners, stream.device, Then.AWAITS_PARTNERS)
            case Request() as request:
                done = self._mark(self.requests.pop(request), host.lane)
                self._learn(host, done, promise, Then.AWAITS)
            case Event() as event:
                self._learn(host, self.events[event], promise, Then.AWAITS)
            case int(device) | Buffer(device=device):
                apart = ("task",) if Then.AWAITS_QUEUES in promise.rules else ("task", "queue")
                own = (it for it in self.streams if it.device == device and it.kind not in apart)
                drain([self.streams[it] for it in own], device, Then.AWAITS)

    def _actor(self, host: Agent, effect: Effect, promise: Promise) -> Agent:
        """The thread or stream that does the work, ordered after all that it must wait for."""
        event = effect.target if Then.AFTER_EVENT in promise.rules else None
        if isinstance(effect.order, Stream):
            in_graph = Then.IN_LAUNCH in promise.rules
            actor = self._branch(effect.order) if in_graph else self._stream(effect.order)
        elif event:
            actor = self._agent(Lane(None))  # a stream of another process
        else:
            return host
        if effect.op is not Op.CONSUME:
            actor.join(host.clock, host)
        elif Then.AFTER_FLAG in promise.rules:  # its launch lies behind, so it needs the flag
            actor.join(host.clock, self._cause(promise, Then.AFTER_FLAG))
        if Then.AFTER_PARTNERS in promise.rules:
            for partner in actor.partners:
                actor.join(partner.clock, self._cause(promise, Then.AFTER_PARTNERS))
            if isinstance(own := effect.order, Stream) and own.kind != "nonblocking":
                for done, cause in self._peer_copies.get(own.device, {}).values():
                    actor.join(done, cause)
        if Then.AFTER_PEER in promise.rules and isinstance(peer := effect.target, int):
            null = self._stream(Stream("null", peer))
            for other in null, *null.partners:
                done = released(other.clock, peer, Visibility.SYSTEM)
                actor.join(done, self._cause(promise, Then.AFTER_PEER))
        if isinstance(event, Event):
            actor.join(self.events[event], self._cause(promise, Then.AFTER_EVENT))
        if Then.AFTER_FREE in promise.rules:
            self._after_free(actor, effect.accesses[0].place, promise)
        return actor

    def _after_free(self, stream: Agent, place: Place, promise: Promise) -> None:
        """The pool may give another address, so it orders these bytes and nothing else."""
        freed = self.pooled.pop(place, {})
        for use in self.uses_of(place):
            if (visibility := use.seen_by(freed)) != UNKNOWN:
                lane = self._side_lane(stream, use.cache, visibility)
                stream.join(
                    self._mark([use], lane, visibility), self._cause(promise, Then.AFTER_FREE)
                )

    # After it

    def _queued(self, uses: list[Use], stream: Agent, promise: Promise) -> None:
        if not uses:
            return
        host, rules = uses[0].host, promise.rules
        device = stream.lane.device
        assert device is not None
        own = self._mark(uses, stream.lane, Visibility.DEVICE)
        stream.join(own, self._cause(promise, Then.STREAM_ORDER))
        if Then.IN_LAUNCH in rules and self._launch:
            self._launch.stream.join(own, self._cause(promise, Then.IN_LAUNCH))
        if Then.DONE in rules:
            earlier = released(stream.clock, device, promise.visibility)
            self._learn(host, earlier | self._mark(uses, host.lane), promise, Then.DONE)
            return
        if Then.SOURCE_READ in rules:
            reads = [use for use in uses if use.access.mode == "read"]
            lane = self._side_lane(host, device, Visibility.DEVICE)
            self._learn(host, self._mark(reads, lane, Visibility.DEVICE), promise, Then.SOURCE_READ)
        if Then.EARLIER_DONE in rules:
            earlier = released(uses[0].before, device, promise.visibility)
            self._learn(host, earlier, promise, Then.EARLIER_DONE)

    # Parts

    def _use(
        self, access: Access, effect: Effect, promise: Promise, host: Agent, actor: Agent
    ) -> Use:
        needs, staged = Visibility.DEVICE, False
        if isinstance(place := access.place, (Buffer, Somewhere)):
            if access.mode == "write":
                needs = Visibility.SYSTEM if place.memory in COARSE else Visibility.COHERENT
            staged = place.memory == "pageable" and access.mode == "read" and effect.op in COPIES
        if Then.SEES_EARLIER in promise.rules:
            actor = self._seeing(actor, promise)
        clocks = {} if effect.op is Op.CONSUME else host.clock, actor.clock
        return Use(
            self._call, access, effect.cache, needs, promise, host, actor, *clocks, {}, staged
        )

    def _seeing(self, stream: Agent, promise: Promise) -> Agent:
        """What a host function sees. Nothing promises that others then see the same."""
        assert stream.lane.device is not None
        view = self._agent(stream.lane)
        seen = released(stream.clock, stream.lane.device, promise.visibility)
        view.join(stream.clock, stream)
        view.join(seen, self._cause(promise, Then.SEES_EARLIER))
        return view

    def _mark(self, uses: list[Use], lane: Lane, visibility: int = Visibility.SYSTEM) -> Clock:
        """Gives the accesses an epoch in that lane, and returns a clock that comes after them."""
        for use in uses:
            use.epochs.setdefault(lane, self._call)
        return tick(lane, self._call, visibility)

    def _learn(self, host: Agent, clock: Clock, promise: Promise, then: Then) -> None:
        cause = self._cause(promise, then)
        host.join(clock, cause)
        if self.explain:
            self.any_thread.join(clock, cause)

    def _cause(self, promise: Promise, then: Then) -> OrderedBy:
        return OrderedBy(self._call, promise.rules[then], then)

    def _agent(self, lane: Lane) -> Agent:
        return Agent(lane, joins=[] if self.explain else None)

    def _lane_after(self, clock: Clock) -> Lane:
        """A new thread reuses the lane of one that it comes after, so that clocks stay small."""
        for lane, (known, _, _) in clock.items():
            if known >= self._idle_lanes.get(lane, known + 1):
                del self._idle_lanes[lane]
                return lane
        return Lane(None)

    def _stream(self, stream: Stream) -> Agent:
        if agent := self.streams.get(stream):
            return agent
        agent = self._agent(Lane(stream.device))
        for other, partner in self.streams.items():
            if stream.waits_with(other):
                agent.partners.append(partner)
                partner.partners.append(agent)
        self.streams[stream] = agent
        return agent

    def _branch(self, branch: Stream) -> Agent:
        """Launches into one stream run one after another, so they can share their lanes."""
        assert self._launch, "a node must follow its graph's launch"
        stream, start, branches = self._launch
        if branch not in branches:
            lane = self._branch_lanes.setdefault((branch, stream.lane), Lane(branch.device))
            branches[branch] = self._agent(lane)
            branches[branch].join(start, stream)
        return branches[branch]

    def _side_lane(self, owner: Agent, cache: int | None, visibility: int) -> Lane:
        """A lane that records the writer's GPU, since only that GPU's releases cover it."""
        return self._side_lanes.setdefault((owner.lane, cache, visibility), Lane(cache))
