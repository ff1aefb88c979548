"""Steps that read, write, free and allocate memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from coherence.program import effects
from coherence.program.calls import Call, Direction, Gpu, Word, kit, runtime
from coherence.program.effects import Effect, Mode, Op, touch, touches
from coherence.program.flows import Copy, End, Fill, Forget
from coherence.program.handles import Buffer, Span, Stream
from coherence.program.steps.base import Movable, Step, Written, written


class Memset(Movable, stored_as="Memset"):
    dst: Span
    stream: Stream | None = None
    value: int | None = None
    verb, in_threads = "memset", True

    def _effects(self) -> tuple[Effect, ...]:
        queue = self.stream or Stream("null", self.dst.buffer.device)
        return (effects.memset(queue, *touches(self.dst, "write"), blocking=not self.stream),)

    def _flow(self) -> Fill:
        return Fill(self.dst, "byte", self.value)

    def _call(self) -> Call:
        dst, byte = self.dst, Word.BYTE if self.value is None else self.value
        function = f"Memset{'2D' if dst.block else ''}{'Async' if self.stream else ''}"
        arguments = (dst.stride, byte, dst.block, dst.count) if dst.block else (byte, dst.size)
        device = (self.stream or dst.buffer).device
        return runtime(function, dst, *arguments, self.stream, device=device)

    def plainer(self) -> Iterator[Step]:
        yield replace(self, value=None)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.dst, None if self.value is None else f"value={self.value}", self.stream


class Memcpy(Movable, stored_as="Memcpy"):
    dst: Span
    src: Span
    stream: Stream | None = None
    peer: bool = False
    pull: bool = False  # a blocking copy for which the destination's GPU is current
    verb, in_threads = "memcpy", True

    @property
    def _queue(self) -> Stream:
        side = self.dst if self.pull or self.src.buffer.on_host else self.src
        return self.stream or Stream("null", side.buffer.device)

    def _effects(self) -> tuple[Effect, ...]:
        accesses = *touches(self.src, "read"), *touches(self.dst, "write")
        form = {"blocking": not self.stream, "strided": bool(self.dst.block or self.src.block)}
        effect = effects.copy(self._queue, *accesses, peer=self.peer, **form)
        if self.peer and not self.stream:  # its target is the GPU that is not current
            effect = effect._replace(target=(self.src if self.pull else self.dst).buffer.device)
        return (effect,)

    def _flow(self) -> Copy:
        return Copy(self.dst, self.src)

    def _call(self) -> Call:
        dst, src = self.dst, self.src
        form, width = "", dst.block or src.block
        arguments: tuple[object, ...] = dst, src, dst.size, Direction(dst, src)
        if self.peer:
            form = "Peer"
            arguments = dst, Gpu(dst.buffer.device), src, Gpu(src.buffer.device), dst.size
        elif width:
            form, sides = "2D", (dst, dst.stride or width, src, src.stride or width)
            arguments = *sides, width, dst.size // width, Direction(dst, src)
        function = f"Memcpy{form}{'Async' if self.stream else ''}"
        return runtime(function, *arguments, self.stream, device=self._queue.device)

    def on(self, stream: Stream) -> Step:
        return replace(self, stream=stream, pull=False)

    def plainer(self) -> Iterator[Step]:
        if self.src.buffer.on_host and not self.src.block:
            yield HostRead(self.src)

    @property
    def written(self) -> Written:
        method = "memcpy_peer" if self.peer else "memcpy"
        return written(method, self.dst, self.src, self.stream, pull=self.pull)

    def describe(self, api: str) -> str:
        return super().describe(api) + (f" on GPU {self._queue.device}" if self.pull else "")


class HostWrite(Step, stored_as="HostWrite"):
    dst: Span
    verb, in_threads = "host_write", True

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.dst, "write"),)),)

    def _flow(self) -> Fill:
        return Fill(self.dst)

    def _call(self) -> Call:
        return kit("host_write", self.dst)


class HostRead(Step, stored_as="HostRead"):
    src: Span
    verb, in_threads = "host_read", True

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.HOST, (touch(self.src, "read"),)),)

    def _flow(self) -> Copy:
        return Copy(End("pageable", self.src.size), self.src)

    def _call(self) -> Call:
        return kit("host_read", self.end, self.src)


class Lifetime(Step):
    buffer: Buffer
    stream: Stream | None = None
    mode: ClassVar[Mode]

    def _effects(self) -> tuple[Effect, ...]:
        access = touch(self.buffer.whole, self.mode)
        return (effects.lifetime(self.mode, self.buffer, self.stream, access),)


class Free(Lifetime, stored_as="Free"):
    verb, mode = "free", "free"

    def _call(self) -> Call:
        return kit("free", self.buffer, self.stream)

    def name(self, api: str) -> str:
        host = "hipHostFree" if api == "hip" else "cudaFreeHost"
        names = {"pinned": host, "noncoherent": host, "pageable": "free"}
        names["registered"] = f"{api}HostUnregister"
        return names.get(self.buffer.memory, f"{api}Free{'Async' if self.stream else ''}")


class Reuse(Lifetime, stored_as="Reuse"):
    verb, mode = "reuse", "allocate"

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
