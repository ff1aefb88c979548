"""One narrow interface to a GPU runtime. HIP, CUDA and the simulator all run this code.

Devices count from the rank's own GPU, which is the current one between calls. Methods that
return a `Call` bind everything beforehand, so that nothing of ours runs between two steps.
"""

import ctypes
import mmap
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any, Protocol

import numpy as np

from coherence.gpu import host
from coherence.gpu.binding import (
    COPY_DEFAULT,
    COPY_KINDS,
    NOT_READY,
    PEER_ALREADY_ENABLED,
    PEER_NOT_ENABLED,
    Call,
    Function,
    GpuError,
    Queue,
)
from coherence.gpu.blas import Blas
from coherence.gpu.host import Scalar
from coherence.gpu.rccl import Rccl

KERNELS = ("gate", "flag", "fill", "copy", "check")
RUNNING_KERNELS = ("publish", "consume", "add")
ADDERS = 4  # blocks of the add kernel, each of which adds to every word
BLOCKS = {"check": 1, "publish": 1, "consume": 1, "add": ADDERS}
THREADS = 256
ON_HOST = ("pinned", "noncoherent", "registered", "pageable")
NON_BLOCKING, NO_TIMING, INTERPROCESS, ATTACH_GLOBAL, PORTABLE_AND_MAPPED = 1, 2, 4, 1, 3
IPC_CLOSE = {"Mem": "IpcCloseMemHandle", "Event": "EventDestroy"}
FIRST_WITH_POOLS = 50300000  # HIP 5.3
KEEP_ALL_POOL_MEMORY = 1 << 62  # so that a late access to freed pool memory cannot fault
CAPTURE_THREAD_LOCAL = 1  # so that the calls of MPI's own threads do not spoil a capture
HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
CUDA_DRIVER_CALLS = ("Module", "Ipc", "Graph", "StreamBeginCapture", "StreamEndCapture")


@dataclass(frozen=True)
class Block:
    """One allocation. Kernels use `mapped`, which differs only for registered memory."""

    memory: str
    size: int
    device: int
    address: int
    mapped: int
    pages: mmap.mmap | None = field(default=None, compare=False)

    @property
    def on_host(self) -> bool:
        return self.memory in ON_HOST


class Binding(Protocol):
    """A back end: the runtime's C functions, under HIP's names without the prefix."""

    backend: str
    api: str  # whose ordering rules apply: "hip" or "cuda"
    no_extra: object  # how a launch says that it has no `extra` argument
    # The flags of each memory kind and each event release that the API has.
    memory_flags: dict[str, int]
    release_flags: dict[str, int]

    @property
    def simulated(self) -> bool: ...

    def function(self, name: str) -> Function: ...

    def copy_kind(self, number: int) -> object: ...

    def stream(self, handle: int) -> object:
        """The null stream (0) or the per-thread stream (2), in the form that is fastest to pass."""

    def has(self, attribute: str, device: int) -> bool:
        """IsLargeBar or PageableMemoryAccess."""

    def arch(self, device: int) -> str: ...

    def error_name(self, status: Any) -> str: ...

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]: ...

    def blas(self, runtime: "Runtime") -> Blas: ...

    def rccl(self, runtime: "Runtime") -> Rccl: ...


class Runtime:
    def __init__(self, binding: Binding) -> None:
        self.binding, self.api = binding, binding.api
        self.function = cache(binding.function)
        self.count: int = self.call("GetDeviceCount")
        if not self.count:
            raise GpuError(f"{self.api}GetDeviceCount found no GPU")
        self.version: int = self.call("RuntimeGetVersion")
        self.home = 0
        self.code = self.running_code = b""
        self._kernels: dict[tuple[int, str], Any] = {}
        self._pools_set: set[int] = set()

    # Calls

    def check(self, name: str, result: tuple[Any, ...]) -> Any:
        if isinstance(result[0], GpuError):
            raise result[0]
        if result[0]:
            self.clear_error()
            raise GpuError(f"{name} failed: {self.binding.error_name(result[0])}")
        return result[1] if len(result) > 1 else None

    def clear_error(self) -> None:
        self.function("GetLastError")()

    def call(self, name: str, *arguments: object, device: int = 0) -> Any:
        prefix = "cu" if self.api == "cuda" and name.startswith(CUDA_DRIVER_CALLS) else self.api
        return self.check(prefix + name, self.bind(name, *arguments, device=device)())

    def bind(self, name: str, *arguments: object, device: int = 0) -> Call:
        return self.on(device, partial(self.function(name), *arguments))

    def on(self, device: int, call: Call) -> Call:
        if not device:
            return call

        def elsewhere() -> Any:
            with self._current(device):
                return call()

        return elsewhere

    @contextmanager
    def _current(self, device: int) -> Iterator[None]:
        self.call("SetDevice", self.index(device))
        try:
            yield
        finally:
            self.call("SetDevice", self.home)

    @contextmanager
    def releasing_gil(self) -> Iterator[None]:
        """Calls that are made or bound in here release the GIL, so that host functions can run.

        A binding whose functions may hold the GIL has slower ones for this, in `without_gil`.
        """
        usual = self.function
        self.function = cache(getattr(self.binding, "without_gil", usual))
        try:
            yield
        finally:
            self.function = usual

    # Devices

    def choose(self, local_rank: int) -> None:
        """Selects the rank's own GPU, whether it sees one or all. Each new thread must call it."""
        self.home = local_rank % self.count
        self.call("SetDevice", self.home)

    def index(self, device: int) -> int:
        return (self.home + device) % self.count

    def identity(self) -> tuple[str, str, str]:
        """The name, architecture and PCI address of the rank's own GPU."""
        name, pci = (self.call(what, self.home) for what in ("DeviceGetName", "DeviceGetPCIBusId"))
        return name, self.binding.arch(self.home), pci

    def connect(self, device: int, peer: int) -> None:
        """Lets kernels on `device` reach the memory of `peer`."""
        if not self.call("DeviceCanAccessPeer", self.index(device), self.index(peer)):
            raise GpuError(f"GPU {device} has no peer access to GPU {peer}")
        result = self.bind("DeviceEnablePeerAccess", self.index(peer), 0, device=device)()
        if int(result[0]) == PEER_ALREADY_ENABLED:
            self.clear_error()
        else:
            self.check("enabling peer access", result)

    def disconnect(self, device: int, peer: int) -> bool:
        """Turns that access off, and returns whether it was on."""
        if not self.call("DeviceCanAccessPeer", self.index(device), self.index(peer)):
            return False
        result = self.bind("DeviceDisablePeerAccess", self.index(peer), device=device)()
        if int(result[0]) == PEER_NOT_ENABLED:
            self.clear_error()
            return False
        self.check("disabling peer access", result)
        return True

    # Memory

    def alloc(
        self,
        memory: str,
        size: int,
        device: int = 0,
        queue: Queue | None = None,
        pages: mmap.mmap | None = None,
    ) -> Block:
        """Pool memory may come from a `queue`; pageable and registered memory from old `pages`."""
        call = partial(self.call, device=device)
        flags = self.binding.memory_flags.get(memory)
        if memory in ("pageable", "registered"):
            pages = pages or mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
            mapped = address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
            if memory == "registered":
                call("HostRegister", address, size, PORTABLE_AND_MAPPED)
                mapped = int(call("HostGetDevicePointer", address, 0))
            return Block(memory, size, device, address, mapped, pages)
        if memory == "device":
            pointer = call("Malloc", size)
        elif memory == "managed":
            pointer = call("MallocManaged", size, ATTACH_GLOBAL)
        elif memory == "pool":
            if self.api == "hip" and not self.binding.simulated and self.version < FIRST_WITH_POOLS:
                raise GpuError("hipMallocAsync crashes on the null stream before HIP 5.3")
            if queue is None and self.index(device) not in self._pools_set:
                self.keep_pool(device, True)
            pointer = call("MallocAsync", size, (queue or self.queue("null", device)).handle)
        elif flags is None:
            raise GpuError(f"{self.api.upper()} has no {memory} memory")
        else:
            pointer = call("HostMalloc" if memory in ON_HOST else "ExtMallocWithFlags", size, flags)
        return Block(memory, size, device, int(pointer), int(pointer))

    def keep_pool(self, device: int, keep: bool) -> None:
        """Whether the pool keeps freed memory, or releases it at a synchronization as usual."""
        self.call("KeepPool", self.index(device), KEEP_ALL_POOL_MEMORY if keep else 0)
        self._pools_set.add(self.index(device))

    def free(self, block: Block, queue: Queue | None = None) -> Call:
        if queue:
            return self.bind("FreeAsync", block.address, queue.handle, device=queue.device)
        if block.memory == "pageable":
            return lambda: None  # the pages are unmapped with the last reference to the block
        names = {"pinned": "HostFree", "noncoherent": "HostFree", "registered": "HostUnregister"}
        return self.bind(names.get(block.memory, "Free"), block.address, device=block.device)

    def release(self, block: Block) -> None:
        self.check(f"freeing {block.memory} memory", self.free(block)() or (0,))

    def host_can_access(self, block: Block) -> bool:
        exposed = block.memory in (*ON_HOST, "managed") or self.binding.has("IsLargeBar", self.home)
        return exposed and host.readable(block.address)

    def memset(
        self, address: int, byte: Scalar | int, size: int, queue: Queue, waits: bool
    ) -> Call:
        if waits:
            return self.bind("Memset", address, byte, size, device=queue.device)
        return self.bind("MemsetAsync", address, byte, size, queue.handle, device=queue.device)

    def direction(self, dst: str, src: str) -> Any:
        """The kind of a copy between these kinds of memory."""
        if "managed" in (dst, src):
            return self.binding.copy_kind(COPY_DEFAULT)
        return self.binding.copy_kind(COPY_KINDS[src in ON_HOST, dst in ON_HOST])

    # Streams and events

    def queue(self, kind: str, device: int = 0) -> Queue:
        if kind in ("null", "per_thread"):
            return Queue(self.binding.stream(0 if kind == "null" else 2), device)
        flags = NON_BLOCKING if kind == "nonblocking" else 0
        return Queue(self.call("StreamCreateWithFlags", flags, device=device), device)

    def event(self, release: str = "default", ipc: bool = False, device: int = 0) -> Any:
        if release not in self.binding.release_flags:
            raise GpuError(f"{self.api.upper()} events have no release flags")
        flags = NO_TIMING | self.binding.release_flags[release]
        if ipc:
            flags |= INTERPROCESS
        return self.call("EventCreateWithFlags", flags, device=device)

    def idle(self, queue: Queue) -> bool:
        result = self.bind("StreamQuery", queue.handle, device=queue.device)()
        if int(result[0]) == NOT_READY:
            return False
        self.check(f"{self.api}StreamQuery", result)
        return True

    def poll(self, name: str, handle: Any, device: int) -> Call:
        query = self.bind(name, handle)

        def until_ready() -> Any:
            while (result := query())[0] == NOT_READY:
                pass
            return result

        return self.on(device, until_ready)

    def host_function(self, queue: Queue, work: Callable[[], object]) -> Call:
        """Keep the call for as long as the function may run, in a graph too."""
        callback = HostFunction(lambda _: work())
        address = ctypes.cast(callback, ctypes.c_void_p).value
        call = partial(self.function("LaunchHostFunc"), queue.handle, address, 0)
        vars(call)["alive"] = callback
        return self.on(queue.device, call)

    # Graphs

    def instantiate(self, queue: Queue, record: Callable[[], None]) -> Any:
        """An executable graph of what `record` puts on the queue."""
        call = partial(self.call, device=queue.device)
        call("StreamBeginCapture", queue.handle, CAPTURE_THREAD_LOCAL)
        try:
            record()
        except BaseException:
            with suppress(GpuError):  # the first failure is the one to report
                call("GraphDestroy", call("StreamEndCapture", queue.handle))
            raise
        graph = call("StreamEndCapture", queue.handle)
        try:
            return call("GraphInstantiateWithFlags", graph, 0)
        finally:
            call("GraphDestroy", graph)

    # Kernels

    def kernel(self, name: str, queue: Queue, size: int, *arguments: Scalar | int) -> Call:
        """Launches one of the kit's kernels, with threads enough for `size` bytes."""
        if (queue.device, name) not in self._kernels:
            self._load(queue.device, running=name in RUNNING_KERNELS)
        if name == "add":
            size = 4 * THREADS * ADDERS  # the sum depends on the number of blocks
        function = self._kernels[queue.device, name]
        return self.launch(function, queue, size, *arguments, blocks=BLOCKS.get(name, 256))

    def _load(self, device: int, running: bool) -> None:
        call = partial(self.call, device=device)
        module = call("ModuleLoadData", self.running_code if running else self.code)
        for name in RUNNING_KERNELS if running else KERNELS:
            self._kernels[device, name] = call("ModuleGetFunction", module, name.encode())

    def launch(
        self, function: Any, queue: Queue, size: int, *arguments: Scalar | int, blocks: int = 256
    ) -> Call:
        # Little-endian: a 64-bit slot serves a 32-bit parameter too.
        slots = [np.array(a, np.uint64) if isinstance(a, int) else a for a in arguments]
        pointers = (ctypes.c_void_p * len(slots))(*(slot.ctypes.data for slot in slots))
        words = -(-size // 4)
        threads = min(words, 1024 if blocks == 1 else THREADS)
        grid, block = (min(-(-words // threads), blocks), 1, 1), (threads, 1, 1)
        shared_bytes = 0
        call = partial(
            self.function("ModuleLaunchKernel"),
            function,
            *grid,
            *block,
            shared_bytes,
            queue.handle,
            ctypes.addressof(pointers),
            self.binding.no_extra,
        )
        vars(call)["alive"] = slots, pointers
        return self.on(queue.device, call)
