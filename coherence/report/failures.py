"""What went wrong in correct code: each bug, and the tests that did not finish."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from coherence.report import words
from coherence.report.decision import known_faults
from coherence.report.matrix import Matrix
from coherence.report.sections import Entry, Section, Tone, first, lines
from coherence.results.bugs import Bug, bugs
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.hosts import host_of
from coherence.results.known import KnownFault
from coherence.results.rows import FAILURES, Key, outcome
from coherence.results.schema import Result
from coherence.results.vendor_bugs import VendorBug
from coherence.wording.causes import reason

BUGS_IN_FULL, BUGS_NAMED = 3, 12  # on the first screen
LEAD = "The fault is in the runtime, the driver or MPI. For a reproducer, run: coherence export ID"


@dataclass(frozen=True)
class FoundBug:
    """One bug, in all the columns that have it."""

    name: str  # of its cause, as a known fault's `cause` has it; empty if there is none
    pattern: str  # what its first test does
    cause: str
    tests: list[Key]
    columns: list[str]
    hosts: tuple[str, ...]  # of the single-node runs that had it, unless all hosts did
    vendor: VendorBug | None
    new: bool | None  # in the first column that has it; None if nothing earlier was tested for it
    known: KnownFault | None  # the entry that excuses it
    entries: list[KnownFault]  # all that name it in some test; they may have expired


@dataclass(frozen=True)
class Trouble:
    """The tests of one case or call that failed alike."""

    outcome: str
    subject: str
    columns: list[str]
    rows: list[Key]
    example: str
    known: KnownFault | None  # the entry that names them all; it may have expired
    hosts: tuple[str, ...]


def found_bugs(matrix: Matrix) -> list[FoundBug]:
    """Those that are not excused come first."""

    def merged(hits: list[tuple[Column, Bug]]) -> FoundBug:
        bug = hits[-1][1]
        tests = list(dict.fromkeys(key for _, one in reversed(hits) for key in one.keys))
        pattern = words.pattern([bug.example]) or words.subject(bug.example)
        columns = [column.name for column, _ in hits]
        hosts = _hosts(matrix, "violation", tests)
        cause = _cause(bug)
        named = (c.known.entry_for_symptom(it, c.run) for c, one in hits for it in one.symptoms)
        entries = list(dict.fromkeys(filter(None, named)))
        comparison = matrix.comparison(hits[0][0])
        new = comparison.is_new(hits[0][1]) if comparison else None
        return FoundBug(
            bug.name, pattern, cause, tests, columns, hosts, bug.vendor, new, bug.known, entries
        )

    every = [(column, bug) for column in matrix.candidates for bug in bugs(column)]
    alike = grouped(every, lambda hit: (hit[1].symptoms[0].bug, hit[1].known))
    return sorted(map(merged, alike.values()), key=lambda bug: (bool(bug.known), -len(bug.tests)))


def _cause(bug: Bug) -> str:
    """The example's own reason would also tell of any other bug that it shows."""
    if bug.cause and isinstance(bug.example, Result) and bug.example.step_facts:
        return reason([bug.cause], bug.example.step_facts)
    return words.cause(bug.example)


def bug_section(matrix: Matrix, found: Sequence[FoundBug]) -> Section:
    brief = entries = [_bug(matrix, bug) for bug in found]
    if len(entries) > BUGS_IN_FULL:
        brief = first([Entry(one.text, tone=one.tone) for one in entries], BUGS_NAMED, "more bugs")
    lead = LEAD if entries else ""
    return Section("violations", "Bugs", entries, brief, lead, "bad")


def _bug(matrix: Matrix, bug: FoundBug) -> Entry:
    name, notes = words.sentence(bug.cause or bug.pattern), []
    if bug.vendor:
        name, *about, workaround = bug.vendor.lines
        notes = [" ".join(about), workaround]
    where = matrix.only_in(bug.columns) + words.on_hosts(bug.hosts)
    marks = dict.fromkeys(map(known_faults.label, bug.entries))
    ages = {True: [f"new since {matrix.against}"], False: [f"{matrix.against} has it too"]}
    age = [] if bug.new is None else ages[bug.new]
    extent = [words.count(len(bug.tests), "test") + where, *age, *marks]
    notes.append(f"Example: {bug.tests[0].id}")
    tone: Tone = "warning" if bug.known else "bad"
    return Entry(f"{name} ({'; '.join(extent)})", notes, bug.tests, tone)


def troubles(matrix: Matrix, *outcomes: str) -> list[Trouble]:
    hits = [
        (key, row, column)
        for column in matrix.reported
        for key, row in column.rows.items()
        if outcome(row) in outcomes
    ]
    groups = grouped(
        hits, lambda hit: (outcome(hit[1]), words.subject(hit[1]), hit[2].entries.get(hit[0]))
    )
    found = []
    for (name, subject, entry), alike in groups.items():
        titles = list(dict.fromkeys(words.title(column) for *_, column in alike))
        keys = list(dict.fromkeys(key for key, *_ in alike))
        example, hosts = words.example(alike[0][1]), _hosts(matrix, name, keys)
        found.append(Trouble(name, subject, titles, keys, example, entry, hosts))
    return found


def failure_section(matrix: Matrix) -> Section:
    def entry(one: Trouble) -> Entry:
        where = f" in {words.some(one.columns, 3, '; ')}" if matrix.reported[1:] else ""
        known = f" ({known_faults.label(one.known)})" if one.known else ""
        tests = f"{words.count(len(one.rows), 'test')}{where}{words.on_hosts(one.hosts)}{known}"
        return Entry(f"{one.outcome.capitalize()}, {tests}: {one.example}", tests=one.rows)

    faults = lines(dict.fromkeys(matrix.faults))
    tests = list(map(entry, troubles(matrix, *FAILURES)))
    brief = [*first(faults, 2, "more crashes or hangs"), *first(tests, 2, "more cases")]
    return Section("failures", "Crashes, hangs and errors", faults + tests, brief, tone="bad")


def _hosts(matrix: Matrix, name: str, keys: Iterable[Key]) -> tuple[str, ...]:
    """A node with another driver has a column of its own, and must be named all the same."""
    found = {host for key in keys for host in matrix.broken_on.get((name, key.id), ())}
    every = {host_of(file) for column in matrix.reported for file in column.files} - {""}
    return tuple(sorted(found)) if found < every else ()
