"""The records of a trace. Each is a MessagePack array that starts with its tag."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FORMAT = 3
MAGIC = b"coherence-trace "
HEADER = MAGIC + b"%d\n" % FORMAT

Number = Annotated[int, Meta(ge=0, le=2**31)]
Size = Annotated[int, Meta(ge=0, le=2**57)]  # or an address
Handle = int
NULL_STREAM, PER_THREAD_STREAM = 0, 2
FIRST_RUNTIME_THREAD = 1 << 30  # host functions run on those
Kind = Literal[
    "device", "fine", "uncached", "pool", "managed", "pinned", "noncoherent", "registered"
]


class Part(Struct, array_like=True, frozen=True, cache_hash=True, gc=False):
    pass


class Block(Part, frozen=True):
    """The bytes of one buffer: rows, in slices."""

    start: Size
    size: Size
    rows: Size
    pitch: Size
    slices: Size
    slice_pitch: Size
    layout: Number  # if a row has gaps


class Change(Part, frozen=True):
    """What changed in one piece of watched memory."""

    start: Size
    size: Size
    slack: Size  # so many unchanged bytes in a row may count as changed
    edges: tuple[Size, ...]  # the start and the end of each run, as offsets in the piece


class Sample(Part, frozen=True):
    changes: tuple[Change, ...]
    unwatched: Size
    other_calls: bool  # meanwhile, another thread made a call that may write
    other_threads: bool  # another thread ran


# About the process


class Start(Part, tag="start", frozen=True):
    """It comes again when more is known."""

    rank: Number
    job_size: Number | None
    api: Literal["hip", "cuda"] | None  # None before the first GPU call
    runtime: Literal["real", "stand-in", "emulator"]


class End(Part, tag="end", frozen=True):
    why: Literal["exit", "limit", "disk"]


class Failed(Part, tag="failed", frozen=True):
    call: Literal["exit", "MPI_Abort"]
    code: Number


class Module(Part, tag="module", frozen=True):
    number: Number
    path: bytes
    size: int
    changed: int  # the file's time, in seconds

    @property
    def build(self) -> tuple[bytes, int, int]:
        return self.path, self.size, self.changed


class Site(Part, tag="site", frozen=True):
    number: Number
    call: str
    key: str
    frames: tuple[tuple[Number, Size], ...]  # module and offset, the innermost first
    python: tuple[tuple[bytes, bytes, Number], ...]  # function, file and line


class Kernel(Part, tag="kernel", frozen=True):
    number: Number
    name: bytes


class Layout(Part, tag="layout", frozen=True):
    number: Number
    edges: tuple[Size, ...]  # of an MPI datatype's runs; none if it was too large to map


class Unseen(Part, tag="unseen", frozen=True):
    """A module reaches the GPU past the recorder."""

    module: bytes
    function: bytes = b""
    # `call`: it calls that function now, or looks it up. The others are found as the module goes:
    # the loader has bound the function past its wrapper, or it has no wrapper.
    how: Literal["call", "binding", "unwrapped"] = "call"


class UnknownMpi(Part, tag="unknown_mpi", frozen=True):
    library: bytes


class Armed(Part, tag="armed", frozen=True):
    """A watchpoint was set."""


class Refused(Part, tag="refused", frozen=True):
    reason: bytes


class Delayed(Part, tag="delayed", frozen=True):
    site: Number


# Threads


class Release(Part, tag="release", frozen=True):
    """Whoever acquires this key comes after the thread's calls so far."""

    thread: Number
    key: int


class Acquire(Part, tag="acquire", frozen=True):
    thread: Number
    key: int


class ThreadEnd(Part, tag="thread_end", frozen=True):
    thread: Number


class Cpu(Part, tag="cpu", frozen=True):
    """A hit of a watchpoint."""

    thread: Number
    site: Number
    address: Size
    store: bool  # else it may be a load
    in_string_function: bool = False


class Probe(Part, tag="probe", frozen=True):
    """A kernel that sets a lone word was held back, to see whether this early read is a poll."""

    site: Number
    polled: bool


class Table(Part, tag="table", frozen=True):
    """Memory that holds pointers, by an upload or by a sample."""

    start: Size
    pointers: tuple[Size, ...]
    uploaded: bool
    size: Size = 0


# Of a run of --confirm


class Spoilt(Part, tag="spoilt", frozen=True):
    """GPU work did not finish, a copy of the recorder's failed, or an open receive was freed."""

    why: Literal["unfinished", "copy", "request"]


class About(Part, frozen=True):
    """It is about the nth call of a thread from one site."""

    thread: Number
    site: Number
    nth: int


class Overtook(About, tag="overtook", frozen=True):
    """It was done while the gate of that reversal was closed."""

    reversal: int
    how: Literal["call", "receive", "send"]  # or its open request took the other order


class ChangedBlocks(Part, frozen=True):
    site: Number  # of the allocation
    block_size: Size
    edges: tuple[Size, ...]  # of runs, in units of which each block has 8


class Changed(About, tag="changed", frozen=True):
    """It changed some bytes."""

    where: tuple[ChangedBlocks, ...] = ()  # not given for a receive


class Digest(About, frozen=True):
    sequence: int  # a digest of the thread's calls so far


class Sent(Digest, tag="sent", frozen=True):
    place: int  # stands for the buffer's address, and is the same in each run
    digest: int


class Received(Digest, tag="received", frozen=True):
    place: int
    digest: int


class Overwritten(Digest, tag="overwritten", frozen=True):
    """Its message landed early, and the held work then wrote into it."""


class AllocationDigest(Part, frozen=True):
    site: Number
    nth: int
    block_size: Size
    blocks: tuple[int, ...]


class MemoryDigest(Digest, tag="memory", frozen=True):
    """Taken after that call, with all GPU work done."""

    allocations: tuple[AllocationDigest, ...]


# Calls


class Call(Part, frozen=True):
    thread: Number
    device: Number  # the current one


class Allocate(Call, tag="allocate", frozen=True):
    site: Number
    start: Size
    size: Size
    kind: Kind
    stream: Handle | None
    symbol: bool = False  # constant memory or a `__device__` variable


class Free(Call, tag="free", frozen=True):
    site: Number
    start: Size
    stream: Handle | None


class Expose(Call, tag="expose", frozen=True):
    """Other processes may write these bytes, through a window or, if that is 0, through IPC."""

    start: Size
    size: Size
    window: Handle


class Work(Call, frozen=True):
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
    dst_kind: Kind | None = None  # by the runtime's word, if the allocation was not seen
    src_kind: Kind | None = None


class Launch(Work, tag="launch", frozen=True):
    kernel: Number  # 0 for a graph or a library's product
    graph: Handle
    pointers: tuple[Size, ...]
    sample: Sample | None


class Rccl(Work, tag="rccl", frozen=True):
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]


class NewStream(Call, tag="stream", frozen=True):
    stream: Handle
    kind: Literal["blocking", "nonblocking"]
    site: Number


class NewEvent(Call, tag="event", frozen=True):
    event: Handle
    release: Literal["default", "system", "device", "none"]


class Order(Call, tag="order", frozen=True):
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


class Capture(Call, tag="capture", frozen=True):
    what: Literal["begin", "end"]
    stream: Handle
    graph: Handle


class Graph(Call, tag="graph", frozen=True):
    what: Literal["instantiate", "destroy"]
    executable: Handle
    graph: Handle


class Descriptor(Call, tag="descriptor", frozen=True):
    site: Number
    what: Literal["new", "set", "use"]
    descriptor: Handle


class Message(Call, tag="message", frozen=True):
    site: Number
    action: Literal["send", "receive", "exchange", "collective", "one-sided"]
    form: Literal["done", "pending", "persistent"]
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]
    request: Handle
    window: Handle
    target: int


class Requests(Call, tag="requests", frozen=True):
    what: Literal["complete", "free"]
    requests: tuple[Handle, ...]


class StartRequests(Call, tag="start_requests", frozen=True):
    site: Number
    requests: tuple[Handle, ...]


class Flush(Call, tag="flush", frozen=True):
    window: Handle
    target: int | None  # None: all
    freed: bool


class OtherMpi(Call, tag="mpi", frozen=True):
    """A call that moves no data."""

    site: Number = 0  # of a barrier


class FileCall(Call, tag="file", frozen=True):
    """A call such as `write` or `fread`, on memory that the runtime allocated."""

    site: Number
    reads: tuple[Block, ...]
    writes: tuple[Block, ...]


class NotModelled(Call, tag="not_modelled", frozen=True):
    call: str
    may_order: bool


Definition = Module | Site | Kernel | Layout
Note = Start | End | Failed | Unseen | UnknownMpi | Armed | Refused | Delayed
GpuCall = Allocate | Free | Memset | Copy | Launch | Rccl | NewStream | NewEvent | Order | Capture
MpiCall = Message | Requests | StartRequests | Flush | OtherMpi
OtherCall = Graph | Descriptor | Expose | FileCall | NotModelled
COUNTED = Work, Message, StartRequests, FileCall, OtherMpi  # by which --confirm knows the place
Observation = Cpu | Probe | Table | Release | Acquire | ThreadEnd
OfExperiment = Spoilt | Overtook | Changed | Sent | Received | Overwritten | MemoryDigest
Record = Definition | Note | GpuCall | MpiCall | OtherCall | Observation | OfExperiment
