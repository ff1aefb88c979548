"""One gated trial: hold the earlier step back, run on through the later one, then let go."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from coherence.gpu import Call
from coherence.oracle import Conflict
from coherence.oracle.edits import group_start, group_stop
from coherence.program import Stream, steps
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.execute.buffers import Mismatch


class Gate:
    """Works itself by hooks round each step, and notes how the trial went."""

    def __init__(
        self, bound: BoundProgram, conflict: Conflict, seconds: float, slack: float
    ) -> None:
        """`slack` is how long a call may take for other reasons than the gate."""
        self.bound, self.conflict, self.seconds, self.slack = bound, conflict, seconds, slack
        self.steps = bound.listing.steps
        self.entered = False  # still closed on entering the step that should order the two
        self.held = False  # still closed when the later step had finished
        # A wait for the earlier step returned, or the later step ran, with the gate still closed.
        self.overtaken = False
        # The step that waited out the gate; `len(steps)` if the later step's own work did.
        self.waited: int | None = None

    def trial(self) -> list[Mismatch]:
        self.finish = self._finisher()
        calls = enumerate(self.bound.calls)
        return self.bound.trial([partial(self.around, index, call) for index, call in calls])

    def around(self, index: int, call: Call) -> Any:
        raise NotImplementedError

    def ran_out(self) -> bool:
        return False

    def _completion(self, index: int, default: int) -> int:
        """The step that waits for the request of the step at `index`, if that has one."""
        step, waits = self.steps[index], self.bound.listing.numbered(steps.Wait)
        request = step.request if isinstance(step, steps.Message) else None
        return next((at for at, wait in waits if wait.request == request), default)

    def _finisher(self) -> Callable[[], None]:
        bound, later = self.bound, self.steps[self.conflict.second]
        if self.conflict.first == self.conflict.second:  # the call table asks about one call
            return lambda: None
        if later.queue:
            return bound.context.finisher(bound.queues[later.queue], self.ran_out)
        if isinstance(later, steps.Message) and later.request and bound.messages:
            return partial(bound.messages.finish, later.request, self.ran_out)
        return lambda: None


class StreamGate(Gate):
    """A spinning kernel in front of the earlier step."""

    def ran_out(self) -> bool:
        return self.bound.context.ran_out()

    def around(self, index: int, call: Call) -> Any:
        conflict, context = self.conflict, self.bound.context
        if not conflict.first <= index <= conflict.second:
            return call()
        if index == conflict.first:
            self.queue = self.bound.queues[self.steps[index].queue or Stream("null")]
            context.close(self.queue, self.seconds)
        if index == conflict.deadline:
            self.entered = not self.ran_out()
        if index == conflict.second > conflict.deadline:
            self.overtaken = not self.ran_out()
        result = self._watched(index, call)
        if index == conflict.second:
            self._watched(self._completion(index, default=len(self.steps)), self.finish)
            self.held = not self.ran_out()
            self.overtaken |= self.held
            context.open()
        return result

    def _watched(self, index: int, call: Call) -> Any:
        if self.ran_out():
            return call()
        start = time.perf_counter()
        result = call()
        # A stall of a fixed length would outlast the first few gates too.
        follows = self.seconds / 2 < time.perf_counter() - start < 2 * self.seconds + self.slack
        # A call that waited for the stream leaves it idle; one that was slow need not.
        if follows and self.ran_out() and (index == len(self.steps) or self._soon_idle()):
            self.waited = index
        return result

    def _soon_idle(self) -> bool:
        """hipStreamQuery queues a marker of its own, so its first answer can be "not ready"."""
        deadline = time.perf_counter() + self.seconds / 4
        while not self.bound.gpu.idle(self.queue):
            if time.perf_counter() > deadline:
                return self.bound.gpu.idle(self.queue)
        return True


class PeerGate(Gate):
    """Each rank posts its end of the neighbour's message late."""

    def trial(self) -> list[Mismatch]:
        assert self.bound.messages
        self.messages, first = self.bound.messages, self.conflict.first
        self.latest = self._completion(first, default=first)  # any later, the ring would deadlock
        self.messages.held = self.conflict.first
        return super().trial()

    def around(self, index: int, call: Call) -> Any:
        team = self.bound.team
        if index == self.latest and self.messages.held is not None:
            # Every other rank is late, so that its neighbour's wait has something to wait for.
            time.sleep(self.seconds * ((team.rank + self.bound.data.tags.trial) % 2))
            self._let_go()
        result = call()
        if index == self.conflict.second and self.messages.held is not None:
            self.finish()
            team.Barrier()
            self._let_go()
        return result

    def _let_go(self) -> None:
        self.messages.held = None
        self.messages.post(self.conflict.first)
        self.entered = self.held = True


class ThreadGate(Gate):
    """One thread stops before the earlier step until another has run the later one."""

    def trial(self) -> list[Mismatch]:
        listing, (first, second) = self.bound.listing, self.conflict.pair
        group = range(group_start(listing, first), group_stop(listing, first))
        ours, theirs = (
            [index for index in group if self.steps[index].thread == self.steps[step].thread]
            for step in (first, second)
        )
        # In a race, a lock taken for this step alone would only keep the other thread out.
        locked = self.conflict.racy and isinstance(self.steps[first - 1], steps.Lock)
        self.stop_at, self.last, self.other = first - locked, ours[-1], theirs[0]
        self.arrived, self.passed, self.resumed = (threading.Event() for _ in range(3))
        self.expired = False
        self.running = self.other
        return super().trial()

    def ran_out(self) -> bool:
        return self.expired

    def around(self, index: int, call: Call) -> Any:
        if index == self.stop_at:
            self.arrived.set()
            if not self.passed.wait(self.seconds):
                self.expired, self.waited = True, self.running
        if index == self.other:
            self.arrived.wait()
            self.entered = not self.expired
        if self.other <= index <= self.conflict.second:
            self.running = index
        result = call()
        if index == self.last:
            self.resumed.set()
        if index == self.conflict.second:
            self.running = len(self.steps)
            self.finish()
            self.held = self.overtaken = not self.expired
            self.passed.set()
            self.resumed.wait(self.seconds)
        return result


GATES: dict[str, type[Gate]] = {"stream": StreamGate, "peer": PeerGate, "thread": ThreadGate}
