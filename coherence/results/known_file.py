"""Reads the file of `--known`. Whatever is unclear is refused, since a guess could hide a fault."""

import re
from collections.abc import Iterator
from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from coherence.errors import InputError
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault, Verdict
from coherence.results.symptoms import FACTS
from coherence.results.vendor_bugs import vendor_bugs

MAX_BYTES = 2**20
_HEADER = re.compile(r"""\s*\[\[\s*["']?known["']?\s*\]\]""")
_BEGIN = "Begin each entry with [[known]], in double brackets"

_Names = Annotated[tuple[str, ...], Meta(min_length=1)]
_Version = Annotated[str, Meta(pattern=r"^\s*[^<>=,*\s][^<>=,*]*(\.\*)?\s*$")]


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A `[[known]]` table, in each form that people type."""

    id: str = ""
    cause: str = ""
    vendor_bug: str = ""
    calls: _Names = ()
    after: _Names = ()
    memory: _Names = ()
    streams: _Names = ()
    tests: _Names = ()
    reason: str = ""
    verdict: Verdict = "violation"
    versions: Annotated[tuple[_Version, ...], Meta(min_length=1)] | _Version = ()
    ticket: str | int = ""
    until: Any = None  # msgspec has no union of a date and a time


class _File(msgspec.Struct, forbid_unknown_fields=True):
    known: list[dict[str, Any]] = []


_HOW = {
    **dict.fromkeys(("id", "cause", "vendor_bug", "reason", "ticket"), "Give one text, in quotes."),
    **dict.fromkeys(FACTS, "Give a list of names in quotes, as --write-known does."),
    "verdict": f"Use one of: {', '.join(get_args(Verdict))}.",
    "versions": 'List each in quotes, as in ["6.3.3", "6.4.*"], or leave the key out to mean all.',
    "until": "Write the date as year-month-day, such as 2027-03-31.",
}


def read_known(path: Path | None, today: date | None = None) -> Known:
    if path is None:
        return NOTHING_KNOWN
    entries = list(_entries(path, _load(path), today or date.today()))
    for entry in entries:
        if not entry.reason:
            raise InputError(
                f"{path}, line {entry.line}: this entry has no reason. "
                'Say why it is accepted, in reason = "...".'
            )
    return Known(entries)


def entries_before_append(path: Path) -> list[KnownFault]:
    """Also those that have no reason yet. Refuses a file that can take no more entries."""
    text = _load(path)
    entries = list(_entries(path, text, date.today()))
    try:
        msgspec.toml.decode(f"{text}\n[[known]]")
    except msgspec.DecodeError:
        raise InputError(
            f"{path} has its entries in one list, so none can be added. {_BEGIN}."
        ) from None
    return entries


def _load(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            text = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a TOML file.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:  # UTF-16 with no BOM
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if len(text) > MAX_BYTES:
        raise InputError(f"{path} is larger than 1 MiB, the limit for a file of known faults.")
    return text


def _entries(path: Path, text: str, today: date) -> Iterator[KnownFault]:
    try:
        tables = msgspec.toml.decode(text, type=_File).known
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is no file of known faults: {error}. {_BEGIN}.") from None
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. {_BEGIN}, put text in straight quotes, and write "
            "a date as 2027-03-31."
        ) from None
    # The decoder keeps no positions.
    lines = [at for at, line in enumerate(text.split("\n"), 1) if _HEADER.match(line)]
    if len(lines) != len(tables):  # inline tables, or a header inside a string
        lines = [1] * len(tables)
    for table, line in zip(tables, lines, strict=True):
        try:
            yield _fault(msgspec.convert(table, _Entry), line, today)
        except (msgspec.ValidationError, InputError) as error:
            how = next((how for key, how in _HOW.items() if f"`$.{key}" in str(error)), "")
            how = how or f"The keys are: {', '.join(_HOW)}."
            said = error if isinstance(error, InputError) else f"{error}. {how}"
            raise InputError(f"{path}, in the entry at line {line}: {said}") from None


def _fault(entry: _Entry, line: int, today: date) -> KnownFault:
    name, cause, vendor = (it.strip() for it in (entry.id, entry.cause, entry.vendor_bug))
    facts = tuple((key, names) for key in FACTS if (names := getattr(entry, key)))
    if sum(map(bool, (name, cause, vendor))) != 1:
        raise InputError("give it exactly one of id, cause and vendor_bug.")
    if vendor and vendor not in vendor_bugs():
        raise InputError(f"unknown vendor_bug {vendor!r}. Use one of: {', '.join(vendor_bugs())}.")
    if cause and not entry.calls:
        raise InputError(
            "another call can break the same rule, so a cause needs calls = [...]. "
            "`coherence report RESULTS --write-known FILE` writes such an entry."
        )
    if facts and not cause:
        raise InputError(f"`{facts[0][0]}` narrows only a cause. Leave it out.")
    if entry.verdict != "violation" and not name:
        raise InputError(f"only a violation has a cause. Accept {entry.verdict!r} by id.")
    versions = (entry.versions,) if isinstance(entry.versions, str) else entry.versions
    try:
        until = (
            None if entry.until is None else datetime.fromisoformat(str(entry.until).strip()).date()
        )
    except ValueError:
        raise InputError(f"`until` is {entry.until!r}. {_HOW['until']}") from None
    return KnownFault(
        id=name,
        reason=" ".join(entry.reason.split()),
        verdict=entry.verdict,
        versions=tuple(version.strip() for version in versions),
        ticket=str(entry.ticket).strip(),
        until=until,
        expired=until is not None and until < today,
        line=line,
        cause=cause,
        facts=facts,
        vendor_bug=vendor,
    )
