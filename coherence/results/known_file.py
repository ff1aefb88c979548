"""Reads the file of `--known`. Whatever is unclear is refused, since a guess could hide a fault."""

import re
import tomllib
from contextlib import suppress
from datetime import date, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import NoReturn

from coherence.errors import InputError
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault
from coherence.results.rows import FAILURES

MAX_BYTES = 2**20
KEYS = ("id", "reason", "verdict", "versions", "ticket", "until")
VERDICTS = (
    "violation", *FAILURES, "exposed", "returns early", "varies", "inconclusive", "skipped",
    "race", "possible",
)  # fmt: skip
_HEADER = re.compile(r"""\s*\[\[\s*["']?known["']?\s*\]\]""")


def read_known(path: Path | None, today: date | None = None) -> Known:
    if path is None:
        return NOTHING_KNOWN
    return Known(table.entry(today or date.today()) for table in _tables(path, _load(path)))


def ids_before_append(path: Path) -> set[str]:
    """Also of entries that are not filled in yet. Refuses a file that can take no more entries."""
    text = _load(path)
    tables = _tables(path, text)
    try:
        tomllib.loads(f"{text}\n[[known]]")
    except ValueError:
        raise InputError(
            f"{path} has its entries in one list, so none can be added. Begin each with [[known]]."
        ) from None
    return {str(table.values.get("id", "")).strip() for table in tables}


def _tables(path: Path, text: str) -> list["_Table"]:
    lines = text.split("\n")
    document = _parse(path, text, lines)
    whole = _Table(path, document, lines, 0, len(lines))
    for key in document:
        if key != "known":
            whole.refuse(key, f"{key!r} is not in an entry. Begin each entry with [[known]].")
    tables = document.get("known", [])
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        whole.refuse("known", "begin each entry with [[known]], in double brackets.")
    starts = [at for at, line in enumerate(lines) if _HEADER.match(line)]
    spans = list(zip(starts, [*starts[1:], len(lines)], strict=False))
    if len(spans) != len(tables):  # inline tables, or a header inside a string
        spans = [(0, len(lines))] * len(tables)
    return [_Table(path, table, lines, *span) for table, span in zip(tables, spans, strict=True)]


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


def _parse(path: Path, text: str, lines: list[str]) -> dict[str, object]:
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        shown = f" The line is {lines[int(place[1]) - 1][:200]!r}." if place else ""
        raise InputError(
            f"{path} is not valid TOML: {error}.{shown} Begin each entry with [[known]], put text "
            "in straight quotes, and write a date as 2027-03-31."
        ) from None


class _Table:
    """A table and its lines: tomllib keeps no positions, so keys are looked up in the text."""

    def __init__(
        self, path: Path, values: dict[str, object], lines: list[str], start: int, stop: int
    ) -> None:
        self.path, self.values, self.lines = path, values, lines
        self.span = range(start, stop)

    def refuse(self, key: str, why: str) -> NoReturn:
        word = re.compile(rf"""(^|^\s*\[+|[{{,])\s*["']?{re.escape(key)}["']?\s*[=.\]]""")
        found = (at for at in self.span if word.search(self.lines[at].partition("#")[0]))
        raise InputError(f"{self.path}, line {next(found, self.span.start) + 1}: {why}")

    def entry(self, today: date) -> KnownFault:
        for key in self.values:
            if key not in KEYS:
                self.refuse(key, f"unknown key {key!r}. {_choices(key, KEYS)}")
        name, reason = self._text("id"), self._text("reason")
        for key, value in (("id", name), ("reason", reason)):
            if not value:
                self.refuse(key, f'this entry has no {key}. Add {key} = "...".')
        verdict = self._text("verdict") if "verdict" in self.values else "violation"
        if verdict not in VERDICTS:
            self.refuse("verdict", f"cannot accept {verdict!r}. {_choices(verdict, VERDICTS)}")
        until = self._until()
        return KnownFault(
            id=name,
            reason=reason,
            verdict=verdict,
            versions=self._versions(),
            ticket=self._text("ticket"),
            until=until,
            expired=until is not None and until < today,
            line=self.span.start + 1,
        )

    def _text(self, key: str) -> str:
        value = self.values.get(key, "")
        if key == "ticket" and type(value) is int and 0 <= value < 2**63:
            return str(value)
        if not isinstance(value, str):
            self.refuse(key, f"{key} must be one text, in quotes.")
        return " ".join(value.split()) if key == "reason" else value.strip()

    def _versions(self) -> tuple[str, ...]:
        if "versions" not in self.values:
            return ()
        value = self.values["versions"]
        given = value if isinstance(value, list) else [value]
        # As a number, 6.10 would be 6.1.
        names = tuple(name.strip() if isinstance(name, str) else "" for name in given)
        if not names or not all(names):
            self.refuse(
                "versions",
                'versions must list versions in quotes, such as ["6.3.3", "6.4.*"]. '
                "Leave the key out to mean all.",
            )
        for name in names:
            if re.search(r"[<>=,*]", name.removesuffix(".*")):
                self.refuse(
                    "versions",
                    f'{name!r} is not one version. List each, as in ["6.3.3", "6.4.*"].',
                )
        return names

    def _until(self) -> date | None:
        value = self.values.get("until")
        if isinstance(value, str):
            with suppress(ValueError):
                value = datetime.fromisoformat(value.strip())
        if isinstance(value, datetime):
            return value.date()
        if value is not None and not isinstance(value, date):
            self.refuse("until", "until must be a date as year-month-day, such as 2027-03-31.")
        return value


def _choices(given: str, allowed: tuple[str, ...]) -> str:
    close = get_close_matches(given.lower(), allowed, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Use one of: {', '.join(allowed)}."
