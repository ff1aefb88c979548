"""Rank 0's lock on a results file, held from before it is read until the job ends.

The lock is on the fault log, which can exist before the results do.
"""

import os
from contextlib import suppress
from pathlib import Path

from coherence.results import fault_log
from coherence.results.read import RunFile
from coherence.results.schema import Fault, Run
from coherence.results.write import Journal, lock


class Claim:
    def __init__(self, results: Path, descriptor: int, new_folders: list[Path]) -> None:
        self.results, self.log, self._descriptor = results, fault_log.beside(results), descriptor
        self._new_folders = new_folders
        self.before_the_file: Fault | None = None  # it ended a launch that wrote no results

    @classmethod
    def take(cls, results: Path) -> "Claim | None":
        """None if the log cannot be written."""
        log = fault_log.beside(results)
        new_folders = [folder for folder in log.parents if not os.path.lexists(folder)]
        try:
            log.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(log, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError:
            return None
        lock(descriptor, results)
        if not os.fstat(descriptor).st_nlink:  # its holder removed it just as we opened it
            os.close(descriptor)
            return cls.take(results)
        return cls(results, descriptor, new_folders)

    def settle(self, earlier: RunFile | None, resume: bool) -> None:
        """Saves the fault that ended the last launch, before this one can overwrite it."""
        if earlier and earlier.unsaved:
            Journal.reopen(earlier).close()
            earlier.whole_bytes, earlier.unsaved = self.results.stat().st_size, None
        if resume and not earlier:
            self.before_the_file = fault_log.recorded(self.results)
        if not self.before_the_file:
            os.ftruncate(self._descriptor, 0)

    def begin(self, journal: Journal, run: Run) -> None:
        """Ends the start-up. From now on a fault belongs to a test of this run."""
        if self.before_the_file:
            journal.write(self.before_the_file)
        os.ftruncate(self._descriptor, 0)
        os.pwrite(self._descriptor, f"{run.started}\n".encode(), 0)
        os.fsync(self._descriptor)  # for the other nodes to see

    def release(self) -> None:
        """A log that holds a fault stays for the next launch."""
        with suppress(OSError):
            if os.fstat(self._descriptor).st_size <= fault_log.offset(0):
                self.log.unlink()
            for folder in self._new_folders:  # a refused run leaves nothing behind
                folder.rmdir()
        os.close(self._descriptor)
