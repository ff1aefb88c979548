"""HIP, through hip-python and hiprtc."""

import ctypes
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hip import hip, hiprtc

from coherence.gpu.binding import HIP_MEMORY, HIP_RELEASES, Function
from coherence.gpu.blas import Blas, BlasLt, hipblaslt
from coherence.gpu.compiler import compile_apart, run_compiler
from coherence.gpu.native import Native, mapped
from coherence.gpu.runtime import Runtime


def compile_source(source: str, arch: str) -> bytes:
    return run_compiler(hiprtc, "hiprtc", "Code", source, f"--offload-arch={arch}")


class Hip:
    backend = api = "hip"
    no_extra: object = None
    memory_flags = HIP_MEMORY
    release_flags = HIP_RELEASES

    @cached_property
    def _path(self) -> str:
        """The runtime that hip-python chose; its first call loads it."""
        hip.hipRuntimeGetVersion()
        return mapped("libamdhip64")[0]

    @cached_property
    def _native(self) -> Native:
        return Native(ctypes.CDLL(self._path), "hip", {})

    @cached_property
    def simulated(self) -> bool:
        """The tests' stand-in for the runtime says so by this symbol."""
        return hasattr(self._native.library, "coherence_stand_in")

    def function(self, name: str) -> Function:
        function: Function = getattr(self._native, name, None) or getattr(hip, f"hip{name}")
        return function

    def copy_kind(self, number: int) -> object:
        return hip.hipMemcpyKind(number)

    def stream(self, handle: int) -> object:
        return handle

    def has(self, attribute: str, device: int) -> bool:
        which = getattr(hip.hipDeviceAttribute_t, f"hipDeviceAttribute{attribute}")
        status, value = hip.hipDeviceGetAttribute(which, device)
        return not status and bool(value)

    def arch(self, device: int) -> str:
        """The properties struct changes with the version, but the name is the only gfx in it."""
        library, properties = self._native.library, ctypes.create_string_buffer(1 << 14)
        name = "hipGetDevicePropertiesR0600"
        getattr(library, name if hasattr(library, name) else name[:-5])(properties, device)
        found = re.search(rb"gfx[0-9a-f]+[-+:\w]*", properties.raw[256:])
        return found.group().decode() if found else "unknown"

    def error_name(self, status: Any) -> str:
        names = {int(each): each.name for each in hip.hipError_t}
        return names.get(int(status), f"status {int(status)}")

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]:
        return compile_apart("hip", sources, arch)

    def blas(self, runtime: Runtime) -> Blas:
        return BlasLt(runtime, hipblaslt(Path(self._path).parent, runtime.version // 10**7))
