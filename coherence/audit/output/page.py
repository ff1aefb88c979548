"""An audit as one page that needs no network and no script."""

import shlex
from importlib.resources import files as resources

from coherence.audit import status
from coherence.audit.findings import Audit
from coherence.audit.output import coverage, names, next_step, words
from coherence.audit.output.next_step import UNNAMED, Paths
from coherence.report.page.html import template
from coherence.wording.steps import capital

MAX_NAMES = 50
MAX_STACKS = 20  # of a finding's other calls, on each side


def page(audit: Audit, paths: Paths = UNNAMED, cases: str = "cases.py") -> str:
    """`cases` is the name of that file in the audit's folder."""
    source = (resources("coherence.audit.output") / "page.html").read_text(encoding="utf-8")
    return template(source).render(
        audit=audit,
        status=status,
        words=words,
        capital=capital,
        names=names,
        coverage=coverage,
        facts=coverage.facts(audit, MAX_NAMES),
        most_stacks=MAX_STACKS,
        audited=shlex.join(audit.command),
        next_step=next_step,
        paths=paths,
        cases=shlex.quote(str(paths.folder.path / cases)),
    )
