"""--known: which findings and gaps the user's entries accept."""

from datetime import date

from coherence.audit.findings import Audit, Finding, Gap, KnownEntry
from coherence.report.decision.known_faults import unmatched
from coherence.results.known import Known, KnownFault


def mark_known(audit: Audit, known: Known) -> list[str]:
    """Replaces any earlier marks. Gives a remark for each entry that accepts nothing."""
    named: list[Finding | Gap] = [*audit.findings, *audit.gaps]
    by_id = {name: it for it in reversed(named) for name in _pairs(it)}
    by_id |= {it.id: it for it in reversed(named)}
    used: set[KnownFault] = set()
    for it in named:
        entries = _entries(it, known)
        it.known = _mark(entries) if entries else None
        used.update(entries)
    unused = ((it, _why_unused(it, by_id.get(it.id), known)) for it in known.entries)
    return [unmatched(entry, why) for entry, why in unused if why and entry not in used]


def _entries(it: Finding | Gap, known: Known) -> list[KnownFault]:
    """The entry for its id, or one for each of its pairs, as the files of older releases have."""
    complete = []
    for names in ([it.id], _pairs(it)):
        entries = _fitting(names, it, known)
        if entries and len(entries) == len(names):
            complete.append(entries)
    return min(complete, key=lambda entries: any(it.expired for it in entries), default=[])


def _fitting(names: list[str], it: Finding | Gap, known: Known) -> list[KnownFault]:
    return [entry for name in names if (entry := known.entry_for_finding(name, _verdict(it)))]


def _mark(entries: list[KnownFault]) -> KnownEntry:
    """Several entries accept a finding only until the first of them expires."""
    first = min(entries, key=lambda entry: entry.until or date.max)
    until = first.until.isoformat() if first.until else None
    return KnownEntry(first.reason, first.ticket, until, first.expired)


def _why_unused(entry: KnownFault, it: Finding | Gap | None, known: Known) -> str:
    if not entry.id:
        return "an audit's findings are accepted only by id"
    if it is None:
        return "no finding has this id"
    verdict = _verdict(it)
    if verdict == "cleared":  # the next audit without --confirm needs the entry again
        return ""
    if verdict == "note":
        return "that finding is now a note, which needs no entry, so you can remove this one"
    if entry.versions:
        return "an audit records no version, so leave out `versions`"
    if it.known:
        return "another entry names that finding"
    if named := _fitting(_pairs(it), it, known):
        return (
            f"the finding {it.id} has {len(_pairs(it)):,} pairs of call stacks, and entries name "
            f"only {len(named):,}; to accept them all, name {it.id}"
        )
    if isinstance(it, Gap):
        return "that is a gap, so leave out `verdict`"
    return f'to accept that finding, the entry needs verdict = "{verdict}"'


def _pairs(it: Finding | Gap) -> list[str]:
    return it.pairs if isinstance(it, Finding) else []


def _verdict(it: Finding | Gap) -> str:
    """An entry names a gap as it does a race: with no `verdict`."""
    return it.certainty if isinstance(it, Finding) else "race"
