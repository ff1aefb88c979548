"""Steps on library state: descriptors, modules and the last error."""

from dataclasses import dataclass

from coherence.program.handles import (
    WORD,
    Descriptor,
    Handle,
    Module,
    Span,
)
from coherence.program.steps.base import Access, OnStream, Step, touch


def blas_prefix(api: str) -> str:
    return "hipblasLt" if api == "hip" else "cublasLt"


@dataclass(frozen=True)
class SetBias(Step):
    descriptor: Descriptor
    bias: Span
    verb = "set_bias"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.descriptor, "write"),)

    def name(self, api: str) -> str:
        return f"{blas_prefix(api)}MatmulDescSetAttribute"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.descriptor, f"bias={self.bias}"


@dataclass(frozen=True)
class Matmul(OnStream):
    """out = A B + bias, where the terms of A B cancel exactly: the output shows whose bias."""

    descriptor: Descriptor
    handle: Handle
    bias: Span
    out: Span
    verb = "matmul"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (
            touch(self.descriptor, "read"),
            touch(self.handle, "write"),
            touch(self.bias, "read"),
            touch(self.out, "write"),
        )

    def name(self, api: str) -> str:
        return f"{blas_prefix(api)}Matmul"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.handle, self.descriptor, f"out={self.out}", self.stream


def module_prefix(api: str) -> str:
    return "hipModule" if api == "hip" else "cuModule"


@dataclass(frozen=True)
class LoadModule(Step):
    module: Module
    cache: str = "none"
    verb = "load_module"

    def name(self, api: str) -> str:
        return f"{module_prefix(api)}LoadData"

    @property
    def arguments(self) -> tuple[object, ...]:
        caches = {
            "address": "cached by the image's address",
            "content": "cached by content",
            "evicting": "cached by address, evicted on unload",
        }
        image = f"kernel name {self.module.name}, body {self.module.body}"
        return self.module, image, caches.get(self.cache)


@dataclass(frozen=True)
class UnloadModule(Step):
    module: Module
    verb = "unload_module"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (touch(self.module, "free"),)

    def name(self, api: str) -> str:
        return "release_image"

    @property
    def arguments(self) -> tuple[object, ...]:
        return (self.module,)


@dataclass(frozen=True)
class Launch(OnStream):
    module: Module
    write: Span
    verb = "launch"

    @property
    def accesses(self) -> tuple[Access, ...]:
        return touch(self.module, "read"), touch(self.write, "write")

    def name(self, api: str) -> str:
        return "hipModuleLaunchKernel" if api == "hip" else "cuLaunchKernel"

    @property
    def arguments(self) -> tuple[object, ...]:
        return self.module, self.stream, f"write={self.write}"


@dataclass(frozen=True)
class BadCall(Step):
    clear: bool = False
    verb = "bad_call"

    def name(self, api: str) -> str:
        return f"{api}SetDevice"

    @property
    def arguments(self) -> tuple[object, ...]:
        return ("no such GPU",)

    def describe(self, api: str) -> str:
        handled = f"{api}GetLastError() clears it" if self.clear else "is not cleared"
        return f"{super().describe(api)} fails, and {handled}"


@dataclass(frozen=True)
class CheckError(Step):
    """Writes the kit's end if the runtime reports no error."""

    verb = "check_error"

    @property
    def end(self) -> tuple[str, int]:
        return "pageable", WORD

    def name(self, api: str) -> str:
        return f"{api}GetLastError"

    def describe(self, api: str) -> str:
        return f"{super().describe(api)} is taken for the status of the call before"
