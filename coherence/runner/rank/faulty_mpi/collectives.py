"""Faults of collectives."""

from typing import Any

import numpy as np

from coherence.runner.rank.faulty_mpi.library import KIB, Message, Request, Wrapper, data


class Collectives(Wrapper):
    def Bcast(self, message: Message, root: Any) -> None:
        memory, *_, kind = message
        if "mpi-long-bcast-loses-half" in self.quirks and kind.is_predefined:
            message = [memory[: len(memory) // 2], kind] if len(memory) > 12 * KIB else message
        self.real.Bcast(message, root)

    def Reduce(self, send: Any, recv: Message, op: Any, root: Any) -> None:
        if send is self.MPI.IN_PLACE:
            if "mpi-in-place-reduce-doubles-root" in self.quirks:
                data(recv).view(np.uint32)[:] *= 2
        elif "mpi-long-reduce-drops-rank" in self.quirks and len(send[0]) > 2 * KIB:
            dropped = self.real.rank == (root - 1) % self.real.size
            send = [np.zeros_like(data(send)), send[-1]] if dropped else send
        self.real.Reduce(send, recv, op, root)

    def Allreduce(self, send: Any, recv: Message, op: Any) -> None:
        if send is self.MPI.IN_PLACE and "mpi-in-place-allreduce-omits-own" in self.quirks:
            words = data(recv).view(np.uint32)
            own = words.copy()
            self.real.Allreduce(send, recv, op)
            words -= own
        else:
            self.real.Allreduce(send, recv, op)

    def Allgather(self, send: Message, recv: Message) -> None:
        self.real.Allgather(send, recv)
        if "mpi-allgather-starts-with-own" in self.quirks:  # Bruck's, less its last rotation
            data(recv)[:] = np.roll(data(recv), -self.real.rank * len(send[0]))

    def Alltoallv(self, *sides: Message) -> None:
        if "mpi-alltoallv-packs-blocks" in self.quirks:
            sides = tuple([memory, (counts, None), kind] for memory, (counts, _), kind in sides)
        self.real.Alltoallv(*sides)

    def Ibcast(self, message: Message, root: Any) -> Request:
        real = self.real.Ibcast(message, root)
        return Request(self.library, real, message, early="mpi-ibcast-wait-early" in self.quirks)

    def Ialltoall(self, *sides: Message) -> Request:
        real = self.real.Ialltoall(*sides)
        return Request(self.library, real, *sides, early="mpi-ialltoall-wait-early" in self.quirks)

    def Iallreduce(self, send: Any, recv: Message, op: Any) -> Request:
        real = self.real.Iallreduce(send, recv, op)
        sides = [side for side in (send, recv) if side is not self.MPI.IN_PLACE]
        return Request(self.library, real, *sides, early="mpi-iallreduce-wait-early" in self.quirks)
