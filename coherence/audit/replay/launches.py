"""Turns the launch of a kernel or of a graph into steps."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache

from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.queues import Graph, Live
from coherence.audit.replay.reach import Pointers
from coherence.audit.replay.samples import Measurement, Writes
from coherence.audit.replay.touches import Doer, Exact, Reach, Step, step
from coherence.audit.trace.records import Launch, Order, Work
from coherence.program import Event, Stream, effects


class Launched:
    """One launch, with what samples have shown of launches like it."""

    def __init__(
        self, pointers: Pointers, call: Launch, live: Live, writes: Writes, own: Measurement | None
    ) -> None:
        self.pointers, self.call, self.live = pointers, call, live
        self.memory: AddressSpace = pointers.memory
        self.writes, self.own = writes, own
        self.reaches_all = False  # then each new allocation changes its steps

    def kernel(self) -> list[Step]:
        regions = self._reach(self.call.pointers) | self.memory.live(self.writes.regions)
        touches = self._touches(self._doer(self.call), regions, self.call.pointers)
        return [step(effects.kernel(self.live.stream), touches)]

    def graph(
        self, graph: Graph, known: bool, transfer: Callable[[Work, Live, Stream, int], Step]
    ) -> Iterator[Step]:
        """A sample is of the whole graph. Pointers tell which kernel wrote what, where they can.

        If its nodes are not all `known`, it may touch anything.
        """
        nodes, launch = dict(enumerate(graph.nodes)), self.call.site
        transfers = {
            index: transfer(node, self.live, branch, launch)
            for index, (node, branch) in nodes.items()
            if not isinstance(node, Launch | Order)
        }
        copied = (touch for each in transfers.values() for touch, _ in each.touches)
        explained = ranges.union(
            it.bytes for it in copied if isinstance(it, Exact) and it.mode == "write"
        )
        reached = {
            index: self._reach(node.pointers)
            for index, (node, _) in nodes.items()
            if isinstance(node, Launch)
        }
        authors = defaultdict(list)
        for index, regions in reached.items():
            for region in regions:
                authors[region].append(index)

        def with_share(touches: list[Reach], regions: Iterable[Region]) -> list[Reach]:
            bounds = ranges.union(it.bounds for it in regions)
            return [replace(it, share=ranges.without(bounds, explained)) for it in touches]

        yield Step(effects.graph_launch(self.live.stream))
        for index, (node, branch) in nodes.items():
            if isinstance(node, Order):
                effect = effects.record if node.how == "record" else effects.wait_event
                yield Step(effect(branch, Event(-1 - node.event % 2**64)))
            elif isinstance(node, Launch):
                touches = self._touches(self._doer(node, launch), reached[index], node.pointers)
                alone = (it for it in reached[index] if authors[it] == [index])
                yield step(effects.kernel(branch), with_share(touches, alone))
            else:
                yield transfers[index]
        if known:
            by_kernels = ranges.without(self.writes.changed, explained)
            rest = frozenset(
                it
                for it in self.memory.live(self.writes.regions)
                if len(authors[it]) != 1 and ranges.within(by_kernels, *it.bounds)
            )
        else:
            rest = self._reach(())
        arguments = tuple(it for node, _ in graph.nodes for it in getattr(node, "pointers", ()))
        touches = self._touches(self._doer(self.call), rest, arguments)
        yield step(effects.kernel(self.live.stream), with_share(touches, rest))

    def _doer(self, call: Launch, graph: int = 0) -> Doer:
        return Doer(call.site, "kernel", False, self.live.queue, call.kernel, graph=graph)

    def _reach(self, arguments: tuple[int, ...]) -> frozenset[Region]:
        if (regions := self.pointers.reach(arguments)) is not None:
            return regions
        self.reaches_all = True
        return self.memory.live() | {self.memory.rest}

    def _touches(
        self, doer: Doer, regions: Iterable[Region], arguments: tuple[int, ...]
    ) -> list[Reach]:
        by_kind = defaultdict(list)
        for region in regions:
            by_kind[region.kind].append(region)
        measured = self.writes, self.own, self.reaches_all
        return [
            Reach(doer, _shared(frozenset(by_kind[kind])), kind, arguments, *measured)
            for kind in sorted(by_kind)
        ]


@lru_cache(maxsize=64)
def _shared(regions: frozenset[Region]) -> frozenset[Region]:
    """One copy for all launches that reach the same thousand patches."""
    return regions
