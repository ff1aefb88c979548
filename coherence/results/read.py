"""Reads one results file, however it was cut short."""

import codecs
import lzma
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec

from coherence.errors import InputError
from coherence.results import advice, fault_log
from coherence.results.grouping import grouped
from coherence.results.rows import Key, Row, outcome, worst_row
from coherence.results.schema import SCHEMA, AnyLine, CallResult, End, Fault, Result, Run, Start

MAX_BYTES = 256 * 2**20
MAX_ROWS = 100_000
PACKED = (".gz", ".bz2", ".xz", ".zst", ".lz4", ".z", ".zip", ".7z")
XZ = ".xz"  # read as it is: it shrinks a results file about thirtyfold

_LINES = msgspec.json.Decoder(AnyLine)
_TYPES = {kind.__struct_config__.tag for kind in get_args(AnyLine)}
_NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class NeverStarted(InputError):
    """The file has no first line: its run died at once, or it is no results file."""


class _Envelope(msgspec.Struct):
    """What a line of any schema has."""

    type: str
    schema: object = SCHEMA


@dataclass(eq=False)
class RunFile:
    path: Path
    run: Run
    lines: list[AnyLine]
    results: list[Result]
    calls: list[CallResult]
    end: End | None
    whole_bytes: int
    doubled: int = 0  # tests that stand more than once; `results` and `calls` hold the worst
    unsaved: Fault | None = None  # the last of `lines`, if as yet only the fault log has it

    @classmethod
    def of(cls, path: Path, run: Run, rest: list[AnyLine], whole_bytes: int = 0) -> "RunFile":
        stored = (line for line in rest if isinstance(line, Row))
        copies = grouped(stored, lambda row: (row.id, row.hash))
        rows = list(map(worst_row, copies.values()))
        return cls(
            path,
            run,
            [run, *rest],
            results=advice.all_checked([row for row in rows if isinstance(row, Result)]),
            calls=[row for row in rows if isinstance(row, CallResult)],
            end=rest[-1] if rest and isinstance(rest[-1], End) else None,
            whole_bytes=whole_bytes,
            doubled=sum(len(found) > 1 for found in copies.values()),
        )

    @property
    def rows(self) -> list[Row]:
        return [*self.results, *self.calls]

    def key(self, row: Row) -> Key:
        return Key(row.id, row.hash, self.run.peers)

    def is_among(self, files: Iterable["RunFile"]) -> bool:
        """Under any name: a copy holds the same run."""
        return any(self.lines == other.lines for other in files)

    @property
    def finished(self) -> bool:
        """An end line does not vouch for a file from which results were removed."""
        return self.end is not None and len(self.results) + len(self.calls) >= self.run.planned

    @property
    def tested(self) -> bool:
        """The call table runs on any GPU, so it cannot stand in for skipped cases."""
        return any(outcome(row) != "skipped" for row in self.results or self.rows)

    @property
    def in_flight(self) -> str | None:
        """The test that was started last and has no result."""
        last = next((line.id for line in reversed(self.lines) if isinstance(line, Start)), None)
        return None if any(row.id == last for row in self.rows) else last


def read(path: Path, name: str = "") -> RunFile:
    """A refusal calls the file `name`, or else by its path."""
    name = name or str(path)
    data = _load(path, name)
    texts = data.removeprefix(codecs.BOM_UTF8).split(b"\n")
    torn = b"" if _envelope(texts[-1]) else texts.pop()
    numbered = ((number, text) for number, text in enumerate(texts, 1) if text.strip())
    first = next(numbered, None)
    if first is None:
        state = "has no whole first line" if torn.strip() else "is empty"
        raise NeverStarted(
            f"{name} {state}: its run ended before it began, or it is no results file. "
            "See the job's log, and run it again."
        )
    run = _header(name, *first)
    rest: list[AnyLine] = []
    rows = 0
    for number, text in numbered:
        line = _decode(name, number, text)
        if isinstance(line, Run):
            raise InputError(
                f"{name}, line {number}: a second run begins here. "
                "Keep each run in its own file, and name them all."
            )
        rows += isinstance(line, Result | CallResult)
        if rows > MAX_ROWS:
            raise InputError(
                f"{name} has more than {MAX_ROWS:,} results, the limit for one file. "
                "Split the run with -k."
            )
        if line is not None:
            rest.append(line)
    file = RunFile.of(path, run, rest, len(data) - len(torn))
    fault = None if file.finished else fault_log.recorded(path, run.started, file.in_flight or "")
    if fault and fault != file.lines[-1]:
        file.lines.append(fault)
        file.unsaved = fault
    return file


def holds_results(path: Path) -> bool:
    """Whatever its name or schema, and however damaged its later lines."""
    if not os.path.isfile(path):
        return False
    try:
        with path.open("rb") as stream:
            start = stream.read(2**20).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InputError(f"Cannot tell whether {path} holds results: {error.strerror}.") from None
    envelope = _envelope(start.lstrip().partition(b"\n")[0])
    return envelope is not None and envelope.type in _TYPES


def _load(path: Path, name: str) -> bytes:
    try:
        size = path.stat().st_size
        if size <= MAX_BYTES:
            with lzma.open(path) if path.suffix == XZ else path.open("rb") as stream:
                data = stream.read(MAX_BYTES + 1)  # a pipe has no size to ask for
            size = len(data)
    except OSError as error:
        raise InputError(
            f"Cannot read {name}: {error.strerror}. Name a .jsonl file from `coherence run`."
        ) from None
    except (EOFError, lzma.LZMAError) as error:
        raise InputError(f"Cannot unpack {name}: {error}. Copy it again.") from None
    if size > MAX_BYTES:
        raise InputError(
            f"{name} is larger than {MAX_BYTES >> 20} MiB, the limit for a results file. "
            "If it is one, split the run with -k."
        )
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{name} was saved as UTF-16. Save it as UTF-8, or use the original.")
    if data.startswith(b"\x1f\x8b"):
        raise InputError(f"{name} is compressed. Unpack it with gunzip first.")
    if path.suffix.lower() in PACKED and path.suffix != XZ:
        raise InputError(f"{name} is compressed. Unpack it first.")
    return data


def _envelope(text: bytes) -> _Envelope | None:
    try:
        return msgspec.json.decode(text, type=_Envelope)
    except _NOT_JSON:
        return None


def _header(name: str, number: int, text: bytes) -> Run:
    envelope = _envelope(text)
    if envelope is None or envelope.type != "run":
        raise NeverStarted(
            f'{name}, line {number}: not a results file, which begins with {{"type": "run", ...}} '
            "on one line. Name a .jsonl file from `coherence run`."
        )
    if isinstance(envelope.schema, int) and envelope.schema > SCHEMA:
        raise InputError(
            f"{name}, line {number}: schema {envelope.schema} is newer than this kit reads "
            f"(up to {SCHEMA}). Upgrade coherence-kit."
        )
    run = _decode(name, number, text)
    assert isinstance(run, Run)
    return run


def _decode(name: str, number: int, text: bytes) -> AnyLine | None:
    """None for a type of line that a later kit has added."""
    try:
        line: AnyLine = _LINES.decode(text)
    except _NOT_JSON as error:
        envelope = _envelope(text)
        if envelope and envelope.type not in _TYPES:
            return None
        raise InputError(
            f"{name}, line {number} is damaged: {error}. Mend the line, or use the original file."
        ) from None
    return line
