"""The calls that pass structs, raw buffers, graphs or C functions, by ctypes.

Their Python signatures change between releases of the bindings. The C signatures do not, and are
the same in HIP and in CUDA's driver API.
"""

import ctypes
from ctypes import byref, c_char, c_int, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from coherence.gpu.binding import Function, GpuError

RELEASE_THRESHOLD = 4
LAZY_PEER_ACCESS = 1
# The calls whose arguments each fit a 64-bit word.
WORD_CALLS = (
    *("StreamBeginCapture", "GraphInstantiateWithFlags", "GraphLaunch", "GraphExecDestroy"),
    *("GraphDestroy", "LaunchHostFunc"),
)
# The calls whose first parameter is their output.
WITH_OUTPUT = (
    *("GetDeviceCount", "RuntimeGetVersion", "DeviceCanAccessPeer", "Malloc", "MallocManaged"),
    *("MallocAsync", "ExtMallocWithFlags", "HostMalloc", "HostGetDevicePointer", "ModuleLoadData"),
    *("ModuleGetFunction", "StreamCreateWithFlags", "EventCreateWithFlags"),
    "GraphInstantiateWithFlags",
)


class IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", c_char * 64),)


def mapped(stem: str) -> list[str]:
    """The files mapped into this process whose names start with `stem`."""
    rows = (row.split(maxsplit=5) for row in Path("/proc/self/maps").read_text().splitlines())
    paths = dict.fromkeys(row[5] for row in rows if len(row) == 6)
    return [path for path in paths if Path(path).name.startswith(stem)]


def word_function(function: Any, has_output: bool = False) -> Function:
    """Wraps a C function that takes numbers, handles and strings, and perhaps an output first.

    Little-endian: a 64-bit word serves a 32-bit parameter too. ctypes drops the GIL for the call.
    """

    def word(argument: Any) -> object:
        return argument if isinstance(argument, bytes | None) else c_uint64(int(argument))

    def call(*arguments: Any) -> tuple[int, ...]:
        if not has_output:
            return (function(*map(word, arguments)),)
        output = c_uint64()
        return function(byref(output), *map(word, arguments)), output.value

    return call


class Native:
    def __init__(
        self,
        library: ctypes.CDLL,
        prefix: str,
        names: dict[str, str],
        ipc_flags: int = LAZY_PEER_ACCESS,
    ) -> None:
        self.library, self.prefix, self.names, self.ipc_flags = library, prefix, names, ipc_flags

    def symbol(self, name: str) -> Any:
        name = self.names.get(name, self.prefix + name)
        if not hasattr(self.library, name):
            raise GpuError(f"this version of the runtime has no {name}")
        return getattr(self.library, name)

    def function(self, name: str) -> Function | None:
        """None for a call that is left to the bindings."""
        if name in WORD_CALLS:
            return word_function(self.symbol(name), name in WITH_OUTPUT)
        return getattr(self, name, None)

    def _call(self, name: str, *arguments: object) -> int:
        return int(self.symbol(name)(*arguments))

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
        return self._open("IpcOpenMemHandle", handle, c_uint(self.ipc_flags))

    def IpcCloseMemHandle(self, address: int) -> tuple[int]:
        return (self._call("IpcCloseMemHandle", c_void_p(address)),)

    def IpcGetEventHandle(self, event: Any) -> tuple[int, bytes]:
        return self._export("IpcGetEventHandle", event)

    def IpcOpenEventHandle(self, handle: bytes) -> tuple[int, int | None]:
        return self._open("IpcOpenEventHandle", handle)

    def StreamEndCapture(self, stream: Any) -> tuple[int, int | None]:
        graph = c_void_p()
        return self._call("StreamEndCapture", c_void_p(int(stream)), byref(graph)), graph.value

    def KeepPool(self, device: int, size: int) -> tuple[int]:
        """Sets how many freed bytes the device's default pool keeps mapped."""
        pool = c_void_p()
        status = self._call("DeviceGetDefaultMemPool", byref(pool), c_int(device))
        setting = c_int(RELEASE_THRESHOLD), byref(c_uint64(size))
        return (status or self._call("MemPoolSetAttribute", pool, *setting),)
