"""Steps between ranks."""

from dataclasses import replace
from typing import TypedDict, Unpack

from coherence.program import steps
from coherence.program.builder.draft import Draft
from coherence.program.builder.gpu import MAX_SIZE
from coherence.program.handles import EPOCHS, FLUSHES, Event, Request, Span, Stream
from coherence.program.memory import MEMORY
from coherence.program.mistakes import CaseError, one_of, require, whole_number
from coherence.program.steps.base import Postable

NEIGHBOURS = ("next", "previous")
SIDES = ("origin", "target")
MAX_TAG = 32767  # the largest that every MPI takes


class MessageOptions(TypedDict, total=False):
    peer_memory: str | None
    peer_size: int | None
    tag: int | None


class SendOptions(MessageOptions, total=False):
    to: str


class RecvOptions(MessageOptions, total=False):
    source: str
    any_source: bool
    any_tag: bool


class MpiSteps(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._prepared: dict[Request, steps.Message] = {}  # what starting each persistent one does
        self._active: set[Request] = set()

    # Messages

    def send(self, buf: Span, **options: Unpack[SendOptions]) -> None:
        """To the next rank, or `to="previous"`, which checks what arrives.

        The peer's buffer is like `buf`, unless `peer_memory` names another kind or `peer_size` is
        larger. Sends to one neighbour with one `tag` must match in order.
        """
        self._add(self._send(buf, **options))

    def recv(self, buf: Span, **options: Unpack[RecvOptions]) -> None:
        """From the previous rank, or `source="next"`. A smaller `peer_size` is a short message.

        Receives from one neighbour with one `tag`, or with `any_tag`, must match in order. With
        `any_source`, MPI is not told which neighbour sends.
        """
        self._add(self._recv(buf, **options))

    def isend(self, buf: Span, **options: Unpack[SendOptions]) -> Request:
        """As `send`, with a request to `wait` for."""
        return self._post(self._send(buf, **options))

    def irecv(self, buf: Span, **options: Unpack[RecvOptions]) -> Request:
        """As `recv`, with a request to `wait` for."""
        return self._post(self._recv(buf, **options))

    def send_init(self, buf: Span, **options: Unpack[SendOptions]) -> Request:
        """A persistent request, to `start` and wait for any number of times."""
        return self._prepare(self._send(buf, **options))

    def recv_init(self, buf: Span, **options: Unpack[RecvOptions]) -> Request:
        """As `send_init`, for a receive."""
        return self._prepare(self._recv(buf, **options))

    def start(self, request: Request) -> None:
        """MPI_Start."""
        persistent = isinstance(request, Request) and request.persistent
        require(persistent, "start takes a request from p.send_init() or p.recv_init()")
        step = self._prepared[self._own(request, Request)]
        require(request not in self._active, f"{request} is still active; wait for it first")
        self._own(step.span, Span, strided=True)
        self._active.add(request)
        self._add(replace(step, request=request))

    def put(
        self,
        buf: Span,
        *,
        peer_memory: str | None = None,
        flush: str = "local",
        side: str = "origin",
    ) -> Request:
        """MPI_Put into the next rank's window. `wait` is then a "local" or "remote" flush.

        With "fence" or "pscw", this opens an epoch, and `wait` closes it. Then `side="target"`
        makes `buf` the window, which the previous rank writes.
        """
        kind = steps.PutTarget if side == "target" else steps.Put
        return self._one_sided(
            kind(self._own(buf, Span), self._peer(buf, peer_memory)), flush, side
        )

    def get(
        self,
        buf: Span,
        *,
        peer_memory: str | None = None,
        flush: str = "local",
        side: str = "origin",
    ) -> Request:
        """MPI_Get from the previous rank's window. As the target, the next rank reads `buf`."""
        kind = steps.GetTarget if side == "target" else steps.Get
        return self._one_sided(
            kind(self._own(buf, Span), self._peer(buf, peer_memory)), flush, side
        )

    def wait(self, request: Request, *more: Request) -> None:
        """MPI_Wait; with several requests, MPI_Waitall."""
        requests = tuple(map(self._complete, (request, *more)))
        if more and any(each.flush for each in requests):
            raise CaseError.here("MPI_Waitall takes no put or get; wait for each by itself")
        self._add(steps.WaitAll(requests) if more else steps.Wait(request))

    def sendrecv(
        self, send: Span, recv: Span, stream: Stream | None = None, *, to: str = "next"
    ) -> None:
        """With a stream, ncclSend and ncclRecv in one group."""
        self._pair(send, recv, strided=stream is None)
        backward = one_of(to, NEIGHBOURS, "neighbour") == "previous"
        self._add(steps.Sendrecv(send, recv, self._rccl(stream, send, recv), backward))

    # Collectives

    def reduce(self, send: Span, recv: Span) -> None:
        """MPI_SUM of uint32; the root rotates. One buffer twice is MPI_IN_PLACE."""
        self._add(steps.Reduce(*self._summed(send, recv)))

    def allreduce(self, send: Span, recv: Span, stream: Stream | None = None) -> None:
        """With a stream, ncclAllReduce."""
        self._add(steps.Allreduce(*self._summed(send, recv), self._rccl(stream, send, recv)))

    def iallreduce(self, send: Span, recv: Span) -> Request:
        """As `allreduce`, with a request to `wait` for."""
        return self._post(steps.Allreduce(*self._summed(send, recv)))

    def alltoall(self, send: Span, recv: Span) -> None:
        """Uses the largest whole-word blocks that fit."""
        self._add(steps.Alltoall(*self._pair(send, recv)))

    def ialltoall(self, send: Span, recv: Span) -> Request:
        """As `alltoall`, with a request to `wait` for."""
        return self._post(steps.Alltoall(*self._pair(send, recv)))

    def alltoallv(self, send: Span, recv: Span) -> None:
        """As `alltoall`, with uneven counts, gaps, and displacements out of order."""
        self._add(steps.Alltoallv(*self._pair(send, recv)))

    def allgather(self, send: Span, recv: Span) -> None:
        """Each rank gives as much of `send` as leaves room for all ranks in `recv`."""
        if self._own(send, Span).overlaps(self._own(recv, Span)):
            raise CaseError.here(f"{send} and {recv} overlap; use separate bytes")
        self._add(steps.Allgather(send, recv))

    def bcast(self, buf: Span) -> None:
        """MPI_Bcast; the root rotates."""
        self._add(steps.Bcast(self._own(buf, Span, strided=True)))

    def ibcast(self, buf: Span) -> Request:
        """As `bcast`, with a request to `wait` for."""
        return self._post(steps.Bcast(self._own(buf, Span, strided=True)))

    def barrier(self) -> None:
        """MPI_Barrier. It orders none of a rank's accesses, and its own wait is not tested."""
        self._add(steps.Barrier())

    def ipc_read(self, buf: Span, after: Event | None = None) -> None:
        """The next rank's GPU reads `buf` by IPC handle, having waited for the IPC event."""
        buffer = self._own(buf, Span).buffer
        shareable = buffer.memory == "device" and not buffer.reuses
        require(shareable, "ipc_read needs a buffer from p.alloc('device', ...)")
        event = self._optional(after, Event)
        require(not event or event.ipc, "record the event for another rank with ipc=True")
        self._add(steps.IpcRead(buf, event))

    def _send(
        self,
        buf: Span,
        peer_memory: str | None = None,
        to: str = "next",
        peer_size: int | None = None,
        tag: int | None = None,
    ) -> steps.Message:
        memory, backward = (
            self._peer(buf, peer_memory),
            one_of(to, NEIGHBOURS, "neighbour") == "previous",
        )
        size = _peer_size(buf, peer_size, buf.size, MAX_SIZE)
        return steps.Send(buf, memory, backward, size, _tag(tag))

    def _recv(
        self,
        buf: Span,
        peer_memory: str | None = None,
        source: str = "previous",
        peer_size: int | None = None,
        tag: int | None = None,
        any_source: bool = False,
        any_tag: bool = False,
    ) -> steps.Message:
        memory, backward = (
            self._peer(buf, peer_memory),
            one_of(source, NEIGHBOURS, "neighbour") == "next",
        )
        require(tag is None or not any_tag, "a receive takes tag= or any_tag=True, not both")
        size = _peer_size(buf, peer_size, 1, buf.size)
        return steps.Recv(buf, memory, backward, size, _tag(tag), bool(any_source), bool(any_tag))

    def _one_sided(self, step: steps.Message, flush: str, side: str) -> Request:
        one_of(flush, FLUSHES, "flush")
        at_target = one_of(side, SIDES, "side") == "target"
        require(
            flush in EPOCHS or not at_target,
            'a target takes no part in a flush; use flush="fence" or flush="pscw"',
        )
        return self._post(step, flush, at_target)

    def _peer(self, buf: Span, memory: str | None) -> str:
        own = self._own(buf, Span, strided=True).buffer.memory
        return own if memory is None else one_of(memory, MEMORY, "memory kind")

    def _summed(self, send: Span, recv: Span) -> tuple[Span, Span]:
        if self._own(send, Span) == self._own(recv, Span):
            return send, recv
        return self._pair(send, recv)

    def _rccl(self, stream: Stream | None, *spans: Span) -> Stream | None:
        if stream is not None:
            own = self._own(stream, Stream).device == 0 and not any(s.buffer.device for s in spans)
            require(own, "RCCL runs on the rank's own GPU; use a stream and buffers of device 0")
            require(
                all(s.buffer.memory != "pageable" for s in spans),
                "RCCL cannot reach pageable memory",
            )
        return stream

    def _post(self, step: Postable, flush: str = "", at_target: bool = False) -> Request:
        request = self._keep(Request(self._counts[Request], flush, at_target=at_target))
        self._add(replace(step, request=request))
        return request

    def _prepare(self, step: steps.Message) -> Request:
        request = self._keep(Request(self._counts[Request], persistent=True))
        self._prepared[request] = step
        return request

    def _complete(self, request: Request) -> Request:
        if self._own(request, Request).persistent:
            require(request in self._active, f"{request} is not active; call p.start() first")
            self._active.remove(request)
        else:
            self._gone.add(request)
        return request


def _peer_size(buf: Span, size: int | None, least: int, most: int) -> int | None:
    """None for the size of `buf`, so that equal programs have one hash."""
    if size is not None:
        whole_number(size, least, most, "peer_size")
    return None if size == buf.size else size


def _tag(tag: int | None) -> int | None:
    return None if tag is None else whole_number(tag, 0, MAX_TAG, "tag")
