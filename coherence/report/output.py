"""Chooses a format, and saves a report without harm to any results."""

import os
from collections.abc import Callable
from pathlib import Path

from coherence.errors import InputError
from coherence.report.formats.exports import as_csv, as_json
from coherence.report.formats.junit import as_junit
from coherence.report.formats.markdown import markdown
from coherence.report.formats.notice import notice
from coherence.report.matrix import Matrix
from coherence.report.page.html import page
from coherence.results.read import holds_results

FORMATS: dict[str, Callable[[Matrix], str]] = {
    "html": page,
    "markdown": markdown,
    "notice": notice,
    "csv": as_csv,
    "junit": as_junit,
    "json": as_json,
}
FOR_PROGRAMS = ("csv", "junit", "json")  # they have a column only for what was named as results
SUFFIXES = {
    "": "html",
    ".html": "html",
    ".htm": "html",
    ".md": "markdown",
    ".markdown": "markdown",
    ".csv": "csv",
    ".xml": "junit",
    ".json": "json",
}


def format_for(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(
            f"Cannot tell a format from the name {path}. "
            "End it in .html, .md, .csv, .xml or .json, or add --format."
        )
    return SUFFIXES[path.suffix.lower()]


def protect_results(path: Path) -> None:
    target = Path(os.path.realpath(path))
    suffixes = {path.suffix.lower(), target.suffix.lower()}
    if suffixes & {".jsonl", ".failed"} or holds_results(target):
        raise InputError(
            f"--out {path} names a results file, and those are never overwritten. "
            "Choose another name, such as report.html."
        )


def protect_known(path: Path, known: Path | None) -> None:
    if known and os.path.realpath(path) == os.path.realpath(known):
        raise InputError(
            f"--out {path} names the file of known faults. Choose another, such as report.html."
        )


def save(path: Path, text: str) -> None:
    """A failed write leaves an earlier report whole."""
    target = Path(os.path.realpath(path))
    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(encode(text))
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".coherence-{os.getpid()}.tmp")
        try:
            draft.write_bytes(encode(text))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another --out.") from None


def encode(text: str) -> bytes:
    return text.encode(errors="replace")
