"""One program, set up on one rank, with each step bound to a plain callable."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from itertools import permutations, product
from operator import call
from typing import Any

from coherence.gpu import Call, GpuError
from coherence.oracle import Conflict
from coherence.oracle.schedule import Target
from coherence.program import Buffer, Event, Listing, Span, Stream
from coherence.program.effects import Access, Op
from coherence.runner.execute.binder import Binder, nothing
from coherence.runner.execute.buffers import Buffers
from coherence.runner.execute.checks import Checks, Mismatch
from coherence.runner.execute.ipc import Neighbour
from coherence.runner.execute.messages import Messages
from coherence.runner.execute.running import GAVE_UP
from coherence.runner.execute.threads import Threads
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import first_of
from coherence.runner.rank.streams import KITS_STREAM

Around = Callable[[int, Call], Any]  # runs the step with that index


class BoundProgram:
    """Collective over `team`: the rank's group if the program uses MPI, else the rank alone."""

    def __init__(
        self,
        context: RankContext,
        listing: Listing,
        first_trial: int = 0,
        targets: Sequence[Target] = (),
    ) -> None:
        """`targets` are those of its delayed trials."""
        self.context, self.gpu, self.listing = context, context.gpu, listing
        self.team = context.ranks.group if listing.uses_mpi else context.ranks.MPI.COMM_SELF
        self.owner = ExitStack()
        self.failure: str | None = None
        self.messages: Messages | None = None
        self.calls: list[Call] = []
        self.test_checks = self.checks_can_fail = False
        self._whole = len(listing.steps)
        # A rank that failed to set up must not leave its group waiting in a collective.
        if self._agreed(partial(self._allocate, first_trial, targets)):
            self._connect()
            self._agreed(self._bind)
        self.ready = self.failure is None

    def _agreed(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except GpuError as error:
            self.failure = f"setting up: {error}"
        self.failure = first_of(self.team, self.failure)
        return self.failure is None

    def _allocate(self, first_trial: int, targets: Sequence[Target]) -> None:
        listing, context, team = self.listing, self.context, self.team
        if listing.calling("host_function"):
            self.owner.enter_context(self.gpu.releasing_gil())
        for pair in () if listing.peer_access else permutations(listing.devices, 2):
            if self.gpu.disconnect(*pair):
                self.owner.callback(self.gpu.connect, *pair)
        stops = {self._whole, *(each.stop for each in targets)}
        at_once = {each.conflict.first for each in targets if each.at_once}
        self.data = Buffers(
            context, listing, self.owner, team.rank, team.size, first_trial, stops, at_once
        )
        self.checks = Checks(self.data, self.owner)
        used, self._reads_by_ipc = listing.named(Stream), any(listing.doing({Op.IPC_READ}))
        kits = [KITS_STREAM] if self._reads_by_ipc else []
        nulls = [Stream("null", device) for device in listing.devices]
        pooled = (stream for stream in (*used, *nulls, *kits) if not stream.fresh)
        self.queues = context.streams.assign(dict.fromkeys(pooled), self._in_conflict)
        context.drainer(list(self.queues.values()))()
        lasting = (listing.lasting(stream) for stream in used + kits if stream.kind != "graph")
        self._drained = list(dict.fromkeys(lasting)) or nulls[:1]
        self.binder = Binder(self.data, self.queues, self.owner)
        self.binder.handles.on_create = self._rebind
        self._bind_drain()
        self.modules = self.binder.modules
        threaded = any(step.thread for step in listing.steps)
        self.threads = Threads(listing, self.gpu, self.owner) if threaded else None
        self._asks_for_errors = bool(listing.calling("bad_call", "check_error"))

    def _in_conflict(self, a: Stream, b: Stream) -> bool:
        return any(
            x.place == y.place and x.start < y.stop and y.start < x.stop
            for x, y in product(self._accesses[a], self._accesses[b])
            if (x.mode, y.mode) != ("read", "read")
        )

    @cached_property
    def _accesses(self) -> dict[Stream | None, set[Access]]:
        found: dict[Stream | None, set[Access]] = defaultdict(set)
        for index, step in enumerate(self.listing.steps):
            found[self.listing.stream_of(index)].update(step.accesses)
        return found

    def on_a_shared_queue(self, conflict: Conflict) -> bool:
        """Whether a hardware queue could order the two steps, whatever the runtime does.

        A race can also be hidden by a wait for a third stream, which shares a queue with its own.
        """
        own = {*filter(None, map(self.listing.stream_of, (*conflict.pair, conflict.by)))}
        pairs = product(own, self.queues if conflict.racy else own)
        return any(self.context.streams.share_a_queue(self.queues, *pair) for pair in pairs)

    def _bind_drain(self) -> None:
        self.drain = self.context.drainer([self.queues[stream] for stream in self._drained])

    def _rebind(self, *handles: Stream | Event) -> None:
        for index, step in enumerate(self.listing.steps):
            if any(each in handles for each in step.numbered):
                self.calls[index] = self.binder.bind(index)

    def _renew(self, stop: int) -> None:
        """Runs after a trial, and not before the next, since a delay binds its own calls first."""
        self.binder.handles.renew(stop)
        self._bind_drain()
        self._rebind(*self.binder.handles.fresh)

    def _connect(self) -> None:
        if self.listing.uses_mpi:
            binder = self.binder
            self.messages = binder.messages = Messages(self.data, self.team, self.owner)
            if self._reads_by_ipc:
                binder.neighbour = Neighbour(self.messages, binder.events, self.queues[KITS_STREAM])

    def _bind(self) -> None:
        def buffers(parts: Iterable[object]) -> list[Buffer]:
            named = (part.buffer if isinstance(part, Span) else part for part in parts)
            return [each for each in named if isinstance(each, Buffer)]

        self.calls = self.data.bound(
            (buffers(step.handles), partial(self.binder.bind, index))
            for index, step in enumerate(self.listing.steps)
        )

    def wrapped(self, around: Around) -> list[Call]:
        """Callables that look their step up when run: it is bound again if its buffer moves."""

        def run(index: int) -> Any:
            return around(index, self.calls[index])

        return [partial(run, index) for index in range(self._whole)]

    def trial(self, calls: Sequence[Call], stop: int | None = None) -> list[Mismatch]:
        """`calls` are the steps, or wrappers of them. It may end before the step `stop`."""
        data, messages, kernels = self.data, self.messages, self.binder.running
        graphs = self.binder.graphs if self.listing.launches else None
        if stop is None:
            stop = self._whole
        else:
            running = set(self.listing.running(stop))
            calls = [each if index in running else nothing for index, each in enumerate(calls)]
        data.refill(stop)
        if graphs:
            graphs.capture(stop)
        if kernels:
            kernels.reset()
        if self._asks_for_errors:
            self.gpu.clear_error()
        if messages:
            messages.begin(stop)
        # `map` runs in C: no line of ours comes between two steps.
        results = self.threads.run(calls) if self.threads else list(map(call, calls))
        if messages:
            messages.end()
        self.drain()
        for result in results:
            if result and result[0]:
                self._fail(results.index(result), result[0])
        wrong = self.checks.mismatches(stop)
        if kernels and first_of(self.team, kernels.gave_up or None):
            self.failure, wrong = self.failure or GAVE_UP, []
        if self.test_checks:
            self.checks_can_fail = self.checks.can_fail(stop)
        for buffer in data.left_over[stop]:
            self.gpu.release(data.blocks[buffer])
        if self.modules:
            self.modules.reset()
        if graphs:
            graphs.destroy()
        if self.binder.handles.fresh:
            self._renew(stop)
        return wrong

    def drained(self, index: int, step: Call) -> Any:
        result = step()
        if not self.listing.beside_a_kernel(index):
            self.drain()
        return result

    def _fail(self, index: int, status: Any) -> None:
        self.gpu.clear_error()
        why = status if isinstance(status, GpuError) else self.gpu.binding.error_name(status)
        step = self.listing.steps[index].describe(self.gpu.api)
        self.failure = self.failure or f"step {index + 1}, {step}, failed: {why}"
