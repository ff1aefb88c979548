"""Tracks MPI's open requests and its windows."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from coherence.audit.replay import ranges
from coherence.audit.replay.accesses import ExactAccess, Operation
from coherence.audit.replay.memory import Region
from coherence.audit.replay.ranges import Ranges
from coherence.audit.trace.records import Expose, Flush, Message
from coherence.program.handles import Request


@dataclass(eq=False, slots=True)
class OpenRequest:
    request: Request
    record: Message
    operation: Operation


class Requests:
    def __init__(self) -> None:
        self.persistent: dict[int, Message] = {}
        # MPI returns one shared handle for all requests that complete immediately.
        self._by_handle: dict[int, set[OpenRequest]] = defaultdict(set)
        self._by_window: dict[int, set[OpenRequest]] = defaultdict(set)
        self._exposed: dict[int, set[Ranges]] = defaultdict(set)  # by window; 0 for no window
        self._reusable: list[Request] = []
        self._created = 0

    def post(self, record: Message, operation: Operation) -> Request:
        self._created += not self._reusable
        request = self._reusable.pop() if self._reusable else Request(self._created)
        opened = OpenRequest(request, record, operation)
        if record.request:
            self._by_handle[record.request].add(opened)
        if record.window:
            self._by_window[record.window].add(opened)
        return opened.request

    def complete(self, handle: int) -> list[Request]:
        return [self._close(it) for it in self._by_handle.pop(handle, ())]

    def abandon(self, handle: int) -> None:
        """The data of a receive whose request was freed can still arrive at any time."""
        self.persistent.pop(handle, None)
        self._exposed[0].update(_written(self._by_handle.get(handle, ())))

    def flush(self, record: Flush) -> list[Request]:
        if record.freed:
            self._exposed.pop(record.window, None)
        started = list(self._by_window.get(record.window, ()))
        return [self._close(it) for it in started if record.target in (None, it.record.target)]

    def expose(self, record: Expose) -> None:
        self._exposed[record.window].add(ranges.of((record.start, record.start + record.size)))

    def freed(self, region: Region) -> None:
        self._exposed[0] -= {it for it in self._exposed[0] if ranges.intersect(it, region.bounds)}

    def externally_writable(self) -> Ranges:
        """The bytes that a network card or a peer may write with no MPI call in progress."""
        every = chain(*self._by_handle.values(), *self._by_window.values())
        return ranges.union([*_written(every), *chain(*self._exposed.values())])

    def _close(self, opened: OpenRequest) -> Request:
        handle, window = opened.record.request, opened.record.window
        for table, key in ((self._by_handle, handle), (self._by_window, window)):
            if key in table:
                table[key].discard(opened)
                if not table[key]:
                    del table[key]
        self._reusable.append(opened.request)
        return opened.request


def _written(requests: Iterable[OpenRequest]) -> set[Ranges]:
    accesses = (access for it in requests for access, _ in it.operation.accesses)
    return {it.bytes for it in accesses if isinstance(it, ExactAccess) and it.mode == "write"}
