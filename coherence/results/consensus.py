"""What a baseline of several runs accepts. One bad night or node must excuse nothing."""

from dataclasses import replace

from coherence.results.columns import Column
from coherence.results.rows import BROKEN, SEVERITY, Key, Row, outcome, worst_row
from coherence.results.schema import Result


def consensus(baseline: Column) -> Column:
    """A test keeps a bad verdict only if every run that tested it has one."""
    if len(baseline.files) == 1:
        return baseline
    tested: dict[Key, list[Row]] = {}
    for file in baseline.files:
        for row in file.rows:
            if outcome(row) != "skipped":
                tested.setdefault(file.key(row), []).append(row)
    agreed = {key: _agreed(rows) for key, rows in tested.items()}
    others = {key: set(map(outcome, tested[key])) - {outcome(row)} for key, row in agreed.items()}
    return replace(baseline, rows=baseline.rows | agreed, milder=others)


def _agreed(rows: list[Row]) -> Row:
    if mild := [row for row in rows if not _bad(row)]:
        return worst_row(mild)
    return min(rows, key=lambda row: SEVERITY[outcome(row)])


def _bad(row: Row) -> bool:
    """Not a race that comes and goes: any run that saw one shows that it was there."""
    if isinstance(row, Result) and row.verdict == "exposed":
        return row.gated.wrong * 2 >= row.gated.trials > 0
    return outcome(row) in (*BROKEN, "returns early")
