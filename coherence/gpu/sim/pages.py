"""Real pages, which the CPU, MPI and other processes can reach."""

import ctypes
import mmap
import os
import weakref
from ctypes import c_int, c_long, c_size_t, c_void_p

# Python's mmap would keep a second descriptor for each mapping, and a process may have only 1,024.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.argtypes = c_void_p, c_size_t, c_int, c_int, c_int, c_long
_libc.mmap.restype = c_long
_libc.munmap.argtypes = c_void_p, c_size_t
_libc.madvise.argtypes = c_void_p, c_size_t, c_int


class Pages:
    """Backed by a file descriptor where another process may want to map them."""

    def __init__(self, size: int, shared: bool = False, of: tuple[int, int] | None = None) -> None:
        self.size, self.fd = size, -1
        if of:
            self.fd = os.open(f"/proc/{of[0]}/fd/{of[1]}", os.O_RDWR)
        elif shared:
            self.fd = os.memfd_create("coherence-sim")
            os.ftruncate(self.fd, size)
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        if self.fd >= 0:
            flags = mmap.MAP_SHARED
            weakref.finalize(self, os.close, self.fd)
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self.address: int = _libc.mmap(None, size, access, flags, self.fd, 0)
        if self.address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        weakref.finalize(self, _libc.munmap, self.address, size).atexit = False

    def release(self) -> None:
        """Private pages lose their contents. They stay mapped, so a late access cannot crash."""
        _libc.madvise(self.address, self.size, mmap.MADV_DONTNEED)
