"""The simulator, for trying the kit and for testing it. It follows HIP's contract."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from coherence.gpu.binding import HIP_MEMORY, HIP_RELEASES, NOT_READY, Function
from coherence.gpu.blas import Blas
from coherence.gpu.rccl import Rccl
from coherence.gpu.runtime import Runtime
from coherence.gpu.sim import quirks
from coherence.gpu.sim.blas import SimBlas
from coherence.gpu.sim.faults import FaultyNode, FaultyRccl
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.rccl import SimRccl
from coherence.gpu.sim.status import ERRORS, ILLEGAL_ADDRESS, Failure


class Sim:
    backend, api = "sim", "hip"
    simulated = True
    no_extra: object = None
    memory_flags = HIP_MEMORY
    release_flags = HIP_RELEASES

    def __init__(self, names: Sequence[str] = (), last_rank: bool = True) -> None:
        self.quirks = quirks.chosen(names)
        faulty = not self.quirks.isdisjoint(quirks.FAULTY)
        self.node = (FaultyNode if faulty else Node)(quirks.in_effect(self.quirks), last_rank)
        self._rccl = (FaultyRccl if faulty else SimRccl)(self.node)
        self._lock = threading.RLock()

    def function(self, name: str) -> Function:
        return (
            self._last_error
            if name == "GetLastError"
            else self._as_c_function(getattr(self.node, name))
        )

    def _as_c_function(self, method: Callable[..., Any]) -> Function:
        node, fades = self.node, "errors-fade" in self.quirks

        def function(*arguments: Any) -> tuple[int, Any]:
            with self._lock:
                if node.faulted:
                    return ILLEGAL_ADDRESS, None
                if node.schedule.pending:
                    node.schedule.run_ready()  # the host may have released a gate kernel
                try:
                    output = method(*arguments)
                except Failure as failure:
                    if failure.status != NOT_READY:
                        node.thread.error = failure.status
                    return failure.status, None
                if fades:
                    node.thread.error = 0
                return 0, output

        return function

    def _last_error(self) -> tuple[int]:
        return (vars(self.node.thread).pop("error", 0),)

    def copy_kind(self, number: int) -> object:
        return number

    def stream(self, handle: int) -> object:
        return handle

    def has(self, attribute: str, device: int) -> bool:
        return attribute != "IsLargeBar" or "no-host-access" not in self.quirks

    def arch(self, device: int) -> str:
        return "simulated"

    def error_name(self, status: Any) -> str:
        return ERRORS.get(status, f"status {status}")

    def compile(self, sources: Sequence[str], arch: str) -> list[bytes]:
        return [source.encode() + b"\0" for source in sources]

    def blas(self, runtime: Runtime) -> Blas:
        return SimBlas(self.node, self._as_c_function)

    def rccl_function(self, name: str) -> Function:
        return self._as_c_function(getattr(self._rccl, name))

    def rccl(self, runtime: Runtime) -> Rccl:
        return Rccl(self.rccl_function)
