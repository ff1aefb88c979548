"""Faults in RCCL's data. Faults in its ordering are in order.py."""

from functools import partial
from typing import Any

import numpy as np

from coherence.gpu.sim.memory import Area
from coherence.gpu.sim.rccl import PEER_POLLS, WIDTHS, SimRccl
from coherence.gpu.sim.schedule import Work

LONGEST_MESSAGE = 4 << 20


class FaultyRccl(SimRccl):
    def AllReduce(self, send: int, recv: int, count: int, dtype: int, op: int, *on: int) -> None:
        if send == recv and "rccl-in-place-wrong" in self.node.quirks:
            _, stream = self._where(*on)
            output, zero = Area(recv, 4 * count), np.array(0, np.uint8)
            clear = partial(self.node.memory.store, stream.device, output, zero)
            self.node.schedule.submit(Work("rccl", stream, clear))
        super().AllReduce(send, recv, count, dtype, op, *on)

    def Recv(self, buffer: int, count: int, dtype: int, peer: int, *on: int) -> None:
        if "rccl-message-stops-at-4-mib" in self.node.quirks:
            count = min(count, LONGEST_MESSAGE // WIDTHS.get(dtype, 1))
        super().Recv(buffer, count, dtype, peer, *on)

    def _receipt(self, *arguments: Any) -> Work:
        """The receive times out, to avoid a deadlock.

        A rank whose wait returned early may be blocked in MPI with its data unsent, since its
        simulated GPU runs only during its own calls.
        """
        work = super()._receipt(*arguments)
        arrived = work.ready
        assert arrived
        work.ready = lambda: arrived() or work.peer_polls < -PEER_POLLS
        return work
