"""The lines of a results file. A new field needs a default, so that older files still open."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType, field

from coherence.facts import Cause, Edit, StepFacts

SCHEMA = 1
CAP = 16  # the most ranks, hosts or GPUs that any list names, however large the job

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # checked when a file is read
Verdict = Literal[
    "pass", "inconclusive", "violation",
    "exposed", "masked", "unseen",
    "skipped", "crashed", "hung", "error",
]  # fmt: skip
Behaviour = Literal[
    "waits", "returns early", "varies", "violation",
    "skipped", "crashed", "hung", "error",
]  # fmt: skip
WRONG_DATA = "the call left wrong data"


class Component(Struct, frozen=True):
    """A library that was really mapped into the process, or the kernel driver."""

    version: str
    path: str = ""


class Stack(Struct, kw_only=True):
    """What was loaded. A simulated run has the runtime "simulator" and no version."""

    runtime: str = ""  # "ROCm", "CUDA" or "simulator"
    version: str | None = None
    components: dict[str, Component] = {}  # by name: HIP, HSA, MPI, GTL, UCX, libfabric, driver...
    modules: list[str] = []
    environment: dict[str, str] = {}  # a value that could be private is stored as a digest
    swept: list[str] = []  # the variables of a sweep, whose values are stored in full


class Placement(Struct, frozen=True):
    """Where one rank ran."""

    rank: int
    host: str
    gpu: str
    arch: str
    pci: str
    visible: int  # how many GPUs the rank sees


class Flags(Struct, kw_only=True):
    """The flags of `run` that choose its tests or change how they run, as they were given."""

    keep: list[str] = []  # -k
    exclude: list[str] = []
    families: list[str] = []
    cases: list[str] = []  # the files' names, without their folders
    fuzz: int | None = None
    seed: int = 0
    fuzz_steps: str = "all"  # kit 0.1 could also draw "basic" programs
    dangerous: bool = False
    device_mpi: str = "auto"
    trials: int | None = None
    timeout: float = 120.0


class Line(Struct, tag_field="type", kw_only=True):
    pass


class Run(Line, tag="run", kw_only=True):
    """The first line."""

    schema: int = SCHEMA
    backend: str
    simulated: bool  # no real GPU ran it
    emulated: bool = False  # a real runtime on AMD's emulator; `simulated` is then set too
    ranks: Count
    label: str  # --label, or else a name made from what was loaded
    kit: str = ""
    api: str = "hip"  # whose contract the oracle used
    started: str = ""  # ISO 8601, UTC
    nodes: Count = 1
    peers: str = "node"
    suite: str = "default"
    flags: Flags | None = None  # None if they were not recorded, which is not the same as none
    catalogue: str = ""  # a hash of the plan; --resume needs the same one
    planned: Count = 0  # how many result and call lines a finished file has
    # The hashes of the kit's tests that --exclude, or the lack of --dangerous, took out.
    excluded: list[str] | None = None
    withdrawn: dict[str, str] | UnsetType = UNSET  # kit 0.1 alone: ids that had left the suite
    gates: bool = True
    quirks: list[str] = []
    capabilities: dict[str, bool] = {}  # host-access, device-mpi, multi-gpu
    stack: Stack = field(default_factory=Stack)
    placements: list[Placement] = []
    user: str = ""
    account: str = ""
    job: str = ""

    @property
    def series(self) -> tuple[bool, str]:
        """Neither the simulator nor another vendor's runtime is an earlier version of this one."""
        return self.simulated, self.stack.runtime

    @property
    def lone_ranks(self) -> bool:
        """Whether each ring is one rank, which is its own neighbour."""
        return self.ranks == 1 or (self.peers == "node" and self.ranks <= self.nodes)


class Start(Line, tag="start"):
    """Written before each attempt at a test."""

    id: str


class Reached(Line, tag="reached"):
    """How far a second attempt has come, so that a crash can be traced to one step."""

    id: str
    step: str


class Stalled(Line, tag="stalled"):
    """The watchdog ended the job during this test."""

    id: str
    seconds: float


class Fault(Line, tag="fault", kw_only=True):
    """A GPU error, an exception or a fatal signal ended the job."""

    id: str = ""  # the test that was running; empty at start-up and between tests
    rank: Count  # the lowest that it struck
    ranks: Count = 1
    host: str = ""  # unknown after a signal
    text: str


class Interrupted(Line, tag="interrupted"):
    """The job ended with no recorded fault, as at a time limit, and was resumed."""

    id: str = ""


class Resumed(Line, tag="resumed"):
    """The tests that follow ran with other flags."""

    flags: Flags


class Tally(Struct, frozen=True):
    """One trial on one rank that can observe the outcome counts once."""

    trials: Count = 0
    wrong: Count = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.trials + other.trials, self.wrong + other.wrong)


class Evidence(Struct, kw_only=True):
    """The first wrong value."""

    rank: int
    host: str
    where: str  # such as "buf0" or "what step 3 read"
    expected: str  # hexadecimal
    found: str
    text: str  # such as "bytes 0-63 hold the old contents; hipMemset had not run"


class ConflictResult(Struct, kw_only=True):
    """Two steps that touch the same bytes, and what the gate between them showed."""

    first: int  # step numbers count from 1
    second: int
    text: str
    ordered: bool
    rule: str = ""  # what orders them; in a race, the disputed rule that would
    grade: str = ""  # documented, assumed or disputed
    source: str = ""
    gated: Tally = Tally()
    discarded: Count = 0  # trials in which the gate ran out too soon to count
    gate_seconds: float = 0.0
    modes: tuple[str, str] = ("", "")  # what each step does to the bytes: read, write or free
    memory: str = ""  # their kind
    delay: str = ""  # what can be held back: stream, peer, collective, thread or none
    invisible: bool = False  # a race in which the write has finished, but may still be in a cache


class Share(Struct, frozen=True):
    """The ranks that came to one verdict on their own."""

    ranks: Count
    hosts: list[str] = []


class Result(Line, tag="result", kw_only=True):
    id: str
    case: str
    hash: str
    ordered: bool
    verdict: Verdict
    gated: Tally = Tally()
    natural: Tally = Tally()
    reason: str = ""  # in words, for every verdict but a plain pass or exposed
    family: str = ""
    doc: str = ""
    source: str = ""  # the public report that the case comes from
    params: dict[str, str] = {}  # the test's parameters; "size" is in bytes
    steps: list[str] = []
    step_facts: list[StepFacts] = []  # the same steps; older files have none
    setup: list[str] = []  # the buffers and streams that the steps name
    conflicts: list[ConflictResult] = []
    twin_of: str | None = None  # the test that this control or fix was derived from
    controls: list[str] = []  # ids; a control may also be a test as written
    fix: str | None = None  # the id of the same test with its fix
    advice: str = ""  # the fix in words
    edits: list[Edit] = []  # the same fix
    fix_failed: bool = False  # readers set it: the test that `fix` names did not pass
    causes: list[Cause] = []  # of a violation; `reason` has them in words
    waited_in: str = ""  # masked: the call that waited
    disputed: bool = False  # the vendor's docs can be read either way
    every_version: bool = False  # the caller's own mistake: no runtime can mend it
    withdrawn: bool = False  # skipped by the kit's own choice, as it could end the job
    bound: float | None = None  # unseen: the 95% bound on the rate in ordinary trials
    evidence: Evidence | None = None
    made: list[int] = []  # ranks whose data was wrong
    saw: list[int] = []  # ranks that saw wrong data
    hosts: list[str] = []  # the hosts of those that saw it
    shares: dict[str, Share] = {}  # by verdict; more than one key means that ranks disagree
    seconds: float = 0.0


class CallResult(Line, tag="call", kw_only=True):
    """A test of the call table: did the call return while the GPU was still held back?"""

    id: str
    hash: str
    call: str  # such as hipMemset
    memory: str  # such as "device" or "pinned to device"
    offset: int
    size: int
    behaviour: Behaviour
    promise: Literal["waits", "need not wait", "disputed"]
    grade: str = ""  # of a promise to wait: documented or assumed
    source: str = ""
    trials: Count = 0
    early: Count = 0
    reason: str = ""
    shares: dict[str, Share] = {}  # by behaviour
    causes: list[Cause] = []  # of a violation

    @property
    def broken(self) -> bool:
        """Wrong data is a violation, and so is a promised wait that did not happen."""
        # Some files store wrong data as an `error` with this reason.
        wrong = self.behaviour == "violation" or self.reason == WRONG_DATA
        return wrong or (self.promise == "waits" and self.early > 0)


class End(Line, tag="end", kw_only=True):
    """The last line. A file without one is an unfinished run."""

    finished: str = ""
    seconds: float = 0.0


AnyLine = (
    Run | Start | Reached | Stalled | Fault | Interrupted | Resumed | Result | CallResult | End
)
