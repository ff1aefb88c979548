"""What each entry of `--known` did, in words."""

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from coherence.report import words
from coherence.results import endings
from coherence.results.columns import Column
from coherence.results.known import Known, KnownFault
from coherence.results.rows import BROKEN, Key, case_of, outcome
from coherence.results.symptoms import Symptom

HEADING = "Known faults"
State = Literal["expired", "accepted", "unmatched"]
STATES: tuple[State, ...] = ("expired", "accepted", "unmatched")


@dataclass(frozen=True)
class KnownUse:
    """One entry, and the tests that it names. Only an `accepted` one excuses them."""

    entry: KnownFault
    state: State
    rows: list[Key]
    columns: list[str]
    sentence: str


def label(entry: KnownFault) -> str:
    """For a test's mark, such as "known fault, ticket 4711, until 2027-03-31"."""
    end = f"{'expired after' if entry.expired else 'until'} {entry.until}" if entry.until else ""
    return ", ".join(filter(None, ["known fault", entry.ticket and f"ticket {entry.ticket}", end]))


def uses(known: Known, columns: Sequence[Column]) -> list[KnownUse]:
    """Expired entries first, and those that match nothing last."""
    if not known.entries:
        return []
    hits: dict[KnownFault, list[tuple[Key, Column]]] = {entry: [] for entry in known.entries}
    for column in columns:
        happened = [
            (file.key(row), known.fitting(row, file.run, verdict))
            for file in column.files
            for row, verdict in endings.outcomes(file)
            if verdict != "violation"
        ]
        happened += [(it.key, known.fitting(it.row, column.run, "", it)) for it in column.symptoms]
        for key, fitting in happened:
            renewed = any(not entry.expired for entry in fitting)
            for entry in fitting:
                if not (entry.expired and renewed):
                    hits[entry].append((key, column))
    found = [_use(entry, named, columns) for entry, named in hits.items()]
    return sorted(found, key=lambda use: STATES.index(use.state))


def excused_tests(found: Sequence[KnownUse]) -> set[Key]:
    """Also those that crashed or hung, and passed when they were tried again."""
    return {key for use in found if use.state == "accepted" for key in use.rows}


def unmatched(entry: KnownFault, why: str) -> str:
    return f"Matches nothing: {entry.subject} (line {entry.line}; {label(entry)}): {why}."


def _use(entry: KnownFault, hits: list[tuple[Key, Column]], columns: Sequence[Column]) -> KnownUse:
    if not hits:
        return KnownUse(entry, "unmatched", [], [], unmatched(entry, _why_not(entry, columns)))
    rows = list(dict.fromkeys(key for key, _ in hits))
    names = list(dict.fromkeys(column.name for _, column in hits))
    where = f" in {words.some(names, 3, '; ')}" if len(columns) > 1 else ""
    lead = "Expired, so it counts again" if entry.expired else "Excused"
    if entry.expired and entry.verdict not in BROKEN:
        lead += " against a baseline"
    sentence = (
        f"{lead}: {entry.reason.rstrip('.')} ({label(entry)}). {entry.verdict.capitalize()} in "
        f"{words.count(len(rows), 'test')} {'of' if entry.id else 'with the cause'} "
        f"{entry.subject}{where}."
    )
    if still := {key for key, column in hits if not entry.id and key not in column.entries}:
        sentence += f" Another cause still fails {len(still):,} of them."
    return KnownUse(entry, "expired" if entry.expired else "accepted", rows, names, sentence)


def _why_not(entry: KnownFault, columns: Sequence[Column]) -> str:
    fitting = [column for column in columns if entry.holds_on(column.run)]
    if columns and not fitting:
        return f"no run has the version {' or '.join(entry.versions)}"
    if not entry.id:
        return _why_no_cause(entry, [it for column in fitting for it in column.symptoms])
    rows = [row for column in fitting for row in column.rows.values()]
    found = {outcome(row) for row in rows if entry.id in (row.id, case_of(row))}
    if entry.verdict in found:
        taken = (column.entries.values() for column in fitting)
        if any(one.id.startswith(f"{entry.id}[") for entries in taken for one in entries):
            return "its tests have entries of their own"
        return (
            "a later entry has renewed it" if entry.expired else "some ranks failed in another way"
        )
    if found:
        return f"it accepts {entry.verdict}, and its tests are {', '.join(sorted(found))}"
    names = {row.id if "[" in entry.id else case_of(row) for row in rows}
    close = get_close_matches(entry.id, names, n=1, cutoff=0.8)
    return "no test or case has this id" + (f"; the nearest is {close[0]}" if close else "")


def _why_no_cause(entry: KnownFault, symptoms: list[Symptom]) -> str:
    if any(map(entry.names, symptoms)):
        return "other entries name its tests, or some ranks failed in another way"
    if entry.vendor_bug:
        return "no violation matches this known vendor bug"
    beyond = [fact for it in symptoms if it.name == entry.cause for fact in entry.beyond(it)]
    if beyond:
        lacking = words.some(f"{value} in `{key}`" for key, value in beyond)
        return f"violations have this cause, but the entry does not list {lacking}"
    if symptoms and not any(it.cause for it in symptoms):
        return "these results are from a kit that stored no causes, so name their tests by id"
    names = words.some(it.name for it in symptoms if it.name)
    return "no violation has this cause" + (names and f"; the causes here are {names}")
