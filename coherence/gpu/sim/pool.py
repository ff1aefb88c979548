"""The free memory of the GPUs' stream-ordered pools."""

from dataclasses import dataclass

from coherence.gpu.sim.memory import Allocation
from coherence.gpu.sim.schedule import Work


@dataclass(eq=False)
class FreeBlock:
    allocation: Allocation
    free: Work | None  # the free, if it was queued in a stream
    released: bool = False


class Pool:
    def __init__(self) -> None:
        self.free_blocks: list[FreeBlock] = []
        self.thresholds: dict[int, int] = {}  # by device

    def take(self, size: int, device: int) -> FreeBlock | None:
        """A block whose pages were released is mapped again at its old address."""
        for free_block in reversed(self.free_blocks):
            if (free_block.allocation.size, free_block.allocation.device) == (size, device):
                self.free_blocks.remove(free_block)
                return free_block
        return None

    def trim(self, device: int) -> None:
        """Releases the pages of idle blocks, unless the release threshold is above 0."""
        if self.thresholds.get(device):
            return
        for free_block in self.free_blocks:
            idle = free_block.free is None or free_block.free.done
            if idle and free_block.allocation.device == device and not free_block.released:
                assert free_block.allocation.pages
                free_block.allocation.pages.release()
                free_block.released = True
