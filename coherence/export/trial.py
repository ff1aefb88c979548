"""What surrounds the steps: making their buffers, streams and handles, and refills."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from coherence.export import gates, names, values
from coherence.export.checks import Checks
from coherence.export.endings import Endings
from coherence.export.graphs import Graphs
from coherence.export.lines import Lines
from coherence.export.messages import Messages
from coherence.oracle import Origin, Tags
from coherence.oracle.schedule import Target
from coherence.program import Buffer, Event, Listing, Stream, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import WORD, Descriptor, Handle, Module
from coherence.program.memory import DEVICE_MEMORY

BY_KERNELS = {Op.KERNEL, Op.PUBLISH, Op.CONSUME}


class Trial:
    """Each method gives the C++ lines of one part of the file."""

    def __init__(
        self, listing: Listing, api: str, races: list[Target], plain: bool = False
    ) -> None:
        self.listing, self.api, self.races, self.plain = listing, api, races, plain
        self.ranks, self.freed = names.ranks(listing), listing.freed
        self.filled = [buffer for buffer in listing.all_buffers if not buffer.reuses]
        self.lines, self.tags = (
            Lines(listing, gates.slowed(listing, races)),
            Tags(listing, self.ranks),
        )
        self.endings, self.graphs = Endings(listing, races), Graphs(listing)
        self.messages = Messages(self.lines, races, self.endings, plain)
        self.checks = Checks(listing, self.tags, self.endings, plain)
        # Branches come last: they only capture, and must not take the others' hardware queues.
        streams = sorted(listing.named(Stream), key=lambda stream: stream.kind == "graph")
        handles: list[Stream | Event] = [*streams, *listing.named(Event)]
        self.created = [each for each in handles if each.number]

    @cached_property
    def shared(self) -> list[Buffer | Event]:
        """What the other rank opens by IPC handle."""
        reads = (step for _, step in self.listing.doing({Op.IPC_READ}))
        every = (each for step in reads for each in (*step.buffers, step.effect.target))
        return [each for each in dict.fromkeys(every) if isinstance(each, Buffer | Event)]

    @property
    def streams(self) -> list[Stream]:
        """Those that a trial drains."""
        used = [stream for stream in self.listing.named(Stream) if stream.kind != "graph"]
        return used + ([names.IPC_STREAM] if self.shared else []) or [Stream("null")]

    def declarations(self) -> Iterator[str]:
        yield from self.endings.declarations()
        for buffer in self.listing.all_buffers:
            yield from self.declare_buffer(buffer)
        yield from self.declare_handles()

    def declare_buffer(self, buffer: Buffer) -> Iterator[str]:
        what = f"{buffer.size} bytes of {buffer.memory} memory"
        if buffer.end_of is not None:
            message = self.listing.steps[buffer.end_of].op in MPI_TRANSFERS
            what += f": {'the far end' if message else 'the result'} of step {buffer.end_of + 1}"
        yield f"Bytes {names.buffer(buffer)};  // {what}"
        if buffer.memory == "registered":
            yield f"Bytes {names.buffer(buffer, on_gpu=True)};"

    def declare_handles(self) -> Iterator[str]:
        listing = self.listing
        yield from (f"hip{type(each).__name__}_t {each};" for each in self.created)
        types: dict[type, str] = {
            Descriptor: "hipblasLtMatmulDesc_t",
            Handle: "Handle",
            Module: "hipModule_t",
        }
        for kind, name in types.items():
            made: list[object] = listing.named(kind)
            yield from (f"{name} {each};" for each in made)
        for each in self.shared:
            yield f"{'Bytes' if isinstance(each, Buffer) else 'hipEvent_t'} peers_{_name(each)};"
        yield from (f"Product product{i + 1};" for i, _ in listing.flowing(flows.Tile))
        yield from (f"std::mutex mutex{n};" for n in range(len(self.lines.locks)))
        yield from self.graphs.declarations()
        yield from self.messages.declarations()

    def set_up(self) -> Iterator[str]:
        yield from self.set_up_gpus()
        for buffer in self.filled:
            if buffer not in self.freed:
                yield from self._allocate(buffer)
        yield from (names.create(each, self.api) for each in self.created if not each.fresh)
        yield from self.set_up_handles()

    def set_up_gpus(self) -> Iterator[str]:
        listing = self.listing
        yield from dict.fromkeys(self._needs())
        pools = {buffer.device for buffer in listing.all_buffers if buffer.memory == "pool"}
        pools -= {buffer.device for buffer in listing.buffers if not buffer.keep}
        yield from (f"keep_pool({device});" for device in sorted(pools))

    def set_up_handles(self) -> Iterator[str]:
        """Those that need the buffers, streams and events."""
        listing = self.listing
        yield from self.graphs.set_up()
        for each in self.shared:
            opener = "open_peers_buffer" if isinstance(each, Buffer) else "open_peers_event"
            yield f"peers_{_name(each)} = {opener}({_name(each)});"
        if self.shared:
            yield "OK(hipStreamCreateWithFlags(&ipc_stream, hipStreamNonBlocking));"
        yield from self.messages.set_up()
        yield from (names.on(h.device, f"{h} = new_handle();") for h in listing.named(Handle))
        yield from (f"{each} = new_descriptor();" for each in listing.named(Descriptor))
        for index, (out, bias, descriptor) in listing.flowing(flows.Tile):
            (handle,) = (
                a.place for a in listing.steps[index].accesses if isinstance(a.place, Handle)
            )
            shape = f"{bias.size // WORD}, {out.size // bias.size}, {1 + index % 32}"
            yield f"set_bias({descriptor}, {names.pointer(bias)});"
            made = f"product{index + 1} = new_product({handle}, {descriptor}, {shape});"
            yield names.on(handle.device, made)

    def prepare(self) -> Iterator[str]:
        yield from (names.create(each, self.api) for each in self.created if each.fresh)
        for buffer in self.filled:
            if buffer in self.freed:
                yield from self._allocate(buffer)
        nulls: set[Stream] = set()
        for buffer in sorted(self.filled, key=lambda each: each.on_host):
            queue = None if buffer.on_host else Stream("null", buffer.device)
            line = names.fill(
                buffer.whole, values.pattern(self.tags, Origin("fill", buffer.number)), queue
            )
            yield names.on(queue.device if queue else 0, line)
            nulls |= {queue} if queue else set()
        yield from _drain(sorted(nulls, key=lambda null: null.device))
        if self.listing.launches:
            yield "capture();"
        if self.listing.kernels:
            yield "reset_kernels();"
        if self.listing.calling("bad_call", "check_error"):
            yield "(void)hipGetLastError();"
        yield from self.messages.prepare()

    def finish(self) -> Iterator[str]:
        yield from self.messages.finish()
        yield from _drain(self.streams)
        if self.listing.kernels:
            yield "void_if_out_of_time();"

    def clean_up(self) -> Iterator[str]:
        listing = self.listing
        for index, (span,) in listing.flowing(flows.Forget):
            assert span.buffer.reuses
            moved = f"{names.buffer(span.buffer)} != {names.buffer(span.buffer.reuses)}"
            condition = names.both(self.endings.after(index), moved)
            yield f"if ({condition}) counts = false;  // not the same address"
        left: dict[Buffer, list[int]] = defaultdict(list)
        for stop in self.endings.stops:
            for buffer in listing.alive(stop):
                if buffer.storage in self.freed:
                    left[buffer].append(stop)
        yield from (names.only_if(self.endings.at(left[b]), names.free(b)) for b in left)
        if listing.calling("load_module"):
            yield "unload_all();"
        yield from self.graphs.clean_up()
        yield from (names.destroy(each) for each in self.created if each.fresh)
        seers = {n: who for n, race in enumerate(self.races, 1) if (who := self._watchers(race))}
        if seers and len(seers) == len(self.races):
            seers[0] = " || ".join(dict.fromkeys(seers.values()))
        for n, condition in seers.items():
            yield f"if (conflict == {n} && !({condition})) counts = false;  // cannot see it"

    def _watchers(self, race: Target) -> str:
        """A condition for the ranks that would see it go wrong; empty for all."""
        pairs = [(rank, root) for root in range(self.ranks) for rank in race.observers(root)]
        return names.ranks_where(pairs, self.ranks)

    def tear_down(self) -> Iterator[str]:
        yield from self.messages.tear_down()
        for each in self.shared:
            if isinstance(each, Buffer):
                yield f"OK(hipIpcCloseMemHandle(peers_{_name(each)}));"

    def _allocate(self, buffer: Buffer) -> Iterator[str]:
        yield names.allocate(buffer)
        if buffer in self.need_cpu_access:
            once = "!warm" if buffer in self.freed else ""
            yield names.only_if(once, f"need_cpu_access({names.buffer(buffer)});")

    @cached_property
    def need_cpu_access(self) -> set[Buffer]:
        steps = self.listing.doing({Op.HOST, Op.HOST_FUNCTION})
        return {each for _, step in steps for each in step.buffers if each.memory in DEVICE_MEMORY}

    def _needs(self) -> Iterator[str]:
        """What must hold for a GPU to reach memory that is not its own."""
        for step in self.listing.steps:
            queue = names.IPC_STREAM if step.op is Op.IPC_READ else step.queue
            if not queue or step.op is Op.HOST_FUNCTION:
                continue
            for buffer in step.buffers:
                if buffer.memory == "pageable" and step.op in BY_KERNELS:
                    yield "need_pageable_access();"
                elif buffer.memory == "pool" and buffer.device != queue.device:
                    yield 'stop("a pool is not open to another GPU");'
                elif buffer.memory in DEVICE_MEMORY and buffer.device != queue.device:
                    yield f"connect_gpus({queue.device}, {buffer.device});"


def _drain(streams: list[Stream]) -> Iterator[str]:
    if streams:
        yield "serial++;"
        for n, stream in enumerate(streams):
            flag = names.launch("flag", 1, stream, f"drained + {n}" if n else "drained", "serial")
            yield names.on(stream.device, flag)
        yield from names.synchronize(stream.device for stream in streams)
        yield f"see_drained({len(streams)});"


def _name(shared: Buffer | Event) -> str:
    return names.buffer(shared) if isinstance(shared, Buffer) else str(shared)
