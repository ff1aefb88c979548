"""The exit code that results call for, and each reason not to accept them."""

from collections.abc import Iterable, Iterator

from coherence.errors import Exit, InputError
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.compare import Comparison, compare
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, outcome

Objections = Iterator[tuple[Exit, str]]

_WORST_FIRST = (Exit.VIOLATION, Exit.BAD_INPUT, Exit.INCOMPLETE, Exit.NOT_READY, Exit.OK)


def worst(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=_WORST_FIRST.index, default=Exit.OK)


def exit_code(file: RunFile, baseline: RunFile | None = None) -> Exit:
    """Of `run`. With no baseline it accepts nothing, so it may prove nothing and still exit 0."""
    column = Column.of(file)
    if baseline:
        return column_code(column, Column.of(baseline))
    return worst(code for code, _ in (*_violations(column), *_shortfalls(file)))


def column_code(column: Column, baseline: Column | None = None) -> Exit:
    codes = []
    if baseline:
        try:
            return worst(code for code, _ in objections(compare(baseline, column)))
        except InputError:  # such a baseline excuses no violation, and accepts nothing
            codes.append(Exit.BAD_INPUT)
    return worst([*codes, *(code for code, _ in own_objections(column))])


def own_objections(column: Column) -> Objections:
    """With no baseline."""
    yield from _violations(column)
    yield from _of_files(column)


def objections(comparison: Comparison) -> Objections:
    old, new = comparison.old, comparison.new
    if comparison.worse:
        yield Exit.VIOLATION, "something changed for the worse"
    if not any(file.tested for file in old.files):
        yield Exit.BAD_INPUT, "the baseline tested nothing"
    if comparison.added and not old.finished:
        yield Exit.INCOMPLETE, "the baseline is unfinished, and lacks rows of this run"
    yield from _of_files(new)
    if new.finished and _lost_its_peers(old, new):
        yield Exit.NOT_READY, "a lone rank sends only to itself, and the baseline had several ranks"


def proves_nothing(file: RunFile) -> str | None:
    """Why a broken runtime could have given these very results."""
    if not file.run.gates:
        return "gates were off, so no race was forced"
    verdicts = {row.verdict for row in file.results}
    # A pass with a reason and no control had no synchronization to take out.
    passed = (row for row in file.results if row.verdict == "pass")
    proven = any(row.controls or not row.reason for row in passed)
    if "inconclusive" in verdicts and "violation" not in verdicts and not proven:
        return "every synchronized variant is inconclusive, so none was shown able to fail"
    return None


def _lost_its_peers(old: Column, new: Column) -> bool:
    """Whether some run, or every run, has lone ranks, and that was not so in the baseline."""
    were, are = ([file.run.lone_ranks for file in column.files] for column in (old, new))
    return (any(are) and not any(were)) or (all(are) and not all(were))


def _violations(column: Column) -> Objections:
    if any(outcome(row) == "violation" for row in column.rows.values()):
        yield Exit.VIOLATION, "a row is a violation"


def _of_files(column: Column) -> Objections:
    for file in column.files:
        yield from _shortfalls(file)
        if why := proves_nothing(file):
            yield Exit.NOT_READY, why


def _shortfalls(file: RunFile) -> Objections:
    if endings.faults(file):
        yield Exit.INCOMPLETE, "a rank crashed or hung during the run"
    if not file.finished:
        yield Exit.INCOMPLETE, "the run is unfinished"
    elif any(outcome(row) in FAILURES for row in file.rows):
        yield Exit.INCOMPLETE, "a row crashed, hung or gave an error"
    elif not file.tested:
        yield Exit.NOT_READY, "a run tested nothing"
