"""Finds the allocations that a kernel may access."""

from collections import defaultdict
from collections.abc import Iterable

from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.trace.records import Table


class Reachability:
    """Follows pointers through the tables of pointers in GPU memory. Every kernel can also reach
    all constant memory and `__device__` variables."""

    def __init__(self, memory: AddressSpace) -> None:
        self.memory = memory
        self.version = 0
        self.symbols: set[Region] = set()
        self._tables: dict[Region, dict[tuple[int, int], set[Region]]] = defaultdict(dict)

    def add_symbol(self, region: Region) -> None:
        self.symbols.add(region)
        self.version += 1

    def add_table(self, record: Table) -> None:
        """An upload replaces the tables that it covers. Pointers found by samples accumulate."""
        tables = self._tables[self.memory.find(record.start)]
        before, span = dict(tables), (record.start, record.start + record.size)
        if record.uploaded:
            for start, stop in before:
                if span[0] <= start and stop <= span[1]:
                    del tables[start, stop]
        kept = self.memory.live(tables.get(span, ()))
        tables[span] = {*map(self.memory.find, record.pointers), *kept}
        self.version += tables != before

    def freed(self, region: Region) -> None:
        self._tables.pop(region, None)
        self.symbols.discard(region)

    def reach(self, arguments: Iterable[int], whole: bool = False) -> frozenset[Region] | None:
        """Returns None if no pointer leads to a known allocation, so that it may access any. But
        a directive's arguments are `whole`, even if it has none."""
        given = set(map(self.memory.find, arguments))
        found = given | self.symbols
        todo = list(found & self._tables.keys())
        while todo:
            for targets in self._tables.get(todo.pop(), {}).values():
                todo += (new := self.memory.live(targets) - found)
                found |= new
        shows_one = given - {self.memory.unallocated} or found - given - self.symbols
        return frozenset(found) if shows_one or (whole and not given) else None
