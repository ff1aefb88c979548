"""The simulator's faults in MPI, as wrappers of mpi4py's communicators, windows and requests.

They know what a library does: buffers, counts, datatypes and requests.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from coherence.gpu import Runtime
from coherence.runner.rank.faulty_mpi.collectives import Collectives
from coherence.runner.rank.faulty_mpi.library import KIB, Library, Request, data
from coherence.runner.rank.faulty_mpi.point_to_point import PointToPoint
from coherence.runner.rank.faulty_mpi.windows import Window

EAGER = 8 * KIB


class Communicator(PointToPoint, Collectives):
    pass


class FaultyMpi(Library):
    @classmethod
    def of(cls, gpu: Runtime, MPI: Any) -> "FaultyMpi | None":
        """None unless the simulator runs with a quirk of MPI's."""
        sim: Any = gpu.binding
        quirks = {name for name in getattr(sim, "quirks", ()) if name.startswith("mpi-")}
        return cls(MPI, quirks, pin=sim.node.memory.find) if quirks else None

    def wrap(self, handle: Any) -> Communicator | Window:
        return (Window if isinstance(handle, self.MPI.Win) else Communicator)(self, handle)

    def Waitall(self, requests: Sequence[Request]) -> None:
        if requests and "mpi-waitall-skips-last" in self.quirks:
            *requests, last = requests
            last.abandon()
        statuses = [self.MPI.Status() for _ in requests]
        self.MPI.Request.Waitall([request.real for request in requests], statuses)
        if "mpi-short-message-overtakes" in self.quirks:
            for (first, long), (second, short) in pairwise(zip(requests, statuses, strict=True)):
                rivals = first.envelope and first.envelope == second.envelope
                if rivals and short.Get_count() <= EAGER < long.Get_count():
                    _exchange(first, second)


def _exchange(first: Request, second: Request) -> None:
    a, b = (data(request.messages[0]) for request in (first, second))
    size = min(a.size, b.size)
    a[:size], b[:size] = b[:size].copy(), a[:size].copy()
