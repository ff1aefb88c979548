"""Messages among the processes of one machine, in a sparse file that has no name.

Each message has a place of its own, so a sender never waits, and need not stay for the receiver.
"""

import ctypes
import os
import struct
from collections import Counter

import numpy as np

from coherence.gpu.sim.memory import Bytes

ADDRESS = struct.Struct("<qqq104x")  # process, file descriptor, inode; as long as RCCL's id
MOST_RANKS, IN_FLIGHT, PLACE = 1 << 8, 1 << 16, 1 << 30
PUNCH_HOLE = 3  # with FALLOC_FL_KEEP_SIZE

_libc = ctypes.CDLL(None)
_libc.fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64


def create() -> bytes:
    """The address by which each rank, this one too, opens them. They last as the process does."""
    fd = os.memfd_create("coherence-sim-rccl")
    return ADDRESS.pack(os.getpid(), fd, os.fstat(fd).st_ino)


class Mailboxes:
    def __init__(self, address: bytes, ranks: int, rank: int) -> None:
        process, descriptor, inode = ADDRESS.unpack(address)
        path = f"/proc/{process}/fd/{descriptor}"
        if os.stat(path).st_ino != inode:
            raise FileNotFoundError(path)  # they were made on another machine
        self.fd, self.ranks, self.rank = os.open(path, os.O_RDWR), ranks, rank
        self._counts: Counter[tuple[str, int]] = Counter()

    def close(self) -> None:
        os.close(self.fd)

    def to(self, peer: int) -> int:
        """The place of the next message for that rank."""
        return self._next("to", self.rank * MOST_RANKS + peer)

    def of(self, peer: int) -> int:
        return self._next("of", peer * MOST_RANKS + self.rank)

    def _next(self, side: str, pair: int) -> int:
        self._counts[side, pair] += 1
        return (pair * IN_FLIGHT + self._counts[side, pair] % IN_FLIGHT) * PLACE

    def post(self, place: int, data: Bytes) -> None:
        os.pwrite(self.fd, data.data, place + 1)
        os.pwrite(self.fd, b"\1", place)

    def arrived(self, place: int) -> bool:
        return os.pread(self.fd, 1, place) == b"\1"

    def take(self, place: int, size: int) -> Bytes:
        data = np.zeros(size, np.uint8)
        os.preadv(self.fd, [data.data], place + 1)
        _libc.fallocate(self.fd, PUNCH_HOLE, place, PLACE)
        return data
