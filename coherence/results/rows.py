"""What results and calls have in common: a key and an outcome."""

from collections.abc import Iterable
from typing import NamedTuple

from coherence.results.schema import CallResult, Result

Row = Result | CallResult

MADE_IN_BULK = ("generated", "generated-multi-gpu", "random")  # families
FAILURES = ("crashed", "hung", "error")
BROKEN = ("violation", *FAILURES)
RACING = ("exposed", "returns early", "varies")
# Worst first. A skip comes last, so that any real verdict beats it.
OUTCOMES = (
    *BROKEN,
    "exposed", "varies", "returns early", "unseen", "masked", "waits",
    "inconclusive", "pass", "skipped",
)  # fmt: skip
SEVERITY = {name: len(OUTCOMES) - place for place, name in enumerate(OUTCOMES)}


class Key(NamedTuple):
    """Names a test within a column. Two runs are compared by `program`."""

    id: str
    hash: str
    peers: str


def program(key: Key, row: Row) -> tuple[str, str, type]:
    """Equal for two results that can be compared, whatever their ids."""
    return key.hash, key.peers, type(row)


def outcome(row: Row) -> str:
    if isinstance(row, Result):
        return row.verdict
    return "violation" if row.broken else row.behaviour


def is_written(row: Row) -> bool:
    """Whether a case has it, and the kit has not derived it as a control or a fix."""
    return isinstance(row, CallResult) or not row.twin_of


def is_bulk(row: Row) -> bool:
    """Whether it belongs to the generated tests, or to the suite's random programs."""
    return isinstance(row, Result) and row.family in MADE_IN_BULK


def case_of(row: Row) -> str:
    return row.case if isinstance(row, Result) else row.id.partition("[")[0]


def worst_row(rows: Iterable[Row]) -> Row:
    return max(rows, key=lambda row: SEVERITY[outcome(row)])
