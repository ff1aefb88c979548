"""Turns each call that touches memory into steps, and keeps them for the next turn of a loop."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from coherence.audit.findings import Action, Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.queues import Graph, Live
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.samples import Writes
from coherence.audit.replay.touches import Doer, Step, Touch, access, step
from coherence.audit.trace.records import Block, Copy, Launch, Memset, Message, Order, Rccl, Work
from coherence.program import Event, Stream
from coherence.program.effects import Effect, Mode, Op

MOST_KEPT = 1 << 12
# By hipMemcpyKind: what its source and its target are, if nothing else tells.
SIDES = {
    1: ("pageable", "device"),
    2: ("device", "pageable"),
    3: ("device", "device"),
}
MPI_OPS = {"exchange": Op.SENDRECV, "collective": Op.COLLECTIVE, "one-sided": Op.ONE_SIDED}


@dataclass(slots=True)
class Kept:
    steps: list[Step]
    basis: tuple[object, ...]  # what else they depend on
    version: int  # of the address space
    regions: set[Region]  # they hold until one of these is freed,
    elsewhere: list[int]  # or one of these addresses is allocated


class Steps:
    def __init__(self, memory: AddressSpace) -> None:
        self.memory = memory
        self._kept: dict[Work | Message, Kept] = {}
        self._writes: dict[tuple[object, ...], Writes] = {}

    def of_message(self, call: Message) -> Step:
        return (self._known(call, ()) or self._keep(call, (), [self._message(call)]))[0]

    def of_transfer(self, call: Memset | Copy | Rccl, live: Live) -> list[Step]:
        return self._known(call, (live,)) or self._keep(
            call, (live,), [self._transfer(call, live, live.stream)]
        )

    def of_launch(
        self, call: Launch, live: Live, graph: Graph | None, shared: Ranges
    ) -> list[Step]:
        """`shared` is what others could write during its sample."""
        key = call.site, call.kernel, call.pointers, graph
        if not (writes := self._writes.get(key)):
            if len(self._writes) > MOST_KEPT:
                del self._writes[next(iter(self._writes))]
            writes = self._writes[key] = Writes()
        if call.sample:
            return self._launch(
                call, live, graph, writes, writes.add(call.sample, self.memory, shared)
            )
        basis = live, writes, writes.samples
        return self._known(call, basis) or self._keep(
            call, basis, self._launch(call, live, graph, writes, own=())
        )

    def _known(self, call: Work | Message, basis: tuple[object, ...]) -> list[Step] | None:
        kept = self._kept.get(call)
        if not kept or kept.basis != basis:
            return None
        if kept.version != self.memory.version:
            if not self.memory.holds(kept.regions) or any(
                self.memory.find(address) is not self.memory.rest for address in kept.elsewhere
            ):
                return None
            kept.version = self.memory.version
        return kept.steps

    def _keep(
        self, call: Work | Message, basis: tuple[object, ...], steps: list[Step]
    ) -> list[Step]:
        if len(self._kept) > MOST_KEPT:
            self._kept.clear()
        touches = [touch for each in steps for touch, _ in each.touches]
        regions = {touch.region for touch in touches} - {self.memory.rest}
        elsewhere = [touch.bytes[0] for touch in touches if touch.region is self.memory.rest]
        self._kept[call] = Kept(steps, basis, self.memory.version, regions, elsewhere)
        return steps

    def _touches(self, doer: Doer, blocks: Sequence[Block], mode: Mode, kind: str) -> list[Touch]:
        """`kind` holds for memory whose allocation was not seen."""
        whole, exact = self.memory.bytes_of(blocks)
        doubts: tuple[Doubt, ...] = () if exact else ("datatype",)
        return [
            Touch(doer, region, part, mode, kind if region.site is None else region.kind, doubts)
            for region, part in self.memory.split(whole)
        ]

    def _message(self, call: Message) -> Step:
        def side(blocks: Sequence[Block], mode: Mode, half: Action) -> list[Touch]:
            action = half if call.action == "exchange" else call.action
            return self._touches(
                Doer(call.site, action, call.form == "done"), blocks, mode, "pageable"
            )

        touches = side(call.reads, "read", "send") + side(call.writes, "write", "receive")
        return step(MPI_OPS.get(call.action, Op.MESSAGE), touches)

    def _transfer(self, call: Work, live: Live, stream: Stream, graph: int = 0) -> Step:
        if isinstance(call, Copy):
            return self._copy(
                call, Doer(call.site, "copy", call.blocking, live.queue, graph=graph), stream
            )
        if isinstance(call, Memset):
            doer = Doer(call.site, "memset", call.blocking, live.queue, graph=graph)
            op = Op.MEMSET if call.blocking else Op.MEMSET_ASYNC
            return step(op, self._touches(doer, [call.dst], "write", "device"), stream)
        assert isinstance(call, Rccl)
        doer = Doer(call.site, "rccl", False, live.queue, graph=graph)
        touches = self._touches(doer, call.reads, "read", "device")
        touches += self._touches(doer, call.writes, "write", "device")
        return step(Op.KERNEL if graph else Op.RCCL, touches, stream)

    def _copy(self, call: Copy, doer: Doer, stream: Stream) -> Step:
        def kind(block: Block | None, unseen: str) -> str:
            region = self.memory.find(block.start) if block else None
            return "device" if not region else unseen if region.site is None else region.kind

        src, dst = SIDES.get(call.direction, ("pageable", "pageable"))
        src, dst = kind(call.src, call.src_kind or src), kind(call.dst, call.dst_kind or dst)
        touches = []
        if call.src:
            touches += self._touches(doer._replace(other_memory=dst), [call.src], "read", src)
        if call.dst:
            touches += self._touches(doer._replace(other_memory=src), [call.dst], "write", dst)
        op = Op.COPY if call.blocking else Op.COPY_ASYNC
        if call.peer:
            op = Op.PEER_COPY
        elif op is Op.COPY_ASYNC and any(it.pitch for it in (call.src, call.dst) if it):
            op = Op.COPY_2D_ASYNC
        return step(op, touches, stream, also=(access(src, "read"), access(dst, "write")))

    def _launch(
        self, call: Launch, live: Live, graph: Graph | None, writes: Writes, own: Ranges
    ) -> list[Step]:
        doer = Doer(call.site, "kernel", False, live.queue, call.kernel)
        launches = [it for it, _ in graph.nodes if isinstance(it, Launch)] if graph else [call]
        pointers = [pointer for it in launches for pointer in it.pointers]
        measured = writes.measured(doer, self.memory, own, pointers)
        if graph:
            return list(self._graph(graph, doer, live, writes, measured))
        guessed = writes.guessed(doer, self.memory, call.pointers)
        return [step(Op.KERNEL, [*measured, *guessed], live.stream)]

    def _graph(
        self, graph: Graph, launch: Doer, live: Live, writes: Writes, measured: list[Touch]
    ) -> Iterator[Step]:
        """A sample is of the whole graph. Pointers tell which kernel wrote what, where they can."""
        transfers = {
            index: self._transfer(node, live, branch, launch.site)
            for index, (node, branch) in enumerate(graph.nodes)
            if not isinstance(node, Launch | Order)
        }
        known = (touch for each in transfers.values() for touch, _ in each.touches)
        explained = ranges.union(touch.bytes for touch in known if touch.mode == "write")
        left = (replace(it, bytes=ranges.without(it.bytes, explained)) for it in measured)
        kernels = {
            index: {self.memory.find(pointer) for pointer in node.pointers}
            for index, (node, _) in enumerate(graph.nodes)
            if isinstance(node, Launch)
        }
        authors = {
            touch: [index for index, reached in kernels.items() if touch.region in reached]
            for touch in left
            if touch.bytes
        }
        yield Step(Effect(Op.GRAPH, order=live.stream))
        for index, (node, branch) in enumerate(graph.nodes):
            if isinstance(node, Order):
                op = Op.RECORD if node.how == "record" else Op.WAIT_EVENT
                yield Step(Effect(op, order=branch, target=Event(-1 - node.event % 2**64)))
            elif isinstance(node, Launch):
                doer = Doer(node.site, "kernel", False, live.queue, node.kernel, graph=launch.site)
                touches = list(writes.guessed(doer, self.memory, node.pointers))
                for touch, among in authors.items():
                    if index in among:
                        doubts = touch.doubts if len(among) == 1 else (*touch.doubts, "unmeasured")
                        touches.append(replace(touch, doer=doer, doubts=doubts))
                yield step(Op.KERNEL, touches, branch)
            else:
                yield transfers[index]
        yield step(Op.KERNEL, [it for it, among in authors.items() if len(among) != 1], live.stream)
