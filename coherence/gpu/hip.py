"""HIP, through hip-python and hiprtc."""

import ctypes
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from hip import hip as bindings
from hip import hiprtc

from coherence.gpu.binding import HIP_MEMORY, HIP_RELEASES, Function
from coherence.gpu.blas import Blas
from coherence.gpu.blaslt import BlasLt, hipblaslt
from coherence.gpu.compiler import compile_in_subprocess, run_compiler
from coherence.gpu.libraries import amd_library
from coherence.gpu.native import LAZY_PEER_ACCESS, WITH_OUTPUT, Native, mapped, word_function
from coherence.gpu.rccl import Rccl, functions_of
from coherence.gpu.runtime import Runtime

# Only some releases of hip-python have type stubs, and those have no annotations.
hip: Any = bindings


def compile_source(source: str, arch: str) -> bytes:
    return run_compiler(hiprtc, "hiprtc", "Code", source, f"--offload-arch={arch}")


class Hip:
    backend = api = "hip"
    no_extra: object = None
    memory_flags = HIP_MEMORY
    release_flags = HIP_RELEASES

    @cached_property
    def _loaded(self) -> tuple[Path, int]:
        """The runtime that hip-python chose, which its first call loads, and its major version."""
        major = hip.hipRuntimeGetVersion()[1] // 10**7
        return Path(mapped("libamdhip64")[0]), major

    @cached_property
    def _native(self) -> Native:
        path, major = self._loaded
        # The flag was 0 up to ROCm 5.7, and each runtime refuses the other value.
        return Native(ctypes.CDLL(str(path)), "hip", {}, LAZY_PEER_ACCESS if major >= 6 else 0)

    @cached_property
    def simulated(self) -> bool:
        """The tests' stand-in for the runtime says so by this symbol."""
        return hasattr(self._native.library, "coherence_stand_in")

    def function(self, name: str) -> Function:
        if native := self._native.function(name):
            return native
        self._native.symbol(name)  # hip-python would miss it only in the call
        function: Function = getattr(hip, f"hip{name}")
        return function

    def without_gil(self, name: str) -> Function:
        native = self._native
        return native.function(name) or word_function(native.symbol(name), name in WITH_OUTPUT)

    def copy_kind(self, number: int) -> object:
        return hip.hipMemcpyKind(number)

    def stream(self, handle: int) -> object:
        return handle

    def has(self, attribute: str, device: int) -> bool:
        if attribute == "IsLargeBar":
            which = hip.hipDeviceAttribute_t.hipDeviceAttributeIsLargeBar
        else:
            which = hip.hipDeviceAttribute_t.hipDeviceAttributePageableMemoryAccess
        status, value = hip.hipDeviceGetAttribute(which, device)
        if status:  # ROCm 5 refuses IsLargeBar, so there the probe alone decides
            hip.hipGetLastError()
            return attribute == "IsLargeBar"
        return bool(value)

    def arch(self, device: int) -> str:
        """The properties struct changes with the version, but the name is the only gfx in it."""
        library, properties = self._native.library, ctypes.create_string_buffer(1 << 14)
        if hasattr(library, "hipGetDevicePropertiesR0600"):
            library.hipGetDevicePropertiesR0600(properties, device)
        else:
            library.hipGetDeviceProperties(properties, device)
        found = re.search(rb"gfx[0-9a-f]+[-+:\w]*", properties.raw[256:])
        return found.group().decode() if found else "unknown"

    def error_name(self, status: Any) -> str:
        names: dict[int, str] = {int(each): each.name for each in hip.hipError_t}
        return names.get(int(status), f"status {int(status)}")

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]:
        return compile_in_subprocess("hip", sources, arch)

    def blas(self, runtime: Runtime) -> Blas:
        path, major = self._loaded
        return BlasLt(runtime, hipblaslt(path.parent, major))

    def rccl(self, runtime: Runtime) -> Rccl:
        return Rccl(functions_of(amd_library("rccl", self._loaded[0].parent, "librccl.so.1")))
