"""The order between host threads, as the recorder observed it."""

from collections import defaultdict, deque

from coherence.audit.trace.records import FIRST_RUNTIME_THREAD, Acquire, Release
from coherence.oracle.disputes import DisputingEngine

MOST_KEYS = 4096  # of one thread. A key that is forgotten can only leave a pair `possible`.


class Threads:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self._keys: dict[int, deque[int]] = defaultdict(deque)

    def begin(self, thread: int) -> None:
        """With no acquire, it comes after nothing."""
        self._acquire(thread, None)

    def add(self, record: Release | Acquire) -> None:
        if isinstance(record, Acquire):
            self._acquire(record.thread, record.key)
        elif record.thread in self.engine.threads:
            self.engine.release(record.thread, record.key)
            keys = self._keys[record.thread]
            keys.append(record.key)
            if len(keys) > MOST_KEYS:
                self.engine.forget_release(keys.popleft())

    def _acquire(self, thread: int, key: int | None) -> None:
        is_new = thread not in self.engine.threads
        self.engine.acquire(thread, key)
        if is_new and thread >= FIRST_RUNTIME_THREAD:
            self.engine.forget_release(key)  # a host function's serves once
