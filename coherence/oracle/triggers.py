"""The form of a rule of the contract: when it applies, and what the engine then does."""

from collections.abc import Collection, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from coherence.facts import Grade
from coherence.oracle.clocks import Visibility
from coherence.program import Buffer, Event, Request, Stream
from coherence.program.effects import Effect, Op, Somewhere


class Then(IntEnum):
    # What the call's own work comes after
    PROGRAM_ORDER = auto()
    STREAM_ORDER = auto()
    AFTER_PARTNERS = auto()  # the streams that synchronize implicitly with this one
    AFTER_EVENT = auto()
    AFTER_PEER = auto()  # the null and blocking streams of a blocking peer copy's other GPU
    BEFORE_PEER = auto()  # and the later work of those streams comes after the copy
    AFTER_FREE = auto()  # of the same bytes, and nothing else
    AFTER_FLAG = auto()  # what the host did before it set a running kernel's flag
    IN_LAUNCH = auto()  # a node: after what its launch comes after, and before what follows that
    # What the host knows on return
    AWAITS = auto()  # the stream, event, request or GPU that the call names
    AWAITS_PARTNERS = auto()
    AWAITS_QUEUES = auto()  # OpenACC's, with the streams of their GPU
    DONE = auto()  # its own work, and so all that came before it
    SOURCE_READ = auto()
    EARLIER_DONE = auto()
    # What becomes visible
    RELEASES = auto()
    SEES_EARLIER = auto()  # a host function, of the writes that it comes after
    REPLACES = auto()  # the event's earlier record
    SEEN_FROM_OUTSIDE = auto()  # a released write, by all who do not share the writer's cache
    EXCLUDES = auto()
    OUTLIVES = auto()  # pending work, and the waits for it, go on after a destroy


# All of an effect that a rule can ask about, in the order of the conditions of `When`.
Situation = tuple[Op, str | None, str | None, str | None, str | None, bool, bool, bool]


def situation(effect: Effect) -> Situation:
    op, accesses, order, _, target, fence = effect
    reads = changes = None
    for place, _, _, mode in accesses:
        if isinstance(place, (Buffer, Somewhere)):
            if mode == "read":
                reads = place.memory
            else:
                changes = place.memory
    stream = target.kind if isinstance(target, Stream) else None
    release = target.release if isinstance(target, Event) else None
    captured = isinstance(order, Stream) and order.kind == "graph"
    epoch = isinstance(target, Request) and target.epoch
    return op, reads, changes, stream, release, fence, captured, epoch


class When(NamedTuple):
    """A condition that is None always holds."""

    ops: Collection[Op]
    then: Then
    visibility: Visibility = Visibility.DEVICE  # to which it releases the GPU's earlier writes
    reads: Collection[str] | None = None  # kinds of memory
    changes: Collection[str] | None = None
    streams: Collection[str] | None = None  # the kind of the stream that it waits for
    releases: Collection[str] | None = None  # of its event
    fenced: Collection[bool] | None = None
    captured: Collection[bool] | None = (False,)  # in a graph, only its own rules hold
    epoch: Collection[bool] | None = None  # whether it closes an epoch of one-sided MPI

    def holds(self, now: Situation) -> bool:
        wanted = self.ops, *self[3:]
        return all(each is None or fact in each for fact, each in zip(now, wanted, strict=True))


class Row(NamedTuple):
    name: str
    text: str
    triggers: Sequence[When]
    hip: tuple[Grade, str] | None = None  # with the source
    cuda: tuple[Grade, str] | None = None
