"""The things that steps name: buffers, streams, events, requests and library objects."""

from dataclasses import dataclass, field
from functools import cached_property

from coherence.program.content import Content
from coherence.program.memory import HOST_MEMORY
from coherence.program.mistakes import CaseError

STREAMS = ("null", "blocking", "nonblocking", "per_thread")
RELEASES = ("default", "system", "device", "none")
CACHES = ("none", "address", "content", "evicting")
WORD = 4
NESTED = 250  # reuses of one address that a hash spells out; later ones go by number


@dataclass(frozen=True)
class Buffer(Content, stored_as="Buffer"):
    """One raw allocation."""

    number: int
    memory: str
    size: int
    device: int = 0
    # The freed buffer whose address this one takes. A loop makes a long chain of these.
    reuses: "Buffer | None" = field(default=None, compare=False, repr=False)
    end_of: int | None = None  # set on the kit's own buffers: the index of the step they serve
    name: str = field(default="", compare=False)  # no part of the hash

    @property
    def storage(self) -> "Buffer":
        """The first buffer at this address."""
        return self._ancestry[0] if self.reuses else self

    @cached_property
    def _ancestry(self) -> tuple["Buffer", int]:
        if not self.reuses:
            return self, 0
        first, reuses = self.reuses._ancestry
        return first, reuses + 1

    def _hashed(self) -> dict[str, str]:
        if not self.reuses:
            return super()._hashed()
        old = self.reuses.content if self._ancestry[1] <= NESTED else str(self.reuses.number)
        return super()._hashed() | {"reuses": old}

    @property
    def on_host(self) -> bool:
        return self.memory in HOST_MEMORY

    @property
    def whole(self) -> "Span":
        return Span(self, 0, self.size)

    def __str__(self) -> str:
        return self.name or f"buf{self.number}"


@dataclass(frozen=True)
class Span(Content, stored_as="Span"):
    """A byte range of a buffer; `span[a:b]` is a part of it."""

    buffer: Buffer
    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def __getitem__(self, part: slice) -> "Span":
        if not isinstance(part, slice) or part.step is not None:
            raise CaseError.here(f"take a byte range as {self}[start:stop]")
        start = 0 if part.start is None else part.start
        stop = self.size if part.stop is None else part.stop
        if type(start) is not int or type(stop) is not int:
            raise CaseError.here(f"a byte range needs whole numbers, not [{start!r}:{stop!r}]")
        first, last = (n + self.size if n < 0 else n for n in (start, stop))
        if not 0 <= first < last <= self.size:
            raise CaseError.here(
                f"the range [{start}:{stop}] is empty or out of bounds: "
                f"{self} has {self.size} bytes"
            )
        return Span(self.buffer, self.start + first, self.start + last)

    def overlaps(self, other: "Span") -> bool:
        same = self.buffer.storage == other.buffer.storage
        return same and self.start < other.stop and other.start < self.stop

    def __str__(self) -> str:
        whole = self.size == self.buffer.size
        return str(self.buffer) if whole else f"{self.buffer}[{self.start}:{self.stop}]"


@dataclass(frozen=True)
class Stream(Content, stored_as="Stream"):
    kind: str
    device: int = 0
    number: int = 0  # 0 for the null and the per-thread stream, of which a device has one each

    def waits_with(self, other: "Stream") -> bool:
        """Whether one is the null stream, and the other a blocking stream of its device."""
        kinds = self.kind, other.kind
        return (
            self.device == other.device and kinds.count("null") == 1 and "nonblocking" not in kinds
        )

    def __str__(self) -> str:
        if self.number:
            return f"stream{self.number}"
        return self.kind + (f" of GPU {self.device}" if self.device else "")


@dataclass(frozen=True)
class Event(Content, stored_as="Event"):
    number: int
    device: int = 0
    release: str = "default"
    ipc: bool = False

    def __str__(self) -> str:
        return f"event{self.number}"


@dataclass(frozen=True)
class Request(Content, stored_as="Request"):
    number: int
    flush: str = ""  # one-sided requests end in a "local" or a "remote" flush

    def __str__(self) -> str:
        return f"request{self.number}"


@dataclass(frozen=True)
class Descriptor(Content, stored_as="Descriptor"):
    """A matrix product's descriptor, which holds a bias pointer."""

    number: int

    def __str__(self) -> str:
        return f"desc{self.number}"


@dataclass(frozen=True)
class Handle(Content, stored_as="Handle"):
    """A BLASLt handle and its workspace."""

    number: int
    device: int = 0

    def __str__(self) -> str:
        return f"handle{self.number}"


@dataclass(frozen=True)
class Module(Content, stored_as="Module"):
    """A code object with one kernel. Every image is loaded from the same host address."""

    number: int
    name: int
    body: int

    @property
    def image(self) -> tuple[int, int]:
        return self.name, self.body

    def __str__(self) -> str:
        return f"module{self.number}"
