"""Finding the vendors' libraries that go with the loaded runtime."""

import ctypes
import os
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from coherence.gpu.binding import GpuError


def amd_library(stem: str, beside: Path, *others: str) -> ctypes.CDLL:
    # The copy beside the runtime first: another ROCm's would bring a second runtime with it.
    name = f"lib{stem}.so"
    return _open(name, [*map(str, sorted(beside.glob(f"{name}*"))), name, *others])


def nvidia_library(stem: str, major: int) -> ctypes.CDLL:
    name = f"lib{stem}.so"
    candidates = [f"{name}.{major}", name]
    with suppress(ImportError, RuntimeError, ValueError):  # it also finds NVIDIA's wheels
        found = import_module("cuda.pathfinder").load_nvidia_dynamic_lib(stem)
        candidates.insert(0, os.fspath(found.abs_path or candidates[0]))
    return _open(name, candidates)


def _open(name: str, candidates: Iterable[str]) -> ctypes.CDLL:
    failures = []
    for candidate in candidates:
        try:
            return ctypes.CDLL(candidate)
        except OSError as error:
            failures.append(error)
    raise GpuError(f"{name} could not be loaded: {failures[0]}")
