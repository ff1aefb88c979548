"""When simulated work runs: at once, unless a gate kernel or unfinished work comes before it.

There is no clock and no thread. A gate kernel times out only when the host waits for it, and that
wait takes the whole time limit. So a run does not depend on how busy the machine is.
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

POLLS_AS_WAIT = 3  # after this many failed queries, the host is taken to be waiting
POLL_SECONDS = 1e-4  # between two polls of another process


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
    ready: Callable[[], bool] | None = None  # a gate kernel, or another process's event or message
    time_out: Callable[[], None] | None = None  # ends a gate kernel at its time limit
    late: bool = False  # it runs only once the host waits for it or queries it
    peer_polls: int = 0  # polls of another process before gate kernels time out
    polls: int = 0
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
        self.run_ready()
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

    def run_ready(self) -> None:
        if not self.lazy:
            self._advance([work for work in self.pending if not work.late])

    def _advance(self, works: list[Work]) -> None:
        for work in works:
            free = not work.done and all(earlier.done for earlier in work.after)
            if free and (work.ready is None or work.ready()):
                work.run()
                work.done, work.after = True, []
        self.pending = [work for work in self.pending if not work.done]

    def run_needed(self, targets: Iterable[Work]) -> list[Work]:
        """Runs the work that the targets depend on. Returns the part that is still blocked."""
        self.run_ready()
        needed = set(targets)
        for work in reversed(self.pending):
            if work in needed:
                needed.update(work.after)
        self._advance([work for work in self.pending if work in needed])
        return [work for work in self.pending if work in needed]

    def query(self, targets: list[Work]) -> bool:
        left = self.run_needed(targets)
        if left:
            left[0].polls += 1
            if left[0].polls > POLLS_AS_WAIT:
                self._wait_for_blocked(left[0])
        return not left

    def wait(self, targets: list[Work]) -> None:
        while targets and (left := self.run_needed(targets)):
            self._wait_for_blocked(left[0])

    def _wait_for_blocked(self, work: Work) -> None:
        if work.time_out:
            work.time_out()
            return
        work.peer_polls -= 1
        if work.peer_polls < 0:
            # It waits for another process, which may in turn be waiting for this one's work.
            left = self.run_needed(
                other for other in self.pending if other.stream is not work.stream
            )
            if gate := next((other for other in left if other.time_out), None):
                self._wait_for_blocked(gate)
        time.sleep(POLL_SECONDS)
