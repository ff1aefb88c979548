"""Which findings and gaps are still open, and the exit code that follows."""

from collections.abc import Collection

from coherence.audit.findings import Audit, Certainty, Doubt, Finding, Gap, Outcome, Side
from coherence.audit.replay.accesses import Call
from coherence.errors import Exit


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
        if not untestable(finding.earlier, finding.later, finding.doubts)
        and (finding.experiment is None or finding.experiment.outcome == "no-runs")
    ]


def untestable(
    earlier: Side | Call, later: Side | Call, doubts: Collection[Doubt]
) -> Outcome | None:
    """Why --confirm cannot settle this pair of calls, or None if it can try."""
    actions = {earlier.action, later.action}
    if "cpu" in actions:
        return "cpu"
    if "atomics" in doubts:  # they may rightly give other data in another order
        return "atomics"
    if actions & {"free", "allocate", "set"} or "no-fence" in doubts:
        return "no-experiment"
    if earlier.stream and not earlier.can_delay:
        return "no-delay"
    after_request = later.directive and not earlier.blocking
    return None if earlier.stream or later.stream or after_request else "no-experiment"
