"""What one column means for those who write code: the hazards, the luck and the blind spots."""

from collections.abc import Callable
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results.advice import shared_fix
from coherence.results.columns import Column
from coherence.results.compare import Change, Comparison
from coherence.results.rows import FAILURES, Key, Row, outcome
from coherence.results.schema import CallResult, Result


@dataclass(frozen=True)
class Group:
    name: str
    detail: str
    rows: list[Key]

    @property
    def line(self) -> str:
        return f"{self.name} ({len(self.rows)}): {self.detail}"


@dataclass(frozen=True)
class Pattern:
    """Rows that do the same, with the same outcome."""

    name: str
    detail: str
    fix: str
    rows: list[Key]


@dataclass(frozen=True)
class Answer:
    outcome: str
    heading: str
    patterns: list[Pattern]

    @property
    def rows(self) -> int:
        return sum(len(pattern.rows) for pattern in self.patterns)


def written(column: Column) -> dict[Key, Row]:
    """Derived twins are left out: a control is meant to be wrong."""
    return {
        key: row
        for key, row in column.rows.items()
        if isinstance(row, CallResult) or not row.twin_of
    }


def answers(column: Column) -> list[Answer]:
    rows = written(column)
    keys = {id(row): key for key, row in rows.items()}

    def answer(name: str, heading: str, detail: Callable[[list[Result]], str]) -> Answer:
        patterns = []
        for title, found in words.by_pattern(
            r for r in rows.values() if outcome(r) == name
        ).items():
            results = [row for row in found if isinstance(row, Result)]
            said = "; ".join(filter(None, [detail(results), *words.notes(results)]))
            fix = shared_fix(results)
            patterns.append(Pattern(title, said, fix, [keys[id(row)] for row in results]))
        return Answer(name, heading, patterns)

    every = [
        answer("exposed", "Lacks a synchronization, and gives wrong data here", words.how_often),
        answer("masked", "Lacks a synchronization, and only looks safe", _luck),
        answer("unseen", "Lacks a synchronization, though no wrong data was seen", _cause),
        answer("inconclusive", "Correct code, in a test that was not shown able to fail", _cause),
    ]
    return [one for one in every if one.patterns]


def regressions(comparison: Comparison) -> list[Pattern]:
    """What changed for the worse. A twin that races says nothing of anyone's code."""

    def pattern(title: str, changes: list[Change]) -> Pattern:
        first, row = changes[0], changes[0].row
        told = first.after in ("violation", "skipped", *FAILURES) and words.cause(row)
        before, after = words.glossed(first.before), words.glossed(first.after)
        hosts = words.on_hosts(first.hosts)
        detail = f"was {before}, now {after}{hosts}: {(told or first.why).rstrip('.')}"
        fix = shared_fix(one.row for one in changes) if first.after == "exposed" else ""
        return Pattern(title, detail, fix, [change.key for change in changes])

    def racing_twin(change: Change) -> bool:
        row = change.row
        return isinstance(row, Result) and bool(row.twin_of) and not row.ordered

    worse = [one for one in comparison.worse if not racing_twin(one)] or comparison.worse
    found = []
    for alike in grouped(
        worse, lambda change: (change.before, change.after, change.hosts)
    ).values():
        of_row = {id(change.row): change for change in alike}
        for title, rows in words.by_pattern(change.row for change in alike).items():
            found.append(pattern(title, [of_row[id(row)] for row in rows]))
    return found


def cases(rows: list[Row]) -> str:
    return words.some(map(words.subject, rows), 2)


def _luck(rows: list[Result]) -> str:
    calls = words.some((row.waited_in or "a call" for row in rows), 2, " or ")
    return f"right only because {calls} waited, which an upgrade can end"


def _cause(rows: list[Result]) -> str:
    return words.cause(rows[0])
