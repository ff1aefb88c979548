"""MPI steps, and the kit's own ends of them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from coherence.gpu import Call, Queue
from coherence.gpu.runtime import IPC_CLOSE
from coherence.program import Buffer, Event, Span, calls, flows
from coherence.program.calls import Word
from coherence.program.effects import Op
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
        self.held: int | None = None  # the step whose far end `begin` leaves to `post_held`
        self._ends: dict[int, Call] = {}
        self._posted: list[Any] = []
        for index, step in self.listing.doing({Op.MESSAGE, Op.ONE_SIDED}):
            end = self._bytes(self.listing.ends[index].whole)
            outgoing = flows.written(step.flow) == step.end
            if step.op is Op.ONE_SIDED and step.posts:
                target = self.next if outgoing else self.previous
                self.windows[step.posts] = self._window(end[0]), target
            elif outgoing:
                self._ends[index] = partial(comm.Irecv, end, self.previous, index)
            else:
                self._ends[index] = partial(comm.Isend, end, self.next, index)

    @cached_property
    def signals(self) -> Intracomm:
        """For a gate's own collectives, which ranks enter in another order than the program's."""
        signals = self.comm.Dup()
        self.owner.callback(signals.Free)
        return signals

    def _bytes(self, span: Span, words: bool = False) -> list[Any]:
        memory = self.MPI.buffer.fromaddress(self.data.address(span), span.size)
        return [memory, self.MPI.UINT32_T if words else self.MPI.BYTE]

    def _window(self, memory: Any) -> Any:
        window = self.MPI.Win.Create(memory, comm=self.comm)
        window.Lock_all()
        self.owner.callback(window.Free)
        self.owner.callback(window.Unlock_all)
        return window

    def begin(self, stop: int) -> None:
        """Posts the far ends of the steps before `stop`."""
        ends = self._ends.items()
        self._posted = [post() for index, post in ends if index < stop and index != self.held]
        self._meet()

    def post_held(self) -> None:
        assert self.held is not None
        self._posted.append(self._ends[self.held]())
        self.held = None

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

    def bind(self, index: int, call: calls.Call) -> Call:
        """mpi4py has MPI's own names, as methods of the communicator, window or request."""
        method = call.function.removeprefix("Win_").capitalize()
        owner: Any = self.comm
        posted, arguments = None, []
        for argument in call.arguments:
            match argument:
                case Request() as request:
                    return lambda: getattr(self.requests.pop(request), method)() and None
                case calls.Window():
                    owner = self.windows[argument.request][0]
                case calls.Posted():
                    posted = argument.request
                case _:
                    arguments += self._values(index, argument)
        bound = partial(getattr(owner, method), *arguments)
        return self._keeping(posted, bound) if posted else bound

    def _values(self, index: int, argument: object) -> list[Any]:
        match argument:
            case calls.Bytes(span):
                return [self._bytes(span)]
            case calls.Blocks(span):
                size = self.comm.size
                return [self._bytes(span[: flows.block_size(span, size) * size])]
            case calls.Summed(send, recv):
                return [self._bytes(send, words=True), self._bytes(recv, words=True), self.MPI.SUM]
            case calls.Partner(request):
                return [self.windows[request][1]]
            case Word.NEXT:
                return [self.next]
            case Word.PREVIOUS:
                return [self.previous]
            case Word.ROOT:
                return [self.data.tags.root_cell]
            case Word.TAG:
                return [index]
            case Word.COMM | Word.STATUS | calls.Remote():  # mpi4py supplies these
                return []
        raise NotImplementedError(f"the runner cannot pass {argument!r} to MPI")

    def _keeping(self, request: Request, start: Call) -> Call:
        return lambda: self.requests.__setitem__(request, start())


class Neighbour:
    """The previous rank's buffers and events, opened by IPC handle. Collective."""

    def __init__(self, messages: Messages, events: dict[Event, Any], queue: Queue) -> None:
        self.messages, self.events, self.queue = messages, events, queue
        self.data, self.gpu, self.comm = messages.data, messages.data.gpu, messages.comm
        self.theirs: dict[object, int] = {}
        messages.owner.callback(self.comm.Barrier)  # no handle outlives what it names
        for _, step in messages.listing.doing({Op.IPC_READ}):
            buffer, event = step.accesses[0].place, step.effect.target
            assert isinstance(buffer, Buffer)
            self._open(buffer, self.data.blocks[buffer].address, "Mem")
            if isinstance(event, Event):
                self._open(event, events[event], "Event")

    def _open(self, name: object, own: Any, kind: str) -> None:
        if name not in self.theirs:
            handles = self.comm.allgather(self.gpu.call(f"IpcGet{kind}Handle", own))
            self.theirs[name] = self.gpu.call(
                f"IpcOpen{kind}Handle", handles[self.messages.previous]
            )
            self.messages.owner.callback(self.gpu.call, IPC_CLOSE[kind], self.theirs[name])

    def bind(self, index: int, dst: Span, src: Span, event: Event | None) -> Call:
        gpu, comm, queue, context = self.gpu, self.comm, self.queue, self.data.context
        after, before = self.messages.next, self.messages.previous
        source = self.theirs[src.buffer] + src.start
        end = self.data.mapped(dst)
        read = [gpu.kernel("copy", queue, src.size, end, source, src.size)]
        nudge: Call = lambda: None  # noqa: E731
        if event:
            read.insert(0, gpu.bind("StreamWaitEvent", queue.handle, self.theirs[event], 0))
            nudge = gpu.bind("EventQuery", self.events[event])  # the next rank needs our work
        answer = index + len(self.data.listing.steps)  # a tag that no step has
        finish = context.finisher(queue, give_up=lambda: False)

        def serve() -> None:
            comm.Sendrecv(b"", after, index, bytearray(), before, index)
            context.run(read, "reading by IPC")
            finish()
            answers = [
                comm.Isend(b"", before, answer),
                comm.Irecv(bytearray(), after, answer),
            ]
            while not self.messages.MPI.Request.Testall(answers):
                nudge()

        return serve
