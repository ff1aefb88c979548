"""Merges runs into the columns of the matrix, and names and orders those."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from coherence.results.advice import fix_failed
from coherence.results.facets import (
    COMPONENT,
    MODULE,
    QUIRK,
    Facet,
    Facets,
    facets,
    release,
    version_key,
)
from coherence.results.grouping import grouped
from coherence.results.known import NOTHING_KNOWN, Known, KnownFault
from coherence.results.read import RunFile
from coherence.results.rows import FAILURES, RACING, Key, Row, outcome, worst_row
from coherence.results.schema import Run
from coherence.results.symptoms import Symptom, symptoms

# `--anonymize` numbers the paths that it replaces in the order of their columns.
_NUMBERED = re.compile(r"(?<![\d.])\d{1,3}(\.\d{1,3})+(?!\.?\d)|^path\d+$")


@dataclass(eq=False)
class Column:
    """The runs with one label on one software stack."""

    name: str
    files: list[RunFile]
    facets: Facets
    rows: dict[Key, Row] = field(default_factory=dict)
    milder: dict[Key, set[str]] = field(default_factory=dict)  # what its other runs found
    known: Known = NOTHING_KNOWN

    @classmethod
    def of(cls, *files: RunFile, known: Known = NOTHING_KNOWN) -> "Column":
        column = cls(files[0].run.label, list(files), facets(files[0].run), known=known)
        for file in files:
            for row in file.rows:
                column._add(file.key(row), row)
        return column

    def _add(self, key: Key, row: Row) -> None:
        held = self.rows.setdefault(key, row)
        if held is not row:
            # Of two alike the first stays, but not if its fix has failed in the other run.
            worse = worst_row((row, held) if fix_failed(row) else (held, row))
            other = row if worse is held else held
            self.rows[key] = worse
            if outcome(other) not in ("skipped", outcome(worse)):
                self.milder.setdefault(key, set()).add(outcome(other))

    @cached_property
    def named(self) -> dict[tuple[str, str], Row]:
        """By id and peers, which is how a row names its controls and its fix."""
        return {(key.id, key.peers): row for key, row in self.rows.items()}

    @cached_property
    def symptoms(self) -> list[Symptom]:
        """Of every run, since a test may fail for another cause in each."""
        broken = {key: row for key, row in self.rows.items() if outcome(row) == "violation"}
        again = [
            (file.key(row), row)
            for file in (self.files if broken else ())
            for row in file.lines
            if isinstance(row, Row) and outcome(row) == "violation" and file.key(row) in broken
        ]
        passed = [row.id for row in self.rows.values() if outcome(row) == "pass"]
        return symptoms([*broken.items(), *again], self.run, passed)

    @cached_property
    def entries(self) -> dict[Key, KnownFault]:
        """The entry of `--known` that names each test, if any. It may have expired.

        A violation needs an entry for each of its causes.
        """
        if not self.known.entries:
            return {}
        by_cause: dict[Key, list[KnownFault | None]] = defaultdict(list)
        for symptom in self.symptoms:
            by_cause[symptom.key].append(self.known.entry_for_symptom(symptom, self.run))
        found = {}
        for key, row in self.rows.items():
            each = by_cause.get(key) or [self.known.entry_for(row, self.run)]
            expired = (entry for entry in each if entry and entry.expired)
            found[key] = next(expired, each[0] if all(each) else None)
        return {key: entry for key, entry in found.items() if entry}

    @cached_property
    def excused(self) -> dict[Key, KnownFault]:
        """The rows that are accepted as known faults."""
        return {
            key: entry
            for key, entry in self.entries.items()
            if not entry.expired and not self._hides_a_race(key)
        }

    def _hides_a_race(self, key: Key) -> bool:
        """Whether a crash in one run hides a race that another found. It must not excuse that."""
        racing = self.milder.get(key, set()).intersection(RACING)
        return bool(racing) and outcome(self.rows[key]) in FAILURES

    def holds(self, file: RunFile) -> bool:
        return file.is_among(self.files)

    @property
    def stack(self) -> frozenset[tuple[Facet, str]]:
        """Equal for columns on one software stack."""
        return frozenset(self.facets.items())

    @property
    def run(self) -> Run:
        return self.files[0].run

    @property
    def finished(self) -> bool:
        return all(file.finished for file in self.files)


def columns(
    files: Sequence[RunFile], baselines: Sequence[Column] = (), known: Known = NOTHING_KNOWN
) -> list[Column]:
    """A baseline gets its own column, or its verdicts would hide those of a later run."""

    def in_baseline(file: RunFile) -> bool:
        return any(baseline.holds(file) for baseline in baselines)

    steps = grouped(
        sorted(files, key=lambda file: file.run.started),
        lambda file: (in_baseline(file), file.run.label, frozenset(facets(file.run).items())),
    )
    made = {key: Column.of(*group, known=known) for key, group in steps.items()}
    found = list(made.values())
    namesakes = grouped(found, lambda column: column.name)
    telling = {label: _telling(group) for label, group in namesakes.items()}
    ordering = {label: _ordering(group, telling[label]) for label, group in namesakes.items()}
    stems = list(dict.fromkeys(map(label_series, namesakes)))  # in order of time

    def order(column: Column) -> tuple[object, ...]:
        run = column.run
        return (
            run.series,
            version_key(release(run.stack)),
            len(baselines) == 1 and not in_baseline(column.files[0]),
            stems.index(label_series(run.label)),
            version_key(run.label),
            [version_key(column.facets.get(facet, "")) for facet in ordering[run.label]],
            not in_baseline(column.files[0]),
            run.started,
            run.quirks,
        )

    for column in found:
        marks = [facet.says(column.facets.get(facet)) for facet in telling[column.name]]
        column.name = ", ".join([column.name, *marks])
    for (apart, label, stack), column in made.items():
        if apart and (False, label, stack) in made:
            column.name = f"baseline {column.name}"
    return sorted(found, key=order)


def told_apart(old: Column, new: Column) -> tuple[Column, Column]:
    """Names two software stacks with one label, such as "CUDA 13.0", by what differs."""
    label = new.run.label
    if old.run.label != label or label not in (old.name, new.name):
        return old, new

    def named(column: Column) -> Column:
        marks = (facet.says(column.facets.get(facet)) for facet in _telling([old, new]))
        lacking = [mark for mark in marks if mark not in column.name.split(", ")]
        return replace(column, name=", ".join([column.name, *lacking]))

    return named(old), named(new)


def label_stem(label: str) -> str:
    return re.split(r"\d", label, maxsplit=1)[0]


def label_series(label: str) -> str:
    """Labels that differ only in a version form a series. A date or a commit is no version."""
    return label_stem(label) if _NUMBERED.search(label) else label


def _ordering(group: list[Column], telling: list[Facet]) -> list[Facet]:
    """The facets to sort by: libraries' versions, then settings. Quirks are sorted by time."""
    shared = set(group[0].facets).intersection(*(column.facets for column in group))
    libraries = [
        facet for facet in [*telling, *sorted(shared)] if facet.rank in (COMPONENT, MODULE)
    ]
    return [facet for facet in [*libraries, *telling] if facet != QUIRK]


def _telling(group: list[Column]) -> list[Facet]:
    """A few facets that together tell the columns apart."""
    chosen: list[Facet] = []

    def kinds(*more: Facet) -> int:
        return len({tuple(map(column.facets.get, [*chosen, *more])) for column in group})

    candidates = sorted({facet for column in group for facet in column.facets})
    while kinds() < kinds(*candidates):
        chosen.append(max(candidates, key=kinds))
    return sorted(chosen)
