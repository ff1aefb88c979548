"""Turns a step's call into a plain callable, with all its arguments worked out beforehand."""

import threading
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any

from coherence.gpu import Call, GpuError, Queue, host
from coherence.gpu.binding import NOT_READY
from coherence.oracle import Origin
from coherence.program import Buffer, Event, Span, Stream, calls
from coherence.program.flows import End
from coherence.program.handles import WORD
from coherence.program.steps import Create
from coherence.runner.execute.buffers import Buffers
from coherence.runner.execute.graphs import Graphs
from coherence.runner.execute.handles import Handles
from coherence.runner.execute.ipc import Neighbour
from coherence.runner.execute.libraries import Modules, Products
from coherence.runner.execute.messages import Messages
from coherence.runner.execute.running import RunningKernels

NO_SUCH_GPU = 1 << 20


class Binder:
    def __init__(self, data: Buffers, queues: dict[Stream, Queue], owner: ExitStack) -> None:
        self.data, self.gpu, self.listing = data, data.gpu, data.listing
        self.queues, self.owner = queues, owner
        self.handles = Handles(self.gpu, self.listing, queues, owner)
        self.events = self.handles.events
        self.running = RunningKernels(data, owner) if self.listing.kernels else None
        self.graphs = Graphs(self.listing, self.gpu, queues, self.own_call, owner)
        self.slow: dict[int, float] = {}  # by step: how long its host function first sleeps
        self.locks: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self.modules = Modules(data) if self.listing.calling("load_module") else None
        self.messages: Messages | None = None
        self.neighbour: Neighbour | None = None

    @cached_property
    def products(self) -> Products:
        return Products(self.data, self.owner)

    def bind(self, index: int) -> Call:
        """What a trial does at this step. A graph's node is left to its launch."""
        return nothing if self.listing.steps[index].in_graph else self.own_call(index)

    def own_call(self, index: int) -> Call:
        call = self.listing.steps[index].call
        if call.library == "mpi" and self.messages:
            return self.messages.bind(index, call)
        if isinstance(step := self.listing.steps[index], Create):
            return partial(self.handles.create, step.target)
        if call.library == "kit":
            return self._kit(index, call)
        arguments = [self._argument(index, each) for each in call.arguments]
        if call.polled:
            return self.gpu.poll(call.function, arguments[0], call.device)
        return self.gpu.bind(call.function, *arguments, device=call.device)

    def _argument(self, index: int, argument: object) -> object:
        match argument:
            case int():
                return argument
            case Span():
                return self.data.address(argument)
            case Stream():
                return self.queues[argument].handle
            case Event():
                return self.events[argument]
            case calls.Word.BYTE:
                return self.data.tag(Origin("step", index)).reshape(1).view("u1")[:1].reshape(())
            case calls.Gpu(device):
                return self.gpu.index(device)
            case calls.Direction(dst, src):
                return self.gpu.direction(dst.buffer.memory, src.buffer.memory)
        raise NotImplementedError(f"the runner cannot pass {argument!r} to the runtime")

    def _kit(self, index: int, call: calls.Call) -> Call:
        gpu, data, own, modules = self.gpu, self.data, Origin("step", index), self.modules
        running, ring = self.running, self.messages

        def resolved(argument: Any) -> Any:
            if isinstance(argument, End):
                return self.listing.span(index, argument)
            return self.queues[argument] if isinstance(argument, Stream) else argument

        words: list[Any] = [call.function, *map(resolved, call.arguments)]
        match words:
            case "fill", Queue() as queue, Span() as dst:
                return data.kernel_fill(dst, queue, own)
            case "copy", Queue() as queue, Span() as dst, Span() as src:
                where = data.mapped(dst), data.mapped(src)
                return gpu.kernel("copy", queue, src.size, *where, src.size)
            case "host_write", Span() as dst:
                return data.host_fill(dst, own)
            case "host_read", Span() as dst, Span() as src:
                return host.copier(data.address(dst), data.address(src), src.size)
            case "each", *parts:
                return partial(_in_order, [self._kit(index, part) for part in parts])
            case "add", Queue() as queue, Span() as dst, int(kind):
                where = data.mapped(dst), dst.size // WORD
                return gpu.kernel("add", queue, dst.size, *where, data.tag(own), kind)
            case "host_function", Queue() as queue, work:
                return gpu.host_function(
                    queue, partial(self._call_back, index, self._kit(index, work))
                )
            case "launch_graph", _, Queue() as queue:
                return self.graphs.launch(index, queue)
            case "publish", Queue() as queue, Span() as dst, fence if running:
                return running.publish(index, queue, dst, fence)
            case "consume", Queue() as queue, Span() as src, *how if running:
                return running.consume(index, queue, src, *how)
            case "poll_flag", Queue() as queue if running:
                return running.poll(index, queue)
            case ("release_kernel",) if running:
                return running.release(index)
            case "rccl_allreduce", Span() as send, Span() as recv, Queue() as queue:
                where = data.mapped(send), data.mapped(recv)
                return data.context.rccl.allreduce(*where, send.size // WORD, queue)
            case "rccl_sendrecv", Span() as send, Span() as recv, Queue() as queue, hop if ring:
                peers = (ring.next, ring.previous)[::hop]
                where = data.mapped(send), data.mapped(recv)
                return data.context.rccl.sendrecv(*where, send.size, peers[0], peers[1], queue)
            case "free", Buffer() as buffer, queue:
                return gpu.free(data.blocks[buffer], queue)
            case "allocate", Buffer() as buffer, queue:
                return partial(data.reuse, buffer, queue)
            case "lock", str(name):
                lock = self.locks[name]
                return lambda: lock.acquire() and None
            case "unlock", str(name):
                return self.locks[name].release
            case "next_rank_reads_by_ipc", dst, src, event if self.neighbour:
                return self.neighbour.bind(index, dst, src, event)
            case "set_bias", descriptor, bias:
                return _as_status(self.products.set_bias(descriptor, bias))
            case "matmul", *arguments:
                return _as_status(self.products.matmul(index, *arguments))
            case "load_module", module, cache if modules:
                return partial(modules.load, module, cache)
            case "release_image", module if modules:
                return partial(modules.unload, module)
            case "launch", queue, module, dst if modules:
                return partial(modules.launch, index, queue, module, dst)
            case "bad_call", bool(clear):
                return partial(self._bad_call, clear)
            case "check_error", Span() as dst:
                last_error, agree = gpu.bind("GetLastError"), data.host_fill(dst, own)
                # The kit's own queries may have left a "not ready".
                return lambda: agree() if int(last_error()[0]) in (0, NOT_READY) else None
        raise NotImplementedError(f"the runner has no function called {call.function}")

    def _call_back(self, index: int, work: Call) -> None:
        if index in self.slow:
            time.sleep(self.slow[index])
        work()

    def _bad_call(self, clear: bool) -> None:
        self.gpu.bind("SetDevice", NO_SUCH_GPU)()
        if clear:
            self.gpu.clear_error()


def nothing() -> None:
    pass


def _in_order(launches: list[Call]) -> Any:
    """Makes the calls in order until one fails, and returns its status."""
    return next((result for each in launches if (result := each())[0]), None)


def _as_status(work: Call) -> Call:
    """A failed step must not end the trial: other ranks wait for the steps after it."""

    def guarded() -> Any:
        try:
            return work()
        except GpuError as error:
            return (error,)

    return guarded
