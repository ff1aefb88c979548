"""Allocations that outlive a test. Each is still a raw allocation of its own.

Keeping them saves time, and spares MPI a freed address that it still has a mapping for: a hazard
of its own, which can take a node down.
"""

from contextlib import ExitStack

from coherence.gpu import Block, Runtime

MAX_BLOCKS = 400
MAX_HOST_BYTES, MAX_DEVICE_BYTES = 48 << 20, 1 << 30


class AllocationCache:
    def __init__(self, gpu: Runtime) -> None:
        self.gpu = gpu
        self.spare: dict[Block, bool] = {}  # whether MPI has seen it; the longest unused first

    def take(
        self, owner: ExitStack, memory: str, size: int, device: int = 0, for_mpi: bool = False
    ) -> Block:
        """MPI's buffers are kept apart: UCX makes a memset wait on any that it has seen."""
        wanted = memory, size, device, for_mpi
        fitting = (
            b for b, seen in self.spare.items() if (b.memory, b.size, b.device, seen) == wanted
        )
        if block := next(fitting, None):
            del self.spare[block]
        else:
            block = self.gpu.alloc(memory, size, device)
        owner.callback(self._put_back, block, for_mpi)
        return block

    def drop(self, memory: str) -> None:
        for block in [each for each in self.spare if each.memory == memory]:
            del self.spare[block]
            self.gpu.release(block)

    def _put_back(self, block: Block, for_mpi: bool) -> None:
        self.spare[block] = for_mpi
        kin = [each for each in self.spare if each.on_host == block.on_host]
        limit = MAX_HOST_BYTES if block.on_host or self.gpu.binding.simulated else MAX_DEVICE_BYTES
        while len(kin) > MAX_BLOCKS or sum(each.size for each in kin) > limit:
            del self.spare[kin[0]]
            self.gpu.release(kin.pop(0))
