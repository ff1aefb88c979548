"""A test's steps, causes and fixes as data. Results store them, and `wording` puts them in words.

Step numbers count from 1.
"""

from typing import Literal

from msgspec import Struct

Grade = Literal["documented", "assumed", "disputed"]


class StepFacts(Struct, frozen=True, omit_defaults=True):
    op: str  # the kind of call that the rules tell apart, such as "memset" or "sync_stream"
    call: str  # such as "hipMemset"; "kernel" or "host_read" where no library has a name for it
    code: str  # the step as a line of C++
    stream: str = ""  # that it works in or waits for; for a graph's node, that of the launch
    stream_kind: str = ""  # null, blocking, nonblocking or per_thread
    branch: int = 0  # of its graph; 0 outside a graph
    gpu: int = 0
    thread: int = 0  # 0 is the main thread
    reads: str = ""  # kinds of memory
    writes: str = ""
    fenced: bool = False  # a running kernel has a system fence between its flag and the data
    release: str = ""  # of the event that it records: default, system, device or none


class Rule(Struct, frozen=True):
    """A rule that HIP, CUDA or MPI must keep."""

    name: str
    text: str
    grade: Grade
    source: str


class Cause(Struct, frozen=True, omit_defaults=True):
    """What a violation was traced to.

    rule: one of `rules` is broken. data: `call` gave wrong data with no race. stray: bytes changed
    that no step writes. unknown: the output of `call` was wrong, and nothing shows why.
    """

    kind: Literal["rule", "data", "stray", "unknown"]
    rules: tuple[Rule, ...] = ()
    call: str = ""  # for a rule: the call that should have waited
    first: int = 0  # the step that was overtaken, or whose data was wrong
    second: int = 0  # the step that overtook it
    by: int = 0  # the step that is `call`
    may_be_cached: bool = False  # the write may have finished, and stayed in a cache
    when_drained: bool = False  # the data was wrong even with the GPU drained after each step

    @property
    def suspects(self) -> tuple[str, ...]:
        """The rules' names, or the call's. One at least is at fault; none if that is unknown."""
        others = {"data": (self.call,), "stray": ("stray-write",)}
        return others.get(self.kind, tuple(rule.name for rule in self.rules))


EditAction = Literal[
    "synchronize", "wait_for_event", "release_to_system", "wait_for_request", "fence", "end_kernel",
    "lock", "join", "safe_atomics", "clear_error", "key_by_content",
]  # fmt: skip


class Edit(Struct, frozen=True, omit_defaults=True):
    """One change that a fix makes."""

    action: EditAction
    stream: str = ""  # whose work must finish, as a call takes it
    gpu: int = 0  # that must be current, if the stream has no handle of its own
    waiter: str = ""  # the stream that must wait for it
    handle: str = ""  # the event, the request or the call that it concerns
    before: int = 0  # the step that it must precede
    repeated: bool = False  # in each iteration of a loop
    across_gpus: bool = False  # the two streams are on different GPUs


def stream_argument(kind: str, name: str, api: str) -> str:
    """The stream as a call takes it."""
    return {"null": "0", "per_thread": f"{api}StreamPerThread"}.get(kind, name)
