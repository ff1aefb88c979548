"""What surrounds the steps: making their buffers, streams and handles, refills and checks."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import product

from coherence.export import names
from coherence.export.lines import WORLD, Lines
from coherence.oracle import Tags, right_values
from coherence.oracle.schedule import Target
from coherence.oracle.tags import SLOTS, stride
from coherence.program import Buffer, Event, Listing, Span, Stream, flows
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import WORD, Descriptor, Handle, Module, Request
from coherence.program.memory import DEVICE_MEMORY


class Trial:
    """Each method gives the C++ lines of one part of the file."""

    def __init__(self, listing: Listing, api: str, races: list[Target]) -> None:
        self.listing, self.api, self.races = listing, api, races
        self.lines, self.ranks, self.freed = Lines(listing), names.ranks(listing), listing.freed
        self.filled = [buffer for buffer in listing.all_buffers if not buffer.reuses]
        self.messages = [(index + 1, step) for index, step in listing.doing({Op.MESSAGE})]
        self.windows = list(self.lines.windows.values())
        self.stops = sorted({len(listing.steps), *(race.stop for race in races)})

    @cached_property
    def shared(self) -> list[Buffer | Event]:
        """What the other rank opens by IPC handle."""
        reads = (step for _, step in self.listing.doing({Op.IPC_READ}))
        every = (each for step in reads for each in (*step.buffers, step.effect.target))
        return [each for each in dict.fromkeys(every) if isinstance(each, Buffer | Event)]

    @property
    def streams(self) -> list[Stream]:
        used = self.listing.named(Stream) + ([names.IPC_STREAM] if self.shared else [])
        return used or [Stream("null")]

    def tags(self) -> dict[str, tuple[list[str], int]]:
        """For each kind of write: its names, and the stride from one rank or trial to the next."""
        tags, kinds = Tags(self.listing, self.ranks), defaultdict(list)
        for origin in tags.origins:
            name = names.origin(origin)
            if origin in tags.memsets:
                repeats = len(tags.memsets) > SLOTS
                kinds["Memset"].append(f"{name} = {tags.memsets[origin]}" if repeats else name)
            else:
                kinds["Bias" if origin in tags.biases else "Write"].append(name)
        counts = {kind: len(kin) for kind, kin in kinds.items()}
        counts["Memset"] = min(len(tags.memsets), SLOTS)
        return {kind: (kin, stride(counts[kind])) for kind, kin in kinds.items()}

    def _ends_at(self, stops: Collection[int]) -> str:
        """A condition for the trials that end before one of these steps; empty if that is all."""
        chosen = [stop for stop in self.stops if stop in stops]
        if chosen == self.stops:
            return ""
        if chosen == self.stops[-len(chosen) :]:
            return f"last_step[conflict] >= {chosen[0]}"
        return " || ".join(f"last_step[conflict] == {stop}" for stop in chosen)

    def _reaches(self, number: int) -> str:
        return self._ends_at([stop for stop in self.stops if stop >= number])

    def declarations(self) -> Iterator[str]:
        listing = self.listing
        if len(self.stops) > 1:
            stops = ", ".join(map(str, [self.stops[-1], *(race.stop for race in self.races)]))
            yield f"const int last_step[] = {{{stops}}};  // of a trial, by its conflict"
        for buffer in listing.all_buffers:
            what = f"{buffer.size} bytes of {buffer.memory} memory"
            if buffer.end_of is not None:
                message = listing.steps[buffer.end_of].op in MPI_TRANSFERS
                what += (
                    f": {'the far end' if message else 'the result'} of step {buffer.end_of + 1}"
                )
            yield f"Bytes {names.buffer(buffer)};  // {what}"
            if buffer.memory == "registered":
                yield f"Bytes {names.buffer(buffer, on_gpu=True)};"
        types: dict[type, str] = {
            Stream: "hipStream_t",
            Event: "hipEvent_t",
            Request: "MPI_Request",
            Descriptor: "hipblasLtMatmulDesc_t",
            Handle: "Handle",
            Module: "hipModule_t",
        }
        for kind, name in types.items():
            made: list[object] = listing.named(kind)
            yield from (f"{name} {each};" for each in made if not _is_builtin(each))
        for each in self.shared:
            yield f"{'Bytes' if isinstance(each, Buffer) else 'hipEvent_t'} peers_{_name(each)};"
        yield from (f"MPI_Win window{n};" for n in self.windows)
        yield from (f"Product product{i + 1};" for i, _ in listing.flowing(flows.Tile))
        yield from (f"std::mutex mutex{n};" for n in range(len(self.lines.locks)))
        for n, step in self.messages:
            call = "MPI_Irecv" if flows.written(step.flow) == step.end else "MPI_Isend"
            arguments = f"end{n}, {listing.ends[n - 1].size}, MPI_BYTE, peer, {n}, {WORLD}, &far{n}"
            yield f"MPI_Request far{n};"
            yield f"void post_end{n}() {{ OK({call}({arguments})); }}"

    def set_up(self) -> Iterator[str]:
        listing = self.listing
        yield from dict.fromkeys(self._needs())
        pools = {buffer.device for buffer in listing.all_buffers if buffer.memory == "pool"}
        yield from (f"keep_pool({device});" for device in sorted(pools))
        for buffer in self.filled:
            if buffer not in self.freed:
                yield from self._allocate(buffer)
        handles: list[Stream | Event] = [*listing.named(Stream), *listing.named(Event)]
        yield from (names.create(each, self.api) for each in handles if each.number)
        for each in self.shared:
            opener = "open_peers_buffer" if isinstance(each, Buffer) else "open_peers_event"
            yield f"peers_{_name(each)} = {opener}({_name(each)});"
        if self.shared:
            yield "OK(hipStreamCreateWithFlags(&ipc_stream, hipStreamNonBlocking));"
        for n in self.windows:
            arguments = f"end{n}, {listing.ends[n - 1].size}, 1, MPI_INFO_NULL, {WORLD}, &window{n}"
            yield f"OK(MPI_Win_create({arguments}));"
            yield f"OK(MPI_Win_lock_all(0, window{n}));"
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
        for buffer in self.filled:
            if buffer in self.freed:
                yield from self._allocate(buffer)
        nulls: set[Stream] = set()
        for buffer in sorted(self.filled, key=lambda each: each.on_host):
            queue = None if buffer.on_host else Stream("null", buffer.device)
            line = names.fill(buffer.whole, f"tag(fill{buffer.number})", queue)
            yield names.on(queue.device if queue else 0, line)
            nulls |= {queue} if queue else set()
        yield from _drain(sorted(nulls, key=lambda null: null.device))
        if self.listing.calling("bad_call", "check_error"):
            yield "(void)hipGetLastError();"
        for n, _ in self.messages:
            unheld = " && ".join(f"conflict != {k}" for k in self._gated("peer", first=n - 1))
            yield names.only_if(names.both(unheld, self._reaches(n)), f"post_end{n}();")
        if self.listing.uses_mpi:
            yield from self._meet()

    def _gated(self, gate: str, first: int | None = None) -> list[int]:
        """The numbers of the conflicts behind such a gate."""
        conflicts = enumerate((race.conflict for race in self.races), 1)
        return [n for n, each in conflicts if each.gate == gate and first in (None, each.first)]

    def finish(self) -> Iterator[str]:
        for n, _ in self.messages:
            yield names.only_if(self._reaches(n), f"OK(MPI_Wait(&far{n}, MPI_STATUS_IGNORE));")
        if numbers := self._gated("collective"):
            yield names.only_if(names.conflict_is(numbers), "hear_from_root();")
        if self.windows:
            yield from (f"OK(MPI_Win_flush(peer, window{n}));" for n in self.windows)
            yield from self._meet()
        yield from _drain(self.streams)

    def checks(self) -> list[str]:
        # For each line, and each step before which a trial ends: the ranks and roots that run it.
        where: dict[tuple[Buffer, str], dict[int, list[tuple[int, int]]]] = defaultdict(dict)
        for stop, root in product(reversed(self.stops), range(self.ranks)):
            for rank, checks in enumerate(right_values(self.listing, self.ranks, root, stop)):
                for span, value in checks:
                    line = _expect(span, names.word(value, rank))
                    where[span.buffer, line].setdefault(stop, []).append((rank, root))
        lines = []
        for key in sorted(where, key=lambda key: key[0].on_host):  # the GPU checks meanwhile
            stops: dict[str, list[int]] = defaultdict(list)
            for stop, pairs in where[key].items():
                stops[names.ranks_where(pairs, self.ranks)].append(stop)
            for ranks, ends in stops.items():
                lines.append(names.only_if(names.both(ranks, self._ends_at(ends)), key[1]))
        devices = sorted({buffer.device for buffer, _ in where if not buffer.on_host})
        return [*lines, *_synchronize(devices), "read_gpu_checks();"] if devices else lines

    def clean_up(self) -> Iterator[str]:
        listing = self.listing
        for index, (span,) in listing.flowing(flows.Forget):
            assert span.buffer.reuses
            moved = f"{names.buffer(span.buffer)} != {names.buffer(span.buffer.reuses)}"
            condition = names.both(self._reaches(index + 1), moved)
            yield f"if ({condition}) counts = false;  // not the same address"
        left: dict[Buffer, list[int]] = defaultdict(list)
        for stop in self.stops:
            for buffer in listing.alive(stop):
                if buffer.storage in self.freed:
                    left[buffer].append(stop)
        yield from (names.only_if(self._ends_at(left[b]), names.free(b)) for b in left)
        if listing.calling("load_module"):
            yield "unload_all();"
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
        for n in self.windows:
            yield f"OK(MPI_Win_unlock_all(window{n}));"
            yield f"OK(MPI_Win_free(&window{n}));"
        for each in self.shared:
            if isinstance(each, Buffer):
                yield f"OK(hipIpcCloseMemHandle(peers_{_name(each)}));"

    def _allocate(self, buffer: Buffer) -> Iterator[str]:
        yield names.allocate(buffer)
        if buffer in self._touched_by_cpu and buffer.memory in DEVICE_MEMORY:
            once = "!warm" if buffer in self.freed else ""
            yield names.only_if(once, f"need_cpu_access({names.buffer(buffer)});")

    @cached_property
    def _touched_by_cpu(self) -> set[Buffer]:
        return {buffer for _, step in self.listing.doing({Op.HOST}) for buffer in step.buffers}

    def _meet(self) -> list[str]:
        syncs = [f"OK(MPI_Win_sync(window{n}));" for n in self.windows]
        return [*syncs, "barrier();", *syncs]

    def _needs(self) -> Iterator[str]:
        """What must hold for a GPU to reach memory that is not its own."""
        for step in self.listing.steps:
            queue = names.IPC_STREAM if step.op is Op.IPC_READ else step.queue
            if not queue:
                continue
            for buffer in step.buffers:
                if buffer.memory == "pageable" and step.op is Op.KERNEL:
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
        yield from _synchronize(sorted({stream.device for stream in streams}))
        yield f"see_drained({len(streams)});"


def _synchronize(devices: list[int]) -> list[str]:
    return [names.on(device, "OK(hipDeviceSynchronize());") for device in devices]


def _name(shared: Buffer | Event) -> str:
    return names.buffer(shared) if isinstance(shared, Buffer) else str(shared)


def _is_builtin(handle: object) -> bool:
    """Nothing is made for the null and the per-thread stream, nor for a one-sided request."""
    if isinstance(handle, Request):
        return bool(handle.flush)
    return isinstance(handle, Stream) and not handle.number


def _expect(span: Span, word: str) -> str:
    name, buffer = names.buffer(span.buffer), span.buffer
    arguments = f'"{name}", {name}, {span.start}, {span.stop}, {word}'
    if buffer.on_host:
        return f"cpu_check({arguments});"
    return names.on(buffer.device, f"gpu_check({arguments});")
