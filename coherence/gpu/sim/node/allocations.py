"""The calls that allocate and free memory."""

from coherence.gpu.binding import HIP_MEMORY
from coherence.gpu.sim.memory import Allocation
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.pool import FreeBlock
from coherence.gpu.sim.schedule import Stream, Work
from coherence.gpu.sim.status import INVALID_VALUE, Failure


class Allocations(State):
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
        self.memory.register(Allocation("registered", self.device, address, size))

    def HostGetDevicePointer(self, address: int, flags: int) -> int:
        return self._allocation(address, "registered").address

    def HostUnregister(self, address: int) -> None:
        allocation = self._allocation(address, "registered")
        if "waits-as-real-hip" in self.quirks:
            self._free(allocation)
        else:
            self.memory.free(allocation)

    def KeepPool(self, device: int, size: int) -> None:
        self.pool.thresholds[device] = size

    def MallocAsync(self, size: int, handle: int) -> int:
        stream = self.uncaptured(handle)
        if free_block := self.pool.take(size, stream.device):
            self._reuse(free_block, stream)
            return free_block.allocation.address
        self.schedule.submit(Work("marker", stream))
        return self.memory.alloc("pool", size, stream.device).address

    def _reuse(self, free_block: FreeBlock, stream: Stream) -> None:
        self.schedule.submit(
            Work("marker", stream, after=[free_block.free] if free_block.free else [])
        )

    def FreeAsync(self, address: int, handle: int) -> None:
        allocation, stream = self._allocation(address, "pool"), self.uncaptured(handle)
        self.pool.free_blocks.append(
            FreeBlock(allocation, self.schedule.submit(Work("marker", stream)))
        )

    def Free(self, address: int) -> None:
        self._free(self._allocation(address, "device", "fine", "uncached", "managed", "pool"))

    def HostFree(self, address: int) -> None:
        self._free(self._allocation(address, "pinned", "noncoherent"))

    def _free(self, allocation: Allocation) -> None:
        if self._free_waits(allocation):
            self._finish(allocation.device, self._on_device(allocation.device))
        if allocation.kind == "pool":
            self.pool.free_blocks.append(FreeBlock(allocation, None))
        else:
            self.memory.free(allocation)

    def _free_waits(self, allocation: Allocation) -> bool:
        return allocation.kind != "pool" or "pool-free-waits" in self.quirks
