"""RCCL and NCCL, whose C functions have the same names: one communicator, on the rank's own GPU."""

import ctypes
import os
from collections.abc import Callable
from ctypes import byref, c_char, c_int, c_void_p
from functools import partial
from typing import Any

from coherence.gpu.binding import Call, Function, GpuError, Queue
from coherence.gpu.native import word_function

UINT8, UINT32, SUM = 1, 3, 0
ERRORS = {
    1: "ncclUnhandledCudaError",
    2: "ncclSystemError",
    3: "ncclInternalError",
    4: "ncclInvalidArgument",
    5: "ncclInvalidUsage",
    6: "ncclRemoteError",
}


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", c_char * 128),)


def functions_of(library: ctypes.CDLL) -> Callable[[str], Function]:
    """The library's functions, by their names without the prefix."""

    def unique_id() -> tuple[int, bytes]:
        made = UniqueId()
        return library.ncclGetUniqueId(byref(made)), bytes(made)

    def init_rank(ranks: int, unique_id: bytes, rank: int) -> tuple[int, int | None]:
        comm, by_value = c_void_p(), UniqueId.from_buffer_copy(unique_id)
        status = library.ncclCommInitRank(byref(comm), c_int(ranks), by_value, c_int(rank))
        return status, comm.value

    special: dict[str, Function] = {"GetUniqueId": unique_id, "CommInitRank": init_rank}
    return lambda name: special.get(name) or word_function(getattr(library, f"nccl{name}"))


class Rccl:
    def __init__(self, function: Callable[[str], Function]) -> None:
        self.function = function
        self.comm: Any = None

    def prepare(self, rank: int, shares_gpu: bool) -> None:
        """Call it before `unique_id`: the library reads its settings then, and only once."""
        if shares_gpu:  # it refuses two ranks on one GPU, unless they seem to be on two hosts
            os.environ.setdefault("NCCL_HOSTID", f"coherence-rank-{rank}")
            os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
            os.environ.setdefault("NCCL_IB_DISABLE", "1")

    def unique_id(self) -> bytes:
        return bytes(self._call("GetUniqueId"))

    def connect(self, unique_id: bytes, ranks: int, rank: int, shares_gpu: bool) -> None:
        self.prepare(rank, shares_gpu)
        self.comm = self._call("CommInitRank", ranks, unique_id, rank)

    def close(self) -> None:
        comm, self.comm = self.comm, None
        if comm is not None:
            self._call("CommDestroy", comm)

    def allreduce(self, send: int, recv: int, words: int, queue: Queue) -> Call:
        return self._bind(("AllReduce", send, recv, words, UINT32, SUM, self.comm, queue.handle))

    def sendrecv(self, send: int, recv: int, size: int, to: int, source: int, queue: Queue) -> Call:
        return self._bind(
            ("GroupStart",),
            ("Send", send, size, UINT8, to, self.comm, queue.handle),
            ("Recv", recv, size, UINT8, source, self.comm, queue.handle),
            ("GroupEnd",),
        )

    def _bind(self, *calls: tuple[Any, ...]) -> Call:
        bound = [(name, partial(self.function(name), *arguments)) for name, *arguments in calls]

        def call_all() -> tuple[GpuError] | None:
            # All are made even if one fails, since an open group would swallow later calls.
            errors = [_error(name, status) for name, call in bound if (status := call()[0])]
            return (errors[0],) if errors else None

        return call_all

    def _call(self, name: str, *arguments: object) -> Any:
        status, *outputs = self.function(name)(*arguments)
        if status:
            raise _error(name, status)
        return outputs[0] if outputs else None


def _error(name: str, status: int) -> GpuError:
    return GpuError(f"nccl{name} failed: {ERRORS.get(status, f'status {status}')}")
