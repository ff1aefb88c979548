"""What all of the node's calls share: handles, streams, memory and the schedule."""

import threading
from itertools import count
from typing import Any

from coherence.gpu.sim import accidents
from coherence.gpu.sim.capture import Capture
from coherence.gpu.sim.memory import ON_HOST, Memory
from coherence.gpu.sim.pool import Pool
from coherence.gpu.sim.schedule import Schedule, Stream, Work
from coherence.gpu.sim.status import INVALID_VALUE, UNCAPTURABLE, Failure


class State:
    schedule_type, memory_type = Schedule, Memory

    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        self.quirks, self.last_rank = quirks, last_rank
        self.schedule, self.memory = self.schedule_type(quirks), self.memory_type(quirks)
        self.pool = Pool()
        self.thread = threading.local()
        self.handles: dict[int, Any] = {}  # streams, events, graphs, modules and functions
        self.numbers = count(16)
        self.implicit: dict[tuple[int, int], Stream] = {}
        self.captures: list[Capture] = []  # those under way
        self.peers: set[tuple[int, int]] = set()
        self.faulted = False
        self.accident, self.accident_size = accidents.planned()

    @property
    def device(self) -> int:
        return getattr(self.thread, "device", 0)

    def keep(self, thing: object) -> int:
        handle = next(self.numbers)
        self.handles[handle] = thing
        return handle

    def get(self, handle: int) -> Any:
        if handle not in self.handles:
            raise Failure(INVALID_VALUE)
        return self.handles[handle]

    def drop(self, handle: int) -> None:
        self.get(handle)
        del self.handles[handle]

    def stream(self, handle: int) -> Stream:
        if handle in (0, 2):
            implicit = Stream("per_thread" if handle else "null", self.device, handle // 2)
            return self.implicit.setdefault((handle, self.device), implicit)
        stream: Stream = self.get(handle)
        return stream

    def uncaptured(self, handle: int) -> Stream:
        """The stream, for a call that cannot be captured."""
        stream = self.stream(handle)
        if self._capture_of(stream):
            raise Failure(UNCAPTURABLE)
        return stream

    def _capture_of(self, stream: Stream) -> Capture | None:
        for capture in self.captures:
            if stream in capture.tails:
                return capture
        return None

    def _enqueue(self, work: Work) -> Work:
        if capture := self._capture_of(work.stream):
            capture.add(work)
            return work
        return self.schedule.submit(work)

    def _reaches(self, device: int, address: int) -> bool:
        """Whether that GPU can access the memory itself. A copy that cannot is staged."""
        owner = self.memory.find(address)
        shared = owner.kind in ON_HOST or owner.kind == "managed"
        return shared or owner.device == device or (device, owner.device) in self.peers

    def _on_device(self, device: int) -> list[Work]:
        return self.schedule.of(lambda stream: stream.device == device)

    def _finish(self, device: int, works: list[Work]) -> None:
        self.schedule.wait(works)
        self.memory.flush(device)
