"""The exit code that results call for."""

from collections.abc import Iterable, Iterator

from coherence.errors import Exit, InputError
from coherence.results.columns import Column
from coherence.results.compare import Comparison, compare
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, outcome

_WORST_FIRST = (Exit.VIOLATION, Exit.BAD_INPUT, Exit.INCOMPLETE, Exit.NOT_READY, Exit.OK)


def worst(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=_WORST_FIRST.index, default=Exit.OK)


def exit_code(file: RunFile, baseline: RunFile | None = None) -> Exit:
    return column_code(Column.of(file), Column.of(baseline) if baseline else None)


def column_code(column: Column, baseline: Column | None = None) -> Exit:
    codes = [code for code, _ in _shortfalls(column)]
    if baseline:
        try:
            return worst(code for code, _ in objections(compare(baseline, column)))
        except InputError:  # such a baseline excuses no violation, and accepts nothing
            codes.append(Exit.BAD_INPUT)
    failed = any(outcome(row) == "violation" for row in column.rows.values())
    return Exit.VIOLATION if failed else worst(codes)


def objections(comparison: Comparison) -> Iterator[tuple[Exit, str]]:
    """Each reason not to accept the newer run."""
    if comparison.worse:
        yield Exit.VIOLATION, "something changed for the worse"
    if not any(file.tested for file in comparison.old.files):
        yield Exit.BAD_INPUT, "the baseline tested nothing"
    if comparison.added and not comparison.old.finished:
        yield Exit.INCOMPLETE, "the baseline is unfinished, and lacks rows of this run"
    yield from _shortfalls(comparison.new)


def _shortfalls(column: Column) -> Iterator[tuple[Exit, str]]:
    for file in column.files:
        if not file.finished:
            yield Exit.INCOMPLETE, "the run is unfinished"
        elif any(outcome(row) in FAILURES for row in file.rows):
            yield Exit.INCOMPLETE, "a row crashed, hung or gave an error"
        elif not file.tested:
            yield Exit.NOT_READY, "a run tested nothing"
