"""Messages among the processes of one machine, in an anonymous sparse file.

Each message has its own offset, so a sender never waits, and may exit before the receiver reads.
"""

import ctypes
import os
import struct
from collections import Counter

import numpy as np

from coherence.gpu.sim.memory import Bytes

ADDRESS = struct.Struct("<qqq104x")  # process, file descriptor, inode; as long as RCCL's id
MAX_RANKS, IN_FLIGHT, SLOT_BYTES = 1 << 8, 1 << 16, 1 << 30
PUNCH_HOLE = 3  # with FALLOC_FL_KEEP_SIZE

_libc = ctypes.CDLL(None)
_libc.fallocate.argtypes = ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64


def create() -> bytes:
    """Makes the file, which lasts until this process exits. Returns the address that opens it."""
    fd = os.memfd_create("coherence-sim-rccl")
    return ADDRESS.pack(os.getpid(), fd, os.fstat(fd).st_ino)


class Mailboxes:
    def __init__(self, address: bytes, ranks: int, rank: int) -> None:
        process, descriptor, inode = ADDRESS.unpack(address)
        path = f"/proc/{process}/fd/{descriptor}"
        if os.stat(path).st_ino != inode:
            raise FileNotFoundError(path)  # the file is on another machine
        self.fd, self.ranks, self.rank = os.open(path, os.O_RDWR), ranks, rank
        self._counts: Counter[tuple[str, int]] = Counter()

    def close(self) -> None:
        os.close(self.fd)

    def next_to(self, peer: int) -> int:
        """The offset of the next message for that rank."""
        return self._next("to", self.rank * MAX_RANKS + peer)

    def next_from(self, peer: int) -> int:
        return self._next("from", peer * MAX_RANKS + self.rank)

    def _next(self, side: str, pair: int) -> int:
        self._counts[side, pair] += 1
        return (pair * IN_FLIGHT + self._counts[side, pair] % IN_FLIGHT) * SLOT_BYTES

    def post(self, offset: int, data: Bytes) -> None:
        os.pwrite(self.fd, data.data, offset + 1)
        os.pwrite(self.fd, b"\1", offset)

    def arrived(self, offset: int) -> bool:
        return os.pread(self.fd, 1, offset) == b"\1"

    def take(self, offset: int, size: int) -> Bytes:
        data = np.zeros(size, np.uint8)
        os.preadv(self.fd, [data.data], offset + 1)
        _libc.fallocate(self.fd, PUNCH_HOLE, offset, SLOT_BYTES)
        return data
