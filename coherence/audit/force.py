"""--force: runs the application with a delay in front of each finding's earlier call."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from coherence.audit import launch
from coherence.audit.findings import Audit, Finding
from coherence.audit.folder import Folder
from coherence.audit.output.reasons import OUTCOMES
from coherence.audit.trace.read import rank_failed, records
from coherence.audit.trace.records import Delayed
from coherence.errors import InputError, NotReady


class ForcedRun(NamedTuple):
    findings: list[Finding]
    left_out: list[Finding]
    delays: int
    exit_code: int
    rank_failed: bool
    runtime: str


def force(command: list[str], folder: Folder, settings: launch.Settings) -> ForcedRun:
    audit = folder.read_findings()
    chosen = choose(audit)
    if not chosen:
        why = "no finding's earlier call is GPU work" if audit.findings else "it has no findings"
        if any(it.earlier.stream and not it.earlier.can_delay for it in audit.findings):
            why = OUTCOMES["no-delay"].why
        raise InputError(f"there is nothing to delay in {folder.findings}: {why}.")
    sites = sorted({site for it in chosen for site in it.earlier.site.split()})
    forced = Folder(folder.path / "forced")
    with forced.claimed() as check_claim:
        delayed = replace(settings, delayed_sites=sites)
        run = launch.record(command, forced, delayed, check_claim)
        kinds = [Counter(map(type, records(path))) for path in forced.trace_files()]
    delays = sum(it[Delayed] for it in kinds)
    if not delays:
        raise NotReady(
            "no call was delayed, because none had the call stack of a finding.",
            fix="Use the same build and input as the audit. After a rebuild, audit again.",
        )
    left_out = [it for it in audit.findings if it not in chosen]
    # A pipe can hide a rank's failure from the command's exit code.
    failed = any(map(rank_failed, kinds))
    return ForcedRun(chosen, left_out, delays, run.exit_code or 0, failed, audit.runtime)


def choose(audit: Audit) -> list[Finding]:
    """Chooses what to delay, races first. A delay before a finding's later call would hide it."""
    chosen = []
    delayed: set[str] = set()
    undelayed: set[str] = set()
    for finding in (it for it in audit.findings if it.certainty != "cleared"):
        earlier = set(finding.earlier.site.split())
        later = set(finding.later.site.split()) - earlier
        if earlier and not earlier & undelayed and not later & delayed:
            chosen.append(finding)
            delayed |= earlier
            undelayed |= later
    return chosen
