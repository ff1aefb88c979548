"""The screen that closes a run, and the one that compares two."""

from collections.abc import Callable, Sequence

from rich.console import Console
from rich.text import Text

from coherence.errors import InputError
from coherence.report import words
from coherence.report.grouping import grouped
from coherence.results.collect import Gap
from coherence.results.columns import Column
from coherence.results.compare import Comparison, compare, stack_differences
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, Row, outcome
from coherence.results.schema import Result, Tally

HEADINGS = {
    "worse": ("Changed for the worse", "bold red"),
    "better": ("Changed for the better", "bold green"),
    "neutral": ("Changed, but not for the worse", "bold"),
    "noise": ("Noise", "bold"),
}


def summary(file: RunFile, console: Console, baseline: RunFile | None = None) -> None:
    column = Column.of(file)
    rows = list(column.rows.values())
    # A control is meant to be wrong, so a derived twin counts only where it breaks.
    written = [row for row in file.results if not row.twin_of]

    def having(among: Sequence[Row], *outcomes: str) -> list[Row]:
        return [row for row in among if outcome(row) in outcomes]

    def section(heading: str, style: str, found: list[Row], lines: list[str], most: int) -> None:
        if found:
            _section(console, f"{heading}: {words.count(len(found), 'row')}", style, lines, most)

    run = file.run
    where = f"{words.count(run.ranks, 'rank')} on {words.count(run.nodes, 'node')}"
    _say(console, f"{words.title(column)}: {where}", "bold")
    for caveat in words.caveats(column):
        _say(console, caveat, "yellow")
    for name, among in (("Variants and twins", file.results), ("Calls", file.calls)):
        if among:
            counts = ", ".join(f"{n:,} {what}" for what, n in words.totals(among).items())
            _say(console, f"{name}: {counts}")
    console.print()

    broken, failed = having(rows, "violation"), having(rows, *FAILURES)
    section("BROKEN, in spite of the contract", "bold red", broken, _by_case(broken, _first), 4)
    if not broken:
        _say(console, *_all_clear(file, bool(failed)))
    section("Did not finish", "bold red", failed, _by_case(failed, _first), 2)
    if odd := words.dissenters(rows):
        _section(console, "Hosts that disagree with the rest", "bold yellow", odd, 2)

    room = 3 if broken or failed or baseline else 8
    exposed = having(written, "exposed")
    heading = "Unsynchronized, and gives wrong data here (exposed)"
    section(heading, "bold blue", exposed, _by_case(exposed, _wrong), room)
    lucky = having(written, "masked", "unseen")
    heading = "Unsynchronized, and only looks safe (masked, unseen)"
    section(heading, "bold magenta", lucky, _by_reason(lucky, _luck), room // 2 + 1)
    unproven = having(written, "inconclusive")
    heading = "Synchronized, but the test had no proven power (inconclusive)"
    section(heading, "bold", unproven, [words.some(map(words.subject, unproven))], 1)
    skipped = having([*written, *file.calls], "skipped")
    section("Skipped", "bold", skipped, _by_reason(skipped, words.cause), room // 2 + 1)

    if baseline:
        console.print()
        try:
            comparison = compare(Column.of(baseline), column)
        except InputError as error:
            _say(console, f"Not compared with the baseline: {error}", "bold red")
        else:
            _say(console, *_acceptance(comparison))
            _lines(console, words.changes(comparison), 4)
            _lines(console, words.left_out(comparison), 3)


def difference(comparison: Comparison, gaps: Sequence[Gap], console: Console) -> None:
    old, new = comparison.old, comparison.new
    for name, column in (("Old", old), ("New", new)):
        _say(console, f"{name}: {words.title(column)}", "bold")
        for caveat in words.caveats(column):
            _say(console, f"  {caveat}", "yellow")
    for gap in gaps:
        _say(console, f"  Missing: {gap.name}: {gap.why}", "bold red")
    for line in stack_differences(old.run, new.run) or ["The stacks are the same."]:
        _say(console, line)
    for kind, (heading, style) in HEADINGS.items():
        groups = grouped((c for c in comparison.changes if c.kind == kind), words.transition)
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
    for line in words.left_out(comparison):
        _say(console, line, "yellow")
    _say(console, *_acceptance(comparison))


def _all_clear(file: RunFile, failed: bool) -> tuple[str, str]:
    if not file.tested:
        return "Nothing was tested.", "bold yellow"
    if failed or not file.finished:
        return "No violation in the rows that finished.", "bold yellow"
    if not any(row.verdict == "pass" for row in file.results):
        return "No violation, but no synchronized variant passed either.", "bold yellow"
    return "No violation: no synchronized variant gave wrong data.", "bold green"


def _acceptance(comparison: Comparison) -> tuple[str, str]:
    style = "bold red" if comparison.worse else "bold"
    return words.acceptance(comparison), style


def _by_case(rows: list[Row], describe: Callable[[list[Row]], str]) -> list[str]:
    return [
        f"{case} ({len(found)}): {describe(found)}"
        for case, found in grouped(rows, words.subject).items()
    ]


def _by_reason(rows: list[Row], reason: Callable[[Row], str]) -> list[str]:
    groups = sorted(grouped(rows, reason).items(), key=lambda item: -len(item[1]))
    return [
        f"{why} ({len(found)}): {words.some(map(words.subject, found), 2)}" for why, found in groups
    ]


def _first(rows: list[Row]) -> str:
    return f"{outcome(rows[0])} in {words.example(rows[0])}"


def _wrong(rows: list[Row]) -> str:
    results = [row for row in rows if isinstance(row, Result)]
    gated = sum((row.gated for row in results), Tally())
    natural = sum((row.natural for row in results), Tally())
    shown = [
        f"{words.percent(tally)} {name}"
        for name, tally in (("gated", gated), ("natural", natural))
        if tally.trials
    ]
    return "; ".join([f"wrong in {', '.join(shown)}", *words.notes(rows)])


def _luck(row: Row) -> str:
    if isinstance(row, Result) and row.verdict == "masked":
        return f"masked by a wait in {row.waited_in or 'a call'}"
    return "unseen, with no wait to explain it"


def _section(console: Console, heading: str, style: str, lines: list[str], most: int) -> None:
    _say(console, heading, style)
    _lines(console, lines, most)


def _lines(console: Console, lines: list[str], most: int) -> None:
    for line in lines[:most]:
        _say(console, f"  {line}")
    if len(lines) > most:
        _say(console, f"  and {len(lines) - most:,} more, in the report", "dim")


def _say(console: Console, text: str, style: str = "") -> None:
    # Unwrapped, so that an id in a batch log can be searched for and copied.
    printable = words.plain(text).encode(console.encoding, "replace").decode(console.encoding)
    console.print(Text(printable, style), soft_wrap=True)
