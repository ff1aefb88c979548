"""One program, set up on one rank, with each step bound to a plain callable."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from operator import call
from typing import TYPE_CHECKING, Any

from coherence.gpu import Call, GpuError, host
from coherence.gpu.binding import NOT_READY
from coherence.oracle import Origin
from coherence.program import Event, Listing, Span, Stream, steps
from coherence.runner.execute.buffers import Buffers, Mismatch
from coherence.runner.execute.libraries import Modules, Products
from coherence.runner.execute.messages import Messages, Neighbour
from coherence.runner.execute.threads import Threads
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import first_of
from coherence.runner.rank.streams import KITS_STREAM

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

NO_SUCH_GPU = 1 << 20


class BoundProgram:
    """Collective over `team`: the rank's group if the program uses MPI, else the rank alone."""

    def __init__(self, context: RankContext, listing: Listing, first_trial: int = 0) -> None:
        self.context, self.gpu, self.listing = context, context.gpu, listing
        self.team: Intracomm = (
            context.ranks.group if listing.uses_mpi else context.ranks.MPI.COMM_SELF
        )
        self.owner = ExitStack()
        self.failure: str | None = None
        self.messages: Messages | None = None
        self.calls: list[Call] = []
        self.test_checks = self.checks_can_fail = False
        # A rank that failed to set up must not leave its group waiting in a collective.
        if self._agreed(partial(self._allocate, first_trial)):
            self._connect()
            self._agreed(self._bind_all)
        self.ready = self.failure is None

    def _agreed(self, work: Callable[[], None]) -> bool:
        try:
            work()
        except GpuError as error:
            self.failure = f"setting up: {error}"
        self.failure = first_of(self.team, self.failure)
        return self.failure is None

    def _allocate(self, first_trial: int) -> None:
        listing, context = self.listing, self.context
        self.data = Buffers(
            context, listing, self.owner, self.team.rank, self.team.size, first_trial
        )
        streams = [*listing.named(Stream), *(Stream("null", device) for device in listing.devices)]
        streams += [KITS_STREAM] * listing.has(steps.IpcRead)
        self.queues, self.apart = context.streams.assign(dict.fromkeys(streams))
        used = [*listing.named(Stream), *[KITS_STREAM] * listing.has(steps.IpcRead)]
        self.drain = context.drainer([self.queues[stream] for stream in used or [Stream("null")]])
        context.drainer(list(self.queues.values()))()
        self.events: dict[Event, Any] = {}
        for event in listing.named(Event):
            self.events[event] = self.gpu.event(event.release, event.ipc, event.device)
            self.owner.callback(self.gpu.call, "EventDestroy", self.events[event])
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.modules = Modules(self.data) if listing.has(steps.LoadModule) else None
        threaded = any(step.thread for step in listing.steps)
        self.threads = Threads(listing, self.gpu, self.owner) if threaded else None
        self._asks_for_errors = listing.has(steps.BadCall, steps.CheckError)

    def _connect(self) -> None:
        if self.listing.uses_mpi:
            self.messages = Messages(self.data, self.team, self.owner)
            if self.listing.has(steps.IpcRead):
                self.neighbour = Neighbour(self.messages, self.events, self.queues[KITS_STREAM])

    def _bind_all(self) -> None:
        for index, step in enumerate(self.listing.steps):
            self.calls.append(self.data.following(partial(self._bind, index, step)))

    @cached_property
    def products(self) -> Products:
        return Products(self.data, self.owner)

    def trial(self, calls: Sequence[Call]) -> list[Mismatch]:
        """`calls` are the steps, or wrappers of them that work a gate."""
        data, messages = self.data, self.messages
        data.refill()
        if self._asks_for_errors:
            self.gpu.clear_error()
        if messages:
            messages.begin()
        # `map` runs in C: no line of ours comes between two steps.
        results = self.threads.run(calls) if self.threads else list(map(call, calls))
        if messages:
            messages.end()
        self.drain()
        for result in results:
            if result and result[0]:
                self._fail(results.index(result), result[0])
        wrong = data.mismatches()
        if self.test_checks:
            self.checks_can_fail = data.checks_can_fail()
        data.release()
        if self.modules:
            self.modules.reset()
        return wrong

    def drained(self, step: Call) -> Any:
        result = step()
        self.drain()
        return result

    def _fail(self, index: int, status: Any) -> None:
        self.gpu.clear_error()
        why = status if isinstance(status, GpuError) else self.gpu.binding.error_name(status)
        step = self.listing.steps[index].describe(self.gpu.api)
        self.failure = self.failure or f"step {index + 1}, {step}, failed: {why}"

    def _bind(self, index: int, step: steps.Step) -> Call:
        gpu, data, own = self.gpu, self.data, Origin("step", index)
        queue = self.queues[step.queue or Stream("null")]
        end = self.listing.ends[index].whole if step.end else None
        match step:
            case steps.Memset(dst, stream):
                byte = data.tag(own).reshape(1).view("u1")[:1].reshape(())
                return gpu.memset(data.address(dst), byte, dst.size, queue, waits=stream is None)
            case steps.Memcpy(dst, src):
                sides = ((data.blocks[span.buffer], span.start) for span in (dst, src))
                return gpu.memcpy(next(sides), next(sides), dst.size, queue, step.name(""))
            case steps.Kernel(write=Span() as dst, read=None):
                return data.kernel_fill(dst, queue, own)
            case steps.Kernel(write=dst, read=Span() as src) if target := dst or end:
                where = data.mapped(target), data.mapped(src), src.size
                return gpu.kernel("copy", queue, src.size, *where)
            case steps.HostWrite(dst):
                return data.host_fill(dst, own)
            case steps.HostRead(src) if end:
                return host.copier(data.address(end), data.address(src), src.size)
            case steps.Record(_, event):
                return gpu.bind(
                    "EventRecord", self.events[event], queue.handle, device=queue.device
                )
            case steps.WaitEvent(_, event):
                waited = queue.handle, self.events[event], 0
                return gpu.bind("StreamWaitEvent", *waited, device=queue.device)
            case steps.Sync(target):
                return gpu.bind(step.name(""), self._handle(target), device=target.device)
            case steps.Poll(target):
                return gpu.poll(step.name(""), self._handle(target), target.device)
            case steps.SyncDevice(device):
                return gpu.bind("DeviceSynchronize", device=device)
            case steps.IpcRead():
                return self.neighbour.bind(index, step)
            case _ if step.uses_mpi and self.messages:
                return self.messages.bind(index, step)
            case steps.Free(buffer, stream):
                return gpu.free(data.blocks[buffer], queue if stream else None)
            case steps.Reuse(buffer, stream):
                return partial(data.place, buffer, queue if stream else None)
            case steps.Lock(name):
                lock = self.locks[name]
                return lambda: lock.acquire() and None
            case steps.Unlock(name):
                return self.locks[name].release
            case steps.SetBias():
                return _as_status(self.products.set_bias(step))
            case steps.Matmul():
                return _as_status(self.products.matmul(index, step, queue))
            case steps.LoadModule() if self.modules:
                return partial(self.modules.load, step)
            case steps.UnloadModule() if self.modules:
                return partial(self.modules.unload, step)
            case steps.Launch() if self.modules:
                return partial(self.modules.launch, index, step, queue)
            case steps.BadCall(clear):
                return partial(self._bad_call, clear)
            case steps.CheckError() if end:
                last_error, agree = gpu.bind("GetLastError"), data.host_fill(end, own)
                # The kit's own queries may have left a "not ready".
                return lambda: agree() if int(last_error()[0]) in (0, NOT_READY) else None
        raise NotImplementedError(f"the runner cannot run {type(step).__name__}")

    def _handle(self, target: Stream | Event) -> Any:
        return self.queues[target].handle if isinstance(target, Stream) else self.events[target]

    def _bad_call(self, clear: bool) -> None:
        self.gpu.bind("SetDevice", NO_SUCH_GPU)()
        if clear:
            self.gpu.clear_error()


def _as_status(work: Call) -> Call:
    """A failed step must not end the trial: other ranks wait for the steps after it."""

    def guarded() -> Any:
        try:
            return work()
        except GpuError as error:
            return (error,)

    return guarded
