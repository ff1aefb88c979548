"""Handles by which other processes of this machine reach memory and events."""

import os
import struct

from coherence.gpu.sim.node.allocations import Allocations
from coherence.gpu.sim.node.events import Event, Events, SharedRecords
from coherence.gpu.sim.pages import Pages
from coherence.gpu.sim.status import INVALID_VALUE, Failure

HANDLE = struct.Struct("<qqq40x")  # process, file descriptor, size


class Ipc(Allocations, Events):
    def IpcGetMemHandle(self, address: int) -> bytes:
        pages = self._allocation(address, "device").pages
        assert pages
        return _handle(pages)

    def IpcGetEventHandle(self, handle: int) -> bytes:
        if not (shared := self.get(handle).shared):
            raise Failure(INVALID_VALUE)
        return _handle(shared.pages)

    def IpcOpenMemHandle(self, handle: bytes) -> int:
        pages = _opened(handle)
        self.handles[pages.address] = pages
        return pages.address

    def IpcCloseMemHandle(self, address: int) -> None:
        self.drop(address)

    def IpcOpenEventHandle(self, handle: bytes) -> int:
        return self.keep(Event(self.device, 0, SharedRecords(_opened(handle)), foreign=True))


def _handle(pages: Pages) -> bytes:
    return HANDLE.pack(os.getpid(), pages.fd, pages.size)


def _opened(handle: bytes) -> Pages:
    process, descriptor, size = HANDLE.unpack(handle)
    try:
        return Pages(size, of=(process, descriptor))
    except OSError:
        raise Failure(INVALID_VALUE) from None
