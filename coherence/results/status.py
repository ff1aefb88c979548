"""The exit code that results call for, and each reason not to accept them."""

from collections.abc import Iterable, Iterator

from coherence.errors import Exit
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.compare import Comparison
from coherence.results.known import NOTHING_KNOWN, Known
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Row, outcome
from coherence.results.schema import CAP, Fault, Stalled

Objections = Iterator[tuple[Exit, str]]

LEAST_COVERAGE = 80  # percent of what the baseline tested

_EXPIRED = "the entry for a known fault has expired"
_WORST_FIRST = (
    Exit.VIOLATION,
    Exit.BAD_INPUT,
    Exit.INCOMPLETE,
    Exit.NOT_READY,
    Exit.UNDECIDED,
    Exit.OK,
)


def worst(codes: Iterable[Exit]) -> Exit:
    return min(codes, key=_WORST_FIRST.index, default=Exit.OK)


def code_of(objections: Iterable[tuple[Exit, str]]) -> Exit:
    return worst(code for code, _ in objections)


def exit_code(file: RunFile, known: Known = NOTHING_KNOWN) -> Exit:
    """Of `run` with no baseline, which exits with 0 even if it proves nothing."""
    return code_of([*_violations(Column.of(file, known=known)), *_shortfalls(file, known)])


def own_objections(column: Column) -> Objections:
    """The objections that need no baseline."""
    yield from _violations(column)
    yield from _of_files(column)


def objections(comparison: Comparison) -> Objections:
    old, new = comparison.old, comparison.new
    if comparison.worse:
        yield Exit.VIOLATION, f"something changed for the worse{_where(comparison)}"
    # Even if the baseline has them too. A crash or a hang counts again among the shortfalls.
    if any(entry.expired and entry.verdict not in FAILURES for entry in new.entries.values()):
        yield Exit.VIOLATION, _EXPIRED
    if not any(file.tested for file in old.files):
        yield Exit.BAD_INPUT, "the baseline tested nothing"
    if comparison.added and not old.finished:
        yield Exit.INCOMPLETE, "the baseline is unfinished, and lacks tests of this run"
    coverage = comparison.coverage
    if new.finished and 100 * coverage.compared < LEAST_COVERAGE * coverage.tested:
        yield Exit.BAD_INPUT, _too_few(comparison)
    yield from run_objections(comparison)


def _too_few(comparison: Comparison) -> str:
    coverage = comparison.coverage
    worse, lost = {change.key for change in comparison.worse}, set(coverage.lost)
    if worse & lost:
        advice = "run the baseline's tests, with its flags, on a machine that can run them"
    elif lost <= comparison.new.rows.keys():
        advice = "add --dangerous to run the skipped tests, or store a new baseline"
    else:
        advice = "run the release of the kit that made the baseline, or store a new baseline"
    return (
        f"only {coverage.compared:,} of the baseline's {coverage.tested:,} tests were compared "
        f"({100 * coverage.compared // coverage.tested}%, and {LEAST_COVERAGE}% are needed), "
        f"so {advice}"
    )


def run_objections(comparison: Comparison) -> Objections:
    """Objections to how the new run went, whatever its verdicts."""
    old, new = comparison.old, comparison.new
    yield from _of_files(new)
    if new.finished and _lost_its_peers(old, new):
        yield Exit.NOT_READY, "a lone rank sends only to itself, and the baseline had several ranks"


def proves_nothing(file: RunFile, known: Known = NOTHING_KNOWN) -> str | None:
    """Why a broken runtime could have given these very results."""
    if not file.run.gates:
        return "nothing was delayed (--no-gates), so no race was forced"
    # A pass with a reason and no control had no synchronization to take out.
    passed = (row for row in file.results if row.verdict == "pass")
    if any(row.controls or not row.reason for row in passed):
        return None
    excused = {key.id for key in Column.of(file, known=known).excused} if known.entries else ()
    verdicts = {r.verdict for r in file.results if r.verdict != "violation" or r.id not in excused}
    if "inconclusive" in verdicts and "violation" not in verdicts:
        return "every test of correct code is inconclusive, so none was shown able to fail"
    return None


def _where(comparison: Comparison) -> str:
    if not all(change.hosts for change in comparison.worse):
        return ""
    hosts = sorted({host for change in comparison.worse for host in change.hosts})
    more = f" and {len(hosts) - CAP:,} more" if hosts[CAP:] else ""
    return f" on {', '.join(hosts[:CAP])}{more}"


def _lost_its_peers(old: Column, new: Column) -> bool:
    """Whether some run, or every run, has lone ranks, and that was not so in the baseline."""
    were, are = ([file.run.lone_ranks for file in column.files] for column in (old, new))
    return (any(are) and not any(were)) or (all(are) and not all(were))


def excuses_fault(known: Known, file: RunFile, fault: Fault | Stalled) -> bool:
    """Only an entry that names the test, and says "crashed" or "hung", excuses the fault."""
    hit = endings.struck(file, fault) if known.entries else None
    return hit is not None and known.excuses(hit[0], file.run, hit[1])


def _violations(column: Column) -> Objections:
    rows = (row for key, row in column.rows.items() if key not in column.excused)
    if any(outcome(row) == "violation" for row in rows):
        yield Exit.VIOLATION, "a test is a violation"
    if any(entry.expired and entry.verdict == "violation" for entry in column.entries.values()):
        yield Exit.VIOLATION, _EXPIRED


def _of_files(column: Column) -> Objections:
    for file in column.files:
        yield from _shortfalls(file, column.known)
        if why := proves_nothing(file, column.known):
            yield Exit.NOT_READY, why


def _shortfalls(file: RunFile, known: Known) -> Objections:
    if not all(excuses_fault(known, file, fault) for fault in endings.faults(file)):
        yield Exit.INCOMPLETE, "a rank crashed or hung during the run"
    # Every line counts: an accepted violation must not hide a second result of its test.
    stored = (line for line in file.lines if isinstance(line, Row))
    if not file.finished:
        yield Exit.INCOMPLETE, "the run is unfinished"
    elif any(outcome(row) in FAILURES and not known.excuses(row, file.run) for row in stored):
        yield Exit.INCOMPLETE, "a test crashed, hung or gave an error"
    elif all(outcome(row) in ("skipped", *FAILURES) for row in file.results or file.rows):
        yield Exit.NOT_READY, "a run tested nothing"
