"""An audit as one page that needs no network and no script."""

import shlex
from functools import partial
from importlib.resources import files as resources

from coherence.audit import status
from coherence.audit.findings import Audit
from coherence.audit.output import coverage, names, next_step, words
from coherence.audit.output.next_step import UNNAMED, Paths
from coherence.report.page.html import template

MAX_NAMES = 50
MAX_STACKS = 20  # of a finding's other calls, on each side


def page(audit: Audit, paths: Paths = UNNAMED, cases: str = "cases.py") -> str:
    """`cases` is the name of that file in the audit's folder."""
    source = (resources("coherence.audit.output") / "page.html").read_text(encoding="utf-8")
    return template(source).render(
        audit=audit,
        status=status,
        words=words,
        names=names,
        coverage=coverage,
        facts=coverage.facts(audit, MAX_NAMES),
        most_stacks=MAX_STACKS,
        audited=shlex.join(audit.command),
        command=partial(next_step.command, audit),
        with_known=partial(next_step.with_known, audit, paths),
        folder=paths.folder.path,
        write_known=next_step.write_known(audit, paths),
        cases=shlex.quote(str(paths.folder.path / cases)),
    )
