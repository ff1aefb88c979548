"""The report as GitHub-flavoured Markdown, for a ticket or a wiki."""

from collections.abc import Iterator

from coherence.report import words
from coherence.report.changes.findings import Finding, other_differences
from coherence.report.coverage import untested
from coherence.report.decision import known_faults
from coherence.report.formats.markup import item, table, text
from coherence.report.formats.notice import AUDIT
from coherence.report.hazards.remedies import remedies
from coherence.report.matrix import Matrix, Trouble
from coherence.results.columns import Column
from coherence.results.rows import OUTCOMES, Key, outcome
from coherence.results.schema import CallResult

FIXES = "What to fix in your code"


def markdown(matrix: Matrix) -> str:
    return "\n\n".join(_blocks(matrix)) + "\n"


def _blocks(matrix: Matrix) -> Iterator[str]:
    yield "# coherence report"
    yield f"**{text(matrix.headline)}**"
    if fixes := _fixes(matrix):  # or "No violation" would read as "all is safe"
        yield f'Code that lacks a synchronization gave wrong data: see "{FIXES}".'
    for gap in matrix.gaps:
        yield f"> **Missing:** {text(gap.name)}: {text(gap.why)}"
    for caveat in matrix.notices:
        yield f"> {text(caveat)}"
    changed = [_finding(found) for found in matrix.findings] or [item(matrix.unchanged)]
    changed += map(item, other_differences(matrix.findings))
    sections = {
        f"Against {matrix.against}": [
            item(f"{one.column}: {one.sentence}", one.details) for one in matrix.acceptances
        ],
        "History": [item(one.sentence) for one in matrix.episodes],
        "What changed": changed if len(matrix.columns) > 1 else [],
        known_faults.HEADING: [item(use.sentence) for use in matrix.known_faults],
        "Violations": [_trouble(trouble) for trouble in matrix.violations],
        "Did not finish": [_trouble(trouble) for trouble in matrix.failures],
        "Crashes and hangs": [item(fault) for fault in matrix.faults],
        "Hosts that disagree with the rest": [item(line) for line in matrix.dissenters],
        FIXES: fixes,
        untested.HEADING: _not_tested(matrix),
    }
    for heading, items in sections.items():
        if items:
            yield f"## {heading}"
            yield "\n".join(items)
    if matrix.columns:
        yield from _tables(matrix)


def _fixes(matrix: Matrix) -> list[str]:
    """Each pattern once, from the last column in which it gave wrong data."""
    last: dict[Key, Column] = {}
    where: dict[Key, list[str]] = {}
    for column in matrix.candidates:
        for key, row in column.rows.items():
            if outcome(row) == "exposed":
                last[key] = column
                where.setdefault(key, []).append(column.name)
    items = []
    for column in reversed(matrix.candidates):
        for remedy in remedies(column, (key for key in last if last[key] is column)):
            names = words.some((name for key in remedy.rows for name in where[key]), 4, "; ")
            below = remedy.other_fixes
            if len(matrix.columns) > 1:
                below.append(f"Wrong data in {names}.")
            items.append(item(remedy.line, below))
    hint = f"To look for a missing synchronization in an application: `{AUDIT}`"
    return [*items, "", hint] if items else []


def _title(matrix: Matrix, column: Column) -> str:
    title = words.title(column)
    marked = matrix.is_baseline(column) and not title.startswith("baseline ")
    return f"baseline {title}" if marked else title


def _not_tested(matrix: Matrix) -> list[str]:
    items = [item(line) for line in matrix.omissions]
    if matrix.skips:
        causes = [group.line for group in matrix.skips]
        items.append(item(untested.skip_heading(matrix.reported), causes))
    return items


def _tables(matrix: Matrix) -> Iterator[str]:
    titles = [_title(matrix, column) for column in matrix.columns]
    totals = [words.totals(column.rows.values()) for column in matrix.columns]
    yield "## Verdicts"
    yield table(
        ["verdict", *titles, "meaning"],
        (
            [name, *(str(found.get(name, 0)) for found in totals), words.MEANINGS[name]]
            for name in OUTCOMES
            if any(name in found for found in totals)
        ),
    )
    for family, keys in matrix.families.items():
        yield f"## {text(family)}"
        last = "docs promise" if family == words.CALLS else "note"
        yield table(["row", *titles, last], (_row(matrix, key) for key in keys))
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
        f"{name} (known)" if key in column.excused else name
        for column, name in zip(matrix.columns, matrix.outcomes(key), strict=True)
    ]
    return [key.id + words.between(key.peers), *cells, last]


def _finding(found: Finding) -> str:
    step = found.steps[0]
    first = f"Changed {step.when}: {step.why}."
    remarks = [f"Note: {remark}." for remark in found.remarks]
    if found.unsaid:
        remarks.append(f"Rows: {words.some(found.unsaid, 4, '; ')}")
    rows = words.count(len(found.rows), "row")
    return item(f"{found.kind.capitalize()}, {rows}: {found.sentence}", [first, *remarks])


def _trouble(trouble: Trouble) -> str:
    rows = f"{words.count(len(trouble.rows), 'row')} of {trouble.subject}"
    hosts = f", on {words.some(trouble.hosts)}" if trouble.hosts else ""
    below = [f"{trouble.outcome.capitalize()} in {rows}, in {'; '.join(trouble.columns)}{hosts}."]
    if trouble.known:
        below.append(f"This is a {known_faults.label(trouble.known)}.")
    return item(trouble.example, below)
