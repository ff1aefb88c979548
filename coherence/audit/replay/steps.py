"""Turns each call that touches memory into steps, and keeps them for the next turn of a loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from coherence.audit.findings import Action, Doubt
from coherence.audit.replay.launches import Launched
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.queues import Graph, Live
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.reach import Pointers
from coherence.audit.replay.samples import Writes
from coherence.audit.replay.touches import Doer, Exact, Step, step
from coherence.audit.trace.records import Block, Copy, FileCall, Launch, Memset, Message, Rccl, Work
from coherence.program import Stream, effects
from coherence.program.effects import Access, Effect, Mode, Op

MOST_KEPT = 1 << 12
# By hipMemcpyKind: what its source and its target are, if nothing else tells.
SIDES = {1: ("pageable", "device"), 2: ("device", "pageable"), 3: ("device", "device")}
MPI_OPS = {"exchange": Op.SENDRECV, "collective": Op.COLLECTIVE, "one-sided": Op.ONE_SIDED}


@dataclass(slots=True)
class Kept:
    steps: list[Step]
    basis: tuple[object, ...]  # what else they depend on
    version: int  # of the address space
    regions: set[Region] | None  # they hold until one of these is freed; None: or any is allocated
    elsewhere: list[int]  # they also hold until one of these addresses is allocated
    writes: Writes | None = None  # of a launch, with the allocations that it had written by then
    written: frozenset[Region] = frozenset()


class Steps:
    def __init__(self, memory: AddressSpace) -> None:
        self.memory, self.pointers = memory, Pointers(memory)
        self._kept: dict[Work | Message, Kept] = {}
        self._writes: dict[tuple[object, ...], Writes] = {}

    def of_message(self, call: Message) -> Step:
        return (self._known(call, ()) or self._keep(call, (), [self._message(call)])).steps[0]

    def of_transfer(self, call: Memset | Copy | Rccl, live: Live) -> Step:
        kept = self._known(call, (live,))
        kept = kept or self._keep(call, (live,), [self._transfer(call, live, live.stream)])
        return kept.steps[0]

    def of_file_call(self, call: FileCall) -> Step:
        doer = Doer(call.site, "file")
        touches = self._touches(doer, call.reads, "read", "pageable")
        touches += self._touches(doer, call.writes, "write", "pageable")
        return step(Effect(Op.HOST), touches)

    def of_launch(
        self, call: Launch, live: Live, graph: Graph | None, known: bool, shared: Ranges
    ) -> list[Step]:
        """`known` is for a graph's nodes. `shared` is what others could write during a sample."""
        basis = live, graph, known, self.pointers.version
        if not call.sample and (kept := self._known(call, basis)):
            return kept.steps
        writes = self._writes_of(call, graph)
        own = writes.add(call.sample, self.memory, shared) if call.sample else None
        launch = Launched(self.pointers, call, live, writes, own)
        steps = list(launch.graph(graph, known, self._transfer)) if graph else launch.kernel()
        if not call.sample:
            kept = self._keep(call, basis, steps, call.pointers)
            kept.writes, kept.written = writes, writes.regions
            if launch.reaches_all:
                kept.regions = None
        return steps

    def _writes_of(self, call: Launch, graph: Graph | None) -> Writes:
        """Samples say nothing about other allocations at the same addresses."""
        bounds = tuple(self.memory.find(it).bounds for it in call.pointers)
        key = call.site, call.kernel, call.pointers, bounds, graph
        if key not in self._writes and len(self._writes) > MOST_KEPT:
            del self._writes[next(iter(self._writes))]
        return self._writes.get(key) or self._writes.setdefault(key, Writes())

    def _known(self, call: Work | Message, basis: tuple[object, ...]) -> Kept | None:
        kept = self._kept.get(call)
        if not kept or kept.basis != basis:
            return None
        if kept.writes and kept.writes.regions is not kept.written:
            return None
        if kept.version != self.memory.version:
            if kept.regions is None or any(it.freed for it in kept.regions):
                return None
            if any(self.memory.find(it) is not self.memory.rest for it in kept.elsewhere):
                return None
            kept.version = self.memory.version
        return kept

    def _keep(
        self,
        call: Work | Message,
        basis: tuple[object, ...],
        steps: list[Step],
        pointers: Sequence[int] = (),
    ) -> Kept:
        if len(self._kept) > MOST_KEPT:
            self._kept.clear()
        touches = [touch for each in steps for touch, _ in each.touches]
        regions = {region for touch in touches for region in touch.regions}
        elsewhere = []
        if self.memory.rest in regions:
            starts = [*pointers, *(it.bytes[0] for it in touches if isinstance(it, Exact))]
            elsewhere = [it for it in starts if self.memory.find(it) is self.memory.rest]
        kept = self._kept[call] = Kept(steps, basis, self.memory.version, regions, elsewhere)
        return kept

    def _touches(self, doer: Doer, blocks: Sequence[Block], mode: Mode, kind: str) -> list[Exact]:
        """`kind` holds for memory whose allocation was not seen."""
        whole, exact = self.memory.bytes_of(blocks)
        doubts: tuple[Doubt, ...] = () if exact else ("datatype",)
        return [
            Exact(doer, region, part, mode, kind if region.site is None else region.kind, doubts)
            for region, part in self.memory.split(whole)
        ]

    def _message(self, call: Message) -> Step:
        def side(blocks: Sequence[Block], mode: Mode, half: Action) -> list[Exact]:
            doer = Doer(call.site, half if call.action == "exchange" else call.action, blocking)
            return self._touches(doer, blocks, mode, "pageable")

        blocking = call.form == "done"
        touches = side(call.reads, "read", "send") + side(call.writes, "write", "receive")
        return step(Effect(MPI_OPS.get(call.action, Op.MESSAGE)), touches)

    def _transfer(self, call: Work, live: Live, stream: Stream, graph: int = 0) -> Step:
        if isinstance(call, Copy):
            doer = Doer(call.site, "copy", call.blocking, live.queue, graph=graph)
            return self._copy(call, doer, stream)
        if isinstance(call, Memset):
            doer = Doer(call.site, "memset", call.blocking, live.queue, graph=graph)
            touches = self._touches(doer, [call.dst], "write", "device")
            return step(effects.memset(stream, blocking=call.blocking), touches)
        assert isinstance(call, Rccl)
        doer = Doer(call.site, "rccl", False, live.queue, graph=graph)
        touches = self._touches(doer, call.reads, "read", "device")
        touches += self._touches(doer, call.writes, "write", "device")
        return step(effects.rccl(stream), touches)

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
        sides = Access.somewhere(src, "read"), Access.somewhere(dst, "write")
        strided = any(it.pitch for it in (call.src, call.dst) if it)
        copy = effects.copy(stream, *sides, blocking=call.blocking, peer=call.peer, strided=strided)
        return step(copy, touches)
