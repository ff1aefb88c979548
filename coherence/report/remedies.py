"""Rows that give wrong data, as the few patterns that a programmer must look for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results.columns import Column
from coherence.results.known import KnownFault
from coherence.results.rows import Key
from coherence.results.schema import ConflictResult, Result

_SPOKEN = {"kernel": "a kernel", "host_read": "a CPU read", "host_write": "a CPU write"}
# What differs between variants that have the same fix: a stream's name, a step's number.
_PARTICULARS = re.compile(r"\([^)]*\)|\b(null|per_thread|stream\d+)\b|\d+")


@dataclass(frozen=True)
class Pattern:
    """The rows of one case that go wrong alike, and that one change mends."""

    rows: dict[Key, Result]
    example: Result  # the shortest of them
    fixed: Result | None  # the example with its fix, as it ran in the same column
    known: KnownFault | None

    @property
    def title(self) -> str:
        """Such as "hipMemset, then MPI_Reduce"."""
        return calls(self.example)

    @property
    def others(self) -> list[str]:
        """The other pairs of calls among its rows."""
        return [
            name for name in dict.fromkeys(map(calls, self.rows.values())) if name != self.title
        ]

    @property
    def fix(self) -> str:
        row = self.example
        if row.verdict == "violation":
            return "The code is correct: the fault is in the runtime, the driver or MPI."
        if not row.advice:
            return "The kit knows no fix."
        # The steps are not always at hand, so say which call a number stands for.
        advice = re.sub(r"step (\d{1,9})", lambda step: _step(row, int(step[1])), row.advice)
        if self.fixed and self.fixed.verdict == "violation":
            return f"{advice} But even that gave wrong data here."
        return advice

    @property
    def line(self) -> str:
        rows = words.count(len(self.rows), "row")
        return f"{capital(self.title)}: {self.fix} ({rows}, such as {self.example.id})"


def patterns(column: Column, keys: Iterable[Key]) -> list[Pattern]:
    """Of those among `keys` that gave wrong data; violations first."""
    rows = {key: row for key in keys if isinstance(row := column.rows[key], Result) and _wrong(row)}

    def kind(key: Key) -> tuple[object, ...]:
        row = rows[key]
        fixed = _fixed(column, key, row)
        unmended = fixed is not None and fixed.verdict == "violation"
        advice = _PARTICULARS.sub("", row.advice)
        return row.case, row.verdict, advice, unmended, column.entries.get(key)

    found = []
    for alike in grouped(rows, kind).values():
        key = min(alike, key=lambda key: len(rows[key].steps))
        fixed = _fixed(column, key, rows[key])
        found.append(
            Pattern({k: rows[k] for k in alike}, rows[key], fixed, column.entries.get(key))
        )
    return sorted(found, key=lambda pattern: pattern.example.verdict != "violation")


def culprit(row: Result) -> ConflictResult | None:
    """The two steps that went wrong, as far as the trials tell."""
    sound = [c for c in row.conflicts if 0 < c.first <= len(row.steps) >= c.second > 0]
    suspects = [one for one in sound if one.ordered == row.ordered]
    return max(suspects, key=lambda one: one.gated.wrong > 0, default=None)


def calls(row: Result) -> str:
    if pair := culprit(row):
        return f"{_call(row.steps[pair.first - 1])}, then {_call(row.steps[pair.second - 1])}"
    return row.doc.partition(". ")[0].rstrip(".") or row.case


def capital(title: str) -> str:
    """A function's name keeps its spelling."""
    return f"A{title[1:]}" if title.startswith("a ") else title


def _wrong(row: Result) -> bool:
    """A derived program that lacks a synchronization is meant to be wrong."""
    return row.verdict == "violation" or (row.verdict == "exposed" and not row.twin_of)


def _fixed(column: Column, key: Key, row: Result) -> Result | None:
    fixed = column.named.get((row.fix or "", key.peers))
    return fixed if isinstance(fixed, Result) else None


def _call(step: str) -> str:
    name = step.partition("(")[0].rpartition(": ")[2].strip()
    return _SPOKEN.get(name, name)


def _step(row: Result, number: int) -> str:
    if not 0 < number <= len(row.steps):
        return f"step {number}"
    name = _call(row.steps[number - 1])
    name = f"the {name[2:]}" if name in _SPOKEN.values() else name
    repeated = sum(_call(step) == _call(row.steps[number - 1]) for step in row.steps) > 1
    return f"{name} (step {number})" if repeated else name
