"""hipBLASLt and cuBLASLt by ctypes: one product, whose output shows whose bias pointer it used."""

import ctypes
import struct
import threading
from contextlib import ExitStack
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from coherence.gpu.binding import Call, GpuError, Queue
from coherence.gpu.blas import Product
from coherence.gpu.libraries import amd_library, nvidia_library
from coherence.gpu.runtime import Block, Runtime

# Long and thin, so that a library splits the sum and passes its parts through the workspace.
DEPTH = 1 << 14
WORKSPACE = 8 << 20
EPILOGUE_BIAS, MAX_WORKSPACE_BYTES = 4, 1
# Room for either vendor's heuristic result, which starts with its algorithm.
HeuristicResult = c_uint64 * 32
# hipBLASLt rewrites a descriptor during a product, and two threads in it can corrupt the heap.
# The lock covers one call, so the race between setting a pointer and launching is left.
CALL_LOCK = threading.Lock()


@dataclass(frozen=True)
class Library:
    """The values that differ between the vendors, and between ROCm 5 and later."""

    dll: ctypes.CDLL
    prefix: str
    float32: int
    compute32: int
    epilogue: int
    bias_pointer: int
    bias_type: int | None


def hipblaslt(beside: Path, major: int) -> Library:
    return Library(
        amd_library("hipblaslt", beside),
        prefix="hipblasLt",
        float32=151 if major < 6 else 0,
        compute32=300 if major < 6 else 2,
        epilogue=2,
        bias_pointer=3,
        bias_type=4,
    )


def cublaslt(major: int) -> Library:
    return Library(
        nvidia_library("cublasLt", major),
        prefix="cublasLt",
        float32=0,
        compute32=68,
        epilogue=7,
        bias_pointer=8,
        bias_type=None,
    )


class BlasLt:
    def __init__(self, runtime: Runtime, library: Library) -> None:
        self.runtime, self.library = runtime, library

    def _bind(self, name: str, *arguments: object) -> Call:
        function = getattr(self.library.dll, self.library.prefix + name)

        def call() -> None:
            with CALL_LOCK:
                status = function(*arguments)
            if status:
                raise GpuError(f"{self.library.prefix}{name} failed with status {status}")

        return call

    def _make(self, owner: ExitStack, kind: str, *arguments: object) -> c_void_p:
        made = c_void_p()
        self._bind(f"{kind}Create", byref(made), *arguments)()
        owner.callback(self._bind(f"{kind}Destroy", made))
        return made

    def _set(self, kind: str, thing: c_void_p, attribute: int, value: Any) -> Call:
        size = c_size_t(ctypes.sizeof(value))
        return self._bind(f"{kind}SetAttribute", thing, c_int(attribute), byref(value), size)

    def _block(self, owner: ExitStack, size: int, device: int) -> Block:
        block = self.runtime.alloc("device", size, device)
        owner.callback(self.runtime.release, block)
        return block

    def _matrix(self, owner: ExitStack, device: int, count: int, *parts: float) -> c_void_p:
        block, null = self._block(owner, 4 * count, device), self.runtime.queue("null", device)
        size = block.size // len(parts)
        for n, value in enumerate(parts):
            word = int.from_bytes(struct.pack("<f", value), "little")
            fill = self.runtime.kernel(
                "fill", null, size, block.mapped, n * size, (n + 1) * size, word, 0
            )
            self.runtime.check("filling a matrix", fill())
        self.runtime.call("DeviceSynchronize", device=device)
        return c_void_p(block.address)

    def handle(self, owner: ExitStack, device: int) -> tuple[c_void_p, Block]:
        handle = self.runtime.on(device, partial(self._make, owner, ""))()
        return handle, self._block(owner, WORKSPACE, device)

    def descriptor(self, owner: ExitStack) -> c_void_p:
        library = self.library
        descriptor = self._make(owner, "MatmulDesc", library.compute32, library.float32)
        self._set("MatmulDesc", descriptor, library.epilogue, c_int(EPILOGUE_BIAS))()
        if library.bias_type is not None:
            self._set("MatmulDesc", descriptor, library.bias_type, c_int(library.float32))()
        return descriptor

    def set_bias(self, descriptor: c_void_p, address: int) -> Call:
        return self._set("MatmulDesc", descriptor, self.library.bias_pointer, c_void_p(address))

    def matmul(
        self,
        owner: ExitStack,
        handle: tuple[c_void_p, Block],
        descriptor: c_void_p,
        queue: Queue,
        product: Product,
    ) -> Call:
        (library, workspace), rows, columns = handle, product.rows, product.columns

        def layout(rows: int, columns: int) -> c_void_p:
            shape = c_uint64(rows), c_uint64(columns), c_int64(rows)
            return self._make(owner, "MatrixLayout", self.library.float32, *shape)

        a = self._matrix(owner, queue.device, rows * DEPTH, 1, -1), layout(rows, DEPTH)
        b = (
            self._matrix(owner, queue.device, DEPTH * columns, product.factor),
            layout(DEPTH, columns),
        )
        d = c_void_p(product.out), layout(rows, columns)
        preference = self._make(owner, "MatmulPreference")
        self._set("MatmulPreference", preference, MAX_WORKSPACE_BYTES, c_uint64(WORKSPACE))()
        algorithm, count = HeuristicResult(), c_int()
        search = self._bind(
            "MatmulAlgoGetHeuristic",
            *(library, descriptor, a[1], b[1], d[1], d[1], preference, 1, algorithm, byref(count)),
        )
        self.runtime.on(queue.device, search)()
        if count.value < 1:
            raise GpuError(f"{self.library.prefix} has no algorithm for this product with a bias")
        call = self._bind(
            "Matmul",
            *(library, descriptor, byref(c_float(1)), *a, *b, byref(c_float(0)), *d, *d, algorithm),
            *(c_void_p(workspace.address), c_size_t(WORKSPACE), c_void_p(int(queue.handle))),
        )
        return self.runtime.on(queue.device, call)
