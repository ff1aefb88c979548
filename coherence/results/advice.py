"""A fix is not recommended if the run shows it failing.

A racy program runs before its fix, so its advice is written before anyone can know that.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from coherence.results.rows import BROKEN, Row
from coherence.results.schema import Result


def checked(row: Result, fixed: Row | None) -> Result:
    """`fixed` is the test that its `fix` names. A derived control has no advice to take back."""
    is_control = row.twin_of and not row.advice
    if not isinstance(fixed, Result) or fixed.verdict not in BROKEN or is_control:
        return row
    how = "gave wrong data" if fixed.verdict == "violation" else "did not finish"
    advice = f"The usual fix fails here: with it, the same test {how}."
    return replace(row, advice=advice, edits=[], fix_failed=True)


def all_checked(results: Sequence[Result]) -> list[Result]:
    failing = {row.id: row for row in results if row.verdict in BROKEN}
    return [checked(row, failing.get(row.fix or "")) for row in results]


def shared_fix(rows: Iterable[Row]) -> str:
    """That of the first test, unless the fix of another has failed."""
    results = [row for row in rows if isinstance(row, Result)]
    return next(filter(fix_failed, results), results[0]).advice if results else ""


def fix_failed(row: Row) -> bool:
    return isinstance(row, Result) and row.fix_failed
