"""Steps between ranks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

from coherence.program.calls import (
    Blocks,
    Bytes,
    Call,
    Partner,
    Remote,
    Summed,
    Window,
    Word,
    kit,
    mpi,
)
from coherence.program.effects import Effect, Op, touch
from coherence.program.flows import Broadcast, Copy, End, Sum, Transpose
from coherence.program.handles import Event, Request, Span
from coherence.program.steps.base import Postable, Step, Written, written


@dataclass(frozen=True)
class Message(Postable):
    """One end of a transfer to the next rank of the ring; the kit owns the other."""

    span: Span
    peer_memory: str
    outgoing: ClassVar[bool]

    def _effects(self) -> tuple[Effect, ...]:
        op = Op.ONE_SIDED if self.request and self.request.flush else Op.MESSAGE
        access = touch(self.span, "read" if self.outgoing else "write")
        return (Effect(op, (access,), order=self.request),)

    def _flow(self) -> Copy:
        far = End(self.peer_memory, self.span.size)
        return Copy(far, self.span, hop=1) if self.outgoing else Copy(self.span, far, hop=1)

    @property
    def _other_memory(self) -> str | None:
        return None if self.peer_memory == self.span.buffer.memory else self.peer_memory

    def plainer(self) -> Iterator[Step]:
        yield replace(self, peer_memory=self.span.buffer.memory)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.span, self.request, self._other_memory and f"peer in {self.peer_memory} memory"

    @property
    def written(self) -> Written:
        flush = self.request and self.request.flush
        method = f"i{self.verb}" if self.request and not flush else self.verb
        other = self._other_memory
        return written(method, self.span, peer_memory=other, flush=flush, makes=self.request)


@dataclass(frozen=True)
class Send(Message, stored_as="Send"):
    verb, outgoing = "send", True

    def _call(self) -> Call:
        return mpi("Send", Bytes(self.span), Word.NEXT, Word.TAG, Word.COMM, request=self.request)


@dataclass(frozen=True)
class Recv(Message, stored_as="Recv"):
    verb, outgoing = "recv", False

    def _call(self) -> Call:
        arguments = Bytes(self.span), Word.PREVIOUS, Word.TAG, Word.COMM, Word.STATUS
        return mpi("Recv", *arguments, request=self.request)


@dataclass(frozen=True)
class OneSided(Message):
    def _call(self) -> Call:
        assert self.request
        far = Partner(self.request), Remote(self.span.size), Window(self.request)
        return mpi("Put" if self.outgoing else "Get", Bytes(self.span), *far)


@dataclass(frozen=True)
class Put(OneSided, stored_as="Put"):
    verb, outgoing = "put", True


@dataclass(frozen=True)
class Get(OneSided, stored_as="Get"):
    verb, outgoing = "get", False


@dataclass(frozen=True)
class Wait(Step, stored_as="Wait"):
    """A flush completes every operation on its window, but each has its own window."""

    request: Request
    verb = "wait"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.MPI_WAIT, target=self.request),)

    def _flow(self) -> None:
        return None

    def _call(self) -> Call:
        if not self.request.flush:
            return mpi("Wait", self.request, Word.STATUS)
        function = "Win_flush_local" if self.request.flush == "local" else "Win_flush"
        return mpi(function, Partner(self.request), Window(self.request))


@dataclass(frozen=True)
class Exchange(Step):
    """An MPI call with both ends in the case's buffers."""

    send: Span
    recv: Span

    def _effect(self, op: Op, request: Request | None = None) -> Effect:
        return Effect(op, (touch(self.send, "read"), touch(self.recv, "write")), order=request)


@dataclass(frozen=True)
class Sendrecv(Exchange, stored_as="Sendrecv"):
    verb = "sendrecv"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect(Op.SENDRECV),)

    def _flow(self) -> Copy:
        return Copy(self.recv, self.send, hop=1)

    def _call(self) -> Call:
        sent = Bytes(self.send), Word.NEXT, Word.TAG
        received = Bytes(self.recv), Word.PREVIOUS, Word.TAG
        return mpi("Sendrecv", *sent, *received, Word.COMM, Word.STATUS)


@dataclass(frozen=True)
class Reduce(Exchange, stored_as="Reduce"):
    verb = "reduce"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect(Op.COLLECTIVE),)

    def _flow(self) -> Sum:
        return Sum(self.recv, self.send, root_only=True)

    def _call(self) -> Call:
        return mpi("Reduce", Summed(self.send, self.recv), Word.ROOT, Word.COMM)


@dataclass(frozen=True)
class Allreduce(Exchange, Postable, stored_as="Allreduce"):
    verb = "allreduce"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect(Op.COLLECTIVE, self.request),)

    def _flow(self) -> Sum:
        return Sum(self.recv, self.send)

    def _call(self) -> Call:
        return mpi("Allreduce", Summed(self.send, self.recv), Word.COMM, request=self.request)


@dataclass(frozen=True)
class Alltoall(Exchange, stored_as="Alltoall"):
    verb = "alltoall"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect(Op.COLLECTIVE),)

    def _flow(self) -> Transpose:
        return Transpose(self.recv, self.send)

    def _call(self) -> Call:
        return mpi("Alltoall", Blocks(self.send), Blocks(self.recv), Word.COMM)


@dataclass(frozen=True)
class Bcast(Step, stored_as="Bcast"):
    dst: Span
    verb = "bcast"

    def _effects(self) -> tuple[Effect, ...]:
        """The root only reads, but the root rotates."""
        return (Effect(Op.COLLECTIVE, (touch(self.dst, "write"),)),)

    def _flow(self) -> Broadcast:
        return Broadcast(self.dst)

    def _call(self) -> Call:
        return mpi("Bcast", Bytes(self.dst), Word.ROOT, Word.COMM)


@dataclass(frozen=True)
class IpcRead(Step, stored_as="IpcRead"):
    """The next rank, told by a message, reads through an IPC handle, and then answers."""

    src: Span
    event: Event | None = None
    verb = "ipc_read"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.IPC_READ, (touch(self.src, "read"),), target=self.event),)

    def _flow(self) -> Copy:
        return Copy(End("pinned", self.src.size), self.src, hop=1)

    def _call(self) -> Call:
        return kit("next_rank_reads_by_ipc", self.end, self.src, self.event)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.src, self.event and f"after {self.event}"

    @property
    def written(self) -> Written:
        return written("ipc_read", self.src, after=self.event)
