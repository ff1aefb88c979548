"""MPI's open requests and windows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import Region
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.touches import Exact, Step
from coherence.audit.trace.records import Expose, Flush, Message
from coherence.program.handles import Request


@dataclass(eq=False, slots=True)
class Open:
    request: Request
    call: Message
    step: Step


class Requests:
    def __init__(self) -> None:
        self.persistent: dict[int, Message] = {}
        # MPI gives one handle to all requests that were done at once.
        self._by_handle: dict[int, set[Open]] = defaultdict(set)
        self._by_window: dict[int, set[Open]] = defaultdict(set)
        self._exposed: dict[int, set[Ranges]] = defaultdict(set)  # by window, or else 0
        self._idle: list[Request] = []
        self._made = 0

    def post(self, call: Message, step: Step) -> Request:
        self._made += not self._idle
        it = Open(self._idle.pop() if self._idle else Request(self._made), call, step)
        if call.request:
            self._by_handle[call.request].add(it)
        if call.window:
            self._by_window[call.window].add(it)
        return it.request

    def complete(self, handle: int) -> list[Request]:
        return [self._close(it) for it in self._by_handle.pop(handle, ())]

    def abandon(self, handle: int) -> None:
        """A receive whose request is freed can still arrive at any time."""
        self.persistent.pop(handle, None)
        self._exposed[0].update(_written(self._by_handle.get(handle, ())))

    def flush(self, call: Flush) -> list[Request]:
        if call.freed:
            self._exposed.pop(call.window, None)
        started = list(self._by_window.get(call.window, ()))
        return [self._close(it) for it in started if call.target in (None, it.call.target)]

    def expose(self, call: Expose) -> None:
        self._exposed[call.window].add(ranges.of((call.start, call.start + call.size)))

    def freed(self, region: Region) -> None:
        self._exposed[0] = {it for it in self._exposed[0] if not ranges.both(it, region.bounds)}

    def open_to_others(self) -> Ranges:
        """A network card can fill a receive's buffer with no MPI call in progress."""
        every = chain(*self._by_handle.values(), *self._by_window.values())
        return ranges.union([*_written(every), *chain(*self._exposed.values())])

    def _close(self, it: Open) -> Request:
        for table, key in ((self._by_handle, it.call.request), (self._by_window, it.call.window)):
            if key in table:
                table[key].discard(it)
                if not table[key]:
                    del table[key]
        self._idle.append(it.request)
        return it.request


def _written(requests: Iterable[Open]) -> set[Ranges]:
    touches = (touch for it in requests for touch, _ in it.step.touches)
    return {it.bytes for it in touches if isinstance(it, Exact) and it.mode == "write"}
