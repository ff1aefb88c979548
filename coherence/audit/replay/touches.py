"""What one call does to memory, in the engine's terms and in a finding's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from coherence.audit.findings import Action, Doubt, Queue
from coherence.audit.replay.memory import TOP, Region
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.samples import Measurement, Writes
from coherence.program.effects import Access, Effect, Mode


class Created(Queue, frozen=True):
    site: int = 0


class Doer(NamedTuple):
    """A call, with its site's number."""

    site: int
    action: Action
    blocking: bool = True
    stream: Created | None = None
    kernel: int = 0
    other_memory: str | None = None
    graph: int = 0  # the site of the launch, for a graph's node
    host_function: int = 0  # the site of its launch, for a call in one

    @property
    def is_work(self) -> bool:
        """A gate in its stream can hold it back."""
        return self.stream is not None and self.action not in ("allocate", "free")


@dataclass(eq=False, slots=True)
class Exact:
    """Bytes of one allocation that the call itself names."""

    doer: Doer
    region: Region
    bytes: Ranges
    mode: Mode
    kind: str  # of memory; the region's, unless only the call tells it
    doubts: tuple[Doubt, ...] = ()

    @property
    def regions(self) -> tuple[Region]:
        return (self.region,)


@dataclass(eq=False, slots=True)
class Reach:
    """The allocations of one kind of memory that a launch may read or write."""

    doer: Doer
    regions: frozenset[Region]
    kind: str
    pointers: tuple[int, ...]
    writes: Writes
    own: Measurement | None = None  # if this very launch was sampled
    anything: bool = False  # it shows no pointer to an allocation
    share: Ranges = (0, TOP)  # a sample is of a whole graph, and this part is this kernel's
    mode: ClassVar[Mode] = "write"


Touch = Exact | Reach


class Step(NamedTuple):
    effect: Effect
    touches: tuple[tuple[Touch, int], ...] = ()  # each with the index of its access


def step(effect: Effect, touches: Sequence[Touch]) -> Step:
    """Adds one access to the effect for each kind of memory and mode. The engine needs no more."""
    each = [Access.somewhere(touch.kind, touch.mode) for touch in touches]
    merged = tuple(dict.fromkeys([*each, *effect.accesses]))
    indexed = tuple(zip(touches, map(merged.index, each), strict=True))
    return Step(effect._replace(accesses=merged), indexed)
