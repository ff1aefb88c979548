"""Faults of sends and receives."""

import mmap
from typing import Any

import numpy as np

from coherence.runner.rank.faulty_mpi.library import (
    KIB,
    MIB,
    Message,
    Persistent,
    Request,
    Wrapper,
    data,
)


def _is_vector(message: Message) -> bool:
    return not message[-1].is_predefined


class PointToPoint(Wrapper):
    def Send(self, message: Message, *to: int) -> None:
        self.real.Send(self._outgoing(message), *to)

    def Recv(self, message: Message, *source: int) -> None:
        cut = source[0] == self.MPI.ANY_SOURCE and "mpi-wildcard-recv-stops-at-8-kib" in self.quirks
        old = data(message)[8 * KIB :].copy() if cut else None
        self.real.Recv(self._incoming(message), *source)
        if old is not None:
            data(message)[8 * KIB :] = old

    def Sendrecv(self, send: Message, to: int, tag: int, recv: Message, *source: int) -> None:
        self.real.Sendrecv(self._outgoing(send), to, tag, self._incoming(recv), *source)

    def Isend(self, message: Message, *to: int) -> Request:
        real = self.real.Isend(self._outgoing(message), *to)
        return Request(self.library, real, message, early="mpi-isend-wait-early" in self.quirks)

    def Irecv(self, message: Message, *source: int) -> Request:
        real = self.real.Irecv(self._incoming(message), *source)
        request = Request(self.library, real, message, early="mpi-irecv-wait-early" in self.quirks)
        request.envelope = self.real.handle, *source
        return request

    def Send_init(self, message: Message, *to: int) -> Persistent:
        def post(restart: bool) -> Request:
            nonlocal message
            if not restart and "mpi-restart-sends-first-data" in self.quirks:
                message = [self.MPI.buffer(data(message).copy()), *message[1:]]
            return Request(self.library, self.Isend(message, *to).real, message)

        return Persistent(self.library, post)

    def Recv_init(self, message: Message, *source: int) -> Persistent:
        def post(restart: bool) -> Request:
            early = restart and "mpi-restarted-recv-wait-early" in self.quirks
            return Request(self.library, self.Irecv(message, *source).real, message, early=early)

        return Persistent(self.library, post)

    def _outgoing(self, message: Message) -> Message:
        sent, kind = data(message), message[-1]
        if _is_vector(message):
            packed: list[Any] = [sent[: kind.size], self.MPI.BYTE]
            return packed if "mpi-vector-send-ignores-stride" in self.quirks else message
        if "mpi-message-swaps-pieces" in self.quirks and sent.size >= 3 * MIB:
            first, second, third, rest = np.split(sent, [MIB, 2 * MIB, 3 * MIB])
            sent = np.concatenate([first, third, second, rest])
        if "mpi-message-drops-tail" in self.quirks:
            sent = sent[: sent.size // 4 * 4]
        if "mpi-message-stops-at-16-mib" in self.quirks:
            sent = sent[: 16 * MIB]
        return [sent, kind]

    def _incoming(self, message: Message) -> Message:
        """Bytes that should stay get the zeros of a staging buffer that is copied out whole."""
        if _is_vector(message):
            if "mpi-vector-recv-fills-gaps" in self.quirks:
                data(message)[:] = 0
        elif "mpi-short-message-clears-rest" in self.quirks:
            data(message)[:] = 0
        elif "mpi-recv-rounds-up" in self.quirks:
            size = len(message[0])
            end = message[0].address + size
            extra = min(-size % 4, -end % mmap.PAGESIZE)  # the next page may not be mapped
            self.MPI.buffer.fromaddress(end, extra)[:] = 0
        return message
