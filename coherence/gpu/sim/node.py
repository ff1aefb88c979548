"""A host-coherent node with several GPUs, behind HIP's C API. Each method is one of its calls."""

import ctypes
import os
import struct
import threading
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from coherence.gpu.binding import (
    COPY_DEFAULT,
    COPY_KINDS,
    HIP_MEMORY,
    HIP_RELEASES,
    NOT_READY,
    PEER_ALREADY_ENABLED,
)
from coherence.gpu.host import view
from coherence.gpu.sim import accidents, kernels
from coherence.gpu.sim.memory import Allocation, Memory, Pages
from coherence.gpu.sim.schedule import Schedule, Stream, Work

ERRORS = {
    1: "hipErrorInvalidValue",
    101: "hipErrorInvalidDevice",
    500: "hipErrorNotFound",
    700: "hipErrorIllegalAddress",
}
INVALID_VALUE, INVALID_DEVICE, NOT_FOUND, ILLEGAL_ADDRESS = ERRORS
ON_HOST = ("pinned", "noncoherent", "registered", "pageable")
STAGED = 1 << 20
IPC_HANDLE = struct.Struct("<qqq40x")  # process, file descriptor, size


class Failure(Exception):
    """Ends a call with a status."""

    def __init__(self, status: int) -> None:
        super().__init__(status)
        self.status = status


@dataclass(eq=False)
class Event:
    device: int
    flags: int
    record: Work | None = None
    shared: Pages | None = None  # two counters: records issued, and records done
    foreign: bool = False

    @property
    def counters(self) -> Any:
        assert self.shared
        return (ctypes.c_uint32 * 2).from_address(self.shared.address)

    @property
    def works(self) -> list[Work]:
        return [self.record] if self.record else []


class Node:
    """Outputs are returned; `Sim` puts the status in front of them."""

    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        self.quirks = quirks
        self.schedule, self.memory = Schedule(quirks), Memory(quirks)
        self.thread = threading.local()
        self.handles: dict[int, Any] = {}  # streams, events, modules and functions
        self.numbers = count(16)
        self.implicit: dict[tuple[int, int], Stream] = {}
        self.pool: list[tuple[Allocation, Work | None]] = []
        self.peers: set[tuple[int, int]] = set()
        self.images: dict[int, bytes] = {}
        self.home: int | None = None
        self.last_copy: object = None
        self.waits = 0
        self.faulted = False
        self.last_rank = last_rank
        self.accident, self.accident_size = accidents.planned()

    @property
    def device(self) -> int:
        return getattr(self.thread, "device", 0)

    def _keep(self, thing: object) -> int:
        handle = next(self.numbers)
        self.handles[handle] = thing
        return handle

    def _get(self, handle: int) -> Any:
        if handle not in self.handles:
            raise Failure(INVALID_VALUE)
        return self.handles[handle]

    def _drop(self, handle: int) -> None:
        self._get(handle)
        del self.handles[handle]

    def stream(self, handle: int) -> Stream:
        if handle in (0, 2):
            implicit = Stream("per_thread" if handle else "null", self.device, handle // 2)
            return self.implicit.setdefault((handle, self.device), implicit)
        stream: Stream = self._get(handle)
        return stream

    # Devices

    def GetDeviceCount(self) -> int:
        return 1 if "one-gpu" in self.quirks else 8

    def RuntimeGetVersion(self) -> int:
        return 0

    def SetDevice(self, device: int) -> None:
        if not 0 <= device < self.GetDeviceCount():
            raise Failure(INVALID_DEVICE)
        self.thread.device = device
        self.home = device if self.home is None else self.home

    def DeviceGetName(self, device: int) -> str:
        return "simulated GPU"

    def DeviceGetPCIBusId(self, device: int) -> str:
        return f"sim:{os.getpid()}:{device}"  # no two processes share a simulated GPU

    def DeviceCanAccessPeer(self, device: int, peer: int) -> int:
        return int(device != peer)

    def DeviceEnablePeerAccess(self, peer: int, flags: int) -> None:
        if (self.device, peer) in self.peers:
            raise Failure(PEER_ALREADY_ENABLED)
        self.peers.add((self.device, peer))

    # Memory

    def _alloc(self, kind: str, size: int) -> int:
        return self.memory.alloc(kind, size, self.device).address

    def _flagged(self, kinds: tuple[str, str], size: int, flags: int) -> int:
        for kind in kinds:
            if HIP_MEMORY[kind] == flags:
                return self._alloc(kind, size)
        raise Failure(INVALID_VALUE)

    def _allocation(self, address: int, *kinds: str) -> Allocation:
        allocation = self.memory.live.get(address)
        if allocation is None or allocation.kind not in kinds:
            raise Failure(INVALID_VALUE)
        return allocation

    def Malloc(self, size: int) -> int:
        return self._alloc("device", size)

    def MallocManaged(self, size: int, flags: int) -> int:
        return self._alloc("managed", size)

    def ExtMallocWithFlags(self, size: int, flags: int) -> int:
        return self._flagged(("fine", "uncached"), size, flags)

    def HostMalloc(self, size: int, flags: int) -> int:
        return self._flagged(("pinned", "noncoherent"), size, flags)

    def HostRegister(self, address: int, size: int, flags: int) -> None:
        self.memory.live[address] = Allocation("registered", self.device, address, size)

    def HostGetDevicePointer(self, address: int, flags: int) -> int:
        return self._allocation(address, "registered").address

    def HostUnregister(self, address: int) -> None:
        allocation = self._allocation(address, "registered")
        if "waits-as-real-hip" in self.quirks:
            self._free(allocation)
        else:
            self.memory.free(allocation)

    def KeepPool(self, device: int, size: int) -> None:
        """The simulated pool never shrinks."""

    def MallocAsync(self, size: int, handle: int) -> int:
        stream = self.stream(handle)
        for allocation, free in reversed(self.pool):
            if (allocation.size, allocation.device) == (size, stream.device):
                self.pool.remove((allocation, free))
                if free and "pool-reuses-too-soon" not in self.quirks:
                    self.schedule.submit(Work("marker", stream, after=[free]))
                break
        else:
            allocation = self.memory.alloc("pool", size, stream.device)
        self.schedule.submit(Work("marker", stream))
        return allocation.address

    def FreeAsync(self, address: int, handle: int) -> None:
        allocation = self._allocation(address, "pool")
        self.pool.append((allocation, self.schedule.submit(Work("marker", self.stream(handle)))))

    def Free(self, address: int) -> None:
        self._free(self._allocation(address, "device", "fine", "uncached", "managed", "pool"))

    def HostFree(self, address: int) -> None:
        self._free(self._allocation(address, "pinned", "noncoherent"))

    def _free(self, allocation: Allocation) -> None:
        pooled, device = allocation.kind == "pool", allocation.device
        if "pool-free-waits" in self.quirks if pooled else "free-returns-early" not in self.quirks:
            self._finish(device, self.schedule.of(lambda stream: stream.device == device))
        if pooled:
            self.pool.append((allocation, None))
        else:
            self.memory.free(allocation)

    # Memsets and copies

    def _finish(self, device: int, works: list[Work]) -> None:
        self.schedule.wait(works)
        self.memory.flush(device)

    def _memset(self, address: int, value: Any, size: int, stream: Stream, plain: bool) -> None:
        if size == self.accident_size and self.last_rank:
            accidents.strike(self.accident)
            self.faulted = self.accident == "fault"
            raise Failure(ILLEGAL_ADDRESS if self.faulted else INVALID_VALUE)
        target = self.memory.find(address)
        start = target.address if "memset-ignores-offset" in self.quirks else address
        data = np.full(size, int(value) & 0xFF, np.uint8)
        store = partial(self.memory.store, stream.device, start, data)
        work = self.schedule.submit(Work("memset", stream, store, size))
        self.last_copy = None
        waits = plain and "blocking-memset" in self.quirks
        if "memset-waits-unless-at-base" in self.quirks:
            at_base = address == target.address and target.kind != "managed"
            waits |= target.kind in ON_HOST or (plain and not at_base)
        if "waits-as-real-hip" in self.quirks:
            waits |= plain and target.kind in ("fine", "uncached")
        if waits:
            self._finish(stream.device, [work])

    def Memset(self, address: int, value: Any, size: int) -> None:
        self._memset(address, value, size, self.stream(0), plain=True)

    def MemsetAsync(self, address: int, value: Any, size: int, handle: int) -> None:
        self._memset(address, value, size, self.stream(handle), plain=False)

    def _copy(self, kind: str, dst: int, src: int, size: int, stream: Stream) -> Work:
        def run() -> None:
            self.memory.store(stream.device, dst, self.memory.load(stream.device, src, size))

        repeated, self.last_copy = self.last_copy == (dst, src), (dst, src)
        if repeated and "repeated-copy-dropped" in self.quirks:
            to_host, from_host = self._sides(dst, src)
            if from_host and not to_host:
                return self.schedule.submit(Work(kind, stream))
        return self.schedule.submit(Work(kind, stream, run, size))

    def _sides(self, dst: int, src: int) -> tuple[bool, bool]:
        return self.memory.find(dst).kind in ON_HOST, self.memory.find(src).kind in ON_HOST

    def _check_direction(self, dst: int, src: int, direction: int) -> tuple[bool, bool]:
        to_host, from_host = self._sides(dst, src)
        if direction not in (COPY_DEFAULT, COPY_KINDS[from_host, to_host]):
            raise Failure(INVALID_VALUE)
        return to_host, from_host

    def Memcpy(self, dst: int, src: int, size: int, direction: int) -> None:
        to_host, from_host = self._check_direction(dst, src, direction)
        work = self._copy("copy", dst, src, size, self.stream(0))
        if to_host or from_host:
            waits = f"copy-{'to' if to_host else 'from'}-host-returns-early" not in self.quirks
        else:
            waits = "blocking-device-copy" in self.quirks
        pageable = "pageable" in (self.memory.find(dst).kind, self.memory.find(src).kind)
        if waits or pageable:
            self._finish(self.device, [work])

    def MemcpyAsync(self, dst: int, src: int, size: int, direction: int, handle: int) -> None:
        to_host, from_host = self._check_direction(dst, src, direction)
        stream = self.stream(handle)
        upload = not to_host and self.memory.find(src).kind == "pageable"
        if upload and size <= STAGED and "small-upload-returns-early" in self.quirks:
            store = partial(self.memory.store, stream.device, dst, view(src, size).copy())
            self.schedule.submit(Work("copy", stream, store, size))
            return
        work = self._copy("copy", dst, src, size, stream)
        by_the_cpu = to_host and from_host and "waits-as-real-hip" in self.quirks
        if by_the_cpu or "pageable" in (self.memory.find(dst).kind, self.memory.find(src).kind):
            self._finish(work.stream.device, [work])

    def MemcpyPeer(self, dst: int, dst_device: int, src: int, src_device: int, size: int) -> None:
        self.MemcpyPeerAsync(dst, dst_device, src, src_device, size, 0)

    def MemcpyPeerAsync(
        self, dst: int, dst_device: int, src: int, src_device: int, size: int, handle: int
    ) -> None:
        if (self.memory.find(dst).device, self.memory.find(src).device) != (dst_device, src_device):
            raise Failure(INVALID_VALUE)
        self._copy("peer", dst, src, size, self.stream(handle))

    # Streams

    def StreamCreateWithFlags(self, flags: int) -> int:
        made = sum(isinstance(thing, Stream) for thing in self.handles.values())
        return self._keep(Stream("nonblocking" if flags else "blocking", self.device, made % 2))

    def StreamDestroy(self, handle: int) -> None:
        self._drop(handle)

    def _deaf(self, device: int) -> bool:
        second = self.home is not None and device == (self.home + 1) % self.GetDeviceCount()
        return second and "sync-early-on-one-device" in self.quirks

    def StreamSynchronize(self, handle: int) -> None:
        stream = self.stream(handle)
        if stream.kind == "null" and "null-sync-waits-for-all" in self.quirks:
            return self.DeviceSynchronize()
        works = self.schedule.of(lambda other: other is stream)
        self.waits += bool(works)
        early = {
            "stream-sync-returns-early": True,
            "null-sync-returns-early": stream.kind == "null",
            "per-thread-sync-returns-early": stream.kind == "per_thread",
            "sync-early-on-one-rank": self.last_rank,
            "sync-early-in-one-size-range": any(4096 <= work.size <= 8192 for work in works),
            "sync-early-one-in-fifty": self.waits % 50 == 0,
        }
        if not self._deaf(stream.device) and not any(early.get(quirk) for quirk in self.quirks):
            self.schedule.wait(works)
        if not self.quirks & {"stream-sync-skips-flush", "tail-stays-invisible"}:
            self.memory.flush(stream.device)
        return None

    def StreamQuery(self, handle: int) -> None:
        stream = self.stream(handle)
        idle = self.schedule.query(self.schedule.of(lambda other: other is stream))
        if not idle and "stream-query-lies" not in self.quirks:
            raise Failure(NOT_READY)

    def DeviceSynchronize(self) -> None:
        works = self.schedule.of(lambda stream: stream.device == self.device)
        if "device-sync-skips-nonblocking" in self.quirks:
            works = [work for work in works if work.stream.kind != "nonblocking"]
        early = self._deaf(self.device) or "device-sync-returns-early" in self.quirks
        self._finish(self.device, [] if early else works)

    # Events

    def EventCreateWithFlags(self, flags: int) -> int:
        shared = Pages(8, shared=True) if flags & 4 else None
        return self._keep(Event(self.device, flags, shared=shared))

    def EventDestroy(self, handle: int) -> None:
        self._drop(handle)

    def EventRecord(self, handle: int, stream_handle: int) -> None:
        event, stream = self._get(handle), self.stream(stream_handle)
        if event.device != stream.device:
            raise Failure(INVALID_VALUE)
        # Each of these two faults takes the flush from one call, and leaves the others theirs.
        released = event.flags & HIP_RELEASES["system"] and not self.quirks & {
            "system-event-skips-flush",
            "tail-stays-invisible",
        }

        def run() -> None:
            if released:
                self.memory.flush(stream.device)
            if event.shared:
                event.counters[1] += 1

        if event.shared:
            event.counters[0] += 1
        ordered = "event-fires-early" not in self.quirks
        event.record = self.schedule.submit(Work("marker", stream, run), ordered)

    def EventSynchronize(self, handle: int) -> None:
        event = self._get(handle)
        if not self._deaf(event.device) and "event-sync-returns-early" not in self.quirks:
            self.schedule.wait(event.works)

    def EventQuery(self, handle: int) -> None:
        done = self.schedule.query(self._get(handle).works)
        if not done and "event-query-lies" not in self.quirks:
            raise Failure(NOT_READY)

    def StreamWaitEvent(self, stream_handle: int, handle: int, flags: int) -> None:
        event, stream = self._get(handle), self.stream(stream_handle)
        ignored = {
            "stream-wait-ignored": True,
            "cross-device-wait-ignored": event.device != stream.device,
            "ipc-event-ignored": event.foreign,
        }
        work = Work("marker", stream)
        if not any(ignored.get(quirk) for quirk in self.quirks):
            work.after = event.works
            if event.foreign:
                issued = event.counters[0]
                work.ready = lambda: event.counters[1] >= issued
        self.schedule.submit(work)

    # Other processes

    def IpcGetMemHandle(self, address: int) -> bytes:
        allocation = self._allocation(address, "device")
        assert allocation.pages
        return IPC_HANDLE.pack(os.getpid(), allocation.pages.fd, allocation.size)

    def IpcGetEventHandle(self, handle: int) -> bytes:
        if not (shared := self._get(handle).shared):
            raise Failure(INVALID_VALUE)
        return IPC_HANDLE.pack(os.getpid(), shared.fd, 8)

    def _map(self, handle: bytes) -> Pages:
        process, descriptor, size = IPC_HANDLE.unpack(handle)
        try:
            return Pages(size, of=(process, descriptor))
        except OSError:
            raise Failure(INVALID_VALUE) from None

    def IpcOpenMemHandle(self, handle: bytes) -> int:
        pages = self._map(handle)
        self.handles[pages.address] = pages
        return pages.address

    def IpcCloseMemHandle(self, address: int) -> None:
        self._drop(address)

    def IpcOpenEventHandle(self, handle: bytes) -> int:
        return self._keep(Event(self.device, 0, shared=self._map(handle), foreign=True))

    # Modules and kernels

    def ModuleLoadData(self, image: int | bytes) -> int:
        if isinstance(image, int):
            address, image = image, kernels.read_image(image)
            if "stale-module" in self.quirks and b"image_" in image:
                image = self.images.setdefault(address, image)
        return self._keep((self.device, image, {}))

    def ModuleUnload(self, module: int) -> None:
        for function in self._get(module)[2].values():
            self._drop(function)
        self._drop(module)

    def ModuleGetFunction(self, module: int, name: bytes) -> int:
        device, image, functions = self._get(module)
        if (kernel := kernels.kernel_in(image, name.decode())) is None:
            raise Failure(NOT_FOUND)
        if name not in functions:
            functions[name] = self._keep((device, kernel))
        return int(functions[name])

    def ModuleLaunchKernel(self, function: int, *launch: Any) -> None:
        *_, handle, parameters, _ = launch
        (device, kernel), stream = self._get(function), self.stream(handle)
        if not device == stream.device == self.device:
            raise Failure(INVALID_VALUE)
        self.last_copy = None
        self.schedule.submit(kernels.launch(kernel, parameters, stream, self.memory))
