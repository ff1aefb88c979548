"""Turns the launch of a kernel or of a graph into operations."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

from coherence.audit.replay import ranges
from coherence.audit.replay.accesses import Call, ExactAccess, KernelAccess, Operation, operation
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.reach import Reachability
from coherence.audit.replay.samples import SampledWrites, WriteHistory
from coherence.audit.replay.streams import GraphNodes, StreamState
from coherence.audit.trace.records import Directive, Launch, Order, Work
from coherence.program import Event, Stream, effects
from coherence.results.grouping import grouped

Transfer = Callable[[Work, StreamState, Stream, int], Operation]


@dataclass
class LaunchModel:
    """One launch, with what samples have shown of identical launches."""

    pointers: Reachability
    record: Launch | Directive
    writes: WriteHistory
    sample: SampledWrites | None
    reaches_all: bool = False  # if so, each new allocation changes its operations

    @property
    def memory(self) -> AddressSpace:
        return self.pointers.memory

    def kernel(self, state: StreamState) -> list[Operation]:
        regions = self._reach(self.record.pointers) | self.memory.live(self.writes.regions)
        accesses = self._accesses(_call(self.record, state), regions, self.record.pointers)
        return [operation(effects.kernel(state.stream), accesses)]

    def of_directive(self, call: Call, reaches_all: bool) -> list[KernelAccess]:
        given = self.record.pointers
        regions = self._reach(None if reaches_all else given, whole=True)
        # Even with no allocation, it can reach a variable that becomes known only later.
        none = KernelAccess(call, frozenset(), "device", given, self.writes, self.sample)
        return self._accesses(call, regions | self.memory.live(self.writes.regions), given) or [
            none
        ]

    def graph(
        self, state: StreamState, graph: GraphNodes, known: bool, transfer: Transfer
    ) -> Iterator[Operation]:
        """A sample covers the whole graph. A write is attributed to a kernel if no other kernel can
        reach that allocation. A graph whose nodes are not all `known` may access anything."""
        nodes, launch = dict(enumerate(graph.nodes)), self.record.site
        transfers = {
            index: transfer(node, state, branch, launch)
            for index, (node, branch) in nodes.items()
            if not isinstance(node, Launch | Order)
        }
        copied = (access for each in transfers.values() for access, _ in each.accesses)
        explained = ranges.union(
            it.bytes for it in copied if isinstance(it, ExactAccess) and it.mode == "write"
        )
        reached = {
            index: self._reach(node.pointers)
            for index, (node, _) in nodes.items()
            if isinstance(node, Launch)
        }
        kernels_of = defaultdict(list)
        for index, regions in reached.items():
            for region in regions:
                kernels_of[region].append(index)

        def attribute(found: list[KernelAccess], regions: Iterable[Region]) -> list[KernelAccess]:
            bounds = ranges.union(it.bounds for it in regions)
            return [replace(it, attributed=ranges.subtract(bounds, explained)) for it in found]

        yield Operation(effects.graph_launch(state.stream))
        for index, (node, branch) in nodes.items():
            if isinstance(node, Order):
                effect = effects.record if node.how == "record" else effects.wait_event
                yield Operation(effect(branch, Event(-1 - node.event % 2**64)))
            elif isinstance(node, Launch):
                accesses = self._accesses(_call(node, state, launch), reached[index], node.pointers)
                alone = (it for it in reached[index] if kernels_of[it] == [index])
                yield operation(effects.kernel(branch), attribute(accesses, alone))
            else:
                yield transfers[index]
        if known:
            by_kernels = ranges.subtract(self.writes.changed, explained)
            rest = frozenset(
                it
                for it in self.memory.live(self.writes.regions)
                if len(kernels_of[it]) != 1 and ranges.within(by_kernels, *it.bounds)
            )
        else:
            rest = self._reach(())
        arguments = tuple(it for node, _ in graph.nodes for it in getattr(node, "pointers", ()))
        accesses = self._accesses(_call(self.record, state), rest, arguments)
        yield operation(effects.kernel(state.stream), attribute(accesses, rest))

    def _reach(self, arguments: tuple[int, ...] | None, whole: bool = False) -> frozenset[Region]:
        regions = None if arguments is None else self.pointers.reach(arguments, whole)
        if regions is not None:
            return regions
        self.reaches_all = True
        return self.memory.live() | {self.memory.unallocated}

    def _accesses(
        self, call: Call, regions: Iterable[Region], arguments: tuple[int, ...]
    ) -> list[KernelAccess]:
        by_kind = grouped((it for it in regions if not it.private), lambda it: it.kind)
        measured = self.writes, self.sample, self.reaches_all
        return [
            KernelAccess(call, _interned(frozenset(by_kind[kind])), kind, arguments, *measured)
            for kind in sorted(by_kind)
        ]


def _call(record: Launch | Directive, state: StreamState, graph: int = 0) -> Call:
    return Call(record.site, "kernel", False, state.label, record.kernel, graph=graph)


@lru_cache(maxsize=64)
def _interned(regions: frozenset[Region]) -> frozenset[Region]:
    """Lets all launches that reach the same allocations share one set, to save memory."""
    return regions
