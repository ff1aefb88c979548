"""The screen that ends `run`, `report` and `diff`."""

from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from coherence.report import words
from coherence.report.changes.sections import each_change
from coherence.report.sections import Entry
from coherence.report.summary import Summary

STYLES = {"bad": "red", "warning": "yellow", "good": "green", "race": "blue", "": ""}


def screen(summary: Summary, console: Console) -> None:
    """Many read only a log's last line, so the decision stands there as well as at the top."""
    _screen(summary, summary.headline, console)


def difference(summary: Summary, console: Console) -> None:
    """Each change stands above the screen, where it can scroll away. The decision ends it."""
    matrix = summary.matrix
    for one in matrix.acceptances:
        if one.comparison:
            if matrix.candidates[1:]:
                say(console, f"{one.column}, against {one.baseline}:", "bold")
            entries(console, each_change(one.comparison))
            console.print()
    _screen(summary, " ".join(summary.counts), console)


def _screen(summary: Summary, headline: str, console: Console) -> None:
    say(console, summary.subject)
    say(console, headline, f"bold {STYLES[summary.tone]}")
    entries(console, summary.warnings)
    for section in summary.screen:
        heading = Text(f"{section.heading}:", f"bold {STYLES[section.tone]}")
        console.print(heading, end=" " if section.lead else "", soft_wrap=True)
        say(console, section.lead)
        entries(console, section.brief, "  ")
    entries(console, summary.decisions)
    if summary.decisions and not summary.has_one_decision:
        say(console, summary.decision, f"bold {STYLES[summary.tone]}")


def entries(console: Console, shown: Iterable[Entry], indent: str = "") -> None:
    for entry in shown:
        say(console, indent + entry.text, STYLES[entry.tone])
        for note in entry.notes:
            say(console, f"{indent}  {note}")


def say(console: Console, text: str, style: str = "") -> None:
    # Unwrapped, so that an id in a batch log can be searched for and copied.
    printable = words.plain(text).encode(console.encoding, "replace").decode(console.encoding)
    console.print(Text(printable, style), soft_wrap=True)
