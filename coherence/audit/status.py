"""What an audit leaves open, and the exit code for that."""

from coherence.audit.findings import Audit, Certainty, Finding, Gap
from coherence.errors import Exit

NOT_REVERSIBLE = ("cpu", "free", "allocate", "set")


def exit_code(audit: Audit) -> Exit:
    if open_findings(audit, "race"):
        return Exit.VIOLATION
    if open_gaps(audit):
        return Exit.INCOMPLETE
    return Exit.UNDECIDED if open_findings(audit, "possible") else Exit.OK


def of_certainty(audit: Audit, certainty: Certainty) -> list[Finding]:
    """Accepted findings come last, so that they never push a new one off the screen."""
    found = (finding for finding in audit.findings if finding.certainty == certainty)
    return sorted(found, key=lambda finding: finding.accepted)


def open_findings(audit: Audit, certainty: Certainty) -> list[Finding]:
    return [finding for finding in of_certainty(audit, certainty) if not finding.accepted]


def open_gaps(audit: Audit) -> list[Gap]:
    return [gap for gap in audit.gaps if not gap.accepted]


def to_confirm(audit: Audit) -> list[Finding]:
    """The open findings that another --confirm could settle."""
    return [
        finding
        for finding in open_findings(audit, "possible")
        if can_be_tested(finding)
        and (finding.experiment is None or finding.experiment.outcome == "no-runs")
    ]


def can_be_tested(finding: Finding) -> bool:
    """Kernels that use atomics may give other data in another order, and still be right."""
    actions = finding.earlier.action, finding.later.action
    return "atomics" not in finding.doubts and not any(it in NOT_REVERSIBLE for it in actions)
