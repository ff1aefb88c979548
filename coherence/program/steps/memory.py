"""Steps that read, write, free and allocate memory."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from coherence.program.calls import Call, Direction, Gpu, Word, kit, runtime
from coherence.program.effects import Effect, Mode, Op, on_gpu, touch
from coherence.program.flows import Copy, End, Fill, Forget
from coherence.program.handles import Buffer, Span, Stream
from coherence.program.steps.base import Movable, Step, Written, written


@dataclass(frozen=True)
class Memset(Movable, stored_as="Memset"):
    dst: Span
    stream: Stream | None = None
    verb, in_threads = "memset", True

    def _effects(self) -> tuple[Effect, ...]:
        op = Op.MEMSET_ASYNC if self.stream else Op.MEMSET
        queue = self.stream or Stream("null", self.dst.buffer.device)
        return (on_gpu(op, queue, touch(self.dst, "write")),)

    def _flow(self) -> Fill:
        return Fill(self.dst, "byte")

    def _call(self) -> Call:
        function = "MemsetAsync" if self.stream else "Memset"
        device = (self.stream or self.dst.buffer).device
        return runtime(function, self.dst, Word.BYTE, self.dst.size, self.stream, device=device)


@dataclass(frozen=True)
class Memcpy(Movable, stored_as="Memcpy"):
    dst: Span
    src: Span
    stream: Stream | None = None
    peer: bool = False
    verb, in_threads = "memcpy", True

    @property
    def _queue(self) -> Stream:
        side = self.dst if self.src.buffer.on_host else self.src
        return self.stream or Stream("null", side.buffer.device)

    def _effects(self) -> tuple[Effect, ...]:
        plain = Op.COPY_ASYNC if self.stream else Op.COPY
        accesses = touch(self.src, "read"), touch(self.dst, "write")
        return (on_gpu(Op.PEER_COPY if self.peer else plain, self._queue, *accesses),)

    def _flow(self) -> Copy:
        return Copy(self.dst, self.src)

    def _call(self) -> Call:
        dst, src = self.dst, self.src
        function = f"Memcpy{'Peer' if self.peer else ''}{'Async' if self.stream else ''}"
        arguments: tuple[object, ...] = dst, src, dst.size, Direction(dst, src)
        if self.peer:
            arguments = dst, Gpu(dst.buffer.device), src, Gpu(src.buffer.device), dst.size
        return runtime(function, *arguments, self.stream, device=self._queue.device)

    def plainer(self) -> Iterator[Step]:
        if self.src.buffer.on_host:
            yield HostRead(self.src)

    @property
    def written(self) -> Written:
        return written("memcpy_peer" if self.peer else "memcpy", self.dst, self.src, self.stream)


@dataclass(frozen=True)
class Kernel(Movable, stored_as="Kernel"):
    stream: Stream
    write: Span | None = None
    read: Span | None = None
    verb, in_threads = "kernel", True

    def _effects(self) -> tuple[Effect, ...]:
        reads = (touch(self.read, "read"),) if self.read else ()
        writes = (touch(self.write, "write"),) if self.write else ()
        return (on_gpu(Op.KERNEL, self.stream, *reads, *writes),)

    def _flow(self) -> Fill | Copy:
        if self.read:
            return Copy(self.write or End("pinned", self.read.size), self.read)
        assert self.write
        return Fill(self.write)

    def _call(self) -> Call:
        flow, device = self._flow(), self.stream.device
        if isinstance(flow, Copy):
            return kit("copy", self.stream, flow.dst, flow.src, device=device)
        return kit("fill", self.stream, flow.dst, device=device)

    def plainer(self) -> Iterator[Step]:
        if self.write and self.read:
            yield replace(self, read=None)
            yield replace(self, write=None)

    def name(self, api: str) -> str:
        return "kernel"

    @property
    def shown(self) -> tuple[object, ...]:
        return self.stream, self.write and f"write={self.write}", self.read and f"read={self.read}"

    @property
    def written(self) -> Written:
        return written("kernel", self.stream, write=self.write, read=self.read)


@dataclass(frozen=True)
class HostWrite(Step, stored_as="HostWrite"):
    dst: Span
    verb, in_threads = "host_write", True

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.dst, "write"),)),)

    def _flow(self) -> Fill:
        return Fill(self.dst)

    def _call(self) -> Call:
        return kit("host_write", self.dst)


@dataclass(frozen=True)
class HostRead(Step, stored_as="HostRead"):
    src: Span
    verb, in_threads = "host_read", True

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.src, "read"),)),)

    def _flow(self) -> Copy:
        return Copy(End("pageable", self.src.size), self.src)

    def _call(self) -> Call:
        return kit("host_read", self.end, self.src)


@dataclass(frozen=True)
class Lifetime(Step):
    buffer: Buffer
    stream: Stream | None = None

    def _effect(self, mode: Mode, plain: Op, on_stream: Op) -> Effect:
        access = touch(self.buffer.whole, mode)
        if self.stream:
            return on_gpu(on_stream, self.stream, access, target=self.buffer)
        return Effect(plain, (access,), target=self.buffer)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.buffer, self.stream


@dataclass(frozen=True)
class Free(Lifetime, stored_as="Free"):
    verb = "free"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect("free", Op.FREE, Op.FREE_ASYNC),)

    def _flow(self) -> None:
        return None

    def _call(self) -> Call:
        return kit("free", self.buffer, self.stream)

    def name(self, api: str) -> str:
        host = "hipHostFree" if api == "hip" else "cudaFreeHost"
        names = {"pinned": host, "noncoherent": host, "pageable": "free"}
        names["registered"] = f"{api}HostUnregister"
        return names.get(self.buffer.memory, f"{api}Free{'Async' if self.stream else ''}")

    @property
    def written(self) -> Written:
        return written("free", self.buffer, self.stream)


@dataclass(frozen=True)
class Reuse(Lifetime, stored_as="Reuse"):
    verb = "reuse"

    def _effects(self) -> tuple[Effect, ...]:
        return (self._effect("allocate", Op.ALLOCATE, Op.ALLOCATE_ASYNC),)

    def _flow(self) -> Forget:
        return Forget(self.buffer.whole)

    def _call(self) -> Call:
        return kit("allocate", self.buffer, self.stream)

    def name(self, api: str) -> str:
        return f"{api}MallocAsync" if self.stream else "allocate"

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} at the address of {self.buffer.reuses}"

    @property
    def written(self) -> Written:
        return written("reuse", self.buffer.reuses, self.stream, makes=self.buffer)
