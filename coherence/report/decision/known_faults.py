"""What each entry of `--known` did, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from coherence.report import words
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.known import Known, KnownFault
from coherence.results.rows import FAILURES, Key, case_of, outcome

HEADING = "Known faults"
State = Literal["expired", "accepted", "unmatched"]
STATES: tuple[State, ...] = ("expired", "accepted", "unmatched")


@dataclass(frozen=True)
class KnownUse:
    """One entry, and the rows that it names. Only an `accepted` one excuses them."""

    entry: KnownFault
    state: State
    rows: list[Key]
    columns: list[str]
    sentence: str


def label(entry: KnownFault) -> str:
    """For a row's mark, such as "known fault, ticket 4711, until 2027-03-31"."""
    end = f"{'expired after' if entry.expired else 'until'} {entry.until}" if entry.until else ""
    return ", ".join(filter(None, ["known fault", entry.ticket and f"ticket {entry.ticket}", end]))


def uses(known: Known, columns: Sequence[Column]) -> list[KnownUse]:
    """Expired entries first, and those that match nothing last."""
    if not known.entries:
        return []
    hits: dict[KnownFault, list[tuple[Key, str]]] = {entry: [] for entry in known.entries}
    for column in columns:
        for file in column.files:
            for row, verdict in endings.outcomes(file):
                fitting = known.fitting(row, file.run, verdict)
                renewed = any(not entry.expired for entry in fitting)
                for entry in fitting:
                    if not (entry.expired and renewed):
                        hits[entry].append((Key(row.id, row.hash, file.run.peers), column.name))
    found = [_use(entry, named, columns) for entry, named in hits.items()]
    return sorted(found, key=lambda use: STATES.index(use.state))


def unmatched(entry: KnownFault, why: str) -> str:
    return f"Matches nothing: {entry.id} (line {entry.line}; {label(entry)}): {why}."


def _use(entry: KnownFault, hits: list[tuple[Key, str]], columns: Sequence[Column]) -> KnownUse:
    if not hits:
        return KnownUse(entry, "unmatched", [], [], unmatched(entry, _why_not(entry, columns)))
    rows = list(dict.fromkeys(key for key, _ in hits))
    names = list(dict.fromkeys(name for _, name in hits))
    where = f" in {words.some(names, 3, '; ')}" if len(columns) > 1 else ""
    lead = "Expired, so it counts again" if entry.expired else "Excused"
    if entry.expired and entry.verdict not in ("violation", *FAILURES):
        lead += " against a baseline"
    sentence = (
        f"{lead}: {entry.reason.rstrip('.')} "
        f"({label(entry)}). {entry.verdict.capitalize()} in {words.count(len(rows), 'row')} "
        f"of {entry.id}{where}."
    )
    return KnownUse(entry, "expired" if entry.expired else "accepted", rows, names, sentence)


def _why_not(entry: KnownFault, columns: Sequence[Column]) -> str:
    fitting = [column for column in columns if entry.holds_on(column.run)]
    if columns and not fitting:
        return f"no run has the version {' or '.join(entry.versions)}"
    rows = [row for column in fitting for row in column.rows.values()]
    found = {outcome(row) for row in rows if entry.id in (row.id, case_of(row))}
    if entry.verdict in found:
        taken = (column.entries.values() for column in fitting)
        if any(one.id.startswith(f"{entry.id}[") for entries in taken for one in entries):
            return "its rows have entries of their own"
        return (
            "a later entry has renewed it" if entry.expired else "some ranks failed in another way"
        )
    if found:
        return f"it accepts {entry.verdict}, and its rows are {', '.join(sorted(found))}"
    names = {row.id if "[" in entry.id else case_of(row) for row in rows}
    close = get_close_matches(entry.id, names, n=1, cutoff=0.8)
    return "no row or case has this id" + (f"; the nearest is {close[0]}" if close else "")
