"""The screen that closes a run, and the one that compares two."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from coherence.errors import InputError
from coherence.report import words
from coherence.report.coverage import selection, untested
from coherence.report.decision import acceptance, known_faults
from coherence.report.grouping import grouped
from coherence.report.hazards.answers import Pattern, answers, regressions
from coherence.report.hosts.dissent import dissenters
from coherence.results.collect import Gap
from coherence.results.columns import Column, as_column
from coherence.results.compare import Change, Comparison, compare
from coherence.results.known import NOTHING_KNOWN, Known
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Row, outcome
from coherence.results.schema import Result
from coherence.results.status import proves_nothing

ANSWERS = {  # each one's style, and how many patterns it shows on a roomy and a crowded screen
    "exposed": ("bold blue", 5, 1),
    "masked": ("bold magenta", 2, 0),
    "unseen": ("bold", 0, 0),
    "inconclusive": ("bold", 0, 0),
}
BROKEN = "BROKEN: correct code went wrong, so the runtime, the driver or MPI has a bug"
HEADINGS = {
    "worse": ("Changed for the worse", "bold red"),
    "better": ("Changed for the better", "bold green"),
    "neutral": ("Changed, but not for the worse", "bold"),
    "noise": ("Noise", "bold"),
}


def summary(
    file: RunFile,
    console: Console,
    baseline: RunFile | Column | None = None,
    known: Known = NOTHING_KNOWN,
) -> None:
    column = Column.of(file, known=known)
    _say(console, f"{words.title(column)}: {words.scale(file.run)}", "bold")
    comparison, refusal = None, ""
    if baseline:  # the decision stands first, or "No violation" would be taken for it
        try:
            comparison = acceptance.named(compare(as_column(baseline), column))
            _decide(console, comparison)
        except InputError as error:
            refusal = f"Not compared with the baseline: {error}"
            _say(console, refusal, "bold red")
    for caveat in words.caveats(column):
        _say(console, caveat, "yellow")
    _counts(console, file)
    console.print()

    broken = [row for row in file.rows if outcome(row) == "violation"]
    failed = [row for row in file.rows if outcome(row) in FAILURES]
    faults = words.faults(column)
    if not broken:
        _say(console, *_all_clear(file, bool(failed or faults)))
    excused = {key.id for key in column.excused}
    fresh = [row for row in broken if row.id not in excused]
    if broken and not fresh:
        _say(console, "No violation but the known faults below.", "bold yellow")
    _troubles(console, BROKEN, fresh, 3)
    _troubles(console, "Did not finish", failed, 2)
    for fault in faults:
        _say(console, fault, "bold red")
    if odd := dissenters(file.rows):
        _say(console, "Hosts that disagree with the rest", "bold yellow")
        _lines(console, odd, 2)

    crowded = bool(broken or failed or baseline)
    for answer in answers(column):
        style, most, fewest = ANSWERS[answer.outcome]
        _say(console, f"{answer.heading}: {answer.rows:,} {answer.outcome}", style)
        _patterns(console, answer.patterns, fewest if crowded else most)
    _not_tested(console, column, 2 if crowded else untested.BRIEF_CAUSES)

    _known_faults(console, column)
    if comparison:
        console.print()
        _say(console, acceptance.overview(comparison), "bold")
        if comparison.worse:
            _patterns(console, regressions(comparison), 3)
        else:
            _lines(console, acceptance.changes(comparison), 4)
        _lines(console, acceptance.left_out(comparison), 3)
        _decide(console, comparison)
    elif refusal:
        console.print()
        _say(console, refusal, "bold red")


def _counts(console: Console, file: RunFile) -> None:
    def counted(rows: Sequence[Row]) -> str:
        return ", ".join(f"{n:,} {words.glossed(name)}" for name, n in words.totals(rows).items())

    if written := [row for row in file.results if not row.twin_of]:
        _say(console, f"Tests: {counted(written)}")
    if twins := [row for row in file.results if row.twin_of]:
        _say(console, f"Cross-checks ({words.CROSS_CHECKS}): {counted(twins)}.{_amiss(twins)}")
    if file.calls:
        _say(console, f"Calls, tested for whether they wait: {counted(file.calls)}")


def _amiss(twins: list[Result]) -> str:
    """Whether the cross-checks are as they should be."""
    verdicts = {row.verdict for row in twins}
    if not verdicts.isdisjoint(("violation", *FAILURES)):
        return " That is not as it should be: see below."
    if "exposed" in verdicts:
        return " That is no fault: without the synchronization they are meant to go wrong."
    return "" if verdicts == {"skipped"} else " That is no fault."


def difference(comparison: Comparison, gaps: Sequence[Gap], console: Console) -> None:
    comparison = acceptance.named(comparison)
    old, new = comparison.old, comparison.new
    for name, column in (("Old", old), ("New", new)):
        _say(console, f"{name}: {words.title(column)}", "bold")
        for caveat in words.caveats(column):
            _say(console, f"  {caveat}", "yellow")
        for fault in words.faults(column):
            _say(console, f"  {fault}", "bold red")
    for gap in gaps:
        _say(console, f"  Missing: {gap.name}: {gap.why}", "bold red")
    for line in words.run_differences(old, new) or ["The stacks are the same."]:
        _say(console, line)
    seen = {name for change in comparison.changes for name in (change.before, change.after)}
    for name in ANSWERS:
        if name in seen:
            _say(console, f"{name}: {words.MEANINGS[name]}", "dim")
    for kind, (heading, style) in HEADINGS.items():
        groups = grouped((c for c in comparison.changes if c.kind == kind), acceptance.transition)
        if groups:
            console.print()
            _say(console, heading, style)
        for transition, changes in groups.items():
            _say(console, f"  {transition}")
            for change in changes:
                _change(console, change)
    console.print()
    if left_out := selection.left_out(new):
        _say(console, untested.HEADING, "bold")
        _lines(console, left_out)
    for line in acceptance.left_out(comparison):
        _say(console, line, "yellow")
    _say(console, acceptance.overview(comparison), "bold")
    _decide(console, comparison, gaps)


def _change(console: Console, change: Change) -> None:
    row = change.row
    cause = words.cause(row) if change.after in ("violation", "skipped", *FAILURES) else ""
    said = ": ".join(filter(None, [words.pattern([row]), cause]))
    name = f"[{change.key.id}]{words.between(change.key.peers)}"
    _say(console, "    " + " ".join(filter(None, [said, name])))
    if change.after == "exposed" and isinstance(row, Result) and (fix := row.advice):
        _say(console, f"      Fix: {fix}")


def _all_clear(file: RunFile, failed: bool) -> tuple[str, str]:
    if not file.tested:
        return "Nothing was tested.", "bold yellow"
    if failed or not file.finished:
        return "No violation in the rows that finished.", "bold yellow"
    if not any(row.verdict == "pass" for row in file.results):
        return "No violation, but no test of correct code passed either.", "bold yellow"
    if why := proves_nothing(file):
        return f"No violation, but {why}.", "bold yellow"
    return "No violation: correctly synchronized code never gave wrong data.", "bold green"


def _patterns(console: Console, patterns: list[Pattern], most: int) -> None:
    for pattern in patterns[:most]:
        said = f"  {pattern.name}: {pattern.detail}."
        if pattern.fix:
            _say(console, said)
            said = f"    Fix: {pattern.fix}"
        _say(console, f"{said} [{pattern.rows[0].id}]{_and_more(len(pattern.rows))}")
    if most and (more := len(patterns[most:])):
        _say(console, f"  and {words.count(more, 'more pattern')}, in the report", "dim")


def _and_more(rows: int) -> str:
    return f" and {rows - 1:,} more" if rows > 1 else ""


def _not_tested(console: Console, column: Column, causes: int) -> None:
    if skips := untested.skips([column]):
        _say(console, untested.skip_heading([column]), "bold")
        _lines(console, [group.line for group in skips], causes)
    _say(console, untested.HEADING, "bold")
    _lines(console, untested.omissions([column]))


def _known_faults(console: Console, column: Column) -> None:
    if uses := known_faults.uses(column.known, [column]):
        _say(console, known_faults.HEADING, "bold")
        _lines(console, [use.sentence for use in uses])


def _decide(console: Console, comparison: Comparison, gaps: Sequence[Gap] = ()) -> None:
    decision = acceptance.decision(comparison, gaps)
    _say(console, decision.text, "bold green" if decision.accepted else "bold red")


def _troubles(console: Console, heading: str, rows: list[Row], most: int) -> None:
    if rows:
        _say(console, f"{heading} ({words.count(len(rows), 'row')})", "bold red")
    # One fault breaks many cases. Each cause gets a line, with its shortest row as the example.
    causes = grouped(rows, lambda row: (outcome(row), row.reason or words.subject(row)))
    _lines(console, list(map(_trouble, sorted(causes.values(), key=len, reverse=True))), most)


def _trouble(rows: list[Row]) -> str:
    row = min(rows, key=lambda row: len(row.steps) if isinstance(row, Result) else 0)
    verdict = "" if outcome(row) == "violation" else f"{outcome(row)}: "
    return verdict + words.example(row) + _and_more(len(rows))


def _lines(console: Console, lines: list[str], most: int | None = None) -> None:
    for place, line in enumerate(words.indented(lines, most)):
        _say(console, line, "dim" if place == most else "")


def _say(console: Console, text: str, style: str = "") -> None:
    # Unwrapped, so that an id in a batch log can be searched for and copied.
    printable = words.plain(text).encode(console.encoding, "replace").decode(console.encoding)
    console.print(Text(printable, style), soft_wrap=True)
