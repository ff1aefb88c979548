"""A traced call's memory accesses, and the effect that the engine gets for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

from coherence.audit.findings import Action, Doubt, StreamId
from coherence.audit.replay.memory import MAX_ADDRESS, Region
from coherence.audit.replay.ranges import Ranges, within
from coherence.audit.replay.samples import SampledWrites, WriteHistory
from coherence.oracle.agents import Use
from coherence.program.effects import Access, Effect, Mode


class CreatedStream(StreamId, frozen=True):
    site: int = 0


class Call(NamedTuple):
    """One call of the application's. `site` is the number of its call stack in the trace."""

    site: int
    action: Action
    blocking: bool = True
    stream: CreatedStream | None = None
    kernel: int = 0
    other_memory: str | None = None
    graph: int = 0  # for a graph's node: the site of the graph's launch
    host_function: int = 0  # for a call in a host function: the site of that function's launch
    directive: bool = False
    can_delay: bool = True  # False if its runtime does the work within the call

    @property
    def in_stream(self) -> bool:
        """Whether it runs in a stream, where a delay can hold it back."""
        in_one = self.stream is not None and self.can_delay
        return in_one and self.action not in ("allocate", "free")


@dataclass(eq=False, slots=True)
class ExactAccess:
    """An access whose bytes follow from the call's arguments. It lies in one allocation."""

    call: Call
    region: Region
    bytes: Ranges
    mode: Mode
    kind: str  # the kind of memory; the call supplies it if the allocation was not seen
    doubts: tuple[Doubt, ...] = ()
    variable: str = ""  # as a directive names it
    temporary: bool = False  # if so, it is a real variable only if MPI uses it

    @property
    def regions(self) -> tuple[Region]:
        return (self.region,)


@dataclass(eq=False, slots=True)
class KernelAccess:
    """All allocations of one kind of memory that a launch may read or write."""

    call: Call
    regions: frozenset[Region]
    kind: str
    pointers: tuple[int, ...]
    writes: WriteHistory
    sample: SampledWrites | None = None  # set if this launch itself was sampled
    reaches_all: bool = False  # no argument points to a known allocation
    attributed: Ranges = (0, MAX_ADDRESS)  # this kernel's part of a whole graph's sample
    mode: ClassVar[Mode] = "write"

    def points_into(self, some: Ranges) -> bool:
        return any(within(some, it, it + 1) for it in self.pointers)


MemoryAccess = ExactAccess | KernelAccess
TimedAccess = tuple[MemoryAccess, Use]  # an access, with the engine's record of when it happens


def moved(access: MemoryAccess, region: Region) -> MemoryAccess | None:
    """What an unfinished access does to a variable that has become an allocation since."""
    if isinstance(access, ExactAccess):
        part = within(access.bytes, *region.bounds)
        return replace(access, region=region, bytes=part) if part else None
    reaches = access.reaches_all or access.points_into(region.bounds)
    return replace(access, regions=frozenset([region])) if reaches else None


class Operation(NamedTuple):
    effect: Effect
    accesses: tuple[tuple[MemoryAccess, int], ...] = ()  # each with its index in effect.accesses


def operation(effect: Effect, accesses: Sequence[MemoryAccess]) -> Operation:
    """Adds one access to the effect for each kind of memory and mode. The engine needs no more."""
    accesses = [it for it in accesses if not (type(it) is ExactAccess and it.region.private)]
    each = [Access.somewhere(access.kind, access.mode) for access in accesses]
    merged = tuple(dict.fromkeys([*each, *effect.accesses]))
    indexed = tuple(zip(accesses, map(merged.index, each), strict=True))
    return Operation(effect._replace(accesses=merged), indexed)
