"""The free memory of the GPUs' stream-ordered pools."""

from dataclasses import dataclass

from coherence.gpu.sim.memory import Allocation
from coherence.gpu.sim.schedule import Work


@dataclass(eq=False)
class Spare:
    allocation: Allocation
    free: Work | None  # the free, if it was queued in a stream
    given_back: bool = False


class Pool:
    def __init__(self) -> None:
        self.spare: list[Spare] = []
        self.thresholds: dict[int, int] = {}  # by device

    def take(self, size: int, device: int) -> Spare | None:
        """What was given back is mapped again at its old address."""
        for spare in reversed(self.spare):
            if (spare.allocation.size, spare.allocation.device) == (size, device):
                self.spare.remove(spare)
                return spare
        return None

    def trim(self, device: int) -> None:
        """At a synchronization. Any threshold but 0 keeps everything."""
        if self.thresholds.get(device):
            return
        for spare in self.spare:
            idle = spare.free is None or spare.free.done
            if idle and spare.allocation.device == device and not spare.given_back:
                assert spare.allocation.pages
                spare.allocation.pages.give_back()
                spare.given_back = True
