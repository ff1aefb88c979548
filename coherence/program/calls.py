"""A step's call: a function and typed arguments. The runner binds it, and the exporter prints it.

A span stands for its address, a stream or an event for its handle, and a number for itself.
"""

from enum import Enum, auto
from typing import Literal, NamedTuple

from coherence.program.flows import Transpose
from coherence.program.handles import Buffer, Numbered, Request, Span, Stream

# What users call the kit's own functions, on HIP and on CUDA. The others keep their names.
KIT_NAMES = {
    **dict.fromkeys(("fill", "copy", "each"), ("kernel", "kernel")),
    **dict.fromkeys(("publish", "consume", "release_kernel"), ("running kernel", "running kernel")),
    "host_function": ("hipLaunchHostFunc", "cudaLaunchHostFunc"),
    "launch_graph": ("hipGraphLaunch", "cudaGraphLaunch"),
    "rccl_allreduce": ("ncclAllReduce", "ncclAllReduce"),
    "rccl_sendrecv": ("ncclSend and ncclRecv", "ncclSend and ncclRecv"),
    "peer_put": ("peer's MPI_Put", "peer's MPI_Put"),
    "peer_get": ("peer's MPI_Get", "peer's MPI_Get"),
    "set_bias": ("hipblasLtMatmulDescSetAttribute", "cublasLtMatmulDescSetAttribute"),
    "matmul": ("hipblasLtMatmul", "cublasLtMatmul"),
    "load_module": ("hipModuleLoadData", "cuModuleLoadData"),
    "launch": ("hipModuleLaunchKernel", "cuLaunchKernel"),
    "bad_call": ("hipSetDevice", "cudaSetDevice"),
    "check_error": ("hipGetLastError", "cudaGetLastError"),
}


class Word(Enum):
    """An argument that the kit supplies."""

    BYTE = auto()  # what this memset stores in this trial
    NEXT = auto()  # ranks of the ring
    PREVIOUS = auto()
    ROOT = auto()
    TAG = auto()
    ANY_SOURCE = auto()
    ANY_TAG = auto()
    COMM = auto()
    STATUS = auto()


class Gpu(NamedTuple):
    """The runtime's number for a GPU."""

    device: int


class Direction(NamedTuple):
    """The kind of a copy."""

    dst: Span
    src: Span


class Bytes(NamedTuple):
    """MPI's buffer, count and datatype: bytes, or a vector of them if the range is strided."""

    span: Span


class Blocks(NamedTuple):
    """One side of an exchange among all ranks, with counts and displacements as its layout has."""

    flow: Transpose
    sending: bool


class Summed(NamedTuple):
    """A reduction's two buffers, count, datatype and operation. Equal buffers: MPI_IN_PLACE."""

    send: Span
    recv: Span


class Remote(NamedTuple):
    """A one-sided call's displacement, count and datatype at its target."""

    size: int


class Window(NamedTuple):
    """The window of a one-sided request. Each request has its own."""

    request: Request


class Partner(NamedTuple):
    """The target rank of a one-sided request."""

    request: Request


class Posted(NamedTuple):
    """Where a non-blocking call leaves its request."""

    request: Request


class Prepared(NamedTuple):
    """A persistent request, with the call that makes it before the first trial."""

    request: Request
    init: "Call"


class Call(NamedTuple):
    """`function` lacks its prefix: "Memset" is hipMemset or cudaMemset, and "Send" is MPI_Send.

    The kit's own functions are those that no single call of a vendor's stands for.
    """

    library: Literal["runtime", "mpi", "kit"]
    function: str
    arguments: tuple[object, ...] = ()
    device: int = 0  # the GPU that must be current
    polled: bool = False  # repeated until it succeeds

    def name(self, api: str) -> str:
        if self.function in KIT_NAMES:
            hip, cuda = KIT_NAMES[self.function]
            return hip if api == "hip" else cuda
        return {"runtime": api, "mpi": "MPI_", "kit": ""}[self.library] + self.function

    @property
    def handles(self) -> tuple[object, ...]:
        """The arguments that the case named itself."""
        found: list[object] = []
        for each in self.arguments:
            if isinstance(each, Buffer | Span | Stream | Numbered | str):
                found.append(each)
            elif isinstance(each, Bytes | Summed | Window | Posted):
                found += each
            elif isinstance(each, Blocks):
                found.append(each.flow.src if each.sending else each.flow.dst)
        return tuple(found)


def runtime(function: str, *arguments: object, device: int, polled: bool = False) -> Call:
    """Leaves out None, such as the stream of a call that takes none."""
    given = tuple(each for each in arguments if each is not None)
    return Call("runtime", function, given, device, polled)


def mpi(function: str, *arguments: object, request: Request | None = None) -> Call:
    """With a request, the non-blocking form of the function."""
    if request is None:
        return Call("mpi", function, arguments)
    given = tuple(each for each in arguments if each is not Word.STATUS)
    return Call("mpi", f"I{function.lower()}", (*given, Posted(request)))


def kit(function: str, *arguments: object, device: int = 0) -> Call:
    return Call("kit", function, arguments, device)
