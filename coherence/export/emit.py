"""Small C++ statements and conditions that several parts of a reproducer use."""

from collections.abc import Iterable

from coherence.export.names import buffer, stream
from coherence.program import Buffer, Event, Span, Stream, flows

MAX_BLOCKS = 256
FEWER_BLOCKS = {"publish": 1, "consume": 1, "add": flows.ADDERS}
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


def on_device(device: int, statement: str) -> str:
    return f"use_gpu({device}); {statement} use_gpu(0);" if device else statement


def only_if(condition: str, statement: str) -> str:
    if not condition:
        return statement
    several = statement.count(";") > 1
    return f"if ({condition}) " + (f"{{ {statement} }}" if several else statement)


def conflict_is(numbers: Iterable[int]) -> str:
    return " || ".join(f"conflict == {number}" for number in numbers)


def all_of(*conditions: str) -> str:
    given = [each for each in conditions if each]
    return given[0] if len(given) == 1 else " && ".join(f"({each})" for each in given)


def rank_condition(pairs: Iterable[tuple[int, int]], size: int) -> str:
    """A condition that holds for these (rank, root) pairs. It is empty if it always holds."""
    chosen = sorted(set(pairs))
    if len(chosen) == size * size:
        return ""
    simple: dict[tuple[tuple[int, int], ...], str] = {
        ((0, 0), (1, 1)): "me == root",
        ((0, 1), (1, 0)): "me != root",
        ((0, 0), (0, 1)): "me == 0",
        ((1, 0), (1, 1)): "me == 1",
    }
    general = " || ".join(f"(me == {rank} && root == {root})" for rank, root in chosen)
    return simple.get(tuple(chosen), general)


def allocate(new: Buffer, queue: Stream | None = None) -> str:
    where = stream(queue) if queue else "nullptr"
    line = ALLOCATE[new.memory].format(name=buffer(new), size=new.size, stream=where)
    return on_device(queue.device if queue else new.device, line)


def free(old: Buffer, queue: Stream | None = None) -> str:
    if queue:
        return on_device(queue.device, f"OK(hipFreeAsync({buffer(old)}, {stream(queue)}));")
    line = FREE.get(old.memory, "OK(hipFree({name}));")
    return on_device(old.device, line.format(name=buffer(old), size=old.size))


def create(new: Stream | Event, api: str) -> str:
    if isinstance(new, Stream):
        flags = "hipStreamDefault" if new.kind == "blocking" else "hipStreamNonBlocking"
    else:
        release = RELEASE[new.release] if api == "hip" else ""  # CUDA has one kind of release
        flags = f"hipEventDisableTiming{' | hipEventInterprocess' if new.ipc else ''}{release}"
    return on_device(new.device, f"OK(hip{type(new).__name__}CreateWithFlags(&{new}, {flags}));")


def destroy(old: Stream | Event) -> str:
    return on_device(old.device, f"OK(hip{type(old).__name__}Destroy({old}));")


def synchronize(devices: Iterable[int]) -> list[str]:
    return [on_device(device, "OK(hipDeviceSynchronize());") for device in sorted(set(devices))]


def grid(size: int, max_blocks: int = MAX_BLOCKS) -> str:
    """The numbers of blocks and of threads with which the kit launches a kernel of this size."""
    words = -(-size // 4)
    threads = min(words, 1024 if max_blocks == 1 else 256)
    return f"{min(-(-words // threads), max_blocks)}, {threads}"


def launch(kernel: str, size: int, queue: Stream, *arguments: object) -> str:
    shape = grid(size, FEWER_BLOCKS.get(kernel, MAX_BLOCKS))
    listed = ", ".join(map(str, arguments))
    return f"{kernel}<<<{shape}, 0, {stream(queue)}>>>({listed});"


def fill(span: Span, pattern: str, queue: Stream | None) -> str:
    """Writes the pattern with a kernel in the stream, or with the CPU if there is no stream."""
    arguments = f"{buffer(span.buffer, bool(queue))}, {span.start}, {span.stop}, {pattern}"
    return launch("fill", span.size, queue, arguments) if queue else f"cpu_fill({arguments});"
