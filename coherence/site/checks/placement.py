"""Which GPUs the ranks of a node use, and which a cgroup hides from them."""

from __future__ import annotations

import ctypes
import errno
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from coherence.gpu import Runtime
from coherence.site.checks.result import CheckResult

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

DEVICES = Path("/dev")
DEVICE_FILES = {"hip": "dri/renderD*", "cuda": "nvidia[0-9]*"}


def findings(
    world: Intracomm | None, runtime: Runtime | None, apis: list[str], host: str
) -> Iterator[CheckResult]:
    files = sorted(file for api in apis for file in DEVICES.glob(DEVICE_FILES[api]))
    hidden = [file.name for file in files if _hidden_by_cgroup(file)]
    gpu = (host, runtime.identity()[2]) if runtime else None
    neighbours = [(gpu, hidden)]
    if world is not None:
        from mpi4py import MPI

        node = world.Split_type(MPI.COMM_TYPE_SHARED)
        neighbours = node.allgather((gpu, hidden))
        node.Free()
    if gpu and world is not None:
        yield _sharing(gpu, Counter(each for each, _ in neighbours)[gpu])
    yield _cgroup(hidden, len(files), alike=all(theirs == hidden for _, theirs in neighbours))


def _hidden_by_cgroup(file: Path) -> bool:
    """A cgroup answers EPERM, where a file's own permissions answer EACCES."""
    failed = ctypes.CDLL(None, use_errno=True).access(os.fsencode(file), os.R_OK | os.W_OK)
    return bool(failed) and ctypes.get_errno() == errno.EPERM


def _sharing(gpu: tuple[str, str], ranks: int) -> CheckResult:
    if ranks == 1:
        return CheckResult("GPU binding", "ok", "each rank has a GPU of its own")
    return CheckResult(
        "GPU binding",
        "warning",
        f"{ranks} ranks share the GPU {gpu[1]} on {gpu[0]}, so they slow each other down, "
        "and their messages do not test transfers between GPUs",
        "start one rank for each GPU, as in srun --ntasks-per-node=8 --gpus-per-node=8",
    )


def _cgroup(hidden: list[str], total: int, alike: bool) -> CheckResult:
    if not hidden:
        return CheckResult("cgroup", "ok", "no GPU is hidden by a cgroup")
    found = f"a cgroup hides {len(hidden)} of the node's {total} GPUs"
    if alike:
        fix = "to test them all, ask for the whole node: --exclusive --gpus-per-node=N"
        return CheckResult("cgroup", "warning", f"{found} from this job", fix)
    return CheckResult(
        "cgroup",
        "warning",
        f"{found}, and not the same ones from each rank, which breaks IPC between their GPUs",
        "add --gres-flags=allow-task-sharing to srun, or use --gpus-per-node with no --gpu-bind",
    )
