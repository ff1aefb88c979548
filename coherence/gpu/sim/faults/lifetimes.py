"""Faults in freeing memory and modules, and in reusing them."""

from dataclasses import replace

from coherence.gpu.sim import kernels
from coherence.gpu.sim.faults.memory import FaultyMemory
from coherence.gpu.sim.memory import Allocation
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.pool import FreeBlock
from coherence.gpu.sim.schedule import Stream


class LifetimeFaults(Node):
    memory: FaultyMemory

    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        super().__init__(quirks, last_rank)
        self.images: dict[int, bytes] = {}

    def _free_waits(self, allocation: Allocation) -> bool:
        early = allocation.kind != "pool" and "free-returns-early" in self.quirks
        return not early and super()._free_waits(allocation)

    def _reuse(self, free_block: FreeBlock, stream: Stream) -> None:
        if free_block.released and "pool-loses-first-writes" in self.quirks:
            self.memory.remapped.add(free_block.allocation)
        if "pool-reuses-too-soon" in self.quirks:
            free_block = replace(free_block, free=None)
        super()._reuse(free_block, stream)

    def ModuleLoadData(self, image: int | bytes) -> int:
        if isinstance(image, int) and "stale-module" in self.quirks:
            code = kernels.read_image(image)
            image = self.images.setdefault(image, code) if b"image_" in code else code
        return super().ModuleLoadData(image)
