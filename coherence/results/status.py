"""The exit code that results call for."""

from collections.abc import Iterable

from coherence.errors import Exit, InputError
from coherence.results.columns import Column
from coherence.results.compare import compare
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, outcome

_WORST_FIRST = (Exit.VIOLATION, Exit.BAD_INPUT, Exit.INCOMPLETE, Exit.NOT_READY, Exit.OK)


def worst(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=_WORST_FIRST.index, default=Exit.OK)


def exit_code(file: RunFile, baseline: RunFile | None = None) -> Exit:
    return column_code(Column.of(file), Column.of(baseline) if baseline else None)


def column_code(column: Column, baseline: Column | None = None) -> Exit:
    codes = [_completeness(file) for file in column.files]
    failed = any(outcome(row) == "violation" for row in column.rows.values())
    if baseline:
        try:
            failed = bool(compare(baseline, column).worse)
        except InputError:  # such a baseline excuses no violation, and accepts nothing
            codes.append(Exit.BAD_INPUT)
    return Exit.VIOLATION if failed else worst(codes)


def _completeness(file: RunFile) -> Exit:
    outcomes = {outcome(row) for row in file.rows}
    if not file.finished or outcomes.intersection(FAILURES):
        return Exit.INCOMPLETE
    return Exit.OK if file.tested else Exit.NOT_READY
