"""CUDA, through cuda-bindings and NVRTC."""

import ctypes
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cuda.bindings import __version__, driver, nvrtc, runtime

from coherence.gpu.binding import Function, GpuError
from coherence.gpu.blas import Blas
from coherence.gpu.blaslt import BlasLt, cublaslt
from coherence.gpu.compiler import compile_in_subprocess, run_compiler
from coherence.gpu.libraries import nvidia_library
from coherence.gpu.native import WORD_CALLS, Native
from coherence.gpu.rccl import Rccl, functions_of
from coherence.gpu.runtime import Runtime

RENAMED = {"HostMalloc": "HostAlloc", "HostFree": "FreeHost", "ModuleLaunchKernel": "LaunchKernel"}
PORTABLE_AND_MAPPED = 0x3
FIRST_WITHOUT_GIL = [12, 9, 1]  # of cuda-bindings; 12.8 holds it in cudaEventSynchronize


def compile_source(source: str, arch: str) -> bytes:
    return run_compiler(nvrtc, "nvrtc", "CUBIN", source, f"--gpu-architecture={arch}")


class Cuda:
    backend = api = "cuda"
    no_extra: object = 0
    simulated = False

    def __init__(self) -> None:
        self.memory_flags = {"pinned": PORTABLE_AND_MAPPED}
        self.release_flags = {"default": 0, "system": 0}  # a CUDA event has one kind of release

    @cached_property
    def _native(self) -> Native:
        names = {name: f"cu{name}_v2" for name in ("IpcOpenMemHandle", "StreamBeginCapture")}
        return Native(ctypes.CDLL("libcuda.so.1"), "cu", names)

    def function(self, name: str) -> Function:
        # The driver is opened only for these: without one, the runtime's error is clearer.
        by_ctypes = name in WORD_CALLS or hasattr(Native, name)
        if by_ctypes and (native := self._native.function(name)):
            return native
        home: object = runtime
        if name.startswith("Module"):
            home, name = driver, f"cu{RENAMED.get(name, name)}"
        else:
            name = f"cuda{RENAMED.get(name, name)}"
        function: Function = getattr(home, name)
        return function

    def without_gil(self, name: str) -> Function:
        if list(map(int, re.findall(r"\d+", __version__))) < FIRST_WITHOUT_GIL:
            raise GpuError(f"host functions need cuda-bindings 12.9.1 or later, not {__version__}")
        return self.function(name)

    def copy_kind(self, number: int) -> object:
        return runtime.cudaMemcpyKind(number)

    def stream(self, handle: int) -> object:
        return runtime.cudaStream_t(handle)

    def _attribute(self, which: object, device: int) -> int:
        return int(runtime.cudaDeviceGetAttribute(which, device)[1] or 0)

    def has(self, attribute: str, device: int) -> bool:
        if attribute == "IsLargeBar":
            return True  # CUDA has no such attribute, so the probe alone decides
        return bool(self._attribute(runtime.cudaDeviceAttr.cudaDevAttrPageableMemoryAccess, device))

    def arch(self, device: int) -> str:
        major = self._attribute(runtime.cudaDeviceAttr.cudaDevAttrComputeCapabilityMajor, device)
        minor = self._attribute(runtime.cudaDeviceAttr.cudaDevAttrComputeCapabilityMinor, device)
        return f"sm_{major}{minor}"

    def error_name(self, status: Any) -> str:
        names = {int(each): each.name for each in driver.CUresult}  # ctypes gives bare numbers
        return str(getattr(status, "name", None) or names.get(status, f"status {status}"))

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]:
        return compile_in_subprocess("cuda", sources, arch)

    def blas(self, runtime: Runtime) -> Blas:
        return BlasLt(runtime, cublaslt(runtime.version // 1000))

    def rccl(self, runtime: Runtime) -> Rccl:
        return Rccl(functions_of(nvidia_library("nccl", 2)))
