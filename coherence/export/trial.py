"""What surrounds the steps: making their buffers, streams and handles, refills and checks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from coherence.export import names
from coherence.export.gates import Gated
from coherence.export.lines import WORLD, locks
from coherence.oracle import Tags, right_values
from coherence.oracle.tags import PRIME
from coherence.program import Buffer, Event, Listing, Span, Stream, steps
from coherence.program.handles import DEVICE_MEMORY, WORD, Descriptor, Handle, Module, Request


@dataclass(frozen=True)
class Trial:
    """Each method gives the C++ lines of one part of the file."""

    listing: Listing
    api: str
    races: list[Gated]

    @property
    def ranks(self) -> int:
        return names.ranks(self.listing)

    @property
    def freed(self) -> set[Buffer]:
        return {step.buffer for _, step in self.listing.numbered(steps.Free)}

    @property
    def filled(self) -> list[Buffer]:
        return [buffer for buffer in self.listing.all_buffers if not buffer.reuses]

    @property
    def messages(self) -> list[tuple[int, steps.Message]]:
        numbered = self.listing.numbered(steps.Message)
        return [(i + 1, step) for i, step in numbered if isinstance(step, steps.Send | steps.Recv)]

    @property
    def windows(self) -> list[tuple[int, steps.Message]]:
        numbered = self.listing.numbered(steps.Message)
        return [(i + 1, step) for i, step in numbered if isinstance(step, steps.Put | steps.Get)]

    @property
    def shared(self) -> list[Buffer | Event]:
        """What the other rank opens by IPC handle."""
        reads = [step for _, step in self.listing.numbered(steps.IpcRead)]
        every = (each for step in reads for each in (step.src.buffer, step.event) if each)
        return list(dict.fromkeys(every))

    @property
    def streams(self) -> list[Stream]:
        used = self.listing.named(Stream) + [names.IPC_STREAM] * bool(self.shared)
        return used or [Stream("null")]

    def tags(self) -> dict[str, tuple[list[str], int]]:
        """For each kind of write: its names, and the stride from one rank or trial to the next."""
        listing, kinds = self.listing, defaultdict(list)
        biases = {step.bias.buffer.number for _, step in listing.numbered(steps.SetBias)}
        for origin in Tags(listing, self.ranks).origins:
            memset = origin.kind == "step" and isinstance(
                listing.steps[origin.number], steps.Memset
            )
            bias = origin.kind == "fill" and origin.number in biases
            kinds["Memset" if memset else "Bias" if bias else "Write"].append(names.origin(origin))
        return {kind: (kin, len(kin) + (len(kin) % PRIME == 0)) for kind, kin in kinds.items()}

    def declarations(self) -> Iterator[str]:
        listing = self.listing
        for buffer in listing.all_buffers:
            what = f"{buffer.size} bytes of {buffer.memory} memory"
            if buffer.end_of is not None:
                message = isinstance(listing.steps[buffer.end_of], steps.Message)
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
            yield f"{'Bytes' if isinstance(each, Buffer) else 'hipEvent_t'} peers_{each};"
        yield from (f"MPI_Win window{n};" for n, _ in self.windows)
        yield from (f"Product product{i + 1};" for i, _ in listing.numbered(steps.Matmul))
        yield from (f"std::mutex mutex{n};" for n in range(len(locks(listing))))
        for n, step in self.messages:
            call = "MPI_Irecv" if isinstance(step, steps.Send) else "MPI_Isend"
            arguments = f"end{n}, {step.span.size}, MPI_BYTE, peer, {n}, {WORLD}, &far{n}"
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
        yield from (f"peers_{x} = open_peers_{type(x).__name__.lower()}({x});" for x in self.shared)
        if self.shared:
            yield "OK(hipStreamCreateWithFlags(&ipc_stream, hipStreamNonBlocking));"
        for n, step in self.windows:
            arguments = f"end{n}, {step.span.size}, 1, MPI_INFO_NULL, {WORLD}, &window{n}"
            yield f"OK(MPI_Win_create({arguments}));"
            yield f"OK(MPI_Win_lock_all(0, window{n}));"
        yield from (names.on(h.device, f"{h} = new_handle();") for h in listing.named(Handle))
        yield from (f"{each} = new_descriptor();" for each in listing.named(Descriptor))
        for index, matmul in listing.numbered(steps.Matmul):
            rows, columns = matmul.bias.size // WORD, matmul.out.size // matmul.bias.size
            shape = f"{rows}, {columns}, {1 + index % 32}"
            yield f"set_bias({matmul.descriptor}, {names.pointer(matmul.bias)});"
            made = (
                f"product{index + 1} = new_product({matmul.handle}, {matmul.descriptor}, {shape});"
            )
            yield names.on(matmul.stream.device, made)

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
        if self.listing.has(steps.BadCall, steps.CheckError):
            yield "(void)hipGetLastError();"
        late = [
            (k, race.first + 1) for k, (race, _) in enumerate(self.races, 1) if race.gate == "peer"
        ]
        for n, _ in self.messages:
            unheld = " && ".join(f"conflict != {k}" for k, step in late if step == n)
            yield names.only_if(unheld, f"post_end{n}();")
        if self.listing.uses_mpi:
            yield from self._meet()

    def finish(self) -> Iterator[str]:
        yield from (f"OK(MPI_Wait(&far{n}, MPI_STATUS_IGNORE));" for n, _ in self.messages)
        if self.windows:
            yield from (f"OK(MPI_Win_flush(peer, window{n}));" for n, _ in self.windows)
            yield from self._meet()
        yield from _drain(self.streams)

    def checks(self) -> list[str]:
        where: dict[tuple[Buffer, str], list[tuple[int, int]]] = defaultdict(list)
        for root in range(self.ranks):
            for rank, checks in enumerate(right_values(self.listing, self.ranks, root)):
                for span, value in checks:
                    where[span.buffer, _expect(span, names.word(value, rank))].append((rank, root))
        lines = [
            names.only_if(names.ranks_where(where[key], self.ranks), key[1])
            for key in sorted(where, key=lambda key: key[0].on_host)  # the GPU checks meanwhile
        ]
        devices = sorted({buffer.device for buffer, _ in where if not buffer.on_host})
        return [*lines, *_synchronize(devices), *["read_gpu_checks();"] * bool(devices)]

    def clean_up(self) -> Iterator[str]:
        for buffer in self.listing.buffers:
            if buffer.reuses:
                yield f"if ({buffer} != {buffer.reuses}) counts = false;  // not the same address"
                if buffer not in self.freed:
                    yield names.free(buffer)
        if self.listing.has(steps.LoadModule):
            yield "unload_all();"
        seers = {n: race.watchers for n, race in enumerate(self.races, 1) if race.watchers}
        if seers and len(seers) == len(self.races):
            seers[0] = " || ".join(dict.fromkeys(seers.values()))
        for n, condition in seers.items():
            yield f"if (conflict == {n} && !({condition})) counts = false;  // cannot see it"

    def tear_down(self) -> Iterator[str]:
        for n, _ in self.windows:
            yield f"OK(MPI_Win_unlock_all(window{n}));"
            yield f"OK(MPI_Win_free(&window{n}));"
        for each in self.shared:
            if isinstance(each, Buffer):
                yield f"OK(hipIpcCloseMemHandle(peers_{each}));"

    def _allocate(self, buffer: Buffer) -> Iterator[str]:
        yield names.allocate(buffer)
        by_cpu = (s for s in self.listing.steps if isinstance(s, steps.HostRead | steps.HostWrite))
        touched = {access.place for step in by_cpu for access in step.accesses}
        if buffer in touched and buffer.memory in DEVICE_MEMORY:
            yield names.only_if("!warm" * (buffer in self.freed), f"need_cpu_access({buffer});")

    def _meet(self) -> list[str]:
        syncs = [f"OK(MPI_Win_sync(window{n}));" for n, _ in self.windows]
        return [*syncs, "barrier();", *syncs]

    def _needs(self) -> Iterator[str]:
        """What must hold for a GPU to reach memory that is not its own."""
        for step in self.listing.steps:
            queue = names.IPC_STREAM if isinstance(step, steps.IpcRead) else step.queue
            for buffer in (access.place for access in step.accesses):
                if not queue or not isinstance(buffer, Buffer):
                    continue
                if buffer.memory == "pageable" and isinstance(
                    step, steps.Kernel | steps.Launch | steps.Matmul
                ):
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
