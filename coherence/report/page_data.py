"""The matrix as compact JSON for the page's script; page/data.js is its reader."""

import msgspec

from coherence.report import words
from coherence.report.grouping import grouped
from coherence.report.matrix import Matrix
from coherence.results.columns import Column
from coherence.results.rows import Key, outcome
from coherence.results.schema import CallResult, Result, Tally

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


def page_data(matrix: Matrix, signs: dict[str, str]) -> str:
    pool = Pool()
    changed = {key for found in matrix.findings if found.kind != "noise" for key in found.rows}
    data = {
        "signs": signs,
        "meanings": words.MEANINGS,
        "tags": words.TAGS,
        "columns": [{"name": c.name, "marks": words.marks(c)} for c in matrix.columns],
        "rows": [pool.add(_row(matrix, key, key in changed)) for key in matrix.rows],
        "cells": [[pool.add(_cell(c, key)) for c in matrix.columns] for key in matrix.rows],
        "sweeps": sweeps(matrix),
        "pool": pool.values,
    }
    return msgspec.json.encode(data).decode()


def sweeps(matrix: Matrix) -> list[dict[str, object]]:
    """Variants that differ in size alone, where some size gave wrong data."""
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
        {"name": title, "points": [(size, words.size(size), at) for size, at, *_ in sorted(found)]}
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
    shared = (*key, words.family(row), changed, tuple(matrix.notes(key)), row.source)
    if isinstance(row, CallResult):
        name = f"{words.call_on(row.call, row.memory)}, offset {row.offset}, {words.size(row.size)}"
        return (*shared, name, words.promise(row))
    twins = (row.twin_of, tuple(row.controls), row.fix)
    return (*shared, row.id, "", row.doc, tuple(row.setup), tuple(row.steps), *twins)


def _tallies(gated: Tally, natural: Tally) -> tuple[int, ...]:
    return gated.trials, gated.wrong, natural.trials, natural.wrong


def _cell(column: Column, key: Key) -> tuple[object, ...] | None:
    row = column.rows.get(key)
    if row is None:
        return None
    shares = tuple((name, share.ranks, tuple(share.hosts)) for name, share in row.shares.items())
    milder = tuple(sorted(column.milder.get(key, ())))
    if isinstance(row, CallResult):
        tallies = _tallies(gated=Tally(row.trials, row.early), natural=Tally(trials=0, wrong=0))
        return outcome(row), tallies, (words.cause(row), shares, milder)
    conflicts = tuple(
        (one.text, one.ordered, one.rule, one.grade, one.source, one.gated.trials, one.gated.wrong)
        for one in row.conflicts
    )
    return (
        row.verdict,
        _tallies(row.gated, row.natural),
        (row.reason, shares, milder),
        (row.advice, row.waited_in, row.bound, conflicts),
        (tuple(row.made), tuple(row.saw), tuple(row.hosts)),
        row.evidence and msgspec.structs.astuple(row.evidence),
    )
