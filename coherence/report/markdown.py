"""The report as GitHub-flavoured Markdown, for a ticket or a wiki."""

import re
from collections.abc import Iterable, Iterator

from coherence.report import untested, words
from coherence.report.findings import Finding
from coherence.report.matrix import Matrix, Trouble
from coherence.results.rows import OUTCOMES, Key
from coherence.results.schema import CallResult

# An underscore inside a word marks nothing, and ids are full of them.
_MARKUP = re.compile(r"[\\`*\[\]<|&~$#@]|(?<![^\W_])_|_(?![^\W_])|^[-+>=]|(?<!-)>")


def markdown(matrix: Matrix) -> str:
    return "\n\n".join(_blocks(matrix)) + "\n"


def _blocks(matrix: Matrix) -> Iterator[str]:
    yield "# coherence report"
    yield f"**{matrix.headline}**"
    for gap in matrix.gaps:
        yield f"> **Missing:** {_text(gap.name)}: {_text(gap.why)}"
    for caveat in matrix.notices:
        yield f"> {_text(caveat)}"
    changed = [_finding(found) for found in matrix.findings] or [_item(matrix.unchanged)]
    sections = {
        "Against the baseline": [
            _item(f"{one.column}: {one.sentence}", one.details) for one in matrix.acceptances
        ],
        "What changed": changed if len(matrix.columns) > 1 else [],
        "Violations": [_trouble(trouble) for trouble in matrix.violations],
        "Did not finish": [_trouble(trouble) for trouble in matrix.failures],
        "Crashes and hangs": [_item(fault) for fault in matrix.faults],
        "Hosts that disagree with the rest": [_item(line) for line in matrix.dissenters],
        untested.HEADING: _not_tested(matrix),
    }
    for heading, items in sections.items():
        if items:
            yield f"## {heading}"
            yield "\n".join(items)
    if matrix.columns:
        yield from _tables(matrix)


def _not_tested(matrix: Matrix) -> list[str]:
    items = [_item(line) for line in matrix.omissions]
    if matrix.skips:
        causes = [group.line for group in matrix.skips]
        items.append(_item(untested.skip_heading(matrix.skips), causes))
    return items


def _tables(matrix: Matrix) -> Iterator[str]:
    titles = [words.title(column) for column in matrix.columns]
    totals = [words.totals(column.rows.values()) for column in matrix.columns]
    yield "## Verdicts"
    yield _table(
        ["verdict", *titles, "meaning"],
        (
            [name, *(str(found.get(name, 0)) for found in totals), words.MEANINGS[name]]
            for name in OUTCOMES
            if any(name in found for found in totals)
        ),
    )
    for family, keys in matrix.families.items():
        yield f"## {_text(family)}"
        last = "docs promise" if family == words.CALLS else "note"
        yield _table(["row", *titles, last], (_row(matrix, key) for key in keys))
    yield "## What was loaded"
    yield _table(
        ["", *titles],
        (
            [facet.name, *(value or "" for value in values)]
            for facet, values in matrix.stacks.items()
        ),
    )


def _row(matrix: Matrix, key: Key) -> list[str]:
    row = matrix.rows[key]
    last = words.promise(row) if isinstance(row, CallResult) else "; ".join(matrix.notes(key))
    return [key.id + words.between(key.peers), *matrix.outcomes(key), last]


def _finding(found: Finding) -> str:
    step = found.steps[0]
    first = f"First in {step.new}: {step.why}. {words.what_differs(step.old, step.differences)}"
    remarks = [f"Note: {remark}." for remark in found.remarks]
    rows = words.count(len(found.rows), "row")
    return _item(f"{found.kind.capitalize()}, {rows}: {found.sentence}", [first, *remarks])


def _trouble(trouble: Trouble) -> str:
    where = f"{words.count(len(trouble.rows), 'row')} in {'; '.join(trouble.columns)}"
    return _item(f"{trouble.subject}: {trouble.outcome}, {where}", [trouble.example])


def _item(text: str, below: Iterable[str] = ()) -> str:
    return "\n".join([f"- {_text(text)}", *(f"  - {_text(line)}" for line in below)])


def _table(head: list[str], body: Iterable[list[str]]) -> str:
    first, *rest = (f"| {' | '.join(map(_text, cells))} |" for cells in (head, *body))
    return "\n".join([first, "|" + " --- |" * len(head), *rest])


def _text(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", words.plain(text).strip())
    return re.sub(r"^(\d+)([.)] )", r"\1\\\2", escaped)
