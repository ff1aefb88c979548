"""What the C++ calls a program's buffers, streams and graphs, and how it makes them."""

import re
from collections.abc import Iterable

from coherence.program import Buffer, Event, Listing, Span, Stream, flows

IPC_STREAM = Stream("nonblocking", 0, -1)  # where a rank reads its peer's memory
BLOCKS = {"publish": 1, "consume": 1, "add": flows.ADDERS}  # at most, if not 256
ALLOCATE = {
    "device": "OK(hipMalloc((void**)&{name}, {size}));",
    "fine": "OK(hipExtMallocWithFlags((void**)&{name}, {size}, hipDeviceMallocFinegrained));",
    "uncached": "OK(hipExtMallocWithFlags((void**)&{name}, {size}, hipDeviceMallocUncached));",
    "pool": "OK(hipMallocAsync((void**)&{name}, {size}, {stream}));",
    "managed": "OK(hipMallocManaged((void**)&{name}, {size}, hipMemAttachGlobal));",
    "pinned": "OK(hipHostMalloc((void**)&{name}, {size}, hipHostMallocCoherent));",
    "noncoherent": "OK(hipHostMalloc((void**)&{name}, {size}, hipHostMallocNonCoherent));",
    "registered": "{name} = new_pages({size}), {name}_on_gpu = register_pages({name}, {size});",
    "pageable": "{name} = new_pages({size});",
}
FREE = {
    "pinned": "OK(hipHostFree({name}));",
    "noncoherent": "OK(hipHostFree({name}));",
    "registered": "OK(hipHostUnregister({name})); munmap({name}, {size});",
    "pageable": "munmap({name}, {size});",
}
RELEASE = {
    "default": "",
    "system": " | hipEventReleaseToSystem",
    "device": " | hipEventReleaseToDevice",
    "none": " | hipEventDisableSystemFence",
}


def buffer(of: Buffer, on_gpu: bool = False) -> str:
    name = f"buf{of.number}" if of.end_of is None else f"end{of.end_of + 1}"
    if of.end_of is None and (words := re.findall(r"[A-Za-z0-9]+", of.name)):
        name = "_".join([name, *words])  # the number keeps it apart from keywords and helpers
    return f"{name}_on_gpu" if on_gpu and of.memory == "registered" else name


def pointer(span: Span, on_gpu: bool = False) -> str:
    return buffer(span.buffer, on_gpu) + (f" + {span.start}" if span.start else "")


def stream(of: Stream) -> str:
    if of == IPC_STREAM:
        return "ipc_stream"
    return {"null": "nullptr", "per_thread": "hipStreamPerThread"}.get(of.kind, str(of))


def executable(first_launch: int) -> str:
    return f"exec{first_launch + 1}"


def vector(strided: Span) -> str:
    return f"vector_{strided.count}x{strided.block}_every_{strided.stride}"


def on(device: int, statement: str) -> str:
    return f"use_gpu({device}); {statement} use_gpu(0);" if device else statement


def only_if(condition: str, statement: str) -> str:
    if not condition:
        return statement
    several = statement.count(";") > 1
    return f"if ({condition}) " + (f"{{ {statement} }}" if several else statement)


def conflict_is(numbers: Iterable[int]) -> str:
    return " || ".join(f"conflict == {number}" for number in numbers)


def both(*conditions: str) -> str:
    given = [each for each in conditions if each]
    return given[0] if len(given) == 1 else " && ".join(f"({each})" for each in given)


def ranks(listing: Listing) -> int:
    return 2 if listing.uses_mpi else 1


def ranks_where(pairs: Iterable[tuple[int, int]], size: int) -> str:
    """A condition that holds for these pairs of a rank and a root; empty if that is all."""
    chosen = sorted(set(pairs))
    if len(chosen) == size * size:
        return ""
    known: dict[tuple[tuple[int, int], ...], str] = {
        ((0, 0), (1, 1)): "me == root",
        ((0, 1), (1, 0)): "me != root",
        ((0, 0), (0, 1)): "me == 0",
        ((1, 0), (1, 1)): "me == 1",
    }
    each = " || ".join(f"(me == {rank} && root == {root})" for rank, root in chosen)
    return known.get(tuple(chosen), each)


def allocate(new: Buffer, queue: Stream | None = None) -> str:
    where = stream(queue) if queue else "nullptr"
    line = ALLOCATE[new.memory].format(name=buffer(new), size=new.size, stream=where)
    return on(queue.device if queue else new.device, line)


def free(old: Buffer, queue: Stream | None = None) -> str:
    if queue:
        return on(queue.device, f"OK(hipFreeAsync({buffer(old)}, {stream(queue)}));")
    line = FREE.get(old.memory, "OK(hipFree({name}));")
    return on(old.device, line.format(name=buffer(old), size=old.size))


def create(new: Stream | Event, api: str) -> str:
    if isinstance(new, Stream):
        flags = "hipStreamDefault" if new.kind == "blocking" else "hipStreamNonBlocking"
    else:
        release = RELEASE[new.release] if api == "hip" else ""  # CUDA has one kind of release
        flags = f"hipEventDisableTiming{' | hipEventInterprocess' if new.ipc else ''}{release}"
    return on(new.device, f"OK(hip{type(new).__name__}CreateWithFlags(&{new}, {flags}));")


def destroy(old: Stream | Event) -> str:
    return on(old.device, f"OK(hip{type(old).__name__}Destroy({old}));")


def synchronize(devices: Iterable[int]) -> list[str]:
    return [on(device, "OK(hipDeviceSynchronize());") for device in sorted(set(devices))]


def grid(size: int, blocks: int = 256) -> tuple[int, int]:
    """Blocks and threads, as the kit launches them."""
    words = -(-size // 4)
    threads = min(words, 1024 if blocks == 1 else 256)
    return min(-(-words // threads), blocks), threads


def launch(kernel: str, size: int, queue: Stream, *arguments: object) -> str:
    blocks, threads = grid(size, BLOCKS.get(kernel, 256))
    listed = ", ".join(map(str, arguments))
    return f"{kernel}<<<{blocks}, {threads}, 0, {stream(queue)}>>>({listed});"


def fill(span: Span, pattern: str, queue: Stream | None) -> str:
    """By a kernel in the queue, or else by the CPU."""
    arguments = f"{buffer(span.buffer, bool(queue))}, {span.start}, {span.stop}, {pattern}"
    return launch("fill", span.size, queue, arguments) if queue else f"cpu_fill({arguments});"
