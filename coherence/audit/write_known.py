"""--write-known: adds an entry for each open gap and `possible`, for the user to give reasons."""

import os
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

from coherence.audit import status
from coherence.audit.findings import Audit
from coherence.audit.output import words
from coherence.errors import InputError
from coherence.report.output import encode
from coherence.report.words import plain
from coherence.results.known_file import MAX_BYTES, ids_before_append

WIDTH = 98


def check_writable(path: Path) -> None:
    """Creates nothing, since the audit may leave nothing open."""
    _ids(path)
    try:
        if path.exists():
            path.open("ab").close()
        else:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def write_known(audit: Audit, path: Path) -> str:
    """Gives a remark on what it wrote."""
    entries = dict(_entries(audit))
    if not entries:
        return f"No gap and no possible race is open, so nothing was written to {path}."
    present = _ids(path)  # the user may have edited the file during the run
    new = [entry for name, entry in entries.items() if name not in present]
    if not new:
        return f"{path} already has an entry for each open gap and possible race."
    try:
        _append(path, encode("\n".join(new)))
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    added = f"{len(new):,} {'entry' if len(new) == 1 else 'entries'}"
    return f"Added {added} to {path}. Each needs a reason before --known takes the file."


def _entries(audit: Audit) -> Iterator[tuple[str, str]]:
    for it in status.open_findings(audit, "possible"):
        comments = [f"Possible race: {words.pair(it)}.", words.why(it), f"Fix: {it.fix}."]
        yield it.id, _entry(it.id, comments, 'verdict = "possible"')
    for gap in status.open_gaps(audit):
        yield gap.id, _entry(gap.id, [f"Gap: {gap.cause}.", f"Fix: {gap.fix}."])


def _entry(name: str, comments: list[str], *keys: str) -> str:
    lines = [
        f"# {line}"
        for comment in comments
        for line in textwrap.wrap(
            plain(comment), WIDTH, break_long_words=False, break_on_hyphens=False
        )
    ]
    return "\n".join(["[[known]]", *lines, f"id = {_quoted(name)}", *keys, 'reason = ""\n'])


def _quoted(text: str) -> str:
    """A gap's id can hold the name of a file."""
    letters = encode(text).decode()
    safe = (it if it.isprintable() and it not in '"\\' else f"\\U{ord(it):08X}" for it in letters)
    return f'"{"".join(safe)}"'


def _ids(path: Path) -> set[str]:
    if not os.path.exists(path):
        return set()
    if not path.is_file():
        raise _unwritable(path, "it is not a regular file")
    return ids_before_append(path)


def _append(path: Path, entries: bytes) -> None:
    size = path.stat().st_size if path.exists() else 0
    data = b"\n" + entries if size else entries
    if size + len(data) > MAX_BYTES:
        raise _unwritable(path, "it would pass 1 MiB, the limit for a file of known faults")
    with path.open("ab", buffering=0) as stream:
        try:
            while data:
                data = data[stream.write(data) :]
        except OSError:
            stream.truncate(size)  # half an entry would make the user's own unreadable
            raise


def _unwritable(path: Path, cause: str | None) -> InputError:
    return InputError(f"cannot write {path}: {cause}. Choose another file for --write-known.")
