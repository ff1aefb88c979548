"""Describes a conflict without its buffers and events, so that like conflicts compare equal."""

from bisect import bisect_right
from collections.abc import Hashable
from dataclasses import replace

from coherence.oracle.conflicts import Conflict
from coherence.program import Buffer, Event, Listing, Span
from coherence.program.effects import GPU_WAITS, Op
from coherence.program.handles import WORD, Descriptor, Handle, Module, Request
from coherence.program.steps import Step

ORDERING = GPU_WAITS | {Op.RECORD, Op.MPI_WAIT}


class Shapes:
    def __init__(self, listing: Listing) -> None:
        numbers: dict[Hashable, int] = {}
        self._steps = [numbers.setdefault(_of_step(step), len(numbers)) for step in listing.steps]
        self._ordering = [index for index, _ in listing.doing(ORDERING)]

    def loose(self, conflict: Conflict) -> Hashable:
        """The conflict's two calls, and the calls that order them."""
        first, by, steps = conflict.first, conflict.by, self._steps
        low, high = (bisect_right(self._ordering, index) for index in (first, by))
        path = () if conflict.racy else (by, *self._ordering[low:high])
        return steps[first], steps[conflict.second], frozenset(steps[index] for index in path)

    def exact(self, conflict: Conflict) -> Hashable:
        """The same as `loose`, with the offsets."""
        return self.loose(conflict), *(access.start for access in conflict.accesses)


def _of_step(step: Step) -> Hashable:
    parts = (_of_part(part) for name, part in step.parts.items() if name != "thread")
    return step.verb, *parts


def _of_part(part: object) -> object:
    match part:
        case Span(buffer, start):
            return buffer.memory, buffer.device, part.size, start % WORD, part.block, part.stride
        case tuple():
            return tuple(map(_of_part, part))
        case Buffer():
            return _of_part(part.whole)
        case Event() | Request() | Descriptor() | Handle() | Module():
            return replace(part, number=0)
    return part
