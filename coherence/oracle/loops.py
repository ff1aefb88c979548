"""Loops. A case writes them as a plain `for`, so they show as steps made by the same line."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import groupby, pairwise

from coherence.oracle.conflicts import Conflict
from coherence.oracle.shapes import Shapes
from coherence.program import CaseError, Listing

LOOP = 3  # fewer iterations than this are treated as if they were written out
MOST_SHAPES = 16  # beyond this many shapes in a loop, offsets and distances are ignored
SHORT, MAX_WORK = 500, 250_000  # steps

Group = tuple[Conflict, ...]


def _grouped(conflicts: Iterable[Conflict], key: Callable[[Conflict], Hashable]) -> list[Group]:
    groups: dict[Hashable, list[Conflict]] = defaultdict(list)
    for conflict in conflicts:
        groups[key(conflict)].append(conflict)
    return [tuple(group) for group in groups.values()]


def by_lines(listing: Listing, conflicts: Iterable[Conflict]) -> list[Group]:
    """Groups the conflicts between the same two lines of the case, under the same rule."""
    sites = listing.sites

    def key(c: Conflict) -> Hashable:
        rule = c.rule and c.rule.name
        return sites[c.first][0], sites[c.second][0], rule, c.gate, c.finished, c.implied

    return _grouped(conflicts, key)


def alike(listing: Listing, conflicts: Iterable[Conflict]) -> list[Group]:
    """Groups the conflicts that share a control, in the order of each group's first."""
    if not listing.has_loop:
        return [(each,) for each in conflicts]
    found: list[Group] = []
    shapes = Shapes(listing)
    for series in by_lines(listing, conflicts):
        groups = [series]
        if len(series) >= LOOP:
            groups = _grouped(series, lambda c: (shapes.exact(c), c.second - c.first))
        if len(groups) > MOST_SHAPES:
            groups = _grouped(series, shapes.loose)
        for group in groups:
            found += [group] if len(group) >= LOOP else [(each,) for each in group]
    return sorted(found, key=lambda group: (group[0].second, group[0].first))


def with_repeats_implied(listing: Listing, conflicts: list[Conflict]) -> list[Conflict]:
    """If a step conflicts with one line in many iterations, only the nearest one counts."""
    if not listing.has_loop:
        return conflicts
    repeats, shapes = set(), Shapes(listing)
    for series in by_lines(listing, (each for each in conflicts if not each.implied)):
        if len(series) < LOOP:
            continue
        for group in _grouped(series, shapes.exact):
            firsts, seconds = set(), set()
            for each in sorted(group, key=lambda c: c.second - c.first):
                if each.first in firsts or each.second in seconds:
                    repeats.add(each.pair)
                firsts.add(each.first)
                seconds.add(each.second)
    return [c._replace(implied=True) if c.pair in repeats else c for c in conflicts]


def in_loop(listing: Listing, group: Group) -> bool:
    """Also true of a conflict that only a loop's first or last iterations have."""
    return len(group) > 1 or all(len(listing.sites[index]) >= LOOP for index in group[0].pair)


def samples(group: Group) -> list[Group]:
    """Picks early, middle and late iterations: a fault may need a first use or a deep queue.

    Each comes with its neighbours, in case no check can see it.
    """
    middle = len(group) // 2
    return [group[:LOOP], group[middle : middle + LOOP], group[: -LOOP - 1 : -1]]


def same_line(listing: Listing, index: int, start: int, stop: int) -> list[int]:
    """The steps in that range that come from this step's line of the case."""
    found = [each for each in listing.sites[index] if start <= each < stop]
    return found if len(found) >= LOOP and index in found else [index]


def iterations(listing: Listing, group: Sequence[Conflict]) -> str:
    """Such as "iterations 2 to 9 and 12", counted on the busier line. Empty with no loop."""
    firsts, seconds = (listing.sites[index] for index in group[0].pair)
    if len(firsts) == len(seconds) == 1:
        return ""
    side, runs = (0, firsts) if len(firsts) >= len(seconds) else (1, seconds)
    turn = {index: number for number, index in enumerate(runs, 1)}
    numbers = sorted({turn[conflict.pair[side]] for conflict in group})
    return f"iteration{'s' if len(numbers) > 1 else ''} {_in_words(numbers)} of {len(runs)}"


def _in_words(numbers: list[int]) -> str:
    strides = {b - a for a, b in pairwise(numbers)}
    if len(numbers) > 4 and len(strides) == 1 and strides != {1}:
        return f"{numbers[0]}, {numbers[1]}, {numbers[2]} ... {numbers[-1]}"
    parts = []
    for _, pairs in groupby(enumerate(numbers), lambda each: each[1] - each[0]):
        run = [number for _, number in pairs]
        parts += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else [str(each) for each in run]
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} and {parts[-1]}"


def check_work(listing: Listing, steps: int) -> None:
    """`steps` is the total length of the programs from which controls and fixes are derived."""
    if len(listing.steps) > SHORT and steps > MAX_WORK:
        raise CaseError(
            f"{listing.steps[-1].where}: the controls and fixes of this program would have "
            f"{steps:,} steps in all, and the limit is {MAX_WORK:,}. "
            "Conflicts share a control only if a loop repeats "
            f"them with the same sizes and streams; else split it into cases of {SHORT} steps."
        )
