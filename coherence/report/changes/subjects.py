"""Names a set of tests in few words, such as "hipMemset on device memory at offset 0"."""

from collections.abc import Sequence

from coherence.report import words
from coherence.results.grouping import grouped
from coherence.results.rows import Row, is_written
from coherence.results.schema import CallResult
from coherence.wording.steps import either


def role(row: Row) -> str:
    """For a derived test, the end of its id: control, or fix."""
    if is_written(row):
        return ""
    return row.id.rpartition("~")[2].rstrip("0123456789")


def kin(row: Row) -> tuple[str, str]:
    return words.subject(row), role(row)


def subjects(rows: Sequence[Row], every: dict[tuple[str, str], list[Row]]) -> list[str]:
    """A name for each case or call. It gives only the axes that set `rows` apart from `every`."""
    groups = sorted(grouped(rows, kin).items(), key=lambda item: bool(item[0][1]))
    return [_name(found, every[key]) for key, found in groups]


def _axes(row: Row) -> dict[str, str]:
    if isinstance(row, CallResult):
        return {"memory": row.memory, "offset": str(row.offset), "size": str(row.size)}
    return row.params


def _name(rows: list[Row], every: list[Row]) -> str:
    first = rows[0]
    values = {
        axis: list(dict.fromkeys(_axes(row).get(axis, "") for row in rows)) for axis in _axes(first)
    }

    def matching(axes: Sequence[str]) -> set[str]:
        return {row.id for row in every if all(_axes(row).get(a) in values[a] for a in axes)}

    needed, covered = list(values), matching(list(values))
    for axis in reversed(values):
        fewer = [other for other in needed if other != axis]
        if matching(fewer) == covered:
            needed = fewer
    said = {axis: _either(axis, values[axis]) for axis in values}

    if isinstance(first, CallResult):
        name = words.call_on(first.call, said["memory"])
        if "offset" in needed or (len(values["offset"]) == 1 and "Free" not in first.call):
            name += f" at offset {said['offset']}"
        if "size" in needed:
            name += f", for {said['size']}"
    else:
        name = f"{first.case}~{role(first)}" if role(first) else first.case
        if needed:
            name += " with " + " and ".join(f"{axis}={said[axis]}" for axis in needed)
    chosen = len({row.id for row in rows})
    return name if chosen >= len(covered) else f"{name} ({chosen} of {len(covered)} tests)"


def _either(axis: str, values: list[str]) -> str:
    sizes = [words.number(value) for value in values]
    if axis == "size" and None not in sizes:
        values = [words.size(size) for size in sorted(size or 0 for size in sizes)]
    return either(values)
