"""An audit as one page that needs no network and no script."""

import shlex
from importlib.resources import files as resources
from pathlib import PurePosixPath

from coherence.audit.findings import Audit
from coherence.audit.output import coverage, names, words
from coherence.report.html import template

MOST_NAMES = 50


def page(audit: Audit, folder: str = "DIR") -> str:
    """`folder` is the audit's own, for the commands that the page suggests."""
    source = (resources("coherence.audit.output") / "page.html").read_text(encoding="utf-8")
    return template(source).render(
        audit=audit,
        words=words,
        names=names,
        coverage=coverage,
        races=words.of_certainty(audit, "race"),
        possible=words.of_certainty(audit, "possible"),
        facts=coverage.facts(audit, MOST_NAMES),
        command=shlex.join(audit.command),
        folder=shlex.quote(folder),
        cases=shlex.quote(str(PurePosixPath(folder, "cases.py"))),
        can_force=any(finding.earlier.site for finding in audit.findings),
    )
