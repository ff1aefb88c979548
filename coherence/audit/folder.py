"""The files of one audit."""

from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from coherence.audit.findings import SCHEMA, Audit
from coherence.errors import InputError

T = TypeVar("T")


class Run(msgspec.Struct):
    command: list[str] = []
    exit_code: int | None = None  # None while it runs, and if the job was killed


class _Versioned(msgspec.Struct):
    schema: int


@dataclass(frozen=True)
class Folder:
    path: Path

    @property
    def traces(self) -> Path:
        return self.path / "traces"

    @property
    def forced(self) -> "Folder":
        return Folder(self.path / "forced")

    @property
    def run(self) -> Path:
        return self.traces / "run.json"

    @property
    def symbols(self) -> Path:
        return self.traces / "symbols.json"

    @property
    def findings(self) -> Path:
        return self.path / "findings.json"

    @property
    def page(self) -> Path:
        return self.path / "audit.html"

    @property
    def cases(self) -> Path:
        return self.path / "cases.py"

    @classmethod
    def holding(cls, path: Path) -> "Folder":
        """Users also name its traces or its findings."""
        inside = path.name == "findings.json" or (
            path.name == "traces" and not (path / "traces").exists()
        )
        if not (folder := cls(path.parent if inside else path)).path.is_dir():
            raise InputError(
                f"{path} is no folder. Name the one that `coherence audit --out` made."
            )
        return folder

    def trace_files(self) -> list[Path]:
        """Users may also have copied some traces into a folder of their own."""
        return sorted((self.traces if self.traces.is_dir() else self.path).glob("*.trace"))

    def claim(self) -> None:
        """Only an audit's own files are ever replaced."""
        ours = self.run.exists() or (self.findings.exists() and self.page.exists())
        for path in (self.findings, self.page, self.cases):
            if path.exists() and not ours:
                raise InputError(
                    f"{path} is from no audit, and would be lost. Choose another --out."
                )
        try:
            self.path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot make {self.path}: {error.strerror}. Choose another --out."
            ) from None

    def clear(self) -> None:
        self.claim()
        try:
            self.traces.mkdir(exist_ok=True)
            old = self.findings, self.page, self.cases, self.symbols, *self.traces.glob("*.trace")
            for path in old:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"cannot write in {self.path}: {error.strerror}. Choose another --out."
            ) from None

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


def read_or(path: Path, kind: type[T], default: T) -> T:
    """For a file that an analysis can do without."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return default
