"""Code that a stream runs: kernels, and functions on the CPU."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import accumulate
from typing import ClassVar

from coherence.program import effects
from coherence.program.calls import Call, kit
from coherence.program.effects import Access, Effect, touch, touches
from coherence.program.flows import Add, Copy, End, Fill, Part, Several
from coherence.program.handles import WORD, Span, Stream
from coherence.program.steps.base import Movable, Step, Written, written

ATOMICS = ("int", "float", "unsafe_float")


def _launch(stream: Stream, flow: Part) -> Call:
    if isinstance(flow, Copy):
        return kit("copy", stream, flow.dst, flow.src, device=stream.device)
    assert isinstance(flow, Fill)
    return kit("fill", stream, flow.dst, device=stream.device)


class Routine(Movable):
    """Fills `write`, or copies `read` to it, or only reads."""

    stream: Stream
    write: Span | None = None
    read: Span | None = None
    reads_into: ClassVar[str]  # the kind of memory that keeps what it only reads

    @property
    def _accesses(self) -> tuple[Access, ...]:
        return *touches(self.read, "read"), *touches(self.write, "write")

    def _flow(self) -> Fill | Copy:
        if self.read:
            return Copy(self.write or End(self.reads_into, self.read.size), self.read)
        assert self.write
        return Fill(self.write)

    def plainer(self) -> Iterator[Step]:
        if self.write and self.read:
            yield replace(self, read=None)
            yield replace(self, write=None)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.stream, self.write and f"write={self.write}", self.read and f"read={self.read}"


class Kernel(Routine, stored_as="Kernel"):
    verb, in_threads, reads_into = "kernel", True, "pinned"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.kernel(self.stream, *self._accesses),)

    def _call(self) -> Call:
        return _launch(self.stream, self._flow())


class HostFunction(Routine, stored_as="HostFunction"):
    verb, reads_into = "host_function", "pageable"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.host_function(self.stream, *self._accesses),)

    def _call(self) -> Call:
        flow = self._flow()
        work = kit("host_write", flow.dst)
        if isinstance(flow, Copy):
            work = kit("host_read", flow.dst, flow.src)
        return kit("host_function", self.stream, work, device=self.stream.device)


class Stencil(Movable, stored_as="Stencil"):
    """A kernel with several inputs. It keeps a copy of each for the check, and then writes."""

    stream: Stream
    write: Span | None
    inputs: tuple[Span, ...]
    verb, in_threads = "kernel", True

    def _effects(self) -> tuple[Effect, ...]:
        reads = (touch(each, "read") for each in self.inputs)
        return (effects.kernel(self.stream, *reads, *touches(self.write, "write")),)

    def _flow(self) -> Several:
        *starts, size = accumulate((-(-s.size // WORD) * WORD for s in self.inputs), initial=0)
        parts: list[Part] = [
            Copy(End("device", size, self.stream.device, (start, start + src.size)), src)
            for start, src in zip(starts, self.inputs, strict=True)
        ]
        return Several((*parts, Fill(self.write)) if self.write else tuple(parts))

    def _call(self) -> Call:
        return kit("each", *(_launch(self.stream, part) for part in self._flow().parts))

    def plainer(self) -> Iterator[Step]:
        for n in range(len(self.inputs)) if self.inputs[2:] else ():
            yield replace(self, inputs=self.inputs[:n] + self.inputs[n + 1 :])
        sides = [{"read": each} for each in self.inputs]
        for side in [*sides, {"write": self.write}] if self.write else sides:
            yield Kernel(self.stream, **side, thread=self.thread, stack=self.stack, key=self.key)

    @property
    def shown(self) -> tuple[object, ...]:
        inputs = ", ".join(map(str, self.inputs))
        return self.stream, self.write and f"write={self.write}", f"read=[{inputs}]"

    @property
    def written(self) -> Written:
        return written("kernel", self.stream, write=self.write, read=list(self.inputs))


class AtomicAdd(Movable, stored_as="AtomicAdd"):
    stream: Stream
    dst: Span
    kind: str = "int"
    verb = "atomic_add"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.kernel(self.stream, touch(self.dst, "write")),)

    def _flow(self) -> Add:
        return Add(self.dst, as_float=self.kind != "int", unsafe=self.kind == "unsafe_float")

    def _call(self) -> Call:
        kind = ATOMICS.index(self.kind)
        return kit("add", self.stream, self.dst, kind, device=self.stream.device)

    def plainer(self) -> Iterator[Step]:
        yield Kernel(self.stream, self.dst, stack=self.stack, key=self.key)

    def with_care(self, careful: bool) -> Step:
        return replace(self, kind="float" if careful else "unsafe_float")

    def name(self, api: str) -> str:
        return "unsafeAtomicAdd" if (self.kind, api) == ("unsafe_float", "hip") else "atomicAdd"

    @property
    def shown(self) -> tuple[object, ...]:
        return self.stream, f"{'int' if self.kind == 'int' else 'float'}s of {self.dst}"
