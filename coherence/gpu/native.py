"""The few calls that pass structs or raw buffers, by ctypes.

The Python bindings' shapes for them change between releases. The C signatures do not, and are
the same in HIP and in CUDA's driver API.
"""

import ctypes
from ctypes import byref, c_char, c_int, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

RELEASE_THRESHOLD = 4
LAZY_PEER_ACCESS = 1


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", c_char * 64),)


def mapped(stem: str) -> list[str]:
    """The files mapped into this process whose names start with `stem`."""
    rows = (row.split(maxsplit=5) for row in Path("/proc/self/maps").read_text().splitlines())
    paths = dict.fromkeys(row[5] for row in rows if len(row) == 6)
    return [path for path in paths if Path(path).name.startswith(stem)]


class Native:
    def __init__(
        self, library: ctypes.CDLL, prefix: str, names: dict[str, str], lazy: int = LAZY_PEER_ACCESS
    ) -> None:
        self.library, self.prefix, self.names, self.lazy = library, prefix, names, lazy

    def _call(self, name: str, *arguments: object) -> int:
        return int(getattr(self.library, self.names.get(name, self.prefix + name))(*arguments))

    def _export(self, name: str, thing: Any) -> tuple[int, bytes]:
        handle = IpcHandle()
        return self._call(name, byref(handle), c_void_p(int(thing))), bytes(handle)

    def _open(self, name: str, handle: bytes, *flags: c_uint) -> tuple[int, int | None]:
        thing = c_void_p()
        status = self._call(name, byref(thing), IpcHandle.from_buffer_copy(handle), *flags)
        return status, thing.value

    def _text(self, name: str, device: int) -> tuple[int, str]:
        text = ctypes.create_string_buffer(256)
        return self._call(name, text, c_int(256), c_int(device)), text.value.decode()

    def DeviceGetName(self, device: int) -> tuple[int, str]:
        return self._text("DeviceGetName", device)

    def DeviceGetPCIBusId(self, device: int) -> tuple[int, str]:
        return self._text("DeviceGetPCIBusId", device)

    def IpcGetMemHandle(self, address: int) -> tuple[int, bytes]:
        return self._export("IpcGetMemHandle", address)

    def IpcOpenMemHandle(self, handle: bytes) -> tuple[int, int | None]:
        return self._open("IpcOpenMemHandle", handle, c_uint(self.lazy))

    def IpcCloseMemHandle(self, address: int) -> tuple[int]:
        return (self._call("IpcCloseMemHandle", c_void_p(address)),)

    def IpcGetEventHandle(self, event: Any) -> tuple[int, bytes]:
        return self._export("IpcGetEventHandle", event)

    def IpcOpenEventHandle(self, handle: bytes) -> tuple[int, int | None]:
        return self._open("IpcOpenEventHandle", handle)

    def KeepPool(self, device: int, size: int) -> tuple[int]:
        """Sets how many freed bytes the device's default pool keeps mapped."""
        pool = c_void_p()
        status = self._call("DeviceGetDefaultMemPool", byref(pool), c_int(device))
        setting = c_int(RELEASE_THRESHOLD), byref(c_uint64(size))
        return (status or self._call("MemPoolSetAttribute", pool, *setting),)
