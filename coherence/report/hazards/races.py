"""What the tests that lack a synchronization showed: wrong data, or right data by luck."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from coherence.report import words
from coherence.report.matrix import Matrix
from coherence.report.sections import Entry, Section, first
from coherence.results.advice import shared_fix
from coherence.results.rows import Key, is_written
from coherence.results.schema import Result

SHORT_LIST = 30  # patterns; a run of one family has fewer, and the whole suite far more
AUDIT = "coherence audit -- srun -n 8 ./app"
HOW_TO_FIND = f"To find these patterns in an application: {AUDIT}"


@dataclass(frozen=True)
class Pattern:
    """The tests that do the same, with one verdict. Each has its last result with that verdict."""

    name: str
    tests: dict[Key, Result]
    where: str  # the columns in which they had it, unless they did in all

    @property
    def results(self) -> list[Result]:
        return list(self.tests.values())

    @property
    def fix(self) -> str:
        fix = shared_fix(self.results)
        return fix and f"Fix: {fix}"

    @property
    def finding(self) -> str:
        results = self.results
        if results[0].verdict == "exposed":
            return words.how_often(results)
        if results[0].verdict == "masked":
            calls = words.some((one.waited_in or "a call" for one in results), 2, " or ")
            return f"right only because {calls} waited"
        return words.cause(results[0]).rstrip(".") or results[0].verdict

    @property
    def line(self) -> str:
        """The section's lead has said that the data was wrong."""
        verdict = self.results[0].verdict
        why = {"masked": f": {self.finding}", "unseen": ": unseen"}.get(verdict, "")
        return f"{self.name}{self.where}{why}. {self.fix}".rstrip()

    @property
    def entry(self) -> Entry:
        results = self.results
        sources = words.some(filter(None, (one.source for one in results)), 2)
        notes = [
            self.fix,
            *(f"Note: {note}." for note in words.notes(results)),
            f"Example: {results[0].id}" + (sources and f". Source: {sources}"),
        ]
        text = f"{self.name}{self.where}: {self.finding}."
        return Entry(text, list(filter(None, notes)), list(self.tests))


def patterns(matrix: Matrix, verdict: str, among: Collection[Key] | None = None) -> list[Pattern]:
    """In any candidate, so that a column that is cut short hides nothing.

    Those with an MPI call come first, as the kit is for MPI codes, and then the commonest.
    """
    last: dict[Key, Result] = {}
    columns: dict[Key, set[str]] = {}
    for column in matrix.candidates:
        for key, row in column.rows.items():
            chosen = is_written(row) and (among is None or key in among)
            if chosen and isinstance(row, Result) and row.verdict == verdict:
                last[key] = row
                columns.setdefault(key, set()).add(column.name)
    key_of = {id(row): key for key, row in last.items()}
    found = []
    for name, rows in words.by_pattern(last.values()).items():
        keys = [key_of[id(row)] for row in rows]
        where = matrix.only_in({column for key in keys for column in columns[key]})
        found.append(Pattern(name, {key: last[key] for key in keys}, where and f",{where}"))
    return sorted(found, key=lambda one: not _uses_mpi(one.results[0]))


def _uses_mpi(test: Result) -> bool:
    return any("MPI_" in step for step in test.steps)


def wrong_data(
    matrix: Matrix, found: Sequence[Pattern], named: int, named_above: Sequence[Entry]
) -> Section:
    """These tests are meant to fail, so a long list is only counted."""
    several = " in some column" if matrix.candidates[1:] else ""
    lead = (
        f"Code that lacks a synchronization gave wrong data in {_tests(found)} of "
        f"{words.count(len(found), 'pattern')} (exposed{several})."
    )
    short = len(found) <= SHORT_LIST
    lead += "" if short else " These tests are meant to fail."
    above = {key for entry in named_above for key in entry.tests}
    rest = [one for one in found if not one.tests.keys() <= above]
    return Section(
        "answers",
        "What to fix in your code",
        [*(one.entry for one in found), Entry(HOW_TO_FIND)] if found else [],
        _named(rest, named) if short else [],
        lead if found else "",
        "race",
    )


def luck(matrix: Matrix, named: int) -> Section:
    """What has come to rest on luck since the version before stands first."""
    masked, unseen = patterns(matrix, "masked"), patterns(matrix, "unseen")
    changed = {change.key for one in matrix.comparisons for change in one.changes}
    found = [*sorted(masked, key=lambda one: changed.isdisjoint(one.tests)), *unseen]
    kinds = {"as a call happened to wait (masked)": masked, "with no wait seen (unseen)": unseen}
    counts = [f"{_tests(some)} {why}" for why, some in kinds.items() if some]
    lead = f"Code that lacks a synchronization gave right data in {', and in '.join(counts)}."
    return Section(
        "luck",
        "Works only by luck",
        [one.entry for one in found],
        _named(found, named),
        lead if found else "",
        "race",
    )


def inconclusive(matrix: Matrix) -> Section:
    entries = [one.entry for one in patterns(matrix, "inconclusive")]
    return Section("inconclusive", "Not shown able to fail", entries)


def _tests(found: Sequence[Pattern]) -> str:
    return words.count(sum(len(one.tests) for one in found), "test")


def _named(found: Sequence[Pattern], most: int) -> list[Entry]:
    return first(briefly(found), most, "more patterns") if most else []


def briefly(found: Sequence[Pattern]) -> list[Entry]:
    """A line for each. The first also has its public report, by which users may know it."""
    entries = [Entry(one.line) for one in found]
    sources = (test.source for one in found[:1] for test in one.results)
    if source := next(filter(None, sources), ""):
        entries[0] = Entry(found[0].line, [f"The test comes from {source}."])
    return entries
