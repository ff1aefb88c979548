"""The things that steps name: buffers, streams, events, requests and library objects."""

from dataclasses import field, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

from coherence.program.content import Content
from coherence.program.memory import HOST_MEMORY
from coherence.program.mistakes import CaseError, require, whole_number

STREAMS = ("null", "blocking", "nonblocking", "per_thread")
RELEASES = ("default", "system", "device", "none")
CACHES = ("none", "address", "content", "evicting")
EPOCHS = ("fence", "pscw")  # pscw: post, start, complete and wait
FLUSHES = ("local", "remote", *EPOCHS)
WORD = 4
MAX_BLOCKS = 4096  # of a strided range; each is analysed and checked by itself
NESTED = 250  # reuses of one address that a hash spells out; later ones go by number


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
    keep: bool = True  # False: its pool has the default release threshold, and gives pages back
    peer_access: bool = True  # False: its program runs with peer access off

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


class Span(Content, stored_as="Span"):
    """A byte range of a buffer; `span[a:b]` is a part of it."""

    buffer: Buffer
    start: int
    stop: int
    block: int = 0  # if it is strided: so many bytes, every `stride` bytes
    stride: int = 0

    @property
    def size(self) -> int:
        """The number of bytes, without the gaps of a strided range."""
        return self.count * self.block if self.block else self.stop - self.start

    @property
    def count(self) -> int:
        return (self.stop - self.start - self.block) // self.stride + 1 if self.block else 1

    @property
    def pieces(self) -> list["Span"]:
        if not self.block:
            return [self]
        starts = range(self.start, self.stop, self.stride)
        return [Span(self.buffer, start, start + self.block) for start in starts]

    def strided(self, block: int, stride: int) -> "Span":
        """Every `stride` bytes, `block` bytes: as many whole blocks as fit."""
        require(not self.block, f"{self} is strided already")
        whole_number(block, 1, self.size, "block")
        whole_number(stride, block, 1 << 30, "stride")
        count = (self.size - block) // stride + 1
        require(count <= MAX_BLOCKS, f"{count:,} blocks; the limit is {MAX_BLOCKS:,}")
        stop = self.start + (count - 1) * stride + block
        return replace(self, stop=stop, block=block, stride=stride)

    def __getitem__(self, part: slice) -> "Span":
        if self.block:
            raise CaseError.here(f"{self} is strided; take the byte range first, then .strided()")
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
        if self.buffer.storage != other.buffer.storage:
            return False
        ranges = sorted((piece.start, piece.stop) for piece in self.pieces + other.pieces)
        return any(start < stop for (_, stop), (start, _) in pairwise(ranges))

    def __str__(self) -> str:
        whole = self.stop - self.start == self.buffer.size
        text = str(self.buffer) if whole else f"{self.buffer}[{self.start}:{self.stop}]"
        return f"{text}.strided({self.block}, {self.stride})" if self.block else text


class Stream(Content, stored_as="Stream"):
    kind: str  # one of STREAMS, or "graph": a branch of a graph, as one stream captured it
    device: int = 0
    number: int = 0  # 0 for the null and the per-thread stream, of which a device has one each
    fresh: bool = False  # created anew for each trial

    def waits_with(self, other: "Stream") -> bool:
        """Whether one is the null stream, and the other a blocking stream of its device."""
        kinds = sorted((self.kind, other.kind))
        return self.device == other.device and kinds in (
            ["blocking", "null"],
            ["null", "per_thread"],
        )

    def __str__(self) -> str:
        if self.number:
            return f"{'branch' if self.kind == 'graph' else 'stream'}{self.number}"
        return self.kind + (f" of GPU {self.device}" if self.device else "")


class Numbered(Content):
    number: int
    prefix: ClassVar[str]  # of its name

    def __str__(self) -> str:
        return f"{self.prefix}{self.number}"


class Event(Numbered, stored_as="Event"):
    device: int = 0
    release: str = "default"
    ipc: bool = False
    fresh: bool = False  # created anew for each trial
    prefix = "event"


class Request(Numbered, stored_as="Request"):
    flush: str = ""  # how a one-sided request ends: one of FLUSHES
    persistent: bool = False
    at_target: bool = False  # the step's buffer is the window, and the peer makes the call
    prefix = "request"

    @property
    def epoch(self) -> bool:
        """Whether its step opens an epoch, which its wait closes on all ranks together."""
        return self.flush in EPOCHS


class Graph(Numbered, stored_as="Graph"):
    device: int = 0
    prefix = "graph"


class Descriptor(Numbered, stored_as="Descriptor"):
    """A matrix product's descriptor, which holds a bias pointer."""

    prefix = "desc"


class Handle(Numbered, stored_as="Handle"):
    """A BLASLt handle and its workspace."""

    device: int = 0
    prefix = "handle"


class Module(Numbered, stored_as="Module"):
    """A code object with one kernel. Every image is loaded from the same host address."""

    name: int
    body: int
    prefix = "module"

    @property
    def image(self) -> tuple[int, int]:
        return self.name, self.body
