"""Simulated memory: real pages that the CPU and MPI can reach, and the GPUs' caches before them."""

import ctypes
import mmap
import os
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coherence.gpu.host import view

COARSE = ("device", "pool", "noncoherent", "registered")
CACHING = {"caches", "stream-sync-skips-flush", "system-event-skips-flush"}
Bytes = NDArray[np.uint8]


class Pages:
    """Backed by a file descriptor where another process may want to map them."""

    def __init__(self, size: int, shared: bool = False, of: tuple[int, int] | None = None) -> None:
        self.fd = -1
        if of:
            self.fd = os.open(f"/proc/{of[0]}/fd/{of[1]}", os.O_RDWR)
        elif shared:
            self.fd = os.memfd_create("coherence-sim")
            os.ftruncate(self.fd, size)
        self.map = mmap.mmap(self.fd, size)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.map))
        if self.fd >= 0:
            weakref.finalize(self, os.close, self.fd)


@dataclass(eq=False)
class Allocation:
    kind: str
    device: int
    address: int
    size: int
    pages: Pages | None = None


class Memory:
    def __init__(self, quirks: frozenset[str]) -> None:
        self.quirks = quirks
        self.live: dict[int, Allocation] = {}
        self.freed: deque[Allocation] = deque(maxlen=2)  # as a real allocator, it reuses addresses
        self.dirty: dict[int, list[tuple[int, Bytes]]] = defaultdict(list)
        self.stale: dict[tuple[int, int], Bytes] = {}

    def alloc(self, kind: str, size: int, device: int) -> Allocation:
        like = (
            a for a in reversed(self.freed) if (a.kind, a.size, a.device) == (kind, size, device)
        )
        if allocation := next(like, None):
            self.freed.remove(allocation)
        else:
            pages = Pages(size, shared=kind == "device")
            allocation = Allocation(kind, device, pages.address, size, pages)
        self.live[allocation.address] = allocation
        return allocation

    def free(self, allocation: Allocation) -> None:
        self.flush_all()
        self.stale.clear()
        del self.live[allocation.address]
        if allocation.pages:
            self.freed.append(allocation)

    def find(self, address: int) -> Allocation:
        inside = (a for a in self.live.values() if 0 <= address - a.address < a.size)
        found = self.live.get(address) or next(inside, None)
        return found or Allocation("pageable", device=0, address=address, size=0)

    def load(self, device: int, address: int, size: int) -> Bytes:
        data = view(address, size)
        if dirty := self.dirty[device]:
            data = data.copy()
            for start, cached in dirty:
                low, high = max(start, address), min(start + len(cached), address + size)
                if low < high:
                    data[low - address : high - address] = cached[low - start : high - start]
        return data

    def kernel_load(self, device: int, address: int, size: int) -> Bytes:
        data = self.load(device, address, size)
        if "stale-host-write" in self.quirks and self.find(address).kind == "pinned":
            return self.stale.setdefault((address, size), data.copy())
        return data

    def store(self, device: int, address: int, data: Bytes) -> None:
        if self.quirks & CACHING and self.find(address).kind in COARSE:
            self.dirty[device].append((address, data.copy()))
            return
        if "tail-stays-invisible" in self.quirks:
            self.flush(device)  # or an old tail would land on top of this write
        view(address, len(data))[:] = data

    def kernel_store(self, device: int, address: int, data: Bytes) -> None:
        if "tail-stays-invisible" in self.quirks:
            self.store(device, address, data[:-4])
            self.dirty[device].append((address + len(data[:-4]), data[-4:].copy()))
        else:
            self.store(device, address, data)

    def flush(self, device: int) -> None:
        for address, data in self.dirty.pop(device, ()):
            view(address, len(data))[:] = data

    def flush_all(self) -> None:
        for device in list(self.dirty):
            self.flush(device)
