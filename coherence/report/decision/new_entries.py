"""Adds entries to a file of known faults, for the --write-known of `report` and of `audit`."""

import os
import tempfile
import textwrap
from collections.abc import Iterable
from pathlib import Path

from coherence.errors import InputError
from coherence.report.words import plain
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault
from coherence.results.known_file import MAX_BYTES, entries_before_append, read_known

WIDTH = 98


def read_before_writing(known: Path | None, written: Path | None) -> Known:
    """The first run with one file for --known and --write-known has no such file yet."""
    same = known and written and os.path.realpath(known) == os.path.realpath(written)
    return NOTHING_KNOWN if known and same and not known.exists() else read_known(known)


def check_writable(path: Path) -> None:
    """Creates nothing, since there may be nothing to write."""
    present(path)
    try:
        if path.exists():
            path.open("ab").close()
        else:
            tempfile.TemporaryFile(dir=Path(os.path.realpath(path)).parent).close()
    except OSError as error:
        raise _unwritable(path, error.strerror) from None


def present(path: Path) -> list[KnownFault]:
    if not os.path.exists(path):
        return []
    if not path.is_file():
        raise _unwritable(path, "it is not a regular file")
    return entries_before_append(path)


def entry_text(comments: Iterable[str], **keys: str | list[str]) -> str:
    """Its reason is empty, and `--known` refuses the file until someone has given one."""
    lines = [
        f"# {line}"
        for comment in comments
        for line in textwrap.wrap(
            plain(comment), WIDTH, break_long_words=False, break_on_hyphens=False
        )
    ]
    lines += [f"{key} = {_value(value)}" for key, value in keys.items()]
    return "\n".join(["[[known]]", *lines, 'reason = ""', "# until = YYYY-MM-DD\n"])


def append(path: Path, entries: list[str]) -> str:
    """Gives a remark on what it wrote."""
    try:
        size = path.stat().st_size if path.exists() else 0
        data = "\n".join(["", *entries] if size else entries).encode()
        if size + len(data) > MAX_BYTES:
            raise _unwritable(path, "it would pass 1 MiB, the limit for a file of known faults")
        with path.open("ab", buffering=0) as stream:
            try:
                while data:
                    data = data[stream.write(data) :]
            except OSError:
                stream.truncate(size)  # half an entry would make the user's own unreadable
                raise
    except OSError as error:
        raise _unwritable(path, error.strerror) from None
    added = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}"
    return f"Added {added} to {path}. Each needs a reason before --known takes the file."


def _value(value: str | list[str]) -> str:
    """As TOML. A gap's id can hold the name of a file."""
    if isinstance(value, list):
        line = f"[{', '.join(map(_value, value))}]"
        each = "".join(f"    {_value(one)},\n" for one in value)
        return line if len(line) < WIDTH else f"[\n{each}]"
    letters = value.encode(errors="replace").decode()
    safe = (it if it.isprintable() and it not in '"\\' else f"\\U{ord(it):08X}" for it in letters)
    return f'"{"".join(safe)}"'


def _unwritable(path: Path, cause: str | None) -> InputError:
    return InputError(f"cannot write {path}: {cause}. Choose another file for --write-known.")
