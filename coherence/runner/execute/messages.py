"""MPI steps, and the kit's own ends of them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from coherence.gpu import Call, Queue
from coherence.gpu.runtime import IPC_CLOSE
from coherence.program import Event, Span, steps
from coherence.program.handles import Request
from coherence.runner.execute.buffers import Buffers

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Messages:
    """Collective. A message's tag is the index of its step."""

    def __init__(self, data: Buffers, comm: Intracomm, owner: ExitStack) -> None:
        self.data, self.comm, self.owner = data, comm, owner
        self.MPI, self.listing = data.context.ranks.MPI, data.listing
        self.next, self.previous = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        self.requests: dict[Request, Any] = {}
        self.windows: dict[Request, tuple[Any, int]] = {}  # with the target rank
        self.held: int | None = None  # the step whose far end `begin` leaves to `post`
        self._ends: dict[int, Call] = {}
        self._posted: list[Any] = []
        for index, step in self.listing.numbered(steps.Message):
            end = self._bytes(self.listing.ends[index].whole)
            if isinstance(step, steps.Send):
                self._ends[index] = partial(comm.Irecv, end, self.previous, index)
            elif isinstance(step, steps.Recv):
                self._ends[index] = partial(comm.Isend, end, self.next, index)
            elif step.request:
                target = self.next if isinstance(step, steps.Put) else self.previous
                self.windows[step.request] = self._window(end[0]), target

    def _bytes(self, span: Span, words: bool = False) -> list[Any]:
        memory = self.MPI.buffer.fromaddress(self.data.address(span), span.size)
        return [memory, self.MPI.UINT32_T if words else self.MPI.BYTE]

    def _window(self, memory: Any) -> Any:
        window = self.MPI.Win.Create(memory, comm=self.comm)
        window.Lock_all()
        self.owner.callback(window.Free)
        self.owner.callback(window.Unlock_all)
        return window

    def begin(self) -> None:
        self._posted = [post() for index, post in self._ends.items() if index != self.held]
        self._meet()

    def post(self, index: int) -> None:
        self._posted.append(self._ends[index]())

    def end(self) -> None:
        self.MPI.Request.Waitall(self._posted)
        if self.windows:
            for window, target in self.windows.values():
                window.Flush(target)
            self._meet()

    def _meet(self) -> None:
        for window, _ in self.windows.values():
            window.Sync()
        self.comm.Barrier()
        for window, _ in self.windows.values():
            window.Sync()

    def finish(self, request: Request, give_up: Callable[[], bool]) -> None:
        """Lets a request complete, and leaves it for the program's own wait."""
        if request.flush:
            window, target = self.windows[request]
            window.Flush(target)
        else:
            while not self.requests[request].Get_status() and not give_up():
                pass

    def bind(self, index: int, step: steps.Step) -> Call:
        comm, raw, root = self.comm, self._bytes, self.data.tags.root_cell
        match step:
            case steps.Send(span, _, None):
                return partial(comm.Send, raw(span), self.next, index)
            case steps.Recv(span, _, None):
                return partial(comm.Recv, raw(span), self.previous, index)
            case steps.Send(span, _, Request() as request):
                return self._keeping(request, partial(comm.Isend, raw(span), self.next, index))
            case steps.Recv(span, _, Request() as request):
                return self._keeping(request, partial(comm.Irecv, raw(span), self.previous, index))
            case steps.Message(span, _, Request() as request):
                window, target = self.windows[request]
                transfer = window.Put if isinstance(step, steps.Put) else window.Get
                return partial(transfer, raw(span), target)
            case steps.Wait(request) if request.flush:
                window, target = self.windows[request]
                return partial(
                    window.Flush_local if request.flush == "local" else window.Flush, target
                )
            case steps.Wait(request):
                return lambda: self.requests.pop(request).Wait() and None
            case steps.Sendrecv(send, recv):
                ends = raw(send), self.next, index, raw(recv), self.previous, index
                return partial(comm.Sendrecv, *ends)
            case steps.Reduce(send, recv):
                return partial(comm.Reduce, raw(send, True), raw(recv, True), self.MPI.SUM, root)  # type: ignore[arg-type]
            case steps.Allreduce(send, recv):
                return partial(comm.Allreduce, raw(send, True), raw(recv, True), self.MPI.SUM)
            case steps.Alltoall(send, recv):
                used = step.block(comm.size) * comm.size
                return partial(comm.Alltoall, raw(send[:used]), raw(recv[:used]))
            case steps.Bcast(span):
                return partial(comm.Bcast, raw(span), root)  # type: ignore[arg-type]
        raise NotImplementedError(f"the runner cannot run {type(step).__name__}")

    def _keeping(self, request: Request, start: Call) -> Call:
        return lambda: self.requests.__setitem__(request, start())


class Neighbour:
    """The previous rank's buffers and events, opened by IPC handle. Collective."""

    def __init__(self, messages: Messages, events: dict[Event, Any], queue: Queue) -> None:
        self.messages, self.events, self.queue = messages, events, queue
        self.data, self.gpu, self.comm = messages.data, messages.data.gpu, messages.comm
        self.theirs: dict[object, int] = {}
        messages.owner.callback(self.comm.Barrier)  # no handle outlives what it names
        for _, step in messages.listing.numbered(steps.IpcRead):
            buffer = step.src.buffer
            self._open(buffer, self.data.blocks[buffer].address, "Mem")
            if step.event:
                self._open(step.event, events[step.event], "Event")

    def _open(self, name: object, own: Any, kind: str) -> None:
        if name not in self.theirs:
            handles = self.comm.allgather(self.gpu.call(f"IpcGet{kind}Handle", own))
            self.theirs[name] = self.gpu.call(
                f"IpcOpen{kind}Handle", handles[self.messages.previous]
            )
            self.messages.owner.callback(self.gpu.call, IPC_CLOSE[kind], self.theirs[name])

    def bind(self, index: int, step: steps.IpcRead) -> Call:
        gpu, comm, queue, context = self.gpu, self.comm, self.queue, self.data.context
        after, before = self.messages.next, self.messages.previous
        source = self.theirs[step.src.buffer] + step.src.start
        end = self.data.mapped(self.data.listing.ends[index].whole)
        read = [gpu.kernel("copy", queue, step.src.size, end, source, step.src.size)]
        nudge: Call = lambda: None  # noqa: E731
        if step.event:
            read.insert(0, gpu.bind("StreamWaitEvent", queue.handle, self.theirs[step.event], 0))
            nudge = gpu.bind("EventQuery", self.events[step.event])  # the next rank needs our work
        finish = context.finisher(queue, give_up=lambda: False)

        def serve() -> None:
            comm.Sendrecv(b"", after, index, bytearray(), before, index)
            context.run(read, "reading by IPC")
            finish()
            answers = [
                comm.Isend(b"", before, index + 1000),
                comm.Irecv(bytearray(), after, index + 1000),
            ]
            while not self.messages.MPI.Request.Testall(answers):
                nudge()

        return serve
