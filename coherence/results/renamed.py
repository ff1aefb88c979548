"""Pairs the rows of two runs that are the same test under two ids."""

import re
from dataclasses import replace

import msgspec

from coherence.results.columns import Column
from coherence.results.rows import Key, Row
from coherence.results.schema import Result

# What a random program's id says of the machine that drew it.
_DRAW = re.compile(r"((draw|without)=[^,]*,)+(?=seed=-?\d+,n=\d+\])")


def with_ids_of(new: Column, old: Column) -> Column:
    """`old`, with the ids that `new` has for the same twins and the same random programs.

    A twin that several variants share is named after the first of them in the run.
    """
    twins = {(key.hash, key.peers): key.id for key, row in new.rows.items() if _is_twin(row)}
    drawn = {_DRAW.sub("", key.id): key.id for key in new.rows}
    ids: dict[tuple[str, str], str] = {}
    for key, row in old.rows.items():
        same_twin = twins.get((key.hash, key.peers)) if _is_twin(row) else None
        ids[key.id, key.peers] = same_twin or drawn.get(_DRAW.sub("", key.id), key.id)

    rows: dict[Key, Row] = {}
    for key, row in old.rows.items():
        if isinstance(row, Result) and row.controls:
            controls = [ids.get((name, key.peers), name) for name in row.controls]
            row = msgspec.structs.replace(row, controls=controls)
        renamed = key._replace(id=ids[key.id, key.peers])
        rows[key if key in new.rows else renamed] = row
    return replace(old, rows=rows)


def _is_twin(row: Row) -> bool:
    return isinstance(row, Result) and row.twin_of is not None
