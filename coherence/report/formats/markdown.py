"""The report as GitHub-flavoured Markdown, for a ticket or a wiki."""

from collections.abc import Iterable, Iterator

from coherence.report import words
from coherence.report.formats.markup import item, table, text
from coherence.report.matrix import Matrix
from coherence.report.sections import Entry
from coherence.report.summary import Summary
from coherence.results.rows import Key
from coherence.results.schema import CallResult
from coherence.wording.verdicts import MEANINGS


def markdown(matrix: Matrix) -> str:
    return "\n\n".join(filter(None, _blocks(Summary(matrix)))) + "\n"


def _blocks(summary: Summary) -> Iterator[str]:
    yield "# coherence report"
    yield text(summary.subject)
    yield f"**{text(summary.headline)}**"
    yield _list(summary.decisions)
    yield from (f"> {text(warning.text)}" for warning in summary.warnings)
    for section in summary.screen:
        yield f"**{text(section.heading)}:** {text(section.lead)}".rstrip()
        yield _list(section.brief)
    for section in summary.sections:
        if section.has_more:
            yield f"## {text(section.heading)}"
            yield _list(section.entries)
    if summary.matrix.columns:
        yield from _tables(summary)


def _list(entries: Iterable[Entry]) -> str:
    return "\n".join(item(entry.text, entry.notes) for entry in entries)


def _tables(summary: Summary) -> Iterator[str]:
    matrix = summary.matrix
    titles = [matrix.title(column) for column in matrix.columns]
    yield "## Verdicts"
    yield text(words.TOTALS)
    yield table(
        ["verdict", *titles, "meaning"],
        (
            [name, *(words.total(*count) for count in counts), MEANINGS[name]]
            for name, counts in summary.totals.items()
        ),
    )
    for family, keys in matrix.families.items():
        yield f"## {text(family)}"
        last = "docs promise" if family == words.CALLS else "note"
        yield table(["test", *titles, last], (_row(matrix, key) for key in keys))
    yield "## What was loaded"
    yield table(
        ["", *titles],
        (
            [facet.name, *("none" if value is None else value or "loaded" for value in values)]
            for facet, values in matrix.stacks.items()
        ),
    )


def _row(matrix: Matrix, key: Key) -> list[str]:
    row = matrix.rows[key]
    last = words.promise(row) if isinstance(row, CallResult) else "; ".join(matrix.notes(key))
    cells = [
        f"{name} (known)" if own in column.excused else name
        for (column, own), name in zip(matrix.line(key), matrix.outcomes(key), strict=True)
    ]
    return [key.id + words.between(key.peers), *cells, last]
