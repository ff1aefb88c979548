"""Sets of bytes, each stored as the start and end of its contiguous runs, in ascending order."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Ranges = tuple[int, ...]
Edges = NDArray[np.int64]
Mask = NDArray[np.bool_]
MAX_WITHOUT_NUMPY = 64  # NumPy is slower for this many edges or fewer


def of(edges: Sequence[int] | Edges) -> Ranges:
    """Makes a set from runs in any order, which may be adjacent, overlapping or empty."""
    if len(edges) <= MAX_WITHOUT_NUMPY:
        return _of_few([int(edge) for edge in edges])
    runs = np.asarray(edges[: len(edges) // 2 * 2], dtype=np.int64).reshape(-1, 2)
    runs = runs[runs[:, 0] < runs[:, 1]]
    if not len(runs):
        return ()
    runs = runs[runs[:, 0].argsort(kind="stable")]
    starts, ends = runs[:, 0], np.maximum.accumulate(runs[:, 1])
    breaks = starts[1:] > ends[:-1]
    kept = np.stack([starts[np.r_[True, breaks]], ends[np.r_[breaks, True]]], axis=1)
    return tuple(kept.ravel().tolist())


def of_numbers(numbers: Iterable[int]) -> Ranges:
    return of([edge for number in numbers for edge in (number, number + 1)])


def union(sets: Iterable[Ranges]) -> Ranges:
    given = [each for each in sets if each]
    return given[0] if len(given) == 1 else of([edge for each in given for edge in each])


def within(ranges: Ranges, start: int, stop: int) -> Ranges:
    if start >= stop:
        return ()
    first, last = bisect_right(ranges, start), bisect_left(ranges, stop)
    return (start,) * (first % 2) + ranges[first:last] + (stop,) * (last % 2)


def disjoint(one: Ranges, other: Ranges) -> bool:
    return not one or not other or one[-1] <= other[0] or other[-1] <= one[0]


def intersect(one: Ranges, other: Ranges) -> Ranges:
    if disjoint(one, other):
        return ()
    if len(one) == 2:
        return within(other, *one)
    return within(one, *other) if len(other) == 2 else _combined(one, other, np.logical_and)


def subtract(one: Ranges, other: Ranges) -> Ranges:
    if disjoint(one, other):
        return one
    if len(one) > 2:
        return _combined(one, other, lambda a, b: a & ~b)
    gaps = one[0], *within(other, *one), one[1]
    return gaps[2 * (gaps[0] == gaps[1]) : len(gaps) - 2 * (gaps[-2] == gaps[-1])]


def sizes(ranges: Ranges) -> list[int]:
    return [stop - start for start, stop in zip(ranges[::2], ranges[1::2], strict=True)]


def _of_few(edges: list[int]) -> Ranges:
    joined: list[int] = []
    for start, stop in sorted(zip(edges[::2], edges[1::2], strict=False)):
        if joined and start <= joined[-1]:
            joined[-1] = max(joined[-1], stop)
        elif start < stop:
            joined += start, stop
    return tuple(joined)


def _combined(one: Ranges, other: Ranges, keep: Callable[[Mask, Mask], Mask]) -> Ranges:
    a, b = np.array(one), np.array(other)
    edges = np.sort(np.concatenate([a, b]), kind="stable")
    inside = keep(*(each.searchsorted(edges, "right") % 2 == 1 for each in (a, b)))
    return tuple(edges[np.diff(inside, prepend=False)].tolist())
