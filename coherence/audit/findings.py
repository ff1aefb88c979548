"""What an audit found: the content of findings.json."""

from typing import Literal, get_args

from msgspec import Struct

SCHEMA = 3

Certainty = Literal["race", "possible", "note", "cleared"]
CERTAINTIES: tuple[Certainty, ...] = get_args(Certainty)
Action = Literal[
    "memset",
    "copy",
    "kernel",  # also a graph with unknown nodes, and a BLASLt matrix product
    "rccl",
    "send",
    "receive",
    "collective",
    "one-sided",
    "cpu",  # a load or a store
    "file",  # a call such as `write` or `fread`
    "free",
    "allocate",
    "set",  # of a descriptor's attribute
]
MPI_ACTIONS = ("send", "receive", "collective", "one-sided")
# Why one run does not prove a race. output/reasons.py explains each doubt and each outcome.
Doubt = Literal[
    "kernel-reads", "unmeasured", "varies", "other-writer", "atomics", "flag", "string", "threads",
    "not-modelled", "unseen-wait", "visibility", "no-fence", "disputed", "datatype",
    "no-overlap-seen", "shared-memory", "put-back", "only-hip",
]  # fmt: skip
# The outcome of --confirm. The first three prove a race, "same" clears it, and the rest do neither.
Outcome = Literal[
    "differs", "fails", "reversed", "same", "not-reversed", "constant", "noise", "other-calls",
    "other-program", "timeout", "unfinished", "atomics", "unstable", "spoilt", "cpu",
    "no-experiment", "no-delay", "with-race", "no-runs",
]  # fmt: skip
# Why a call has no line: the user's code has no debug information, or comes from a JIT compiler, or
# is not on the stack at all.
NoLine = Literal["debug", "generated", "library"]
PYTHON, GENERATED = "python", "generated code"  # the modules of frames that are in no library


class Frame(Struct, frozen=True):
    function: str  # empty if the file has no symbols
    file: str | None  # None without debug information
    line: int | None
    module: str  # the executable or library
    offset: int  # in that module; calls from generated code are numbered

    @property
    def in_python(self) -> bool:
        return self.module == PYTHON


class Place(Struct, kw_only=True):
    """A call in the application."""

    call: str  # such as hipMemset; "CPU" for a load or a store
    file: str | None  # of `frame`
    line: int | None
    frame: Frame | None  # the innermost frame of the application's own code
    stack: list[Frame]  # the innermost first
    no_line: NoLine | None = None
    passed_over: str | None = None  # a file further in, which is not among the user's sources


class StreamId(Struct, frozen=True):
    # The last two are OpenACC's activity queues and OpenMP's target tasks.
    kind: Literal["null", "blocking", "nonblocking", "per_thread", "queue", "task"]
    number: int  # counts a rank's streams in the order of their creation, from 1; a queue's own
    device: int

    @property
    def of_directives(self) -> bool:
        return self.kind in ("queue", "task")


class Side(Place, kw_only=True):
    """One of the two calls of a finding."""

    action: Action
    mode: Literal["read", "write", "free", "allocate"]  # what it does to the bytes
    blocking: bool = True  # False for an Async call, a launch, and an MPI call with a request
    kernel: str | None = None  # its demangled name, where known
    title: str = ""  # a framework's name for that kernel
    stream: StreamId | None = None  # None for the CPU, MPI and a plain free
    other_memory: str | None = None  # for a copy: the kind of memory at its other end
    stream_created: Place | None = None
    caller: Frame | None = None  # set if other findings have a call at the same line
    graph: Place | None = None  # the launch, if this call was captured into a graph
    host_function: Place | None = None  # its launch, if the call is made in a host function
    directive: bool = False  # of OpenMP or OpenACC, or one of their routines
    can_delay: bool = True  # False if its runtime does the work within the call
    site: str = ""  # the keys of the call stacks that --force delays; empty if it cannot


class Memory(Struct):
    """The bytes that both calls touch."""

    kind: str  # as in a case's `alloc`
    size: int
    offset: int  # of the first byte in the allocation; 0 if unknown
    allocation_size: int | None  # None for memory that the GPU runtime did not allocate
    allocation: Place | None
    variable: str = ""  # its name in a directive, if the runtime gives it


class Disputed(Struct, frozen=True):
    """A rule that would order the two calls, but that the vendor's documentation leaves unclear."""

    name: str
    text: str
    source: str


class KnownEntry(Struct, frozen=True):
    """The entry of `--known` that names a finding or a gap."""

    reason: str
    ticket: str
    until: str | None  # a date
    expired: bool  # an expired entry accepts nothing


class _Acceptable:
    __slots__ = ()
    known: KnownEntry | None

    @property
    def accepted(self) -> bool:
        return self.known is not None and not self.known.expired


class Experiment(Struct, frozen=True):
    outcome: Outcome
    reversals: int = 0  # how often the two calls really ran in the other order, over all ranks
    evidence: str = ""  # for a race: the first difference


class Verdict(Struct, frozen=True):
    """The result of --confirm for one finding, stored beside the traces."""

    experiment: Experiment
    pair: str = ""  # for a race: the id of the pair that was reversed at the first difference

    @property
    def certainty(self) -> Certainty:
        if self.experiment.outcome in ("differs", "fails", "reversed"):
            return "race"
        return "cleared" if self.experiment.outcome == "same" else "possible"


class Finding(Struct, _Acceptable, kw_only=True):
    """One missing wait. `earlier` and `later` are the most certain of its unordered pairs."""

    id: str
    certainty: Certainty
    earlier: Side
    later: Side
    memory: Memory | None  # None for a descriptor
    ranks: list[int]
    times: int  # over all ranks
    doubts: list[Doubt]  # empty for a race that one run proved
    rule: Disputed | None
    fix: str = ""
    other_earlier: list[Side] = []  # the other call stacks that the same wait would order
    other_later: list[Side] = []
    pairs: list[str] = []  # the ids of its pairs of call stacks that have its certainty
    experiment: Experiment | None = None
    known: KnownEntry | None = None


class Gap(Struct, _Acceptable):
    """A part of the run that was not seen."""

    id: str
    cause: str
    fix: str
    known: KnownEntry | None = None


class KernelSite(Place, kw_only=True):
    kernel: str | None
    title: str = ""
    launches: int  # over all ranks
    samples: int  # launches whose writes were measured


class Coverage(Struct, kw_only=True):
    """What was seen, and what was not."""

    ranks: list[int]  # that were traced
    job_size: int | None  # as the launcher reports it
    calls: int
    mpi_calls: int  # included in `calls`
    kernels: list[KernelSite]
    allocated_bytes: int  # the most that a rank held at once
    unwatched_bytes: int  # the most that a sample of a kernel's writes left out
    not_modelled: dict[str, int]  # each such call, and how often it was made
    unseen: list[str]  # modules that use the GPU without going through the recorder
    watchpoints: int  # how many were set
    watchpoints_refused: str | None  # the system's reason
    forgotten: int  # accesses that were dropped while pending, past the history's limit
    incomplete: list[str]  # a sentence for each trace that is truncated, capped or damaged
    dropped_depend: list[str] = []  # the lines whose depend clause gfortran has dropped
    unread_depend: list[str] = []  # and those of which that is not known


class Audit(Struct, kw_only=True):
    schema: int = SCHEMA
    version: str  # of the kit
    command: list[str]  # without its private values; empty if it is not known
    exit_code: int | None  # the application's; negative for a signal, None if it is not known
    api: Literal["hip", "cuda"]  # whose calls the application made
    models: list[str] = []  # those of "hip", "cuda", "openmp" and "openacc" that it used
    contract: Literal["hip", "cuda"]  # by whose rules they were judged
    runtime: Literal["real", "stand-in", "emulator", "host"]  # the last: directives with no GPU
    coverage: Coverage
    findings: list[Finding]  # in the order of `Certainty`, and then of first occurrence
    gaps: list[Gap] = []
