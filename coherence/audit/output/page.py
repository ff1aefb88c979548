"""An audit as one page that needs no network and no script."""

import shlex
from importlib.resources import files as resources
from pathlib import PurePosixPath

from coherence.audit.findings import Audit
from coherence.audit.output import coverage, names, words
from coherence.audit.redact import HIDDEN
from coherence.report.html import template

MOST_NAMES = 50


def page(audit: Audit, folder: str = "DIR", cases: str = "cases.py") -> str:
    """`folder` is the audit's own, with `cases` in it, for the commands that the page suggests."""
    command = shlex.join(audit.command)
    source = (resources("coherence.audit.output") / "page.html").read_text(encoding="utf-8")
    return template(source).render(
        audit=audit,
        words=words,
        names=names,
        coverage=coverage,
        races=words.of_certainty(audit, "race"),
        possible=words.of_certainty(audit, "possible"),
        facts=coverage.facts(audit, MOST_NAMES),
        command=command,
        to_run=command if command and HIDDEN not in command else "COMMAND",
        folder=shlex.quote(folder),
        cases=shlex.quote(str(PurePosixPath(folder, cases))),
        can_force=any(finding.earlier.site for finding in audit.findings),
    )
