"""What a back end supplies: the runtime's C functions, under HIP's names less the prefix."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from coherence.gpu.blas import Blas
    from coherence.gpu.runtime import Runtime

# Takes the inputs, and returns the status and then the outputs, as hip-python and cuda-bindings do.
Function = Callable[..., tuple[Any, ...]]
# A call with its arguments bound. It returns None, or a tuple that starts with a status.
Call = Callable[[], Any]

NOT_READY = 600
PEER_ALREADY_ENABLED = 704
# hipMemcpyKind and cudaMemcpyKind, by whether the source and the destination are on the host.
COPY_KINDS = {(True, True): 0, (True, False): 1, (False, True): 2, (False, False): 3}
COPY_DEFAULT = 4


class GpuError(Exception):
    """A call of the runtime or of a library failed."""


class Binding(Protocol):
    backend: str
    api: str  # whose contract holds: "hip" or "cuda"
    no_extra: object  # how a launch says that it has no `extra` argument
    # The flags of each memory kind and each event release that the API has.
    memory_flags: dict[str, int]
    release_flags: dict[str, int]

    @property
    def simulated(self) -> bool: ...

    def function(self, name: str) -> Function: ...

    def copy_kind(self, number: int) -> object: ...

    def stream(self, handle: int) -> object:
        """The null stream (0) or the per-thread stream (2), in the form that is fastest to pass."""

    def has(self, attribute: str, device: int) -> bool:
        """IsLargeBar or PageableMemoryAccess."""

    def arch(self, device: int) -> str: ...

    def error_name(self, status: Any) -> str: ...

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]: ...

    def blas(self, runtime: Runtime) -> Blas: ...


HIP_MEMORY = {"fine": 0x1, "uncached": 0x3, "pinned": 0x40000000, "noncoherent": 0x80000000}
HIP_RELEASES = {"default": 0, "system": 0x80000000, "device": 0x40000000, "none": 0x20000000}
