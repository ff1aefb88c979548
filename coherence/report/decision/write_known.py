"""`report --write-known`: the fewest entries that cover a run, each as narrow as its evidence."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

from coherence.report import words
from coherence.report.decision.new_entries import append, entry_text, present
from coherence.report.matrix import Matrix
from coherence.results import endings
from coherence.results.bugs import clearest_first
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.known import Known, Verdict
from coherence.results.rows import FAILURES, Row, case_of, outcome
from coherence.results.schema import Result
from coherence.results.symptoms import FACTS, Symptom

WRONG = ("violation", "exposed", "returns early")
MOST_VALUES = 3  # a bug that shows with more calls before it, say, does not depend on which


def write_known(matrix: Matrix, path: Path) -> str:
    """Gives a remark on what it wrote. An expired entry is for its owner to renew."""
    known = Known(present(path))

    def is_open(column: Column, row: Row, verdict: str, symptom: Symptom | None = None) -> bool:
        files = known, matrix.known
        return not any(one.fitting(row, column.run, verdict, symptom) for one in files)

    violations = [
        (it, column)
        for column in matrix.candidates
        for it in column.symptoms
        if is_open(column, it.row, "violation", it)
    ]
    violations.sort(key=lambda hit: clearest_first(hit[0]))
    entries, by_id = [], list(_other_faults(matrix))
    for group in grouped(violations, lambda hit: (hit[0].bug, hit[0].name)).values():
        if group[0][0].vendor or (group[0][0].name and group[0][0].call):
            entries.append(_by_cause(group))
        else:
            by_id += [(column, it.row, "violation") for it, column in group]
    # A test in which some ranks crashed stays open, whatever its entries.
    named = {(entry.id, entry.verdict) for entry in known.entries if not entry.versions}
    faults = [hit for hit in by_id if is_open(*hit)]
    for (name, verdict), hits in grouped(faults, lambda hit: (_id(*hit), hit[2])).items():
        if (name, verdict) not in named:
            row = hits[0][1]
            cause = words.cause(row) if outcome(row) == verdict else ""
            comments = [words.pattern([row]), cause, _seen_on([hit[0] for hit in hits])]
            entries.append(entry_text(comments, id=name, verdict=verdict))
    if entries:
        return append(path, entries)
    return f"No fault lacks an entry, so nothing was written to {path}."


def _other_faults(matrix: Matrix) -> Iterator[tuple[Column, Row, str]]:
    """Crashes, and changes for the worse. Neither has a cause."""
    for column in matrix.candidates:
        for file in column.files:
            for row, verdict in endings.outcomes(file):
                if verdict in FAILURES:
                    yield column, row, verdict
    for comparison in matrix.comparisons:
        for change in comparison.worse:
            if change.after in set(get_args(Verdict)) - {"violation"}:
                yield comparison.new, change.row, change.after


def _id(column: Column, row: Row, verdict: str) -> str:
    """Its case's name, if the case has no other test that could come to have this verdict."""
    kind = case_of(row), isinstance(row, Result) and row.ordered
    rows = column.rows.values()
    alike = [it for it in rows if (case_of(it), isinstance(it, Result) and it.ordered) == kind]
    whole = verdict in WRONG and alike[1:] and {*map(outcome, alike)} == {verdict}
    return case_of(row) if whole else row.id


def _by_cause(group: list[tuple[Symptom, Column]]) -> str:
    example = group[0][0]
    tests = words.count(len({it.key for it, _ in group}), "test")
    seen = [f"It fails {tests}, such as {example.row.id}.", _seen_on([hit[1] for hit in group])]
    if example.vendor:
        return entry_text([*example.vendor.lines, *seen], vendor_bug=example.vendor.id)
    values = {key: sorted({it.facts[key] for it, _ in group} - {""}) for key in FACTS}
    narrow = {
        key: found
        for key, found in values.items()
        if key == "calls" or 0 < len(found) <= MOST_VALUES
    }
    # A call can give wrong data in many ways, and only the tests that fail tell them apart.
    narrow.pop("tests", None)
    if example.name in ("wrong-data", "stray-write"):
        narrow["tests"] = values["tests"]
    return entry_text([words.cause(example.row), *seen], cause=example.name, **narrow)


def _seen_on(columns: list[Column]) -> str:
    distinct = dict.fromkeys(columns)
    return f"Seen on {words.some(map(words.title, distinct), 4, '; ')}."
