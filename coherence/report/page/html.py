"""One page that needs no network. The summary is markup; the matrix is data for its script."""

from functools import cache
from importlib.resources import files as resources

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from coherence.report import words
from coherence.report.changes import headers
from coherence.report.matrix import Matrix
from coherence.report.page.page_data import column_heads, page_data, sweeps
from coherence.report.summary import Summary
from coherence.results.schema import CallResult
from coherence.wording.verdicts import MEANINGS

# A sign for each outcome, so that none is told by colour alone.
SIGNS = {
    "violation": "✖", "crashed": "↯", "hung": "∞", "error": "!",
    "exposed": "●", "varies": "◐", "returns early": "●", "unseen": "○", "masked": "◆", "waits": "◆",
    "inconclusive": "?", "pass": "✓", "skipped": "·",
}  # fmt: skip
SCRIPTS = ("data", "address", "search", "commands", "evidence", "keys", "tables", "plots", "start")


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
    summary, plots = Summary(matrix), sweeps(matrix)
    place = {key: at for at, key in enumerate(matrix.rows)}
    return template(_asset("parts.html") + _asset("page.html")).render(
        matrix=matrix,
        summary=summary,
        words=words,
        meanings=MEANINGS,
        signs=SIGNS,
        sections=_sections(summary, bool(plots)),
        totals=summary.totals,
        titles=[words.title(column) for column in matrix.columns],
        prefix=headers.shared_prefix([column.name for column in matrix.columns])[0],
        heads=column_heads(matrix),
        place={key: place[matrix.line_of(key)] for one in matrix.columns for key in one.rows},
        script=Markup("".join(_asset(f"{name}.js") for name in SCRIPTS)),
        # With no "<" in it, no text of a user's can end the element that holds the data.
        data=Markup(page_data(matrix, SIGNS, plots).replace("<", "\\u003c")),
    )


def _sections(summary: Summary, plots: bool) -> dict[str, str]:
    """The titles of those that have something to show, by id."""
    matrix = summary.matrix
    if not matrix.columns:
        return {}
    calls = any(isinstance(row, CallResult) for row in matrix.rows.values())
    every = [
        *((one.id, one.heading, True) for one in summary.sections),
        ("totals", "Verdicts", True),
        ("matrix", "All tests", True),
        ("calls", "Which calls wait", calls),
        ("sweeps", "Wrong data against size", plots),
        ("stacks", "What was loaded", True),
    ]
    return {name: title for name, title, shown in every if shown}


def _asset(name: str) -> str:
    return (resources("coherence.report") / "page" / name).read_text(encoding="utf-8")
