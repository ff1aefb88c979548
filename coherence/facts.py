"""A test's steps, causes and fixes as data. Results store them, and `wording` puts them in words.

Step numbers count from 1.
"""

from typing import Literal

from msgspec import Struct


class StepFacts(Struct, frozen=True, omit_defaults=True):
    op: str  # the kind of call that the rules tell apart, such as "memset" or "sync_stream"
    call: str  # such as "hipMemset"; "kernel" or "host_read" where no library has a name for it
    code: str  # the step as a line of C++
    stream: str = ""  # that it works in or waits for, such as "stream1" or "null"
    stream_kind: str = ""  # null, blocking, nonblocking, per_thread or graph
    gpu: int = 0
    thread: int = 0  # 0 is the main thread
    reads: str = ""  # kinds of memory
    writes: str = ""
    release: str = ""  # of the event that it records: default, system, device or none


class Promise(Struct, frozen=True):
    """A rule that HIP, CUDA or MPI must keep."""

    name: str
    text: str
    grade: str  # documented, assumed or disputed
    source: str


class Cause(Struct, frozen=True, omit_defaults=True):
    """What a violation was traced to.

    rule: one of `rules` is broken. data: `call` gave wrong data with no race. stray: bytes changed
    that no step writes. unknown: the output of `call` was wrong, and nothing shows why.
    """

    kind: Literal["rule", "data", "stray", "unknown"]
    rules: tuple[Promise, ...] = ()
    call: str = ""  # for a rule: the call that should have waited
    first: int = 0  # the step that was overtaken, or whose data was wrong
    second: int = 0  # the step that overtook it

    @property
    def suspects(self) -> tuple[str, ...]:
        """The rules' names, or the call's. One at least is at fault; none if that is unknown."""
        others = {"data": (self.call,), "stray": ("stray-write",)}
        return others.get(self.kind, tuple(rule.name for rule in self.rules))


Action = Literal[
    "synchronize", "wait_for_event", "release_to_system", "wait_for_request", "fence", "end_kernel",
    "lock", "join", "safe_atomics", "clear_error", "key_by_content",
]  # fmt: skip


class Edit(Struct, frozen=True, omit_defaults=True):
    """One change that a fix makes."""

    action: Action
    stream: str = ""  # whose work must finish
    waiter: str = ""  # the stream that must wait for it
    handle: str = ""  # the event, the request or the call that it concerns
    before: int = 0  # the step that it must precede
    repeated: bool = False  # in each iteration of a loop
