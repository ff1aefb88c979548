"""The files of one audit. No file is replaced that the user wrote or edited."""

import hashlib
import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TypeVar

import msgspec

from coherence.audit.findings import SCHEMA, Audit
from coherence.errors import InputError
from coherence.results.write import lock

T = TypeVar("T")
DEFAULT_RANKS = (0, 64)
TRACE_NAME = re.compile(r"rank-\d+\..*\.\d+\+*\.trace")
WRITTEN = "written.*"  # recorder/cpp/written_files.h describes their format
CASES_NAME = re.compile(r"cases(_\d+)?\.py")


class Run(msgspec.Struct):
    command: list[str] = []
    exit_code: int | None = None  # None while it runs, and if the job was killed
    ranks: list[tuple[int, int]] | None = None  # the start and the end of each range of --ranks
    seconds: float | None = None  # None while it runs, and in releases that listed no written files
    directory: str | None = None  # the audit's working directory
    project: str | None = None  # the project that it belongs to
    sources: list[str] = []  # the folders of --source


class _Versioned(msgspec.Struct):
    schema: int


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.marker = path / ".audit.lock"
        self.findings = path / "findings.json"
        self.page = path / "audit.html"
        self.cases = path / "cases.py"
        self.traces = path / "traces"
        self.run = self.traces / "run.json"
        self.verdicts = self.traces / "verdicts.json"
        self.symbols = self.traces / "symbols.json"
        self.sources = self.traces / "sources.json"
        self.recorder = self.traces / "recorder.so"

    @classmethod
    def existing(cls, path: Path) -> "Folder":
        """Finds an audit's folder. The path may also name its traces or its findings.json."""
        is_traces = path.name == "traces" and not (path / "traces").exists()
        folder = cls(path.parent if is_traces or path.name == "findings.json" else path)
        if not folder.path.is_dir():
            raise InputError(f"{path} is not a folder. Name the --out folder of an audit.")
        return folder

    def trace_files(self) -> list[Path]:
        """Users may also have copied some traces into a folder of their own."""
        return self._own_traces() if self.traces.is_dir() else sorted(self.path.glob("*.trace"))

    def opened_for_writing(self) -> dict[str, int]:
        """The files that the command opened for writing, each with its earlier mtime in ns."""
        found: dict[str, int] = {}
        for path in self.traces.glob(WRITTEN):
            for before, name in re.findall(rb"(\d{1,20}) ([^\0]+)\0", path.read_bytes()):
                file = os.fsdecode(name)
                found[file] = min(int(before), found.get(file, int(before)))
        return found

    def cases_to_write(self) -> Path:
        """cases.py, or the next name if the user has edited that file."""
        others = (self.path / f"cases_{number}.py" for number in count(2))
        path = self.cases
        while path.exists() and not _is_unedited(path):
            path = next(others)
        return path

    @contextmanager
    def claimed(self) -> Iterator[Callable[[], None]]:
        """Locks the folder against other audits. Some file systems lock nothing, or only within a
        node, so this also yields a function that raises if another audit has taken the folder."""
        self._refuse_foreign_files()
        token = uuid.uuid4().bytes
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.marker, os.O_RDWR | os.O_CREAT, 0o666)
        except OSError as error:
            raise self._unwritable(error) from None
        lock(descriptor, self.path)

        def check() -> None:
            if self.marker.read_bytes() != token:
                raise InputError(
                    f"another audit has since used {self.path}, so this one has no result. "
                    "Give each audit its own --out."
                )

        try:
            os.pwrite(descriptor, token, 0)
            os.fsync(descriptor)  # so that other nodes see it
            yield check
        finally:
            os.close(descriptor)

    def clear(self) -> None:
        try:
            self.traces.mkdir(exist_ok=True)
            named = (it for it in self.path.iterdir() if CASES_NAME.fullmatch(it.name))
            cases = filter(_is_unedited, named)
            made = self.findings, self.page, self.symbols, self.sources, self.verdicts
            for path in (*made, *cases, *self._own_traces(), *self.traces.glob(WRITTEN)):
                path.unlink(missing_ok=True)
        except OSError as error:
            raise self._unwritable(error) from None

    def save_run(self, run: Run) -> None:
        if self.traces.is_dir():  # not in a folder of copied traces
            self.run.write_bytes(msgspec.json.encode(run))

    def read_findings(self) -> Audit:
        try:
            data = self.findings.read_text(encoding="utf-8-sig")
            if (schema := msgspec.json.decode(data, type=_Versioned).schema) > SCHEMA:
                raise InputError(
                    f"{self.findings} has schema {schema}, and this version of coherence reads up "
                    f"to {SCHEMA}. Upgrade coherence."
                )
            return msgspec.json.decode(data, type=Audit)
        except OSError as error:
            cause, fix = error.strerror, f"`coherence audit --out {self.path} -- COMMAND` first"
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            cause, fix = str(error), f"`coherence audit --traces {self.path}` to make it again"
        raise InputError(f"cannot read {self.findings}: {cause}. Run {fix}.")

    def _own_traces(self) -> list[Path]:
        """rocprof also writes files that end in .trace."""
        return sorted(it for it in self.traces.glob("*.trace") if TRACE_NAME.fullmatch(it.name))

    def _refuse_foreign_files(self) -> None:
        was_audit = (
            self.marker.exists()
            or (self.findings.exists() and self.page.exists())
            or self._own_traces()
            or read_or(self.run, Run, Run()).command
        )
        beside_traces = self.run, self.symbols, self.sources, self.recorder
        for path in (self.findings, self.page, self.cases, *beside_traces):
            if path.exists() and not was_audit:
                raise InputError(
                    f"{path} was not written by an audit, and would be lost. Choose another --out."
                )

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"cannot write in {self.path}: {error.strerror}. Choose another --out.")


def with_checksum(cases: str) -> str:
    """Appends a checksum, by which a later audit can tell whether the user has edited the file."""
    checksum = hashlib.sha256(cases.encode()).hexdigest()[:16]
    return f"{cases}# The next audit replaces this file, unless you edit it. Checksum: {checksum}\n"


def _is_unedited(path: Path) -> bool:
    text = path.read_text(errors="replace") if path.is_file() else ""
    return text == with_checksum("".join(text.splitlines(keepends=True)[:-1]))


def read_or(path: Path, kind: type[T], default: T) -> T:
    """Reads a JSON file that the analysis can do without."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return default
