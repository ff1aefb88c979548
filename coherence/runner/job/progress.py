"""A bar on a terminal, and plain lines in a batch log."""

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from coherence.results.rows import BROKEN

LINES = 10  # in a batch log, beside one for each failure
QUIET = 30.0  # seconds that a batch log may go without a line
PATIENCE = 3.0  # seconds between two lines on drawing or planning
T = TypeVar("T")


def say(console: Console, text: str) -> None:
    """Prints the text as it is, with no markup."""
    console.print(text, markup=False, highlight=False, soft_wrap=True, emoji=False)


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"


def tracked(console: Console, doing: str, items: Sequence[T]) -> Iterator[T]:
    """Shows progress for work before the run, but only if that work takes a while."""
    shown = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - shown > PATIENCE:
            say(console, f"{doing}: {done:,} of {len(items):,} programs")
            shown = time.monotonic()
        yield item


class Meter:
    def __init__(self, console: Console, done: int, total: int) -> None:
        self.console, self.done, self.total = console, done, total
        self.shown = time.monotonic()
        self.bar = None
        if console.is_interactive:
            columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
            name = TextColumn("{task.description}", markup=False)
            # No thread of its own: it would disturb the races.
            self.bar = Progress(*columns, name, console=console, auto_refresh=False, transient=True)
            self.task = self.bar.add_task("", total=total, completed=done)
            self.bar.start()
            console.show_cursor()  # a crash would leave it hidden

    def starting(self, name: str) -> None:
        if self.bar:
            due = time.monotonic() - self.shown > 0.1
            self.bar.update(self.task, description=name[:60], completed=self.done, refresh=due)
            self.shown = time.monotonic() if due else self.shown

    def finished(self, name: str, verdict: str) -> None:
        self.done += 1
        milestone = self.done % -(-self.total // LINES) == 0 or self.done == self.total
        overdue = time.monotonic() - self.shown > QUIET
        if verdict in BROKEN or (not self.bar and (milestone or overdue)):
            say(self.console, f"[{self.done}/{self.total}] {name}: {verdict}")
            self.shown = time.monotonic()

    def close(self) -> None:
        if self.bar:
            self.bar.stop()
