"""The order between host threads, as the recorder observed it."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, replace

from coherence.audit.replay.accesses import ExactAccess, MemoryAccess, TimedAccess
from coherence.audit.trace.records import Acquire, Release
from coherence.oracle.agents import Agent, Use
from coherence.oracle.clocks import Lane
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

    def begin(self, thread: int) -> None:
        """Adds a thread that is not yet ordered after anything."""
        self.engine.acquire(thread, None)

    def add(self, record: Release | Acquire) -> None:
        if isinstance(record, Acquire):
            self.engine.acquire(record.thread, record.key)
            if function := self.launched.pop(record.key, None):
                self.host_functions[record.thread] = function
                self.engine.forget_release(record.key)
        elif record.thread in self.engine.threads:
            self.engine.release(record.thread, record.key)
            self._keep(record.thread, [record.key])

    def end(self, thread: int) -> None:
        self.engine.end(thread)
        self.host_functions.pop(thread, None)
        self._keep(ENDED, self._keys.pop(thread, ()))

    def _keep(self, thread: int, new: Iterable[int]) -> None:
        keys = self._keys[thread]
        keys += new
        while len(keys) > MAX_KEYS:
            self.engine.forget_release(keys.popleft())
