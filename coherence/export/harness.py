"""The code around the steps: it creates buffers, streams and handles, and resets each trial."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations

from coherence.export import delays, emit, names, values
from coherence.export.checks import CheckCode
from coherence.export.graphs import GraphCode
from coherence.export.mpi import MpiCode
from coherence.export.steps import StepCode
from coherence.export.trial_ends import TrialEnds
from coherence.oracle import Tags
from coherence.oracle.schedule import Target
from coherence.program import Buffer, Event, Listing, Stream, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import WORD, Descriptor, Handle, Module
from coherence.program.memory import DEVICE_MEMORY

KERNEL_OPS = {Op.KERNEL, Op.PUBLISH, Op.CONSUME}


class Harness:
    """The public methods give the C++ lines for the parts of the file."""

    def __init__(
        self, listing: Listing, api: str, targets: list[Target], plain: bool = False
    ) -> None:
        self.listing, self.api, self.targets, self.plain = listing, api, targets, plain
        self.ranks, self.freed = delays.rank_count(listing), listing.freed
        self.initial_buffers = [buffer for buffer in listing.all_buffers if not buffer.reuses]
        self.steps = StepCode(listing, delays.delayed_host_functions(listing, targets), api)
        self.tags = Tags(listing, self.ranks)
        self.trial_ends, self.graphs = TrialEnds(listing, targets), GraphCode(listing)
        self.mpi = MpiCode(self.steps, targets, self.trial_ends, plain)
        self.checks = CheckCode(listing, self.tags, self.trial_ends, plain)
        # A graph's streams come last. They only capture, and must not take a hardware queue
        # from the others.
        streams = sorted(listing.named(Stream), key=lambda stream: stream.kind == "graph")
        handles: list[Stream | Event] = [*streams, *listing.named(Event)]
        self.created = [each for each in handles if each.number]
        self.before_steps = [each for each in self.created if each not in listing.created]

    @cached_property
    def ipc_shared(self) -> list[Buffer | Event]:
        """The buffers and events that the other rank opens by an IPC handle."""
        reads = (step for _, step in self.listing.doing({Op.IPC_READ}))
        every = (each for step in reads for each in (*step.buffers, step.effect.target))
        return [each for each in dict.fromkeys(every) if isinstance(each, Buffer | Event)]

    @property
    def streams(self) -> list[Stream]:
        """The streams that a trial drains at its end."""
        named = (stream for stream in self.listing.named(Stream) if stream.kind != "graph")
        used = list(dict.fromkeys(map(self.listing.lasting, named)))
        return used + ([names.IPC_STREAM] if self.ipc_shared else []) or [Stream("null")]

    def declarations(self) -> Iterator[str]:
        yield from self.trial_ends.declarations()
        for buffer in self.listing.all_buffers:
            yield from self.declare_buffer(buffer)
        yield from self.declare_handles()

    def declare_buffer(self, buffer: Buffer) -> Iterator[str]:
        what = f"{buffer.size} bytes of {buffer.memory} memory"
        if buffer.end_of is not None:
            is_mpi = self.listing.steps[buffer.end_of].op in MPI_TRANSFERS
            role = "the peer's buffer" if is_mpi else "the result"
            what += f": {role} of step {buffer.end_of + 1}"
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
        for each in self.ipc_shared:
            cpp_type = "Bytes" if isinstance(each, Buffer) else "hipEvent_t"
            yield f"{cpp_type} peers_{_ipc_name(each)};"
        yield from (f"Product product{i + 1};" for i, _ in listing.flowing(flows.Tile))
        yield from (f"std::mutex mutex{n};" for n in range(len(self.steps.locks)))
        yield from self.graphs.declarations()
        yield from self.mpi.declarations()

    def set_up(self) -> Iterator[str]:
        yield from self.set_up_gpus()
        for buffer in self.initial_buffers:
            if buffer not in self.freed:
                yield from self._allocate(buffer)
        yield from (emit.create(each, self.api) for each in self.created if not each.fresh)
        yield from self.set_up_handles()

    def set_up_gpus(self) -> Iterator[str]:
        listing = self.listing
        yield from dict.fromkeys(self._access_requirements())
        pools = {buffer.device for buffer in listing.all_buffers if buffer.memory == "pool"}
        pools -= {buffer.device for buffer in listing.buffers if not buffer.keep}
        yield from (f"keep_pool({device});" for device in sorted(pools))

    def set_up_handles(self) -> Iterator[str]:
        """Creates the handles that need the buffers, streams and events to exist."""
        listing = self.listing
        yield from self.graphs.set_up()
        for each in self.ipc_shared:
            opener = "open_peers_buffer" if isinstance(each, Buffer) else "open_peers_event"
            yield f"peers_{_ipc_name(each)} = {opener}({_ipc_name(each)});"
        if self.ipc_shared:
            yield "OK(hipStreamCreateWithFlags(&ipc_stream, hipStreamNonBlocking));"
        yield from self.mpi.set_up()
        yield from (emit.on_device(h.device, f"{h} = new_handle();") for h in listing.named(Handle))
        yield from (f"{each} = new_descriptor();" for each in listing.named(Descriptor))
        for index, (out, bias, descriptor) in listing.flowing(flows.Tile):
            (handle,) = (
                a.place for a in listing.steps[index].accesses if isinstance(a.place, Handle)
            )
            shape = f"{bias.size // WORD}, {out.size // bias.size}, {1 + index % 32}"
            yield f"set_bias({descriptor}, {names.pointer(bias)});"
            made = f"product{index + 1} = new_product({handle}, {descriptor}, {shape});"
            yield emit.on_device(handle.device, made)

    def prepare(self) -> Iterator[str]:
        yield from (emit.create(each, self.api) for each in self.before_steps if each.fresh)
        for buffer in self.initial_buffers:
            if buffer in self.freed:
                yield from self._allocate(buffer)
        null_streams: set[Stream] = set()
        for buffer in sorted(self.initial_buffers, key=lambda each: each.on_host):
            queue = None if buffer.on_host else Stream("null", buffer.device)
            line = emit.fill(buffer.whole, values.old_contents(self.tags, buffer), queue)
            yield emit.on_device(queue.device if queue else 0, line)
            null_streams |= {queue} if queue else set()
        yield from _drain(sorted(null_streams, key=lambda null: null.device))
        if self.listing.launches:
            yield "capture();"
        if self.listing.kernels:
            yield "reset_kernels();"
        yield from self.just_before_steps()

    def just_before_steps(self) -> Iterator[str]:
        if self.listing.calling("bad_call", "check_error"):
            yield "(void)hipGetLastError();"
        yield from self.mpi.prepare()

    def finish(self) -> Iterator[str]:
        yield from self.mpi.finish()
        yield from _drain(self.streams)
        if self.listing.kernels:
            yield "discard_if_timed_out();"

    def clean_up(self) -> Iterator[str]:
        listing = self.listing
        for index, (span,) in listing.flowing(flows.Forget):
            assert span.buffer.reuses
            moved = f"{names.buffer(span.buffer)} != {names.buffer(span.buffer.reuses)}"
            condition = emit.all_of(self.trial_ends.reaching(index), moved)
            yield f"if ({condition}) trial_counts = false;  // the address was not reused"
        unfreed: dict[Buffer, list[int]] = defaultdict(list)
        for stop in self.trial_ends.stops:
            for buffer in listing.alive(stop):
                if buffer.storage in self.freed:
                    unfreed[buffer].append(stop)
        for buffer, stops in unfreed.items():
            yield emit.only_if(self.trial_ends.ending_at(stops), emit.free(buffer))
        if listing.calling("load_module"):
            yield "unload_all();"
        yield from self.graphs.clean_up()
        for each in (each for each in self.created if each.fresh):
            if stops := [stop for stop in self.trial_ends.stops if listing.exists(each, stop)]:
                yield emit.only_if(self.trial_ends.ending_at(stops), emit.destroy(each))
        # A trial counts only on the ranks that could see it go wrong.
        conditions = enumerate(map(self._observing_ranks, self.targets), 1)
        observers = {n: condition for n, condition in conditions if condition}
        if observers and len(observers) == len(self.targets):
            observers[0] = " || ".join(dict.fromkeys(observers.values()))
        for n, condition in observers.items():
            yield f"if (conflict == {n} && !({condition})) trial_counts = false;"

    def _observing_ranks(self, target: Target) -> str:
        """A condition for the ranks that would see wrong data. It is empty if all would."""
        pairs = [(rank, root) for root in range(self.ranks) for rank in target.observers(root)]
        return emit.rank_condition(pairs, self.ranks)

    def tear_down(self) -> Iterator[str]:
        yield from self.mpi.tear_down()
        for each in self.ipc_shared:
            if isinstance(each, Buffer):
                yield f"OK(hipIpcCloseMemHandle(peers_{_ipc_name(each)}));"

    def _allocate(self, buffer: Buffer) -> Iterator[str]:
        yield emit.allocate(buffer)
        if buffer in self.need_cpu_access:
            once = "!warmed_up" if buffer in self.freed else ""
            yield emit.only_if(once, f"need_cpu_access({names.buffer(buffer)});")

    @cached_property
    def need_cpu_access(self) -> set[Buffer]:
        steps = self.listing.doing({Op.HOST, Op.HOST_FUNCTION})
        return {each for _, step in steps for each in step.buffers if each.memory in DEVICE_MEMORY}

    def _access_requirements(self) -> Iterator[str]:
        """The calls that check or enable a GPU's access to memory that is not its own."""
        for step in self.listing.steps:
            queue = names.IPC_STREAM if step.op is Op.IPC_READ else step.queue
            if not queue or step.op is Op.HOST_FUNCTION:
                continue
            for buffer in step.buffers:
                if buffer.memory == "pageable" and step.op in KERNEL_OPS:
                    yield "need_pageable_access();"
                elif buffer.memory == "pool" and buffer.device != queue.device:
                    yield 'stop("a GPU cannot access the memory pool of another GPU");'
                elif buffer.memory in DEVICE_MEMORY and buffer.device != queue.device:
                    ways = permutations((queue.device, buffer.device))
                    yield from (f"connect_gpus({a}, {b});" for a, b in ways if buffer.peer_access)


def _drain(streams: list[Stream]) -> Iterator[str]:
    if streams:
        yield "serial++;"
        for n, stream in enumerate(streams):
            flag = emit.launch("flag", 1, stream, f"drained + {n}" if n else "drained", "serial")
            yield emit.on_device(stream.device, flag)
        yield from emit.synchronize(stream.device for stream in streams)
        yield f"wait_until_drained({len(streams)});"


def _ipc_name(shared: Buffer | Event) -> str:
    return names.buffer(shared) if isinstance(shared, Buffer) else str(shared)
