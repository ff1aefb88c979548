"""What all kinds of step share."""

from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar, Literal, NamedTuple

from coherence.program.handles import (
    Buffer,
    Descriptor,
    Handle,
    Module,
    Span,
    Stream,
)

Place = Buffer | Descriptor | Handle | Module
Mode = Literal["read", "write", "free", "allocate"]


class Access(NamedTuple):
    place: Place
    start: int
    stop: int
    mode: Mode


def touch(what: Span | Descriptor | Handle | Module, mode: Mode) -> Access:
    if isinstance(what, Span):
        return Access(what.buffer.storage, what.start, what.stop, mode)
    return Access(what, 0, 1, mode)


def call(name: str, *arguments: object) -> str:
    return f"{name}({', '.join(str(each) for each in arguments if each is not None)})"


@dataclass(frozen=True)
class Step:
    _: KW_ONLY
    thread: int = 0
    where: str = field(default="", compare=False, repr=False)
    key: int = field(default=-1, compare=False, repr=False)  # finds the step again in a twin

    verb: ClassVar[str]
    uses_mpi: ClassVar[bool] = False

    @property
    def accesses(self) -> tuple[Access, ...]:
        return ()

    @property
    def queue(self) -> Stream | None:
        """The stream that the step's work goes into."""
        return None

    @property
    def end(self) -> tuple[str, int] | None:
        """The memory kind and size of the kit's own buffer, if the step needs one."""
        return None

    def name(self, api: str) -> str:
        """The call as its user knows it; `api` is "hip" or "cuda"."""
        raise NotImplementedError

    @property
    def arguments(self) -> tuple[object, ...]:
        return ()

    def describe(self, api: str) -> str:
        prefix = f"thread {self.thread}: " if self.thread else ""
        return prefix + call(self.name(api), *self.arguments)


@dataclass(frozen=True)
class OnStream(Step):
    stream: Stream

    @property
    def queue(self) -> Stream:
        return self.stream


@dataclass(frozen=True)
class Reads(Step):
    src: Span

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.src, "read"),)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.src,)


@dataclass(frozen=True)
class Writes(Step):
    dst: Span

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.dst, "write"),)

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.dst,)
