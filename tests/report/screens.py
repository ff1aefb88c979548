"""What a report says, for tests."""

import io

from rich.console import Console

from coherence.report.formats import terminal
from coherence.report.summary import Summary


def screen(matrix):
    console = Console(file=io.StringIO(), width=100)
    terminal.screen(Summary(matrix), console)
    return console.file.getvalue()


def headline(matrix):
    return Summary(matrix).headline


def section(matrix, name):
    """None if the report has no such section."""
    return next((one for one in Summary(matrix).sections if one.id == name), None)
