"""The order between host threads, as the recorder observed it."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import count

from coherence.audit.replay.accesses import ExactAccess, MemoryAccess, TimedAccess
from coherence.audit.trace.records import Acquire, Release
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Clock, Lane, merged
from coherence.oracle.disputes import DisputingEngine

MAX_KEYS = 4096  # for each thread; forgetting a key can only weaken a race to `possible`
ENDED = -1  # stands in for all threads that have ended


@dataclass(frozen=True, slots=True)
class HostFunction:
    """It runs on one of the runtime's threads, but its accesses are ordered in its stream."""

    site: int
    call: int  # of its launch
    launcher: Agent
    lane: Lane  # of its stream

    def adopt(self, access: MemoryAccess, use: Use) -> TimedAccess:
        """Dates the access from the launch, since the host may have run far ahead by now."""
        assert isinstance(access, ExactAccess)
        use.call, use.host, use.epochs[self.lane] = self.call, self.launcher, self.call
        return replace(access, call=access.call._replace(host_function=self.site)), use


class Threads:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.launched: dict[int, HostFunction] = {}  # by the key that it acquires when it runs
        self.host_functions: dict[int, HostFunction] = {}  # by its thread, while it runs
        self._keys: dict[int, deque[int]] = defaultdict(deque)
        self.tasks: dict[int, list[int]] = {}  # the host tasks that each thread is in
        self._ran: dict[int, Clock] = {}  # what each thread's host tasks had done at their ends
        self._task_numbers = count(ENDED - 1, -1)

    def current(self, thread: int) -> int:
        """The engine's thread for this one's calls."""
        return self.tasks[thread][-1] if thread in self.tasks else thread

    def enter_task(self, thread: int, creation: Hashable) -> int:
        """A task comes after its creation, and not after what its thread has done since."""
        self.tasks.setdefault(thread, []).append(task := next(self._task_numbers))
        self.engine.acquire(task, creation)
        self.engine.forget_release(creation)
        return task

    def leave_task(self, thread: int) -> Clock:
        clock = self._clock(task := self.tasks[thread].pop())
        if not self.tasks[thread]:
            del self.tasks[thread]
        self.engine.end(task)
        self._ran[thread] = merged(self._ran.get(thread, {}), clock)
        return clock

    def begin(self, thread: int) -> None:
        """Adds a thread that is not yet ordered after anything."""
        self.engine.acquire(thread, None)

    def add(self, record: Release | Acquire) -> None:
        if isinstance(record, Acquire):
            for each in (record.thread, *self.tasks.get(record.thread, ())):
                self.engine.acquire(each, record.key)
            if function := self.launched.pop(record.key, None):
                self.host_functions[record.thread] = function
                self.engine.forget_release(record.key)
        elif record.thread in self.engine.threads:
            self.engine.release(record.thread, record.key)
            self._keep(record.thread, [record.key])
            # The recorder does not tell which task unlocked a lock, so a release covers them all.
            clock, host = self.engine.releases[record.key]
            running = map(self._clock, self.tasks.get(record.thread, ()))
            clock = reduce(merged, running, merged(clock, self._ran.get(record.thread, {})))
            self.engine.releases[record.key] = clock, host

    def end(self, thread: int) -> None:
        self.engine.end(thread)
        self.host_functions.pop(thread, None)
        self._keep(ENDED, self._keys.pop(thread, ()))

    def _clock(self, task: int) -> Clock:
        self.engine.release(task, key := ("end", task))
        self.engine.forget_release(key)
        return self.engine.threads[task].clock

    def _keep(self, thread: int, new: Iterable[int]) -> None:
        keys = self._keys[thread]
        keys += new
        while len(keys) > MAX_KEYS:
            self.engine.forget_release(keys.popleft())
