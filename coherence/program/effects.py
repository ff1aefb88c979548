"""A step's effects: who acts, on which bytes, and what ordering it asks for."""

from enum import IntEnum, auto
from typing import Literal, NamedTuple

from coherence.program.handles import (
    Buffer,
    Descriptor,
    Event,
    Handle,
    Module,
    Request,
    Span,
    Stream,
)


class Somewhere(NamedTuple):
    """Bytes of one kind of memory, for a caller that keeps track of which ones itself."""

    memory: str


Place = Buffer | Somewhere | Descriptor | Handle | Module
Mode = Literal["read", "write", "free", "allocate"]
DATA: tuple[Mode, Mode] = ("read", "write")


class Op(IntEnum):
    """The kinds of call that the contract tells apart."""

    HOST = auto()  # the CPU itself, or a library call that is done on return
    KERNEL = auto()
    MEMSET = auto()
    MEMSET_ASYNC = auto()
    COPY = auto()
    COPY_ASYNC = auto()
    COPY_2D_ASYNC = auto()
    PEER_COPY = auto()
    HOST_FUNCTION = auto()
    GRAPH = auto()  # a launch; the graph's nodes follow it, each with an effect of its own
    RCCL = auto()
    PUBLISH = auto()  # a kernel writes, sets a flag, and goes on running
    POLL_FLAG = auto()
    CONSUME = auto()  # a running kernel reads
    FREE = auto()
    FREE_ASYNC = auto()
    ALLOCATE = auto()
    ALLOCATE_ASYNC = auto()
    RECORD = auto()
    WAIT_EVENT = auto()
    SYNC_STREAM = auto()
    QUERY_STREAM = auto()
    SYNC_EVENT = auto()
    QUERY_EVENT = auto()
    SYNC_DEVICE = auto()
    MESSAGE = auto()  # a send or a receive
    SENDRECV = auto()
    COLLECTIVE = auto()
    ONE_SIDED = auto()
    MPI_WAIT = auto()
    BARRIER = auto()
    IPC_READ = auto()
    LOCK = auto()
    UNLOCK = auto()


MEMSETS = frozenset({Op.MEMSET, Op.MEMSET_ASYNC})
COPIES = frozenset({Op.COPY, Op.COPY_ASYNC, Op.COPY_2D_ASYNC, Op.PEER_COPY})
FREES = frozenset({Op.FREE, Op.FREE_ASYNC})
ALLOCATIONS = frozenset({Op.ALLOCATE, Op.ALLOCATE_ASYNC})
GPU_WAITS = frozenset(
    {Op.WAIT_EVENT, Op.SYNC_STREAM, Op.QUERY_STREAM, Op.SYNC_EVENT, Op.QUERY_EVENT}
    | {Op.SYNC_DEVICE, Op.POLL_FLAG}
)
MPI_TRANSFERS = frozenset({Op.MESSAGE, Op.SENDRECV, Op.COLLECTIVE, Op.ONE_SIDED})
BETWEEN_RANKS = MPI_TRANSFERS | {Op.MPI_WAIT, Op.BARRIER, Op.IPC_READ, Op.RCCL}
LOCKING = frozenset({Op.LOCK, Op.UNLOCK})


class Access(NamedTuple):
    place: Place
    start: int
    stop: int
    mode: Mode

    @classmethod
    def somewhere(cls, memory: str, mode: Mode) -> "Access":
        return cls(Somewhere(memory), 0, 0, mode)

    @property
    def pooled(self) -> bool:
        return isinstance(self.place, Buffer) and self.place.memory == "pool"

    @property
    def unmaps(self) -> bool:
        """A late access to freed memory faults, unless a pool keeps it mapped."""
        if self.mode != "free":
            return False
        return not (isinstance(self.place, Buffer) and self.pooled and self.place.keep)


class Effect(NamedTuple):
    op: Op
    accesses: tuple[Access, ...] = ()
    order: Stream | Request | None = None  # in whose order it runs; None: the calling thread's
    cache: int | None = None  # the GPU through whose cache it goes; None: the CPU's view
    # What it records, waits for, frees or allocates; a number is a GPU, and a name is a lock.
    target: Stream | Event | Request | Buffer | int | str | None = None
    fence: bool = False  # a running kernel's access and its flag have a system fence between them


def touch(what: Span | Descriptor | Handle | Module, mode: Mode) -> Access:
    if isinstance(what, Span):
        return Access(what.buffer.storage, what.start, what.stop, mode)
    return Access(what, 0, 1, mode)


def touches(span: Span | None, mode: Mode) -> tuple[Access, ...]:
    """One for each block of a strided range."""
    return tuple(touch(piece, mode) for piece in span.pieces) if span else ()


def on_gpu(op: Op, stream: Stream, *accesses: Access, target: Buffer | None = None) -> Effect:
    return Effect(op, accesses, order=stream, cache=stream.device, target=target)
