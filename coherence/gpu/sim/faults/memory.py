"""Faults in what caches hold, and in what a kernel's accesses do."""

from mmap import PAGESIZE

from coherence.gpu.sim.memory import FLOAT, INTEGER, Allocation, Area, Bytes, Memory

LOST_ATOMICS = {INTEGER: "integer-atomics-lost", FLOAT: "float-atomics-lost"}


class FaultyMemory(Memory):
    def __init__(self, quirks: frozenset[str]) -> None:
        super().__init__(quirks)
        self.caches |= bool(quirks & {"stream-sync-skips-flush", "system-event-skips-flush"})
        self.stale: dict[Area, Bytes] = {}
        self.remapped: set[Allocation] = set()  # and no kernel has written to them since

    def free(self, allocation: Allocation) -> None:
        self.stale.clear()
        super().free(allocation)

    def kernel_load(self, device: int, area: Area) -> Bytes:
        data = super().kernel_load(device, area)
        if "stale-host-write" in self.quirks and self.find(area.address).kind == "pinned":
            return self.stale.setdefault(area, data.copy())
        return data

    def store(self, device: int, area: Area, data: Bytes) -> None:
        cached = self.caches and self.coarse(area.address)
        if "tail-stays-invisible" in self.quirks and not cached:
            self.flush(device)  # or an old tail would land on top of this write
        super().store(device, area, data)

    def kernel_store(self, device: int, area: Area, data: Bytes) -> None:
        if self.remapped and (allocation := self.find(area.address)) in self.remapped:
            self.remapped.remove(allocation)
            data = data[PAGESIZE:]
            area = Area(area.address + area.width - len(data), len(data))
        if "tail-stays-invisible" in self.quirks:
            head, tail = data[:-4], data[-4:]
            self.store(device, Area(area.address, len(head)), head)
            self.cache(device, Area(area.address + len(head), len(tail)), tail)
        else:
            super().kernel_store(device, area, data)

    def host_sees_kernel_stores(self, address: int, fenced: bool) -> bool:
        return "fence-keeps-writes" not in self.quirks and super().host_sees_kernel_stores(
            address, fenced
        )

    def kernel_sees_host_stores(self, address: int, fenced: bool) -> bool:
        return "fence-keeps-reads" not in self.quirks and super().kernel_sees_host_stores(
            address, fenced
        )

    def drops_atomics(self, address: int, kind: int) -> bool:
        lost = LOST_ATOMICS.get(kind) in self.quirks and not self.coarse(address)
        return lost or super().drops_atomics(address, kind)
