"""Turns each call that accesses memory into operations, and caches them for later iterations."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from coherence.audit.findings import Action, Doubt
from coherence.audit.replay import directives
from coherence.audit.replay.accesses import Call, ExactAccess, Operation, operation
from coherence.audit.replay.launches import LaunchModel
from coherence.audit.replay.memory import AddressSpace, Region
from coherence.audit.replay.ranges import Ranges
from coherence.audit.replay.reach import Reachability
from coherence.audit.replay.samples import WriteHistory
from coherence.audit.replay.streams import GraphNodes, StreamState
from coherence.audit.trace.records import (
    Block,
    Copy,
    Directive,
    FileCall,
    Launch,
    Memset,
    Message,
    Rccl,
    Work,
)
from coherence.program import Stream, effects
from coherence.program.effects import Access, Effect, Mode, Op

MAX_CACHED = 1 << 12
# A copy's source and target memory by its hipMemcpyKind, for allocations that were not seen.
COPY_SIDES = {1: ("pageable", "device"), 2: ("device", "pageable"), 3: ("device", "device")}
MPI_OPS = {"exchange": Op.SENDRECV, "collective": Op.COLLECTIVE, "one-sided": Op.ONE_SIDED}
Key = tuple[object, ...]


@dataclass(slots=True)
class CacheEntry:
    operations: list[Operation]
    key: Key  # the state that they depend on, apart from the address space
    version: int  # of the address space, when the entry was last found valid
    regions: set[Region] | None  # freeing one invalidates it; None: so does any new allocation
    unallocated: list[int]  # allocating one of these addresses invalidates it
    writes: WriteHistory | None = None  # for a launch
    written: frozenset[Region] = frozenset()  # `writes.regions` when the entry was made


class Operations:
    def __init__(self, memory: AddressSpace) -> None:
        self.memory, self.pointers = memory, Reachability(memory)
        self._cache: dict[Work | Message, CacheEntry] = {}
        self._writes: dict[Key, WriteHistory] = {}

    def of_message(self, record: Message) -> Operation:
        entry = self._lookup(record, ()) or self._store(record, (), [self._message(record)])
        return entry.operations[0]

    def of_transfer(self, record: Memset | Copy | Rccl, state: StreamState) -> Operation:
        if not (entry := self._lookup(record, (state,))):
            entry = self._store(record, (state,), [self._transfer(record, state, state.stream)])
        return entry.operations[0]

    def of_file_call(self, record: FileCall) -> Operation:
        call = Call(record.site, "file")
        accesses = self._accesses(call, record.reads, "read", "pageable")
        accesses += self._accesses(call, record.writes, "write", "pageable")
        return operation(Effect(Op.HOST), accesses)

    def of_launch(
        self,
        record: Launch,
        state: StreamState,
        graph: GraphNodes | None,
        known: bool,
        shared: Ranges,
    ) -> list[Operation]:
        """`known`: all the graph's nodes were captured. `shared`: bytes that others may write."""

        def build(launch: LaunchModel) -> list[Operation]:
            if graph:
                return list(launch.graph(state, graph, known, self._transfer))
            return launch.kernel(state)

        return self._measured(record, (state, known), graph, shared, build)

    def of_directive(
        self, record: Directive, state: StreamState | None, shared: Ranges
    ) -> list[Operation]:
        build = partial(directives.operations, record, state)
        return self._measured(record, (state,), None, shared, build)

    def _measured(
        self,
        record: Launch | Directive,
        key: Key,
        graph: GraphNodes | None,
        shared: Ranges,
        build: Callable[[LaunchModel], list[Operation]],
    ) -> list[Operation]:
        key = *key, graph, self.pointers.version
        if not record.sample and (entry := self._lookup(record, key)):
            return entry.operations
        writes = self._writes_of(record, graph)
        sample = writes.add(record.sample, self.memory, shared) if record.sample else None
        operations = build(launch := LaunchModel(self.pointers, record, writes, sample))
        if not record.sample:
            entry = self._store(record, key, operations, record.pointers)
            entry.writes, entry.written = writes, writes.regions
            if launch.reaches_all:
                entry.regions = None
        return operations

    def _writes_of(self, record: Launch | Directive, graph: GraphNodes | None) -> WriteHistory:
        """Identical launches share their samples, unless an allocation has changed its bounds."""
        bounds = tuple(self.memory.find(it).bounds for it in record.pointers)
        key = record.site, record.kernel, record.pointers, bounds, graph
        if key not in self._writes and len(self._writes) > MAX_CACHED:
            del self._writes[next(iter(self._writes))]
        return self._writes.get(key) or self._writes.setdefault(key, WriteHistory())

    def _lookup(self, record: Work | Message, key: Key) -> CacheEntry | None:
        entry = self._cache.get(record)
        if not entry or entry.key != key:
            return None
        if entry.writes and entry.writes.regions is not entry.written:
            return None
        if entry.version != self.memory.version:
            if entry.regions is None or any(it.freed for it in entry.regions):
                return None
            if any(map(self.memory.is_allocated, entry.unallocated)):
                return None
            entry.version = self.memory.version
        return entry

    def _store(
        self,
        record: Work | Message,
        key: Key,
        operations: list[Operation],
        pointers: Sequence[int] = (),
    ) -> CacheEntry:
        if len(self._cache) > MAX_CACHED:
            self._cache.clear()
        accesses = [access for each in operations for access, _ in each.accesses]
        regions = {region for access in accesses for region in access.regions}
        unallocated = []
        if self.memory.unallocated in regions:
            starts = [*pointers, *(it.bytes[0] for it in accesses if isinstance(it, ExactAccess))]
            unallocated = [it for it in starts if not self.memory.is_allocated(it)]
        version = self.memory.version
        self._cache[record] = CacheEntry(operations, key, version, regions, unallocated)
        return self._cache[record]

    def _accesses(
        self, call: Call, blocks: Sequence[Block], mode: Mode, kind: str
    ) -> list[ExactAccess]:
        """`kind` is the kind of memory to assume where the allocation was not seen."""
        whole, exact = self.memory.bytes_of(blocks)
        doubts: tuple[Doubt, ...] = () if exact else ("datatype",)
        return [
            ExactAccess(call, it, part, mode, kind if it.site is None else it.kind, doubts)
            for it, part in self.memory.split(whole)
        ]

    def _message(self, record: Message) -> Operation:
        def side(blocks: Sequence[Block], mode: Mode, half: Action) -> list[ExactAccess]:
            action = half if record.action == "exchange" else record.action
            call = Call(record.site, action, record.form == "done")
            return self._accesses(call, blocks, mode, "pageable")

        accesses = side(record.reads, "read", "send") + side(record.writes, "write", "receive")
        return operation(Effect(MPI_OPS.get(record.action, Op.MESSAGE)), accesses)

    def _transfer(
        self, record: Work, state: StreamState, stream: Stream, graph: int = 0
    ) -> Operation:
        if isinstance(record, Copy):
            call = Call(record.site, "copy", record.blocking, state.label, graph=graph)
            return self._copy(record, call, stream)
        if isinstance(record, Memset):
            call = Call(record.site, "memset", record.blocking, state.label, graph=graph)
            accesses = self._accesses(call, [record.dst], "write", "device")
            return operation(effects.memset(stream, blocking=record.blocking), accesses)
        assert isinstance(record, Rccl)
        call = Call(record.site, "rccl", False, state.label, graph=graph)
        accesses = self._accesses(call, record.reads, "read", "device")
        accesses += self._accesses(call, record.writes, "write", "device")
        return operation(effects.rccl(stream), accesses)

    def _copy(self, record: Copy, call: Call, stream: Stream) -> Operation:
        def kind(block: Block | None, unseen: str) -> str:
            region = self.memory.find(block.start) if block else None
            return "device" if not region else unseen if region.site is None else region.kind

        src, dst = COPY_SIDES.get(record.direction, ("pageable", "pageable"))
        src = kind(record.src, record.src_kind or src)
        dst = kind(record.dst, record.dst_kind or dst)
        accesses = []
        if record.src:
            accesses += self._accesses(call._replace(other_memory=dst), [record.src], "read", src)
        if record.dst:
            accesses += self._accesses(call._replace(other_memory=src), [record.dst], "write", dst)
        sides = Access.somewhere(src, "read"), Access.somewhere(dst, "write")
        strided = any(it.pitch for it in (record.src, record.dst) if it)
        form = {"blocking": record.blocking, "peer": record.peer, "strided": strided}
        return operation(effects.copy(stream, *sides, **form), accesses)
