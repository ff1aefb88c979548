"""Makes a rank record its own crash, which rank 0 could not tell from a time limit."""

import faulthandler
import os
import time
from contextlib import suppress
from pathlib import Path

import msgspec

from coherence.results import fault_log
from coherence.results.schema import Fault
from coherence.runner.rank.ranks import Ranks, told

LONGEST = 2000  # characters
SECOND_THOUGHT = 1.0  # seconds


class FaultRecorder:
    def __init__(self) -> None:
        self._descriptor: int | None = None
        self._rank = 0

    def open(self, log: Path, rank: int, create: bool = False) -> None:
        self.close()
        try:
            self._descriptor = os.open(log, os.O_RDWR | (os.O_CREAT if create else 0), 0o666)
        except OSError:
            return
        self._rank = rank
        os.lseek(self._descriptor, fault_log.offset(rank), os.SEEK_SET)
        # In C, so it also works when a thread of the runtime aborts while the GIL is held.
        faulthandler.enable(self._descriptor, all_threads=False)

    def reaches_rank_0(self) -> bool:
        """Whether this rank sees rank 0's mark. On a node's own disk the log is another file."""
        return self._descriptor is not None and bool(os.pread(self._descriptor, 1, 0))

    def expect_progress(self, seconds: float | None) -> None:
        """Records a hang at start-up, when the watchdog has no results file to write to yet."""
        faulthandler.cancel_dump_traceback_later()
        if seconds and self._descriptor is not None and self._rank == 0:
            faulthandler.dump_traceback_later(seconds, file=self._descriptor)

    def record(self, ranks: Ranks, error: Exception) -> None:
        if self._descriptor is None:
            return
        if isinstance(error, ranks.MPI.Exception):
            time.sleep(SECOND_THOUGHT)  # if the scheduler ended the peer, this rank is next
        fault = Fault(rank=self._rank, host=ranks.host, text=told(error)[:LONGEST])
        with suppress(OSError):  # the job must still be ended
            os.write(self._descriptor, msgspec.json.encode(fault) + b"\n")
            os.fsync(self._descriptor)

    def close(self) -> None:
        if self._descriptor is not None:
            self.expect_progress(None)
            faulthandler.disable()
            os.close(self._descriptor)
            self._descriptor = None
