"""The records of a trace. Each is a MessagePack array that starts with its tag."""

from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

FORMAT = 4
MAGIC = b"coherence-trace "
HEADER = MAGIC + b"%d\n" % FORMAT

Number = Annotated[int, Meta(ge=0, le=2**31)]
Size = Annotated[int, Meta(ge=0, le=2**57)]  # or an address
Handle = int
NULL_STREAM, PER_THREAD_STREAM = 0, 2
FIRST_RUNTIME_THREAD = 1 << 30  # threads from this number on run host functions
Kind = Literal[
    "device", "fine", "uncached", "pool", "managed", "pinned", "noncoherent", "registered",
    "pageable",  # a directive's variable, where it has no device copy of its own
]  # fmt: skip


class Fields(Struct, array_like=True, frozen=True, cache_hash=True, gc=False):
    pass


class Block(Fields, frozen=True):
    """The bytes of one buffer: `slices` slices of `rows` rows of `size` bytes."""

    start: Size
    size: Size
    rows: Size
    pitch: Size
    slices: Size
    slice_pitch: Size
    layout: Number  # the number of its MPI datatype if a row has gaps, or else 0


class Change(Fields, frozen=True):
    """What changed in one piece of watched memory."""

    start: Size
    size: Size
    slack: Size  # up to this many unchanged bytes in a row may count as changed
    edges: tuple[Size, ...]  # the start and the end of each run, as offsets in the piece


class Sample(Fields, frozen=True):
    changes: tuple[Change, ...]
    unwatched: Size
    other_calls: bool  # during the sample, another thread made a call that may write
    other_threads: bool  # another thread ran


# About the process


class Start(Fields, tag="start", frozen=True):
    """The first record. It is repeated when the API or the job's size becomes known."""

    rank: Number
    job_size: Number | None
    api: Literal["hip", "cuda"] | None  # None before the first GPU call
    runtime: Literal["real", "stand-in", "emulator"]


class End(Fields, tag="end", frozen=True):
    why: Literal["exit", "limit", "disk"]


class Failed(Fields, tag="failed", frozen=True):
    call: Literal["exit", "MPI_Abort"]
    code: Number


class Module(Fields, tag="module", frozen=True):
    number: Number
    path: bytes
    size: int
    changed: int  # the file's time, in seconds

    @property
    def build(self) -> tuple[bytes, int, int]:
        return self.path, self.size, self.changed


class Site(Fields, tag="site", frozen=True):
    number: Number
    call: str
    key: str
    frames: tuple[tuple[Number, Size], ...]  # module and offset, the innermost first
    python: tuple[tuple[bytes, bytes, Number], ...]  # function, file and line
    kernel: tuple[Number, Size] | None = None  # the function that GCC has made of a directive
    directive: bytes = b""  # from its DirectiveLine


class DirectiveLine(Fields, tag="line", frozen=True):
    """Where LLVM's runtime is told that a site's directive stands."""

    site: Number
    place: bytes  # ";file;function;line;column;;"


class Kernel(Fields, tag="kernel", frozen=True):
    number: Number
    name: bytes


class Layout(Fields, tag="layout", frozen=True):
    number: Number
    edges: tuple[Size, ...]  # of an MPI datatype's runs; none if it was too large to map


class UntracedModule(Fields, tag="unseen", frozen=True):
    """A module uses the GPU without going through the recorder."""

    module: bytes
    function: bytes = b""
    # `call`: it calls or looks up that function now. A later scan finds the others: `binding` if
    # the loader bound the function directly, and `unwrapped` if it has no wrapper. `version`: it is
    # an offload runtime whose arguments the recorder cannot read.
    how: Literal["call", "binding", "unwrapped", "version"] = "call"


class Offload(Fields, tag="offload", frozen=True):
    """Directives use a device for the first time."""

    model: Literal["openacc", "openmp"]
    on_gpu: bool


class UnknownMpi(Fields, tag="unknown_mpi", frozen=True):
    library: bytes


class WatchpointSet(Fields, tag="armed", frozen=True):
    """A watchpoint was set."""


class NoWatchpoints(Fields, tag="refused", frozen=True):
    reason: bytes


class Delayed(Fields, tag="delayed", frozen=True):
    site: Number


# Threads


class Release(Fields, tag="release", frozen=True):
    """A thread that acquires this key is ordered after this thread's calls so far."""

    thread: Number
    key: int


class Acquire(Fields, tag="acquire", frozen=True):
    thread: Number
    key: int


class ThreadEnd(Fields, tag="thread_end", frozen=True):
    thread: Number


class CpuAccess(Fields, tag="cpu", frozen=True):
    """A watchpoint was hit."""

    thread: Number
    site: Number
    address: Size
    store: bool  # if False, it may be a load or a store
    in_string_function: bool = False


class Probe(Fields, tag="probe", frozen=True):
    """A kernel that writes a single word was delayed, to see whether this early read is a poll."""

    site: Number
    polled: bool


class Table(Fields, tag="table", frozen=True):
    """Memory that holds pointers, found in an upload or in a sample."""

    start: Size
    pointers: tuple[Size, ...]
    uploaded: bool
    size: Size = 0


# Only in runs of --confirm


class InvalidRun(Fields, tag="spoilt", frozen=True):
    """GPU work did not finish, a copy by the recorder failed, or an open receive was freed."""

    why: Literal["unfinished", "copy", "request"]


class ExperimentRecord(Fields, frozen=True):
    """A record about the nth call of a thread from one site."""

    thread: Number
    site: Number
    nth: int


class Overtook(ExperimentRecord, tag="overtook", frozen=True):
    """The call finished while that reversal's delay was in effect."""

    reversal: int
    how: Literal["call", "receive", "send"]  # the call itself, or its open request


class ChangedBlocks(Fields, frozen=True):
    site: Number  # of the allocation
    block_size: Size
    edges: tuple[Size, ...]  # the start and end of each run, in eighths of a block


class Changed(ExperimentRecord, tag="changed", frozen=True):
    """The call changed memory."""

    where: tuple[ChangedBlocks, ...] = ()  # not given for a receive


class Digest(ExperimentRecord, frozen=True):
    sequence: int  # a digest of the thread's calls so far


class Sent(Digest, tag="sent", frozen=True):
    place: int  # identifies the buffer, and is the same in each run
    digest: int


class Received(Digest, tag="received", frozen=True):
    place: int
    digest: int


class Overwritten(Digest, tag="overwritten", frozen=True):
    """The call's message arrived early, and the delayed work then overwrote it."""


class AllocationDigest(Fields, frozen=True):
    site: Number
    nth: int
    block_size: Size
    blocks: tuple[int, ...]


class MemoryDigest(Digest, tag="memory", frozen=True):
    """Taken after that call, with all GPU work done."""

    allocations: tuple[AllocationDigest, ...]


# Calls


class CallRecord(Fields, frozen=True):
    thread: Number
    device: Number  # the thread's current GPU


class Allocate(CallRecord, tag="allocate", frozen=True):
    site: Number
    start: Size
    size: Size
    kind: Kind
    stream: Handle | None
    symbol: bool = False  # constant memory or a `__device__` variable
    variable: bytes = b""  # its name in a directive


class Free(CallRecord, tag="free", frozen=True):
    site: Number
    start: Size
    stream: Handle | None


class Expose(CallRecord, tag="expose", frozen=True):
    """Other processes may write these bytes, through a window or, if that is 0, through IPC."""

    start: Size
    size: Size
    window: Handle


class Work(CallRecord, frozen=True):
    site: Number
    stream: Handle


class Memset(Work, tag="memset", frozen=True):
    blocking: bool
    dst: Block


class Copy(Work, tag="copy", frozen=True):
    blocking: bool
    dst: Block | None  # None for an array
    src: Block | None
    direction: Literal[0, 1, 2, 3, 4]  # hipMemcpyKind
    peer: bool
    dst_kind: Kind | None = None  # as the runtime reports it, if the allocation was not seen
    src_kind: Kind | None = None


class Launch(Work, tag="launch", frozen=True):
    kernel: Number  # 0 for a graph, or for a library's matrix product
    graph: Handle
    pointers: tuple[Size, ...]
    sample: Sample | None


class Rccl(Work, tag="rccl", frozen=True):
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]


class NewStream(CallRecord, tag="stream", frozen=True):
    stream: Handle
    kind: Literal["blocking", "nonblocking"]
    site: Number


class NewEvent(CallRecord, tag="event", frozen=True):
    event: Handle
    release: Literal["default", "system", "device", "none"]


class Order(CallRecord, tag="order", frozen=True):
    how: Literal[
        "record",
        "wait_event",
        "external",  # a graph's record of an event outside it, or its wait for one
        "sync_stream",
        "query_stream",
        "sync_event",
        "query_event",
        "sync_device",
        "host_function",
        "destroy_stream",
        "destroy_event",
    ]
    stream: Handle
    event: Handle  # or the key that a host function acquires when it runs
    site: Number = 0  # of a host function


class Capture(CallRecord, tag="capture", frozen=True):
    what: Literal["begin", "end"]
    stream: Handle
    graph: Handle


class Graph(CallRecord, tag="graph", frozen=True):
    what: Literal["instantiate", "destroy"]
    executable: Handle
    graph: Handle


class Descriptor(CallRecord, tag="descriptor", frozen=True):
    site: Number
    what: Literal["new", "set", "use"]
    descriptor: Handle


class Message(CallRecord, tag="message", frozen=True):
    site: Number
    action: Literal["send", "receive", "exchange", "collective", "one-sided"]
    form: Literal["done", "pending", "persistent"]
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]
    request: Handle
    window: Handle
    target: int


class Requests(CallRecord, tag="requests", frozen=True):
    what: Literal["complete", "free"]
    requests: tuple[Handle, ...]


class StartRequests(CallRecord, tag="start_requests", frozen=True):
    site: Number
    requests: tuple[Handle, ...]


class Flush(CallRecord, tag="flush", frozen=True):
    window: Handle
    target: int | None  # None: all
    freed: bool


class OtherMpi(CallRecord, tag="mpi", frozen=True):
    """An MPI call that moves no data."""

    site: Number = 0  # of a barrier


class FileCall(CallRecord, tag="file", frozen=True):
    """A call such as `write` or `fread`, on memory that the runtime allocated."""

    site: Number
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]


class NotModelled(CallRecord, tag="not_modelled", frozen=True):
    call: str
    may_order: bool


# OpenMP offload and OpenACC. A queue's number is 0 for the default queue, and one more otherwise.

Dependence = tuple[Handle, Literal["in", "out", "inoutset", "all"]]


class TaskPlace(Fields, frozen=True):
    """What can wait for a task: its parent, its group, its team's barrier and its siblings."""

    parent: Handle
    group: Handle
    barrier: Handle
    dependences: tuple[Dependence, ...] | None  # None if gfortran may have dropped them


class DirectiveCopy(Fields, frozen=True):
    src: Size  # either is 0 for a device copy that lives only as long as the kernel
    dst: Size
    size: Size
    from_device: bool
    to_device: bool
    certain: bool  # False if it may only put back what the host had
    variable: bytes
    temporary: bool  # it may be the compiler's own variable


class Directive(Work, tag="directive", frozen=True):
    """Its `stream` is a queue's number."""

    form: Literal["blocking", "queue", "task"]
    step: Literal["compute", "enter", "exit", "update"]
    place: TaskPlace | None
    can_delay: bool
    copies: tuple[DirectiveCopy, ...]
    unmapped: tuple[Size, ...]
    pointers: tuple[Size, ...]
    reaches_all: bool  # its kernel has a pointer to bytes of unknown extent
    sample: Sample | None

    kernel: ClassVar[int] = 0


class Pending(CallRecord, tag="pending", frozen=True):
    """A target task was created here, and has not run yet."""

    ticket: Handle


class Ran(Fields, tag="ran", frozen=True):
    """The next record is that task's."""

    ticket: Handle


class QueueWait(CallRecord, tag="queue_wait", frozen=True):
    queue: Number | None  # None: all
    waiter: Number | None  # None: the host


class QueueStream(CallRecord, tag="queue_stream", frozen=True):
    queue: Number
    stream: Handle


class NewTask(CallRecord, tag="task", frozen=True):
    """A deferred task of the CPU's."""

    task: Handle
    place: TaskPlace


class TaskRuns(CallRecord, tag="task_runs", frozen=True):
    task: Handle
    begins: bool


class TaskWait(CallRecord, tag="task_wait", frozen=True):
    how: Literal["children", "group", "barrier", "dependences"]
    scope: Handle
    dependences: tuple[Dependence, ...]


Definition = Module | Site | DirectiveLine | Kernel | Layout
Note = Start | End | Failed | UntracedModule | UnknownMpi | WatchpointSet | NoWatchpoints | Delayed
GpuCall = Allocate | Free | Memset | Copy | Launch | Rccl | NewStream | NewEvent | Order | Capture
MpiCall = Message | Requests | StartRequests | Flush | OtherMpi
OtherCall = Graph | Descriptor | Expose | FileCall | NotModelled
COUNTED = Work, Message, StartRequests, FileCall, OtherMpi  # the calls that --confirm counts
Observation = CpuAccess | Probe | Table | Release | Acquire | ThreadEnd
ExperimentResult = InvalidRun | Overtook | Changed | Sent | Received | Overwritten | MemoryDigest
OfDirectives = (
    Offload | Directive | Pending | Ran | QueueWait | QueueStream | NewTask | TaskRuns | TaskWait
)
Call = GpuCall | MpiCall | OtherCall
Record = Definition | Note | Call | OfDirectives | Observation | ExperimentResult
