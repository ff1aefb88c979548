"""When simulated work runs: at once, unless a gate or unfinished work is in front of it.

There is no clock and no thread. A gate runs out only when the host waits for it, which then takes
the gate's whole length. So a run does not depend on how busy the machine is.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

PATIENCE = 3  # a host that has asked this often in vain is waiting
NAP = 1e-4  # seconds between two looks at another process


@dataclass(eq=False)
class Stream:
    kind: str
    device: int
    hardware_queue: int = 0


@dataclass(eq=False)
class Work:
    kind: str  # kernel, memset, copy, peer, host, rccl, record, graph or marker
    stream: Stream
    run: Callable[[], object] = lambda: None
    size: int = 0  # the bytes that it writes, unless the host awaits a flag from it
    after: list["Work"] = field(default_factory=list)
    ready: Callable[[], bool] | None = None  # a gate, or another process's event or message
    give_up: Callable[[], None] | None = None  # a gate's time limit
    late: bool = False  # it runs only once the host waits for it, or asks
    grace: int = 0  # naps for which another process is awaited before gates run out
    asked: int = 0
    done: bool = False


class Schedule:
    def __init__(self, quirks: frozenset[str]) -> None:
        self.quirks, self.lazy = quirks, "lazy" in quirks
        self.pending: list[Work] = []  # in the order of issue, so dependencies come first

    def of(self, wanted: Callable[[Stream], bool]) -> list[Work]:
        return [work for work in self.pending if wanted(work.stream)]

    def within(self, stream: Stream) -> list[Work]:
        return [work for work in self.pending if work.stream is stream]

    def submit(self, work: Work) -> Work:
        if not (self.pending or work.ready or work.late or self.lazy):
            work.run()
            work.done, work.after = True, []
            return work
        work.after = work.after + self._in_front_of(work)
        self.pending.append(work)
        self.settle()
        return work

    def _in_front_of(self, work: Work) -> list[Work]:
        stream = work.stream
        return self.of(lambda other: other is stream or self._follows(stream, other))

    def _follows(self, stream: Stream, other: Stream) -> bool:
        kinds = {stream.kind, other.kind}
        if stream.device != other.device or "branch" in kinds:
            return False
        if "null" in kinds and "nonblocking" not in kinds:
            return True
        return "shared-queues" in self.quirks and stream.hardware_queue == other.hardware_queue

    def settle(self) -> None:
        if not self.lazy:
            self._advance([work for work in self.pending if not work.late])

    def _advance(self, works: list[Work]) -> None:
        for work in works:
            free = not work.done and all(earlier.done for earlier in work.after)
            if free and (work.ready is None or work.ready()):
                work.run()
                work.done, work.after = True, []
        self.pending = [work for work in self.pending if not work.done]

    def hurry(self, targets: Iterable[Work]) -> list[Work]:
        """The pending work that the targets need, having run all of it that can run."""
        self.settle()
        needed = set(targets)
        for work in reversed(self.pending):
            if work in needed:
                needed.update(work.after)
        self._advance([work for work in self.pending if work in needed])
        return [work for work in self.pending if work in needed]

    def query(self, targets: list[Work]) -> bool:
        left = self.hurry(targets)
        if left:
            left[0].asked += 1
            if left[0].asked > PATIENCE:
                self._outwait(left[0])
        return not left

    def wait(self, targets: list[Work]) -> None:
        while targets and (left := self.hurry(targets)):
            self._outwait(left[0])

    def _outwait(self, work: Work) -> None:
        if work.give_up:
            work.give_up()
            return
        work.grace -= 1
        if work.grace < 0:
            # It waits for another process, which may in turn be waiting for this one's work.
            left = self.hurry(other for other in self.pending if other.stream is not work.stream)
            if gate := next((other for other in left if other.give_up), None):
                self._outwait(gate)
        time.sleep(NAP)
