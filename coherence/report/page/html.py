"""One page that needs no network. Findings are markup; the matrix is data for its script."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files as resources

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from coherence.report import words
from coherence.report.changes import headers
from coherence.report.changes.findings import other_differences
from coherence.report.coverage import untested
from coherence.report.decision import known_faults
from coherence.report.hazards.answers import answers, regressions, written
from coherence.report.matrix import Matrix, Trouble
from coherence.report.page.page_data import column_heads, page_data, sweeps
from coherence.results.columns import Column
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, OUTCOMES, Key, Row, outcome
from coherence.results.schema import CallResult

# A sign for each outcome, so that none is told by colour alone.
SIGNS = {
    "violation": "✖", "crashed": "↯", "hung": "∞", "error": "!",
    "exposed": "●", "varies": "◐", "returns early": "●", "unseen": "○", "masked": "◆", "waits": "◆",
    "inconclusive": "?", "pass": "✓", "skipped": "·",
}  # fmt: skip
SCRIPTS = ("data", "address", "search", "commands", "evidence", "keys", "tables", "plots", "start")


def render(files: Sequence[RunFile], baseline: RunFile | None = None) -> str:
    return page(Matrix(files, baseline=Column.of(baseline) if baseline else None))


@cache
def template(source: str) -> Template:
    """Every value that it is given stays text, unless it is `Markup`."""
    environment = Environment(
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: words.plain(value) if type(value) is str else value,
    )
    return environment.from_string(source, globals={"style": Markup(_asset("page.css"))})


def page(matrix: Matrix) -> str:
    newest = matrix.candidates[-1] if matrix.columns else None
    plots = sweeps(matrix)
    return template(_asset("parts.html") + _asset("page.html")).render(
        matrix=matrix,
        words=words,
        untested=untested,
        signs=SIGNS,
        alarms=("violation", *FAILURES),
        sections=_sections(matrix, bool(plots)),
        newest=newest,
        answers=answers(newest) if newest else [],
        old=_old_wrong_data(matrix, newest) if newest else set(),
        differences=other_differences(matrix.findings),
        totals=_totals(matrix),
        titles=[words.title(column) for column in matrix.columns],
        prefix=headers.shared_prefix([column.name for column in matrix.columns])[0],
        heads=column_heads(matrix),
        place={key: at for at, key in enumerate(matrix.rows)},
        regressions=regressions,
        known_label=known_faults.label,
        cases=partial(_cases, matrix),
        troubled=partial(_troubled, matrix),
        script=Markup("".join(_asset(f"{name}.js") for name in SCRIPTS)),
        # With no "<" in it, no text of a user's can end the element that holds the data.
        data=Markup(page_data(matrix, SIGNS, plots).replace("<", "\\u003c")),
    )


def _sections(matrix: Matrix, plots: bool) -> dict[str, str]:
    """The titles of those that have something to show, by id."""
    if not matrix.columns:
        return {}
    calls = any(isinstance(row, CallResult) for row in matrix.rows.values())
    every = [
        ("baseline", f"Against {matrix.against}", matrix.acceptances),
        ("history", "History", matrix.history),
        ("findings", "What changed", matrix.columns[1:]),
        ("violations", "Violations", matrix.violations),
        ("known", known_faults.HEADING, matrix.known_faults),
        ("failures", "Did not finish", matrix.failures),
        ("faults", "Crashes and hangs", matrix.faults),
        ("hosts", "Hosts that disagree with the rest", matrix.dissenters),
        ("answers", "What to fix in your code", True),
        ("totals", "Verdicts", True),
        ("untested", untested.HEADING, True),
        ("matrix", "All tests", True),
        ("calls", "Which calls wait", calls),
        ("sweeps", "Wrong data against size", plots),
        ("stacks", "What was loaded", True),
    ]
    return {name: title for name, title, shown in every if shown}


def _totals(matrix: Matrix) -> dict[str, list[tuple[int, int]]]:
    """By outcome, for each column: its tests and calls, and its derived twins."""
    counts = []
    for column in matrix.columns:
        own = Counter(map(outcome, written(column).values()))
        counts.append((own, Counter(map(outcome, column.rows.values())) - own))
    totals = {name: [(own[name], twins[name]) for own, twins in counts] for name in OUTCOMES}
    seen = {name: found for name, found in totals.items() if any(map(any, found))}
    return seen | {"All rows": [(own.total(), twins.total()) for own, twins in counts]}


def _old_wrong_data(matrix: Matrix, column: Column) -> set[Key]:
    """The tests that are exposed in the column's baseline too."""
    comparison = matrix.comparison(column)
    before = comparison.old.rows if comparison else {}
    return {
        key
        for key, row in written(column).items()
        if key in before and outcome(row) == outcome(before[key]) == "exposed"
    }


def _cases(matrix: Matrix, keys: list[Key]) -> list[str]:
    return [words.subject(matrix.rows[key]) for key in keys if key in matrix.rows]


def _troubled(matrix: Matrix, trouble: Trouble) -> Row:
    """Its first row, from a column in which that row had the trouble."""
    cells = filter(None, matrix.cells(trouble.rows[0]))
    return next(row for row in cells if outcome(row) == trouble.outcome)


def _asset(name: str) -> str:
    return (resources("coherence.report") / "page" / name).read_text(encoding="utf-8")
