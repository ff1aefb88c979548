"""Steps between ranks."""

from dataclasses import dataclass
from typing import ClassVar

from coherence.program.handles import (
    WORD,
    Event,
    Request,
    Span,
)
from coherence.program.steps.base import Access, Mode, Reads, Step, Writes, touch


@dataclass(frozen=True)
class Message(Step):
    """One end of a transfer round the ring; the kit owns the other."""

    span: Span
    peer_memory: str
    request: Request | None = None
    uses_mpi = True
    mode: ClassVar[Mode]

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.span, self.mode),)

    @property
    def end(self) -> tuple[str, int]:
        return self.peer_memory, self.span.size

    def name(self, api: str) -> str:
        immediate = self.request and not self.request.flush
        return "MPI_" + (f"i{self.verb}" if immediate else self.verb).capitalize()

    @property
    def arguments(self) -> tuple[object, ...]:
        other = self.peer_memory != self.span.buffer.memory
        return self.span, self.request, f"peer in {self.peer_memory} memory" if other else None


@dataclass(frozen=True)
class Send(Message):
    verb, mode = "send", "read"


@dataclass(frozen=True)
class Recv(Message):
    verb, mode = "recv", "write"


@dataclass(frozen=True)
class Put(Message):
    verb, mode = "put", "read"


@dataclass(frozen=True)
class Get(Message):
    verb, mode = "get", "write"


@dataclass(frozen=True)
class Wait(Step):
    request: Request
    verb = "wait"
    uses_mpi = True

    def name(self, api: str) -> str:
        flushes = {"local": "MPI_Win_flush_local", "remote": "MPI_Win_flush"}
        return flushes.get(self.request.flush, "MPI_Wait")

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.request,)


@dataclass(frozen=True)
class Exchange(Step):
    """A blocking MPI call with both ends in the case's buffers."""

    send: Span
    recv: Span
    uses_mpi = True

    @property
    def accesses(self) -> tuple[Access, ...]:
        return touch(self.send, "read"), touch(self.recv, "write")

    def name(self, api: str) -> str:
        return f"MPI_{self.verb.capitalize()}"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.send, self.recv


@dataclass(frozen=True)
class Sendrecv(Exchange):
    verb = "sendrecv"


@dataclass(frozen=True)
class Reduce(Exchange):
    verb = "reduce"


@dataclass(frozen=True)
class Allreduce(Exchange):
    verb = "allreduce"


@dataclass(frozen=True)
class Alltoall(Exchange):
    verb = "alltoall"

    def block(self, ranks: int) -> int:
        return self.send.size // WORD // ranks * WORD


@dataclass(frozen=True)
class Bcast(Writes):
    """The root only reads, but the root rotates."""

    verb = "bcast"
    uses_mpi = True

    def name(self, api: str) -> str:
        return "MPI_Bcast"


@dataclass(frozen=True)
class IpcRead(Reads):
    """The next rank, told by a message, reads through an IPC handle, and then answers."""

    event: Event | None = None
    verb = "ipc_read"
    uses_mpi = True

    @property
    def end(self) -> tuple[str, int]:
        return "pinned", self.src.size

    def name(self, api: str) -> str:
        return "next_rank_reads_by_ipc"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.src, self.event and f"after {self.event}"
