"""What one call does to memory, in the engine's terms and in a finding's."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from coherence.audit.findings import Action, Doubt, Queue
from coherence.audit.replay.memory import Region
from coherence.audit.replay.ranges import Ranges
from coherence.program import Buffer, Stream
from coherence.program.effects import Access, Effect, Mode, Op


class Created(Queue, frozen=True):
    site: int = 0


class Doer(NamedTuple):
    """A call, with its site's number."""

    site: int
    action: Action
    blocking: bool = True
    queue: Created | None = None
    kernel: int = 0
    other_memory: str | None = None
    graph: int = 0  # the site of the launch, for a graph's node


@dataclass(eq=False, slots=True)
class Touch:
    doer: Doer
    region: Region
    bytes: Ranges
    mode: Mode
    kind: str  # of memory; the region's, unless only the call tells it
    doubts: tuple[Doubt, ...] = ()
    slack: int = 0  # a shorter run may not have been written at all
    guessed: bool = False  # from a pointer alone, where samples could have shown more
    explained: bool = False  # that pointer leads to bytes which the kernel was seen to write
    flag: bool = False  # a kernel writes one word alone here
    disproved: Callable[[Ranges], bool] | None = None  # by later samples


class Step(NamedTuple):
    effect: Effect
    touches: tuple[tuple[Touch, int], ...] = ()  # each with the index of its access


def step(
    op: Op, touches: Sequence[Touch], stream: Stream | None = None, also: Sequence[Access] = ()
) -> Step:
    """The engine needs one access for each kind of memory and mode, and no byte range."""
    each = [access(touch.kind, touch.mode) for touch in touches]
    accesses = tuple(dict.fromkeys([*each, *also]))
    effect = Effect(op, accesses, stream, stream.device if stream else None)
    return Step(effect, tuple(zip(touches, map(accesses.index, each), strict=True)))


@cache
def access(kind: str, mode: Mode) -> Access:
    return Access(Buffer(0, kind, 1), 0, 1, mode)
