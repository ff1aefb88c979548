"""One page that needs no network. Findings are markup; the matrix is data for its script."""

from collections.abc import Sequence
from importlib.resources import files as resources

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from coherence.report import untested, words
from coherence.report.answers import answers
from coherence.report.matrix import Matrix
from coherence.report.page_data import page_data
from coherence.results.columns import Column
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, OUTCOMES

# A sign for each outcome, so that none is told by colour alone.
SIGNS = {
    "violation": "✖", "crashed": "↯", "hung": "∞", "error": "!",
    "exposed": "●", "varies": "◐", "returns early": "●", "unseen": "○", "masked": "◆", "waits": "◆",
    "inconclusive": "?", "pass": "✓", "skipped": "·",
}  # fmt: skip


def render(files: Sequence[RunFile], baseline: RunFile | None = None) -> str:
    return page(Matrix(files, baseline=Column.of(baseline) if baseline else None))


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
    totals = [words.totals(column.rows.values()) for column in matrix.columns]
    return template(_asset("page.html")).render(
        matrix=matrix,
        words=words,
        untested=untested,
        signs=SIGNS,
        answers=answers,
        alarms=("violation", *FAILURES),
        totals=totals,
        outcomes=[name for name in OUTCOMES if any(name in found for found in totals)],
        titles=[words.title(column) for column in matrix.columns],
        place={key: at for at, key in enumerate(matrix.rows)},
        script=Markup("".join(map(_asset, ("data.js", "evidence.js", "plots.js", "tables.js")))),
        # With no "<" in it, no text of a user's can end the element that holds the data.
        data=Markup(page_data(matrix, SIGNS).replace("<", "\\u003c")),
    )


def _asset(name: str) -> str:
    return (resources("coherence.report") / "page" / name).read_text(encoding="utf-8")
