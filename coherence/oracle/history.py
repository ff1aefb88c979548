"""The earlier accesses that a new one is compared with, by byte range."""

from bisect import bisect_right
from collections import defaultdict

from coherence.oracle.agents import Use
from coherence.program.effects import DATA, Place

Cell = dict[Use, int]  # with how many more times each may be superseded


class _Ranges:
    def __init__(self) -> None:
        self.starts = [0]
        self.cells: list[Cell] = [{}]

    def cut(self, at: int) -> int:
        """The position of the cell that starts there."""
        position = bisect_right(self.starts, at)
        if self.starts[position - 1] == at:
            return position - 1
        self.starts.insert(position, at)
        self.cells.insert(position, dict(self.cells[position - 1]))
        return position


class History:
    """An access is forgotten once `depth` later ones have superseded it.

    With a depth of 1, that is the last write and the reads since: enough to find a race wherever
    there is one. A greater depth also keeps the pairs that a nearer one implies.
    """

    def __init__(self, depth: int) -> None:
        self.depth = depth
        self._places: dict[Place, _Ranges] = defaultdict(_Ranges)

    def uses(self, place: Place) -> set[Use]:
        return {use for cell in self._places[place].cells for use in cell}

    def add(self, use: Use) -> dict[Use, bool]:
        """Each earlier access that it conflicts with, and whether that one precedes it."""
        place, start, stop, mode = use.access
        ranges, conflicts = self._places[place], {}
        for cell in ranges.cells[ranges.cut(start) : ranges.cut(stop)]:
            for earlier in list(cell):
                if earlier.call == use.call:
                    continue
                ordered = earlier.precedes(use)
                if mode != "read" or earlier.access.mode != "read":
                    conflicts[earlier] = ordered
                if ordered and _supersedes(use, earlier):
                    cell[earlier] -= 1
                    if not cell[earlier]:
                        del cell[earlier]
            cell[use] = self.depth
        if mode == "free" and not use.access.pooled:  # what comes next is another allocation
            ranges.starts, ranges.cells = [0], [{use: self.depth}]
        return conflicts


def _supersedes(use: Use, earlier: Use) -> bool:
    """Whether all that would race with `earlier` from now on would race with `use` too."""
    if len(use.epochs) > 1 and earlier.seen_by(use.host.clock) < earlier.needs:
        return False  # the host has learnt of `use` alone
    old, new = earlier.access.mode, use.access.mode
    if old == "write":
        return new == "write"  # a free does not flush it from a cache
    return new in DATA if old == "read" else new != "read"
