"""The parts of a report, which the terminal, Markdown and the page all print."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from coherence.report import words
from coherence.results.rows import Key

Tone = Literal["bad", "warning", "good", "race", ""]


@dataclass(frozen=True)
class Entry:
    text: str
    notes: Sequence[str] = ()  # the lines below it
    tests: Sequence[Key] = ()  # the page opens them
    tone: Tone = ""


@dataclass(frozen=True)
class Section:
    """The first screen has its `lead` and `brief`, and the details its `lead` and `entries`."""

    id: str  # its address in the page
    heading: str
    entries: Sequence[Entry]
    brief: Sequence[Entry] = ()
    lead: str = ""
    tone: Tone = ""

    @property
    def on_screen(self) -> bool:
        return bool(self.lead or self.brief)

    @property
    def has_more(self) -> bool:
        """Whether the first screen leaves anything out."""
        return bool(self.entries) and self.entries != self.brief


def first(entries: Sequence[Entry], most: int, noun: str = "more") -> list[Entry]:
    """It counts the others, unless the count would take the place of just one."""
    if len(entries) <= most + 1:
        return list(entries)
    return [*entries[:most], Entry(f"And {len(entries) - most:,} {noun}.")]


def lines(texts: Iterable[str]) -> list[Entry]:
    return [Entry(text) for text in texts]


def count_tests(entries: Iterable[Entry]) -> str:
    return words.count(len({key for entry in entries for key in entry.tests}), "test")
