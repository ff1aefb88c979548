"""The screen that closes a run, and the one that compares two."""

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from coherence.errors import InputError
from coherence.report import acceptance, known_faults, untested, words
from coherence.report.answers import answers
from coherence.report.dissent import dissenters
from coherence.report.grouping import grouped
from coherence.results.collect import Gap
from coherence.results.columns import Column, as_column
from coherence.results.compare import Comparison, compare
from coherence.results.known import NOTHING_KNOWN, Known
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Row, outcome
from coherence.results.status import proves_nothing

ANSWERS = {  # each one's style, and its share of the screen
    "exposed": ("bold blue", 6),
    "masked": ("bold magenta", 4),
    "inconclusive": ("bold", 2),
}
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
    for caveat in words.caveats(column):
        _say(console, caveat, "yellow")
    written = [row for row in file.results if not row.twin_of]
    twins = [row for row in file.results if row.twin_of]
    for name, among in (("Variants", written), ("Derived twins", twins), ("Calls", file.calls)):
        if among:
            counts = ", ".join(f"{n:,} {what}" for what, n in words.totals(among).items())
            _say(console, f"{name}: {counts}")
    console.print()

    broken = [row for row in file.rows if outcome(row) == "violation"]
    failed = [row for row in file.rows if outcome(row) in FAILURES]
    faults = words.faults(column)
    if not broken:
        _say(console, *_all_clear(file, bool(failed or faults)))
    _troubles(console, "BROKEN, in spite of the contract", broken, 4)
    _troubles(console, "Did not finish", failed, 2)
    for fault in faults:
        _say(console, fault, "bold red")
    if odd := dissenters(file.rows):
        _say(console, "Hosts that disagree with the rest", "bold yellow")
        _lines(console, odd, 2)

    crowded = bool(broken or failed or baseline)
    for answer in answers(column):
        style, most = ANSWERS[answer.outcome]
        _say(console, f"{answer.heading}: {words.count(answer.rows, 'row')}", style)
        _lines(console, [group.line for group in answer.groups], 1 if crowded else most)
    _not_tested(console, column, 2 if crowded else untested.BRIEF_CAUSES)

    _known_faults(console, column)
    if baseline:
        console.print()
        try:
            comparison = compare(as_column(baseline), column)
        except InputError as error:
            _say(console, f"Not compared with the baseline: {error}", "bold red")
        else:
            _say(console, acceptance.overview(comparison), "bold")
            _lines(console, acceptance.changes(comparison), 4)
            _lines(console, acceptance.left_out(comparison), 3)
            _decide(console, comparison)


def difference(comparison: Comparison, gaps: Sequence[Gap], console: Console) -> None:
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
    for kind, (heading, style) in HEADINGS.items():
        groups = grouped((c for c in comparison.changes if c.kind == kind), acceptance.transition)
        if groups:
            console.print()
            _say(console, heading, style)
        for transition, changes in groups.items():
            _say(console, f"  {transition}")
            for change in changes:
                peers = words.between(change.key.peers)
                tell = change.after in ("violation", "skipped", *FAILURES)
                cause = f": {words.cause(change.row)}" if tell else ""
                _say(console, f"    {change.key.id}{peers}{cause}")
    console.print()
    for line in acceptance.left_out(comparison):
        _say(console, line, "yellow")
    _say(console, acceptance.overview(comparison), "bold")
    _decide(console, comparison, gaps)


def _all_clear(file: RunFile, failed: bool) -> tuple[str, str]:
    if not file.tested:
        return "Nothing was tested.", "bold yellow"
    if failed or not file.finished:
        return "No violation in the rows that finished.", "bold yellow"
    if not any(row.verdict == "pass" for row in file.results):
        return "No violation, but no synchronized variant passed either.", "bold yellow"
    if why := proves_nothing(file):
        return f"No violation, but {why}.", "bold yellow"
    return "No violation: no synchronized variant gave wrong data.", "bold green"


def _not_tested(console: Console, column: Column, causes: int) -> None:
    if skips := untested.skips([column]):
        _say(console, untested.skip_heading(skips), "bold")
        _lines(console, [group.line for group in skips], causes)
    _say(console, untested.HEADING, "bold")
    _lines(console, untested.omissions([column]))


def _known_faults(console: Console, column: Column) -> None:
    if uses := known_faults.uses(column.known, [column]):
        _say(console, known_faults.HEADING, "bold")
        _lines(console, [use.sentence for use in uses])


def _decide(console: Console, comparison: Comparison, gaps: Sequence[Gap] = ()) -> None:
    text = acceptance.decision(comparison, gaps)
    _say(console, text, "bold red" if text.startswith("Not") else "bold green")


def _troubles(console: Console, heading: str, rows: list[Row], most: int) -> None:
    if rows:
        _say(console, f"{heading}: {words.count(len(rows), 'row')}", "bold red")
    lines = [
        f"{outcome(found[0])} in {words.example(found[0])}"
        + (f" (and {len(found) - 1:,} more of this case)" if found[1:] else "")
        for found in grouped(rows, words.subject).values()
    ]
    _lines(console, lines, most)


def _lines(console: Console, lines: list[str], most: int | None = None) -> None:
    for place, line in enumerate(words.indented(lines, most)):
        _say(console, line, "dim" if place == most else "")


def _say(console: Console, text: str, style: str = "") -> None:
    # Unwrapped, so that an id in a batch log can be searched for and copied.
    printable = words.plain(text).encode(console.encoding, "replace").decode(console.encoding)
    console.print(Text(printable, style), soft_wrap=True)
