"""The matrix as compact JSON for the page's script; page/data.js is its reader."""

from collections.abc import Iterable

import msgspec

from coherence import search
from coherence.report import words
from coherence.report.changes import headers
from coherence.report.decision import known_faults
from coherence.report.matrix import Matrix
from coherence.report.page import rerun
from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.rows import Key, outcome
from coherence.results.schema import CallResult, Result, Tally
from coherence.results.symptoms import Symptom
from coherence.wording.titles import delayed
from coherence.wording.verdicts import MEANINGS

PLOTTED_SIZES = 4


class Pool:
    """Stores each value once. A tuple becomes the list of its items' places."""

    def __init__(self) -> None:
        # False equals 0 as a key. With the numbers in first, no rank is shown as "false".
        self.values: list[object] = [0, 1]
        self._places: dict[object, int] = {0: 0, 1: 1}

    def add(self, value: object) -> int:
        place = self._places.get(value)
        if place is None:
            stored = list(map(self.add, value)) if isinstance(value, tuple) else value
            place = self._places[value] = len(self.values)
            self.values.append(stored)
        return place


def page_data(matrix: Matrix, signs: dict[str, str], plots: list[dict[str, object]]) -> str:
    pool = Pool()
    changed = {key for found in matrix.findings if found.kind != "noise" for key in found.rows}
    changes = (change for comparison in matrix.comparisons for change in comparison.changes)
    changed |= {matrix.line_of(change.key) for change in changes if change.kind != "noise"}
    newest = [at for at, c in enumerate(matrix.columns) if c is matrix.candidates[-1]]
    lines = [[own for _, own in matrix.line(key)] for key in matrix.rows]
    cells = [
        _cells(column, (line[at] for line in lines), pool)
        for at, column in enumerate(matrix.columns)
    ]
    data = {
        "signs": signs,
        "meanings": MEANINGS,
        "tags": words.TAGS,
        "search": {
            "issueUrl": search.ISSUE_URL,
            "spellings": search.SPELLINGS,
            "synonyms": search.SYNONYMS,
        },
        "columns": column_heads(matrix),
        "prefix": headers.shared_prefix([column.name for column in matrix.columns])[0],
        "newest": newest[0] if newest else 0,
        "rows": [pool.add(_row(matrix, key, key in changed)) for key in matrix.rows],
        "cells": list(zip(*cells, strict=True)),
        "sweeps": plots,
        "pool": pool.values,
    }
    return msgspec.json.encode(data).decode()


def column_heads(matrix: Matrix) -> list[dict[str, object]]:
    _, shorts = headers.shared_prefix([column.name for column in matrix.columns])

    def head(column: Column, short: str) -> dict[str, object]:
        marks = words.marks(column)
        if matrix.is_baseline(column) and not column.name.startswith("baseline "):
            marks.insert(0, "baseline")
        files = list(map(rerun.of_run, column.files))
        return {"name": column.name, "short": short, "marks": marks, "files": files}

    return list(map(head, matrix.columns, shorts))


def sweeps(matrix: Matrix) -> list[dict[str, object]]:
    """Tests that differ in size alone, where some size gave wrong data."""
    points = [
        (size, at, key, row)
        for at, (key, row) in enumerate(matrix.rows.items())
        if isinstance(row, Result) and not row.twin_of
        if (size := words.number(row.params.get("size", "")))
    ]

    def name(key: Key, row: Result) -> str:
        axes = ", ".join(f"{axis}={value}" for axis, value in row.params.items() if axis != "size")
        return row.case + (f" [{axes}]" if axes else "") + words.between(key.peers)

    return [
        {
            "name": title,
            "pattern": words.pattern([row for *_, row in found]),
            "points": [(size, words.size(size), at) for size, at, *_ in sorted(found)],
        }
        for title, found in grouped(points, lambda point: name(*point[2:])).items()
        if len({size for size, *_ in found}) >= PLOTTED_SIZES
        and any(
            isinstance(cell, Result) and cell.gated.wrong + cell.natural.wrong
            for _, _, key, _ in found
            for cell in matrix.cells(key)
        )
    ]


def _row(matrix: Matrix, key: Key, changed: bool) -> tuple[object, ...]:
    row = matrix.rows[key]
    group = row.call if isinstance(row, CallResult) else words.family(row)
    shared = (*key, group, changed, tuple(matrix.notes(key)), row.source)
    if isinstance(row, CallResult):
        name = f"{words.call_on(row.call, row.memory)}, offset {row.offset}, {words.size(row.size)}"
        return (*shared, name, words.promise(row), ())
    derived = (row.twin_of, tuple(row.controls), row.fix)
    program = (row.doc, tuple(row.setup), tuple(row.steps))
    return (*shared, words.pattern([row]), "", rerun.origin(row), *program, *derived)


def _tallies(gated: Tally, natural: Tally) -> tuple[int, ...]:
    return gated.trials, gated.wrong, natural.trials, natural.wrong


def _cells(column: Column, keys: Iterable[Key | None], pool: Pool) -> list[int]:
    files = {id(row): at for at, file in enumerate(column.files) for row in file.rows}
    symptoms = grouped(column.symptoms, lambda symptom: symptom.key)
    return [pool.add(key and _cell(column, key, files, symptoms.get(key, []))) for key in keys]


def _cell(
    column: Column, key: Key, files: dict[int, int], symptoms: list[Symptom]
) -> tuple[object, ...]:
    row = column.rows[key]
    shares = tuple((name, share.ranks, tuple(share.hosts)) for name, share in row.shares.items())
    milder = tuple(sorted(column.milder.get(key, ())))
    known = known_faults.label(entry) if (entry := column.entries.get(key)) else ""
    bugs = dict.fromkeys(tuple(it.vendor.lines) for it in symptoms if it.vendor)
    context = (shares, milder, known, tuple(bugs), files.get(id(row), 0))
    if isinstance(row, CallResult):
        tallies = _tallies(gated=Tally(row.trials, row.early), natural=Tally(trials=0, wrong=0))
        return outcome(row), tallies, (words.cause(row), *context)
    conflicts = tuple(
        (one.text, one.ordered, one.rule, one.grade, one.source, one.gated.trials, one.gated.wrong)
        for one in row.conflicts
    )
    return (
        row.verdict,
        _tallies(row.gated, row.natural),
        (row.reason, *context),
        (row.advice, row.waited_in, row.bound, conflicts, delayed(row)),
        (tuple(row.made), tuple(row.saw), tuple(row.hosts)),
        _first_wrong_value(row),
    )


def _first_wrong_value(row: Result) -> tuple[object, ...] | None:
    if not (wrong := row.evidence):
        return None
    return wrong.rank, wrong.host, wrong.where, wrong.expected, wrong.found, wrong.text
