"""--write-known: adds an entry for each open gap and `possible`, for the user to give reasons."""

from pathlib import Path

from coherence.audit import status
from coherence.audit.findings import Audit
from coherence.audit.output import words
from coherence.report.decision.new_entries import append, entry_text, present


def write_known(audit: Audit, path: Path) -> str:
    """Gives a remark on what it wrote."""
    entries = {}
    for it in status.open_findings(audit, "possible"):
        comments = [f"Possible race: {words.pair(it)}.", words.why(it), f"Fix: {it.fix}."]
        entries[it.id] = entry_text(comments, id=it.id, verdict="possible")
    for gap in status.open_gaps(audit):
        entries[gap.id] = entry_text([f"Gap: {gap.cause}.", f"Fix: {gap.fix}."], id=gap.id)
    if not entries:
        return f"No gap and no possible race is open, so nothing was written to {path}."
    named = {entry.id for entry in present(path)}  # the user may have edited it during the run
    if new := [entry for name, entry in entries.items() if name not in named]:
        return append(path, new)
    return f"{path} already has an entry for each open gap and possible race."
