"""Allocations that outlive a variant. Each is still a raw allocation of its own.

Keeping them saves time, and spares MPI a freed address that it still has a mapping for: a hazard
of its own, which can take a node down.
"""

from contextlib import ExitStack

from coherence.gpu import Block, Runtime

MAX_BLOCKS = 400
MAX_HOST_BYTES, MAX_DEVICE_BYTES = 80 << 20, 1 << 30


class Stock:
    def __init__(self, gpu: Runtime) -> None:
        self.gpu = gpu
        self.spare: list[Block] = []  # the longest unused first

    def take(self, owner: ExitStack, memory: str, size: int, device: int = 0) -> Block:
        fitting = (b for b in self.spare if (b.memory, b.size, b.device) == (memory, size, device))
        if block := next(fitting, None):
            self.spare.remove(block)
        else:
            block = self.gpu.alloc(memory, size, device)
        owner.callback(self._put_back, block)
        return block

    def _put_back(self, block: Block) -> None:
        self.spare.append(block)
        kin = [each for each in self.spare if each.on_host == block.on_host]
        limit = MAX_HOST_BYTES if block.on_host else MAX_DEVICE_BYTES
        while len(kin) > MAX_BLOCKS or sum(each.size for each in kin) > limit:
            self.spare.remove(kin[0])
            self.gpu.release(kin.pop(0))
