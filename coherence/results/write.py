"""Appends to a results file, so that a killed job loses no finished line."""

import fcntl
import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import msgspec

from coherence.errors import InputError
from coherence.results.read import RunFile
from coherence.results.schema import AnyLine, Run

_STRING = rb'"(?:[^"\\]|\\.)+"'
_ADVICE = re.compile(rb'"fix":(%b),"advice":(%b(?:,"edits":\[[^]]*\])?)' % (_STRING, _STRING))


class Journal:
    def __init__(self, path: Path, descriptor: int) -> None:
        self.path = path
        self._descriptor = descriptor

    @classmethod
    def create(cls, path: Path, run: Run) -> "Journal":
        check_writable(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL, 0o666)
        except OSError as error:
            raise _unwritable(path, error.strerror) from None
        lock(descriptor, path)
        journal = cls(path, descriptor)
        journal.write(run)
        return journal

    @classmethod
    def reopen(cls, file: RunFile) -> "Journal":
        try:
            descriptor = os.open(file.path, os.O_RDWR | os.O_APPEND)
            lock(descriptor, file.path)
            os.ftruncate(descriptor, file.whole_bytes)
            if os.pread(descriptor, 1, file.whole_bytes - 1) != b"\n":
                os.write(descriptor, b"\n")
        except OSError as error:
            raise _unwritable(file.path, error.strerror) from None
        journal = cls(file.path, descriptor)
        if file.unsaved:
            journal.write(file.unsaved)
        return journal

    def write(self, line: AnyLine) -> None:
        data = msgspec.json.encode(line) + b"\n"
        try:
            while data:  # a short write means a full disk, and the next one says so
                data = data[os.write(self._descriptor, data) :]
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. The results so far are kept: "
                "make room, and go on with --resume."
            ) from None

    def erase_advice(self, fixes: Collection[str]) -> None:
        """In the results whose `fix` is one of these. Spaces replace it, so no other byte moves."""
        if not fixes:
            return
        # Readers check the advice themselves, so a file that cannot be changed is no error.
        with suppress(OSError), self.path.open("r+b") as stream:
            for match in _ADVICE.finditer(stream.read()):
                if msgspec.json.decode(match[1]) in fixes:
                    os.pwrite(stream.fileno(), b'""'.ljust(len(match[2])), match.start(2))

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1


def lock(descriptor: int, results: Path) -> None:
    """Holds until the process ends. A file system without locks, as Lustre can be, is no error."""
    with suppress(OSError):
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            raise InputError(
                f"Another job is writing {results}. Wait until it ends, or choose another --out."
            ) from None


def check_writable(path: Path) -> None:
    """Refuses a path that `Journal.create` would refuse, and creates nothing."""
    try:
        if path.is_dir():
            raise _unwritable(path, "it is a folder")
        if os.path.lexists(path):
            raise InputError(
                f"{path} exists, and results are never overwritten. "
                "Choose another --out, or go on with --resume."
            )
        folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
        if not folder.is_dir():
            raise _unwritable(path, f"{folder} is not a folder")
        if not os.access(folder, os.W_OK | os.X_OK):
            raise _unwritable(path, f"no permission to write in {folder}")
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def _unwritable(path: Path, why: str | None) -> InputError:
    return InputError(f"Cannot write {path}: {why}. Choose another --out.")
