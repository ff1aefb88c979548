"""A random program while it is being drawn: its buffers, ranges, streams and events."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate
from random import Random
from typing import TypeVar

from coherence.program import Event, Program, Span, Stream
from coherence.program.handles import WORD, Graph, Request
from coherence.program.memory import DEVICE_MEMORY

T = TypeVar("T")

# Weights. Managed memory is absent: a race on it can take a node down.
COMMON_MEMORY = {"device": 8, "pinned": 5, "registered": 2, "pageable": 3, "pool": 3}
RARE_MEMORY = {"fine": 5, "uncached": 2, "noncoherent": 5}
STREAMS = {"null": 3, "blocking": 4, "nonblocking": 5, "per_thread": 2}
# Bytes in a quarter of a buffer; the last two pass MPI's eager limit and the copy engines' floor.
QUARTERS = {4: 2, 16: 6, 256: 4, 1024: 4, 16384: 2, 262144: 0.3}
ODD_QUARTERS = {1: 1, 7: 2, 33: 2, 1023: 1, 4099: 1}


class Dice:
    """Uses `Random.random` alone, the one method that Python keeps the same in all versions."""

    def __init__(self, seed: str) -> None:
        self._random = Random(seed).random

    def chance(self, share: float) -> bool:
        return self._random() < share

    def pick(self, choices: Sequence[T]) -> T:
        return choices[int(self._random() * len(choices))]

    def weighted(self, weights: Mapping[T, float]) -> T:
        ends = _running_totals(*weights.values())
        return list(weights)[bisect_right(ends, self.pick(range(ends[-1])))]


@cache
def _running_totals(*weights: float) -> list[int]:
    """In tenths."""
    return list(accumulate(round(weight * 10) for weight in weights))


class Draft:
    """With `rare`, it also draws what only some machines can run.

    A program with RCCL has one such call and no MPI, since the two can wait for each other.
    """

    def __init__(self, dice: Dice, exclude: Sequence[str], mpi: bool, rare: bool) -> None:
        self.dice, self.p = dice, Program()
        self.keep = mpi or dice.chance(0.4)  # an MPI may remember pages that a pool gives back
        self.ragged = dice.chance(0.2)
        self.amd = rare and dice.chance(0.6)
        self.host_access = rare and dice.chance(0.5)
        self.devices = [0, 1] if rare and dice.chance(0.4) else [0]
        self.p.peer_access(mpi or not self.devices[1:] or dice.chance(0.6))
        kinds = COMMON_MEMORY | (RARE_MEMORY if self.amd else {})
        everything = COMMON_MEMORY | RARE_MEMORY
        self.kinds = _without(kinds, exclude) or _without(everything, exclude)
        self.quarter = dice.weighted(ODD_QUARTERS if dice.chance(0.12) else QUARTERS)
        self.buffers: list[Span] = []
        for _ in range(dice.pick((1, 2, 2, 2, 3))):
            self.buffers.append(self._buffer())
        self.streams = [self._new_stream() for _ in range(dice.pick((1, 2, 2, 3, 3)))]
        self.words = not self.ragged and not self.quarter % WORD
        self.rccl = mpi and dice.chance(0.25)
        self.mpi = mpi and not self.rccl
        self.graphs: list[Graph] = []
        self.persistent: list[Request] = []
        self.events: list[Event] = []
        self.requests: list[Request] = []
        self.freed: list[Span] = []
        self.last = self.streams[0]  # where the latest work went
        self.next: Stream | None = None  # has waited for an event, so should get the next work

    def _buffer(self) -> Span:
        memory = self.dice.weighted(self.kinds)
        if self.buffers and self.buffers[0].buffer.on_host != (memory in DEVICE_MEMORY):
            memory = self.dice.weighted(self.kinds)  # favours copies between host and device
        device = self.dice.pick(self.devices) if memory in DEVICE_MEMORY else 0
        return self.p.alloc(memory, 4 * self.quarter, device, keep=self.keep or memory != "pool")

    def _new_stream(self) -> Stream:
        kind = self.dice.weighted(STREAMS)
        fresh = kind in ("blocking", "nonblocking") and self.dice.chance(0.15)
        return self.p.stream(kind, self.dice.pick(self.devices), fresh=fresh)

    def _stream(self, device: int | None = None) -> Stream:
        stream, self.next = self.next or self.dice.pick(self.streams), None
        self.last = (
            stream if device in (None, stream.device) else self.p.stream("null", device or 0)
        )
        return self.last

    def _nonblocking(self, device: int) -> Stream:
        own = [s for s in self.streams if (s.kind, s.device) == ("nonblocking", device)]
        return self.dice.pick(own) if own else self.p.stream("nonblocking", device)

    def _event(self, stream: Stream) -> Event:
        p, dice = self.p, self.dice
        own = [each for each in self.events if each.device == stream.device]
        if own and dice.chance(0.5):
            return p.record(stream, event=dice.pick(own))
        if dice.chance(0.6):
            if self.events and dice.chance(0.15):
                return dice.pick(self.events)
            release = dice.pick(("system", "system", "device", "none")) if self.amd else "default"
            self.events.append(p.record(stream, release=release))
            return self.events[-1]
        # A first record, perhaps of no work at all, which the second must replace.
        again = dice.chance(0.5)
        first = dice.pick([s for s in (stream, *self.streams) if s.device == stream.device])
        self.events.append(p.record(first if again else stream, fresh=dice.chance(0.6)))
        return p.record(stream, event=self.events[-1]) if again else self.events[-1]

    def _spans(self) -> list[Span]:
        """Two ranges of one size, mostly in different buffers."""
        dice, quarters = self.dice, self.dice.pick((1, 2, 2, 3, 4, 4, 4))
        first = dice.pick(self.buffers)
        others = [each for each in self.buffers if each is not first or dice.chance(0.3)]
        spans = []
        for whole in (first, dice.pick(others or [first])):
            start = dice.pick(range(5 - quarters)) * self.quarter
            spans.append(Span(whole.buffer, start, start + quarters * self.quarter))
        if not self.ragged or spans[0].size < 2 * WORD:
            return spans
        cut = self.dice.pick(range(2 * WORD - 1))
        return [span[self.dice.pick(range(cut + 1)) :][: span.size - cut] for span in spans]

    def _strided(self, *spans: Span) -> list[Span]:
        """Ranges of one size, at least one of them strided. Short ones stay as they are."""
        dice, unit, count = self.dice, WORD if self.words else 1, self.dice.pick((2, 2, 3, 4))
        stride = spans[0].size // unit // count * unit
        if stride < 2 * unit:
            return list(spans)
        block = dice.pick((unit, stride // unit // 2 * unit, stride - unit))
        dense = dice.pick(range(2 * len(spans))) if spans[1:] else None
        starts = [dice.pick((0, stride - block)) for _ in spans]
        return [
            span[: count * block]
            if n == dense
            else span[at : count * stride].strided(block, stride)
            for n, (span, at) in enumerate(zip(spans, starts, strict=True))
        ]

    def _in_reach(self, span: Span) -> bool:
        """Whether the CPU can access it."""
        return span.buffer.on_host or self.host_access


def _without(kinds: Mapping[str, int], exclude: Sequence[str]) -> dict[str, int]:
    return {kind: weight for kind, weight in kinds.items() if kind not in exclude}


def pageable(span: Span) -> bool:
    """A GPU that touches such memory faults, on most machines."""
    return span.buffer.memory == "pageable"
