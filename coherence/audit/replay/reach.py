"""Which allocations a kernel may touch."""

from collections import defaultdict
from collections.abc import Iterable

from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.trace.records import Table


class Pointers:
    """The tables of pointers in GPU memory. Constant memory and `__device__` variables are
    allocations that every kernel can reach."""

    def __init__(self, memory: AddressSpace) -> None:
        self.memory = memory
        self.version = 0
        self.symbols: set[Region] = set()
        self._tables: dict[Region, dict[tuple[int, int], set[Region]]] = defaultdict(dict)

    def add_symbol(self, region: Region) -> None:
        self.symbols.add(region)
        self.version += 1

    def add_table(self, call: Table) -> None:
        """An upload replaces the tables that it covers. What samples find adds up."""
        tables = self._tables[self.memory.find(call.start)]
        before, span = dict(tables), (call.start, call.start + call.size)
        if call.uploaded:
            for start, stop in before:
                if span[0] <= start and stop <= span[1]:
                    del tables[start, stop]
        kept = self.memory.live(tables.get(span, ()))
        tables[span] = {*map(self.memory.find, call.pointers), *kept}
        self.version += tables != before

    def freed(self, region: Region) -> None:
        self._tables.pop(region, None)
        self.symbols.discard(region)

    def reach(self, arguments: Iterable[int]) -> frozenset[Region] | None:
        """None if it shows no pointer to an allocation, and so may touch anything."""
        given = set(map(self.memory.find, arguments))
        found = given | self.symbols
        todo = list(found & self._tables.keys())
        while todo:
            for targets in self._tables.get(todo.pop(), {}).values():
                todo += (new := self.memory.live(targets) - found)
                found |= new
        shows_one = given - {self.memory.rest} or found - given - self.symbols
        return frozenset(found) if shows_one else None
