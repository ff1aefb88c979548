"""Finds a baseline's tests in a later run by their programs' hashes, whatever their ids."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec

from coherence.results.columns import Column
from coherence.results.grouping import grouped
from coherence.results.rows import Key, Row, program
from coherence.results.schema import Result


def with_ids_of(new: Column, old: Column) -> Column:
    """`old`, with each program under every id that `new` has for it."""
    keys = grouped(new.rows, lambda key: program(key, new.rows[key]))
    drawn = {_draw(row): key.id for key, row in new.rows.items() if _draw(row)}
    moved = {
        key: keys.get(program(key, row)) or [key._replace(id=drawn.get(_draw(row), key.id))]
        for key, row in old.rows.items()
    }
    ids = {(key.id, key.peers): [one.id for one in found] for key, found in moved.items()}

    def likeness(was: Key, now: Key) -> tuple[bool, bool]:
        """Two tests with one program can differ in their controls, and so in their verdicts."""
        return was == now, now in new.rows and _controls(old, was) == _controls(new, now)

    sources: dict[Key, list[Key]] = {}
    for was, found in moved.items():
        for now in found:
            sources.setdefault(now, []).append(was)
    # An id may now stand for two programs. `Column.named` gives the last, so the shared one.
    order = sorted(sources, key=new.rows.__contains__)
    chosen = {now: max(sources[now], key=partial(likeness, now=now)) for now in order}
    return replace(old, rows={now: _translated(old, was, ids) for now, was in chosen.items()})


def newest_keys(columns: Sequence[Column]) -> list[dict[Key, Key]]:
    """For each column, the keys under which later columns have its renamed tests."""
    known: dict[object, list[Key]] = {}
    found = []
    for column in reversed(columns):
        moved: dict[Key, Key] = {}
        for key, row in column.rows.items():
            names = known.setdefault(program(key, row), [])
            if key in names:
                continue
            if free := [
                one for one in names if one not in column.rows and one not in moved.values()
            ]:
                moved[key] = free[0]
            else:
                names.append(key)
        found.append(moved)
    return found[::-1]


def renamed(column: Column, moved: dict[Key, Key]) -> Column:
    if not moved:
        return column
    ids = {(was.id, was.peers): [now.id] for was, now in moved.items()}
    rows = {moved.get(key, key): _translated(column, key, ids) for key in column.rows}
    return replace(column, rows=rows)


def _translated(column: Column, key: Key, ids: dict[tuple[str, str], list[str]]) -> Row:
    """The result, with the new ids of its controls."""
    row = column.rows[key]
    if not isinstance(row, Result) or not row.controls:
        return row
    controls = [one for name in row.controls for one in ids.get((name, key.peers), [name])]
    return msgspec.structs.replace(row, controls=controls)


def _controls(column: Column, key: Key) -> set[str]:
    row = column.rows[key]
    names = row.controls if isinstance(row, Result) else []
    return {found.hash for name in names if (found := column.named.get((name, key.peers)))}


def _draw(row: Row) -> tuple[str | None, ...]:
    """A random program's seed and number. The rest of its id depends on the machine."""
    if isinstance(row, Result) and row.case == "fuzz" and "n" in row.params and not row.twin_of:
        return row.params.get("seed"), row.params["n"]
    return ()
