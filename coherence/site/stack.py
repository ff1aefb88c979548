"""The software stack that is loaded. No version is taken from a module's or a wheel's name."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from coherence.gpu import Runtime
from coherence.gpu.native import mapped
from coherence.results.schema import Component, Stack
from coherence.site import environment, mpi, rocm
from coherence.site.libraries import function, library_of, loaded, suffix

Parts = Iterator[tuple[str, Component]]


def describe(runtime: Runtime | None) -> Stack:
    """Call it after MPI_Init, which loads the transports. `doctor` may have no runtime."""
    hip = loaded("libamdhip64") if runtime is None or runtime.api == "hip" else []
    stand_in = any(function(path, "coherence_stand_in") for path in hip)
    simulated = runtime.binding.simulated if runtime else stand_in
    stack = Stack(
        modules=environment.modules(simulated),
        environment=environment.variables(simulated),
        swept=environment.swept(simulated),
    )
    if simulated:
        stack.runtime = "simulator"
    elif hip:
        number = _ask(hip[0], "hipRuntimeGetVersion")
        stack.runtime, stack.components = "ROCm", dict(_rocm(hip[0], number))
        stack.version = rocm.release(hip[0], number)
    elif runtime:
        stack.runtime, stack.components = "CUDA", dict(_cuda(runtime.version))
        stack.version = stack.components["CUDA driver"].version
    stack.components |= dict(_communication())
    return stack


def under_emulator() -> bool:
    """AMD's rocjitsu stands in for the driver, and the real runtime above it looks as usual."""
    return bool(mapped("librocjitsu"))


def default_label(stack: Stack) -> str:
    if not stack.version and "HIP" in stack.components:
        return f"HIP {stack.components['HIP'].version}"
    return f"{stack.runtime} {stack.version or ''}".strip()


def _ask(path: str, name: str) -> int:
    number = ctypes.c_int()
    if ask := function(path, name):
        ask(ctypes.byref(number))
    return number.value


def _rocm(hip: str, number: int) -> Parts:
    yield "HIP", Component(".".join(map(str, rocm.hip_version(number))), hip)
    for path in loaded("libhsa-runtime64")[:1]:
        yield "HSA", Component(suffix(path), path)
    yield from _driver("amdgpu")
    yield from _distribution("hip-python")


def _cuda(number: int) -> Parts:
    """cuda-bindings links a runtime of its own, so the driver is what the site installed."""
    path = next(iter(loaded("libcuda")), "")
    driver = _ask("libcuda.so.1", "cuDriverGetVersion")
    for name, value, file in ("CUDA driver", driver, path), ("CUDA runtime", number, ""):
        yield name, Component(f"{value // 1000}.{value % 1000 // 10}", file)
    yield from _driver("nvidia")
    yield from _distribution("cuda-bindings")


def _driver(module: str) -> Parts:
    """A driver that came with the kernel has no version of its own."""
    with suppress(OSError):
        yield "driver", Component(Path("/sys/module", module, "version").read_text().strip())
    yield "kernel", Component(os.uname().release)


def _distribution(name: str) -> Parts:
    with suppress(metadata.PackageNotFoundError):
        yield name, Component(metadata.version(name))


def _communication() -> Parts:
    if version := mpi.version():
        yield "MPI", Component(version, mpi.path())
    for path in mpi.gtl()[:1]:
        release = re.search(r"/mpich/([\d.]+)/", path)
        yield "GTL", Component(release[1] if release else suffix(path), path)
    if ask := _transport("libucp", "ucp_get_version_string"):
        ask.restype = ctypes.c_char_p
        yield "UCX", Component(ask().decode(), library_of(ask))
    if ask := _transport("libfabric", "fi_version"):
        yield "libfabric", Component("{}.{}".format(*divmod(ask(), 1 << 16)), library_of(ask))
    yield from _distribution("mpi4py")


def _transport(library: str, name: str) -> Any:
    """The copy that MPI is linked to; else one that a plug-in of MPI's has loaded."""
    return mpi.symbol(name) or next((function(path, name) for path in loaded(library)), None)
