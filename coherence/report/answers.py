"""What one column means for those who write code: the hazards, the luck and the blind spots."""

from collections.abc import Callable
from dataclasses import dataclass

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results.columns import Column
from coherence.results.rows import Key, Row, outcome
from coherence.results.schema import CallResult, Result, Tally


@dataclass(frozen=True)
class Group:
    name: str
    detail: str
    rows: list[Key]

    @property
    def line(self) -> str:
        return f"{self.name} ({len(self.rows)}): {self.detail}"


@dataclass(frozen=True)
class Answer:
    outcome: str
    heading: str
    groups: list[Group]

    @property
    def rows(self) -> int:
        return sum(len(group.rows) for group in self.groups)


def written(column: Column) -> dict[Key, Row]:
    """Derived twins are left out: a control is meant to be wrong."""
    return {
        key: row
        for key, row in column.rows.items()
        if isinstance(row, CallResult) or not row.twin_of
    }


def answers(column: Column) -> list[Answer]:
    rows = written(column)

    def groups(
        outcomes: set[str], name: Callable[[Row], str], detail: Callable[[list[Row]], str]
    ) -> list[Group]:
        keys = (key for key, row in rows.items() if outcome(row) in outcomes)
        return [
            Group(text, detail([rows[key] for key in found]), found)
            for text, found in grouped(keys, lambda key: name(rows[key])).items()
        ]

    every = [
        Answer(
            "exposed",
            "Unsynchronized, and gives wrong data here",
            sorted(groups({"exposed"}, words.subject, _wrong), key=lambda group: -len(group.rows)),
        ),
        Answer(
            "masked",
            "Unsynchronized, and only looks safe",
            sorted(groups({"masked", "unseen"}, _luck, cases), key=lambda group: -len(group.rows)),
        ),
        Answer(
            "inconclusive",
            "Inconclusive: never wrong, but not shown able to fail",
            groups({"inconclusive"}, words.subject, lambda found: words.cause(found[0])),
        ),
    ]
    return [answer for answer in every if answer.groups]


def cases(rows: list[Row]) -> str:
    return words.some(map(words.subject, rows), 2)


def _wrong(rows: list[Row]) -> str:
    results = [row for row in rows if isinstance(row, Result)]
    gated = sum((row.gated for row in results), Tally())
    natural = sum((row.natural for row in results), Tally())
    rates = ", ".join(
        f"{words.percent(tally)} of {name}"
        for name, tally in (("gated", gated), ("natural", natural))
        if tally.trials
    )
    return "; ".join([f"{rates} trials wrong", *words.notes(rows)])


def _luck(row: Row) -> str:
    if isinstance(row, Result) and row.verdict == "masked":
        return f"masked by a wait in {row.waited_in or 'a call'}"
    return "unseen, with no wait to explain it"
