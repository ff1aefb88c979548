"""One random program: accesses to a few small buffers, with likely waits between them."""

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import accumulate
from random import Random
from typing import TypeVar

from coherence.program import Event, Listing, Program, Span, Stream
from coherence.program.handles import WORD, Request
from coherence.program.memory import DEVICE_MEMORY

T = TypeVar("T")
# Ways to add a step, with their weights. Each gives False if it cannot use the two spans.
Kinds = dict[Callable[[Span, Span], bool], float]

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


class Drawing:
    """With `rare`, it also draws what only some machines can run."""

    def __init__(self, dice: Dice, exclude: Sequence[str], mpi: bool, rare: bool) -> None:
        self.dice, self.mpi, self.p = dice, mpi, Program()
        self.amd = rare and dice.chance(0.6)
        self.host_access = rare and dice.chance(0.5)
        self.devices = [0, 1] if rare and dice.chance(0.4) else [0]
        kinds = COMMON_MEMORY | (RARE_MEMORY if self.amd else {})
        everything = COMMON_MEMORY | RARE_MEMORY
        self.kinds = _without(kinds, exclude) or _without(everything, exclude)
        self.quarter = dice.weighted(ODD_QUARTERS if dice.chance(0.12) else QUARTERS)
        self.buffers: list[Span] = []
        for _ in range(dice.pick((1, 2, 2, 2, 3))):
            self.buffers.append(self._buffer())
        self.streams = [self._new_stream() for _ in range(dice.pick((1, 2, 2, 3, 3)))]
        self.events: list[Event] = []
        self.requests: list[Request] = []
        self.freed: list[Span] = []
        self.last = self.streams[0]  # where the latest work went
        self.next: Stream | None = None  # has waited for an event, so should get the next work

    def program(self, accesses: int, care: float) -> Listing:
        """`care` is the chance of a wait after each access."""
        for left in reversed(range(accesses)):
            while not self._access():
                pass
            if left and self.dice.chance(care):
                self._wait()
        while self.requests:
            self._complete(self.requests[0])
        return self.p.build()

    def _buffer(self) -> Span:
        memory = self.dice.weighted(self.kinds)
        if self.buffers and self.buffers[0].buffer.on_host != (memory in DEVICE_MEMORY):
            memory = self.dice.weighted(self.kinds)  # favours copies between host and device
        device = self.dice.pick(self.devices) if memory in DEVICE_MEMORY else 0
        return self._allocated(memory, device)

    def _allocated(self, memory: str, device: int) -> Span:
        return self.p.alloc(memory, 4 * self.quarter, device)

    def _new_stream(self) -> Stream:
        return self.p.stream(self.dice.weighted(STREAMS), self.dice.pick(self.devices))

    def _stream(self, device: int | None = None) -> Stream:
        stream, self.next = self.next or self.dice.pick(self.streams), None
        self.last = (
            stream if device in (None, stream.device) else self.p.stream("null", device or 0)
        )
        return self.last

    def _spans(self) -> list[Span]:
        """Two of one size, mostly in different buffers."""
        dice, quarters = self.dice, self.dice.pick((1, 2, 2, 3, 4, 4, 4))
        first = dice.pick(self.buffers)
        others = [each for each in self.buffers if each is not first or dice.chance(0.3)]
        spans = []
        for whole in (first, dice.pick(others or [first])):
            start = dice.pick(range(5 - quarters)) * self.quarter
            spans.append(Span(whole.buffer, start, start + quarters * self.quarter))
        return spans

    def _access(self) -> bool:
        """Tries to add a step."""
        self.buffers = self.buffers or [self._reused()]
        return self.dice.weighted(self._kinds())(*self._spans())

    def _kinds(self) -> Kinds:
        return {
            self._memset: 3,
            self._memcpy: 6,
            self._fill: 3,
            self._kernel_read: 1.5,
            self._kernel_copy: 2,
            self._on_host: 4,
            self._free: 3,
            self._reuse: 20 if self.freed else 0,
            self._message: 6 if self.mpi else 0,
            self._collective: 4 if self.mpi else 0,
        }

    def _memset(self, dst: Span, _: Span, value: int | None = None) -> bool:
        if pageable(dst):
            return False
        if self.next or self.dice.chance(0.5):
            self.p.memset(dst, self._stream(dst.buffer.device), value)
        else:
            self.p.memset(dst, value=value)
            self.last = self.p.stream("null", dst.buffer.device)
        return True

    def _memcpy(self, dst: Span, src: Span) -> bool:
        if dst.overlaps(src):
            return False
        across = dst.buffer.device != src.buffer.device
        across &= not dst.buffer.on_host and not src.buffer.on_host
        across &= not dst.block and not src.block
        copy = self.p.memcpy_peer if across and self.dice.chance(0.5) else self.p.memcpy
        if self.next or self.dice.chance(0.5):
            copy(dst, src, self._stream())
        else:
            copy(dst, src)
            self.last = self.p.stream("null", src.buffer.device)
        return True

    def _fill(self, dst: Span, _: Span) -> bool:
        return self._kernel(dst, None)

    def _kernel_read(self, src: Span, _: Span) -> bool:
        return self._kernel(None, src)

    def _kernel_copy(self, dst: Span, src: Span) -> bool:
        return not dst.overlaps(src) and self._kernel(dst, src)

    def _kernel(self, write: Span | None, read: Span | None) -> bool:
        if any(span and pageable(span) for span in (write, read)):
            return False
        self.p.kernel(self._stream(), write, read)
        return True

    def _in_reach(self, span: Span) -> bool:
        """Of the CPU."""
        return span.buffer.on_host or self.host_access

    def _on_host(self, span: Span, _: Span) -> bool:
        if not self._in_reach(span):
            return False
        self.dice.pick((self.p.host_read, self.p.host_read, self.p.host_write))(span)
        return True

    def _free(self, span: Span, _: Span) -> bool:
        whole = span.buffer.whole
        if span.buffer.memory == "pool":
            self.p.free(whole, self._stream(span.buffer.device))
            self.freed.append(whole)
            if self.dice.chance(0.7):
                self._reuse()
        elif len(self.buffers) > 1 and self.dice.chance(0.25):
            self.p.free(whole)
        else:
            return False
        self.buffers.remove(whole)
        return True

    def _reuse(self, *_: Span) -> bool:
        self.buffers.append(self._reused())
        return True

    def _reused(self) -> Span:
        freed = self.freed.pop()
        return self.p.reuse(freed, self._stream(freed.buffer.device))

    def _message(self, span: Span, _: Span) -> bool:
        p = self.p
        posts: list[Callable[..., Request | None]]
        posts = [p.send, p.send, p.recv, p.recv, p.isend, p.irecv, p.irecv]
        post = self.dice.pick(posts)
        peer = self.dice.weighted(self.kinds) if self.dice.chance(0.2) else None
        if request := post(span, peer_memory=peer):
            self.requests.append(request)
        return True

    def _collective(self, send: Span, recv: Span) -> bool:
        p = self.p
        if send.overlaps(recv) or self.dice.chance(0.1):
            if self.dice.chance(0.6):
                return False
            p.bcast(send)
        elif self.quarter % WORD:
            p.sendrecv(send, recv)
        else:
            self.dice.pick((p.sendrecv, p.reduce, p.allreduce, p.alltoall))(send, recv)
        return True

    def _wait(self) -> None:
        """Mostly for the latest work, but now and then for the wrong thing."""
        p, dice = self.p, self.dice
        if self.requests and dice.chance(0.8):
            self._complete(dice.pick(self.requests))
            return
        stream = self.last
        if dice.chance(0.2):
            stream = dice.pick([*self.streams, p.stream("null", stream.device)])
        way = dice.weighted({"stream": 4, "device": 1, "event": 3, "other stream": 4})
        wait = dice.pick((p.sync, p.sync, p.poll))
        if way == "stream":
            wait(stream)
        elif way == "device":
            p.sync_device(stream.device)
        elif way == "event":
            wait(self._event(stream))
        else:
            self.next = dice.pick([other for other in self.streams if other != stream] or [stream])
            p.wait_event(self.next, self._event(stream))

    def _complete(self, request: Request) -> None:
        self.requests.remove(request)
        self.p.wait(request)

    def _event(self, stream: Stream) -> Event:
        if self.events and self.dice.chance(0.15):
            return self.dice.pick(self.events)
        release = self.dice.pick(("system", "system", "device", "none")) if self.amd else "default"
        self.events.append(self.p.record(stream, release=release))
        return self.events[-1]


def _without(kinds: Mapping[str, int], exclude: Sequence[str]) -> dict[str, int]:
    return {kind: weight for kind, weight in kinds.items() if kind not in exclude}


def pageable(span: Span) -> bool:
    """A GPU that touches such memory faults, on most machines."""
    return span.buffer.memory == "pageable"
