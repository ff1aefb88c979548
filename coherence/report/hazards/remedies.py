"""Rows that give wrong data, as the few patterns that a programmer must look for."""

from collections.abc import Iterable
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results import advice
from coherence.results.columns import Column
from coherence.results.known import KnownFault
from coherence.results.rows import Key
from coherence.results.schema import Result
from coherence.wording.steps import capital


@dataclass(frozen=True)
class Remedy:
    """The rows of one pattern that go wrong alike, and the change that mends them."""

    rows: dict[Key, Result]
    example: Result  # the shortest of them
    fixed: Result | None  # the example with its fix, as it ran in the same column; unless it failed
    known: KnownFault | None

    @property
    def title(self) -> str:
        """Such as "hipMemset, then MPI_Reduce, with no wait (device memory)"."""
        return capital(words.pattern(list(self.rows.values())) or self.example.case)

    @property
    def other_fixes(self) -> list[str]:
        """For those of its rows that the example's fix does not mend."""
        kinds = grouped(self.rows.values(), _kind_of_fix)
        del kinds[_kind_of_fix(self.example)]
        return [f"Fix for {row.id}: {row.advice}" for row, *_ in kinds.values() if row.advice]

    @property
    def fix(self) -> str:
        row = self.example
        if row.verdict == "violation":
            return (
                "None in your code, which is correct. The fault is in the runtime, driver or MPI."
            )
        return row.advice or "The kit knows no fix."

    @property
    def line(self) -> str:
        rows = words.count(len(self.rows), "row")
        return f"{self.title}. Fix: {self.fix} ({rows}, such as {self.example.id})"


def remedies(column: Column, keys: Iterable[Key]) -> list[Remedy]:
    """Of those among `keys` that gave wrong data; violations first."""
    rows = {key: row for key in keys if isinstance(row := column.rows[key], Result) and _wrong(row)}
    # A column may hold several runs, and the fix may have failed in another.
    rows = {key: advice.checked(row, _fixed(column, key, row)) for key, row in rows.items()}

    def kind(key: Key) -> tuple[object, ...]:
        row = rows[key]
        return words.bare_pattern(row), row.verdict, advice.fix_failed(row), column.entries.get(key)

    found = []
    for alike in grouped(rows, kind).values():
        key = min(alike, key=lambda key: len(rows[key].steps))
        fixed = None if advice.fix_failed(rows[key]) else _fixed(column, key, rows[key])
        found.append(Remedy({k: rows[k] for k in alike}, rows[key], fixed, column.entries.get(key)))
    return sorted(found, key=lambda remedy: remedy.example.verdict != "violation")


def _kind_of_fix(row: Result) -> object:
    """Whatever stream or step it names."""
    return row.fix_failed or tuple(edit.action for edit in row.edits) or row.advice


def _wrong(row: Result) -> bool:
    """A derived program that lacks a synchronization is meant to be wrong."""
    return row.verdict == "violation" or (row.verdict == "exposed" and not row.twin_of)


def _fixed(column: Column, key: Key, row: Result) -> Result | None:
    fixed = column.named.get((row.fix or "", key.peers))
    return fixed if isinstance(fixed, Result) else None
