"""Steps that read, write, free and allocate memory."""

from dataclasses import dataclass

from coherence.program.handles import (
    Buffer,
    Span,
    Stream,
)
from coherence.program.steps.base import Access, OnStream, Reads, Step, Writes, touch


@dataclass(frozen=True)
class Memset(Step):
    dst: Span
    stream: Stream | None = None
    verb = "memset"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.dst, "write"),)

    @property
    def queue(self) -> Stream:
        return self.stream or Stream("null", self.dst.buffer.device)

    def name(self, api: str) -> str:
        return f"{api}Memset{'Async' if self.stream else ''}"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.dst, self.stream


@dataclass(frozen=True)
class Memcpy(Step):
    dst: Span
    src: Span
    stream: Stream | None = None
    peer: bool = False
    verb = "memcpy"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return touch(self.src, "read"), touch(self.dst, "write")

    @property
    def queue(self) -> Stream:
        side = self.dst if self.src.buffer.on_host else self.src
        return self.stream or Stream("null", side.buffer.device)

    def name(self, api: str) -> str:
        return f"{api}Memcpy{'Peer' if self.peer else ''}{'Async' if self.stream else ''}"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.dst, self.src, self.stream


@dataclass(frozen=True)
class Kernel(OnStream):
    write: Span | None = None
    read: Span | None = None
    verb = "kernel"

    @property
    def accesses(self) -> tuple[Access, ...]:
        reads = (touch(self.read, "read"),) if self.read else ()
        return reads + ((touch(self.write, "write"),) if self.write else ())

    @property
    def end(self) -> tuple[str, int] | None:
        return ("pinned", self.read.size) if self.read and not self.write else None

    def name(self, api: str) -> str:
        return "kernel"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.stream, self.write and f"write={self.write}", self.read and f"read={self.read}"


@dataclass(frozen=True)
class HostWrite(Writes):
    verb = "host_write"

    def name(self, api: str) -> str:
        return "host_write"


@dataclass(frozen=True)
class HostRead(Reads):
    verb = "host_read"

    @property
    def end(self) -> tuple[str, int]:
        return "pageable", self.src.size

    def name(self, api: str) -> str:
        return "host_read"


@dataclass(frozen=True)
class Lifetime(Step):
    buffer: Buffer
    stream: Stream | None = None

    @property
    def queue(self) -> Stream | None:
        return self.stream

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.buffer, self.stream


@dataclass(frozen=True)
class Free(Lifetime):
    verb = "free"

    @property
    def unmaps(self) -> bool:
        """A pool keeps its memory mapped; a late access to any other kind can fault."""
        return self.buffer.memory != "pool"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.buffer.whole, "free"),)

    def name(self, api: str) -> str:
        host = "hipHostFree" if api == "hip" else "cudaFreeHost"
        names = {"pinned": host, "noncoherent": host, "pageable": "free"}
        names["registered"] = f"{api}HostUnregister"
        return names.get(self.buffer.memory, f"{api}Free{'Async' if self.stream else ''}")


@dataclass(frozen=True)
class Reuse(Lifetime):
    verb = "reuse"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.buffer.whole, "allocate"),)

    def name(self, api: str) -> str:
        return f"{api}MallocAsync" if self.stream else "allocate"

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} at the address of {self.buffer.reuses}"
