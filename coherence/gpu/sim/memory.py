"""Simulated memory: the allocations, and the GPUs' caches of them."""

from bisect import bisect_right, insort
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from coherence.gpu.host import view
from coherence.gpu.sim.pages import Pages

COARSE = ("device", "pool", "noncoherent", "registered")
ON_HOST = ("pinned", "noncoherent", "registered", "pageable")
INTEGER, FLOAT, HARDWARE_FLOAT = range(3)  # the kinds of atomic addition
Bytes = NDArray[np.uint8]


@dataclass(eq=False)
class Allocation:
    kind: str
    device: int
    address: int
    size: int
    pages: Pages | None = None


class Area(NamedTuple):
    """`height` rows of `width` bytes, which start `pitch` bytes apart."""

    address: int
    width: int
    height: int = 1
    pitch: int = 0

    @property
    def size(self) -> int:
        return self.width * self.height

    @property
    def extent(self) -> int:
        return (self.height - 1) * self.pitch + self.width if self.size else 0

    def rows(self, whole: Bytes) -> Bytes:
        """A view of the rows, in `extent` bytes."""
        if self.height == 1:
            return whole
        return as_strided(whole, (self.height, self.width), (self.pitch, 1))

    def put(self, data: Bytes) -> None:
        self.rows(view(self.address, self.extent))[...] = data

    def overlaps(self, other: "Area") -> bool:
        return -other.extent < other.address - self.address < self.extent


class Memory:
    def __init__(self, quirks: frozenset[str]) -> None:
        self.quirks, self.caches = quirks, "caches" in quirks
        self.live: dict[int, Allocation] = {}
        self._starts: list[int] = []  # of the live ones, in order
        self.freed: deque[Allocation] = deque(maxlen=2)  # to reuse addresses, as real ones do
        self.dirty: dict[int, dict[Area, Bytes]] = defaultdict(dict)  # by device, oldest first

    # Allocations

    def alloc(self, kind: str, size: int, device: int) -> Allocation:
        like = (
            a for a in reversed(self.freed) if (a.kind, a.size, a.device) == (kind, size, device)
        )
        if allocation := next(like, None):
            self.freed.remove(allocation)
        else:
            pages = Pages(size, shared=kind == "device")
            allocation = Allocation(kind, device, pages.address, size, pages)
        self.register(allocation)
        return allocation

    def register(self, allocation: Allocation) -> None:
        if allocation.address not in self.live:
            insort(self._starts, allocation.address)
        self.live[allocation.address] = allocation

    def free(self, allocation: Allocation) -> None:
        for device in list(self.dirty):
            self.flush(device)
        del self.live[allocation.address]
        self._starts.remove(allocation.address)
        if allocation.pages:
            self.freed.append(allocation)

    def find(self, address: int) -> Allocation:
        if below := bisect_right(self._starts, address):
            allocation = self.live[self._starts[below - 1]]
            if address < allocation.address + allocation.size:
                return allocation
        return Allocation("pageable", device=0, address=address, size=0)

    def on_host(self, address: int) -> bool:
        return self.find(address).kind in ON_HOST

    def coarse(self, address: int) -> bool:
        return self.find(address).kind in COARSE

    # A GPU's loads and stores

    def load(self, device: int, area: Area) -> Bytes:
        """May be a view of the memory itself."""
        whole = view(area.address, area.extent)
        if cached := [each for each in self.dirty[device] if each.overlaps(area)]:
            start = min(each.address for each in (area, *cached))
            stop = max(each.address + each.extent for each in (area, *cached))
            merged = np.empty(stop - start, np.uint8)
            merged[area.address - start :][: area.extent] = whole
            for each in cached:
                place = merged[each.address - start :][: each.extent]
                each.rows(place)[...] = self.dirty[device][each]
            whole = merged[area.address - start :][: area.extent]
        return area.rows(whole)

    def store(self, device: int, area: Area, data: Bytes) -> None:
        """`data` is broadcast: one byte serves a memset of any size."""
        if self.caches and self.coarse(area.address):
            self.cache(device, area, data)
        else:
            area.put(data)

    def kernel_load(self, device: int, area: Area) -> Bytes:
        return self.load(device, area)

    def kernel_store(self, device: int, area: Area, data: Bytes) -> None:
        self.store(device, area, data)

    def cache(self, device: int, area: Area, data: Bytes) -> None:
        self.dirty[device].pop(area, None)
        self.dirty[device][area] = data.copy()

    def write_back(self, device: int, area: Area) -> None:
        if area in self.dirty[device]:
            area.put(self.dirty[device].pop(area))

    def flush(self, device: int) -> None:
        for area, data in self.dirty.pop(device, {}).items():
            area.put(data)

    # While a kernel runs

    def host_sees_kernel_stores(self, address: int, fenced: bool) -> bool:
        """Whether the CPU sees what a kernel has stored, before that kernel ends."""
        return not self.caches or (fenced and not self.coarse(address))

    def kernel_sees_host_stores(self, address: int, fenced: bool) -> bool:
        """Whether a kernel sees what the CPU has stored since that kernel last read it."""
        return not self.caches or (fenced and not self.coarse(address))

    def drops_atomics(self, address: int, kind: int) -> bool:
        dropping = "hardware-float-atomics-dropped" in self.quirks
        return dropping and kind == HARDWARE_FLOAT and not self.coarse(address)
