"""Modules, and launches of kernels and of host functions."""

import ctypes
from typing import Any

from coherence.gpu.sim import kernels
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.schedule import Work
from coherence.gpu.sim.status import ILLEGAL_ADDRESS, INVALID_VALUE, NOT_FOUND, Failure

HostFunction = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Launches(State):
    def ModuleLoadData(self, image: int | bytes) -> int:
        code = kernels.read_image(image) if isinstance(image, int) else image
        return self.keep((self.device, code, {}))

    def ModuleUnload(self, module: int) -> None:
        for function in self.get(module)[2].values():
            self.drop(function)
        self.drop(module)

    def ModuleGetFunction(self, module: int, name: bytes) -> int:
        device, image, functions = self.get(module)
        if (kernel := kernels.kernel_in(image, name.decode())) is None:
            raise Failure(NOT_FOUND)
        if name not in functions:
            functions[name] = self.keep((device, kernel))
        return int(functions[name])

    def ModuleLaunchKernel(self, function: int, *launch: Any) -> None:
        blocks, *_, handle, parameters, _ = launch
        (device, kernel), stream = self.get(function), self.stream(handle)
        if not device == stream.device == self.device:
            raise Failure(INVALID_VALUE)
        pieces = getattr(kernels.Kernels(stream, self.memory, blocks), kernel)
        arguments = kernels.arguments(kernel, parameters)
        if not all(self._reaches(device, pointer) for pointer in arguments[:2]):
            raise Failure(ILLEGAL_ADDRESS)
        for work in pieces(*arguments):
            self._enqueue(work)

    def LaunchHostFunc(self, handle: int, function: int, data: int | None) -> None:
        stream = self.stream(handle)

        def run() -> None:
            self.memory.flush(stream.device)
            HostFunction(function)(data)

        self._enqueue(Work("host", stream, run))
