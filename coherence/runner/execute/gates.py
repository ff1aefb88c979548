"""One delayed trial: carries out the schedule's cues, and records how the trial went."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

from coherence.gpu import Call, Queue
from coherence.oracle.schedule import CAPTURED, Action, Target, cues
from coherence.program import Stream
from coherence.program.effects import Op
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.execute.checks import Mismatch
from coherence.runner.rank.context import MARKED


class Gate:
    def __init__(self, bound: BoundProgram, target: Target, seconds: float, slack: float) -> None:
        """`slack` is how long a call may take for other reasons than the gate."""
        self.bound, self.seconds, self.slack = bound, seconds, slack
        self.conflict, self.stop, self.steps = target.conflict, target.stop, bound.listing.steps
        self.cues = cues(bound.listing, target)
        self.entered = False  # still closed on entering the step that should order the two
        self.held = False  # still closed when the later step had finished
        # A wait for the earlier step returned, or the later step ran, with the gate still closed.
        self.overtaken = False
        # The step that waited out the gate; `len(steps)` if the later step's own work did.
        self.waited: int | None = None

    def trial(self) -> list[Mismatch]:
        listing = self.bound.listing
        created = listing.stream_of(self.conflict.second) in listing.created  # in the trial
        self.finish: Callable[[], None] = (
            (lambda: self._finisher()()) if created else self._finisher()
        )
        actions = self.actions()
        self._hooks: dict[tuple[int, bool], list[Callable[[], object]]] = defaultdict(list)
        for step, after, action in self.cues:
            if action in CAPTURED:
                actions[action]()
            else:
                self._hooks[step, after].append(actions[action])
        return self.bound.trial(self.bound.wrapped(self._around), self.stop)

    def actions(self) -> dict[Action, Callable[[], object]]:
        raise NotImplementedError

    def run(self, index: int, call: Call) -> Any:
        return call()

    def ran_out(self) -> bool:
        return False

    def _around(self, index: int, call: Call) -> Any:
        for hook in self._hooks.get((index, False), ()):
            hook()
        result = self.run(index, call)
        for hook in self._hooks.get((index, True), ()):
            hook()
        return result

    def _finisher(self) -> Callable[[], None]:
        bound, later = self.bound, self.steps[self.conflict.second]
        if later.op is Op.PUBLISH and later.queue and (running := bound.binder.running):
            return running.poll(self.conflict.second, bound.queues[later.queue], self.ran_out)
        if stream := bound.listing.stream_of(self.conflict.second):
            return bound.context.finisher(bound.queues[stream], self.ran_out)
        if later.posts and bound.messages:
            return partial(bound.messages.finish, later.posts, self.ran_out)
        return lambda: None


class StreamGate(Gate):
    """A spinning kernel in front of the earlier step."""

    def trial(self) -> list[Mismatch]:
        wrong = super().trial()
        self.bound.binder.slow.clear()
        return wrong

    def actions(self) -> dict[Action, Callable[[], object]]:
        (first, second), bound = self.conflict.pair, self.bound
        self.stream = bound.listing.stream_of(first) or Stream("null")
        self.issuer = bound.listing.issuer(first)
        slow = {bound.listing.original(first): self.seconds}
        waits = bound.listing.completion(second) if self.steps[second].posts else len(self.steps)
        return {
            Action.CLOSE: lambda: bound.context.close(self.queue, self.seconds),
            Action.EXPECT_CLOSED: self._expect_closed,
            Action.FINISH: lambda: self._watched(waits, self.finish),
            Action.OPEN: self._open,
            Action.SLOW_HOST_FUNCTION: partial(bound.binder.slow.update, slow),
            Action.CHECK_OUTPUT: lambda: bound.checks.check_output(first, self.queue),
            Action.ARM: self._arm,
            Action.CAPTURE_GATE: self._capture_gate,
            Action.CAPTURE_MARK: self._capture_mark,
        }

    @property
    def queue(self) -> Queue:
        return self.bound.queues[self.stream]

    def ran_out(self) -> bool:
        return self.bound.context.ran_out()

    def run(self, index: int, call: Call) -> Any:
        conflict = self.conflict
        if not self.issuer <= index <= conflict.second:
            return call()
        if index == conflict.second > conflict.deadline:
            self.overtaken = not self.ran_out()
        return self._watched(index, call)

    def _arm(self) -> None:
        context = self.bound.context
        if self.bound.listing.original(self.issuer) != self.issuer:
            context.finisher(self.queue, give_up=lambda: False)()
        context.arm()

    def _capture_gate(self) -> None:
        self.bound.context.open()
        self._capture(
            self.conflict.first, False, partial(self.bound.context.gate, seconds=self.seconds)
        )

    def _capture_mark(self) -> None:
        self._capture(self.conflict.second, True, self.bound.context.mark)
        self.finish = self._see_mark

    def _capture(self, node: int, after: bool, kernel: Callable[[Queue], Call]) -> None:
        bound, branch = self.bound, self.steps[node].queue
        assert branch
        bound.binder.graphs.added[bound.listing.original(node), after] = kernel(
            bound.queues[branch]
        )

    def _see_mark(self) -> None:
        while not self.bound.context.flags[MARKED] and not self.ran_out():
            self.bound.gpu.idle(self.queue)

    def _expect_closed(self) -> None:
        self.entered = not self.ran_out()

    def _open(self) -> None:
        self.held = not self.ran_out()
        self.overtaken |= self.held
        self.bound.context.open()

    def _watched(self, index: int, call: Call) -> Any:
        if self.ran_out():
            return call()
        start = time.perf_counter()
        result = call()
        # A stall of a fixed length would outlast the first few gates too.
        delays = 2 if self.bound.binder.slow else 1  # a host function sleeps behind the gate
        took = time.perf_counter() - start
        follows = self.seconds / 2 < took < (delays + 1) * self.seconds + self.slack
        # A call that waited for the stream leaves it idle; one that was slow need not.
        busy = index == len(self.steps) or self.bound.listing.beside_a_kernel(index)
        gone = not self.bound.listing.exists(self.stream, index + 1)  # so it cannot be asked
        # In an ordered program, a query of ours could finish what a faulty wait has left.
        unasked = busy or gone or not self.conflict.racy
        if follows and self.ran_out() and (unasked or self._soon_idle()):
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

    def actions(self) -> dict[Action, Callable[[], object]]:
        assert self.bound.messages
        self.messages = self.bound.messages
        self.messages.held = self.conflict.first
        return {
            Action.FINISH: self.finish,
            Action.POST_LATE: self._post_late,
            Action.POST_TOGETHER: self._post_together,
        }

    def _post_late(self) -> None:
        """The others post first: an MPI_Win_complete that waited would hide a broken wait."""
        if (self.bound.team.rank + self.bound.data.tags.trial) % 2:
            self.bound.team.Barrier()
            time.sleep(self.seconds)
            self._post()
        else:
            self._post()
            self.bound.team.Barrier()

    def _post_together(self) -> None:
        self.bound.team.Barrier()
        self._post()

    def _post(self) -> None:
        self.messages.post_held()
        self.entered = self.held = True


class CollectiveGate(Gate):
    """The root stays out of the collective until the others have signalled, or time is up."""

    def trial(self) -> list[Mismatch]:
        wrong = super().trial()
        self.signal.Wait()
        return wrong

    def actions(self) -> dict[Action, Callable[[], object]]:
        assert self.bound.messages
        self.signals = self.bound.messages.signals
        return {
            Action.FINISH: self.finish,
            Action.HOLD_ROOT: self._hold_root,
            Action.DELAY_ROOT: self._delay_root,
            Action.SIGNAL_ROOT: self._signal_root,
        }

    @property
    def _is_root(self) -> bool:
        return self.bound.team.rank == self.bound.data.tags.root

    def _hold_root(self) -> None:
        """With a time limit: a step on the others' way to their signal may need the root."""
        if self._is_root:
            self.signal, deadline = self.signals.Ibarrier(), time.perf_counter() + self.seconds
            while not self.held and time.perf_counter() < deadline:
                self.entered = self.held = self.signal.Test()

    def _delay_root(self) -> None:
        if self._is_root:
            time.sleep(self.seconds)

    def _signal_root(self) -> None:
        if not self._is_root:
            self.signal = self.signals.Ibarrier()
            self.entered = self.held = True


class ThreadGate(Gate):
    """One thread stops before the earlier step until another has run the later one."""

    def actions(self) -> dict[Action, Callable[[], object]]:
        self.arrived, self.passed, self.caught_up = (threading.Event() for _ in range(3))
        self.expired, self.thread = False, self.steps[self.conflict.second].thread
        group = self.bound.listing.group(self.conflict.second)
        self.running = next(index for index in group if self.steps[index].thread == self.thread)
        return {
            Action.HOLD_THREAD: self._hold,
            Action.EXPECT_HELD: self._expect_held,
            Action.FINISH: self._finish,
            Action.RELEASE_THREAD: self._release,
            Action.CAUGHT_UP: self.caught_up.set,
        }

    def ran_out(self) -> bool:
        return self.expired

    def run(self, index: int, call: Call) -> Any:
        if self.steps[index].thread == self.thread and index <= self.conflict.second:
            self.running = index
        return call()

    def _hold(self) -> None:
        self.arrived.set()
        if not self.passed.wait(self.seconds):
            self.expired, self.waited = True, self.running

    def _expect_held(self) -> None:
        self.arrived.wait()
        self.entered = not self.expired

    def _finish(self) -> None:
        self.running = len(self.steps)
        self.finish()

    def _release(self) -> None:
        self.held = self.overtaken = not self.expired
        self.passed.set()
        self.caught_up.wait(self.seconds)


GATES: dict[str, type[Gate]] = {
    "stream": StreamGate,
    "peer": PeerGate,
    "collective": CollectiveGate,
    "thread": ThreadGate,
}
