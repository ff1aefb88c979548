"""What each call does: who acts, on which bytes, and what ordering it asks for.

A test's steps and the audit's replay both get their effects from the functions in this file.
"""

from enum import Enum, IntEnum, auto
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
    CREATE = auto()  # a stream or an event
    DESTROY = auto()
    # Of OpenMP and OpenACC, in an audit
    DIRECTIVE = auto()  # with neither async nor nowait
    QUEUED_DIRECTIVE = auto()
    WAIT_QUEUE = auto()
    QUEUE_AFTER = auto()  # one queue waits for another
    TARGET_TASK = auto()
    TASK_AFTER = auto()  # a target task waits for its dependences
    WAIT_DEPENDENCES = auto()
    WAIT_TASKS = auto()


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


class ModuleLoad(NamedTuple):
    module: Module
    cache: str  # how the application's cache of modules is keyed: one of handles.CACHES


class LastError(Enum):
    """What a call does to the runtime's last error."""

    SET = auto()
    CLEAR = auto()
    READ = auto()


class Effect(NamedTuple):
    op: Op
    accesses: tuple[Access, ...] = ()
    order: Stream | Request | None = None  # in whose order it runs; None: the calling thread's
    cache: int | None = None  # the GPU through whose cache it goes; None: the CPU's view
    # What it records, waits for, frees or allocates; a number is a GPU, and a name is a lock.
    target: Stream | Event | Request | Buffer | int | str | ModuleLoad | LastError | None = None
    fence: bool = False  # a running kernel's access and its flag have a system fence between them


def touch(what: Span | Descriptor | Handle | Module, mode: Mode) -> Access:
    if isinstance(what, Span):
        return Access(what.buffer.storage, what.start, what.stop, mode)
    return Access(what, 0, 1, mode)


def touches(span: Span | None, mode: Mode) -> tuple[Access, ...]:
    """One for each block of a strided range."""
    return tuple(touch(piece, mode) for piece in span.pieces) if span else ()


def _on_gpu(op: Op, stream: Stream, accesses: tuple[Access, ...]) -> Effect:
    return Effect(op, accesses, order=stream, cache=stream.device)


def kernel(stream: Stream, *accesses: Access) -> Effect:
    return _on_gpu(Op.KERNEL, stream, accesses)


def memset(stream: Stream, *accesses: Access, blocking: bool) -> Effect:
    return _on_gpu(Op.MEMSET if blocking else Op.MEMSET_ASYNC, stream, accesses)


def copy(stream: Stream, *accesses: Access, blocking: bool, peer: bool, strided: bool) -> Effect:
    op = Op.COPY if blocking else Op.COPY_2D_ASYNC if strided else Op.COPY_ASYNC
    return _on_gpu(Op.PEER_COPY if peer else op, stream, accesses)


def rccl(stream: Stream, *accesses: Access) -> Effect:
    """A graph captures a collective as a kernel."""
    return _on_gpu(Op.KERNEL if stream.kind == "graph" else Op.RCCL, stream, accesses)


def lifetime(mode: Mode, target: Buffer | int, stream: Stream | None, *accesses: Access) -> Effect:
    """An allocation or a free, in stream order if it has a stream."""
    if stream is None:
        return Effect(Op.FREE if mode == "free" else Op.ALLOCATE, accesses, target=target)
    op = Op.FREE_ASYNC if mode == "free" else Op.ALLOCATE_ASYNC
    return Effect(op, accesses, stream, stream.device, target)


def host_function(stream: Stream, *accesses: Access) -> Effect:
    return Effect(Op.HOST_FUNCTION, accesses, order=stream)


def graph_launch(stream: Stream) -> Effect:
    return Effect(Op.GRAPH, order=stream)


def record(stream: Stream, event: Event) -> Effect:
    return Effect(Op.RECORD, order=stream, target=event)


def wait_event(stream: Stream, event: Event) -> Effect:
    return Effect(Op.WAIT_EVENT, order=stream, target=event)


def synchronize(target: Stream | Event | int, query: bool = False) -> Effect:
    """The host waits for a stream, an event or a GPU, or a query reports that it is done."""
    if isinstance(target, Stream):
        return Effect(Op.QUERY_STREAM if query else Op.SYNC_STREAM, target=target)
    if isinstance(target, Event):
        return Effect(Op.QUERY_EVENT if query else Op.SYNC_EVENT, target=target)
    return Effect(Op.SYNC_DEVICE, target=target)


def mpi_wait(request: Request) -> Effect:
    return Effect(Op.MPI_WAIT, target=request)
