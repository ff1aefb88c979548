"""Says why an audit saw nothing, or too little to mean anything. That is never "no race"."""

import mmap
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from coherence.audit.folder import Run
from coherence.audit.replay.report import RankReport
from coherence.errors import NotReady

SHARED_RUNTIME = (
    "Link it again with the shared runtime: `nvcc -cudart shared`, or in CMake "
    "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared."
)
NOT_PRELOADED = (
    "Check that the command runs a HIP or CUDA program, that LD_PRELOAD and the COHERENCE_AUDIT_* "
    "variables reach its ranks (srun --export=ALL; with Open MPI over ssh, -x for each), that "
    "--out is on a file system that the compute nodes share, and that --ranks names a rank of "
    "the job."
)


def refuse(reports: Sequence[RankReport], run: Run) -> None:
    if library := next((it.unknown_mpi for it in reports if it.unknown_mpi is not None), None):
        raise NotReady(
            f"the application's MPI ({library}) is neither of the MPICH family nor Open MPI, so "
            "its calls could not be read.",
            fix="Link the application against Cray MPICH, MPICH, MVAPICH, Intel MPI or Open MPI.",
        )
    if any(it.runtime_calls for it in reports):
        return
    nothing = "no GPU call was observed, so this says nothing about races"
    if static := next(filter(_has_static_cuda, run.command), None):
        raise NotReady(f"{nothing}: {static} holds a static CUDA runtime.", fix=SHARED_RUNTIME)
    if unseen := sorted({PurePosixPath(path).name for it in reports for path in it.unseen}):
        raise NotReady(
            f"{nothing}: {', '.join(unseen)} reaches the GPU through a static runtime, HSA or "
            "the driver.",
            fix=f"{SHARED_RUNTIME} OpenMP offload cannot be audited.",
        )
    if run.exit_code:
        raise NotReady(
            f"{nothing}: the command ended with exit code {run.exit_code} before it made one.",
            fix="See its output above, and check that it runs without `coherence audit`.",
        )
    raise NotReady(f"{nothing}.", fix=NOT_PRELOADED)


def _has_static_cuda(word: str) -> bool:
    try:
        with Path(shutil.which(word) or "").open("rb") as file:
            image = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (OSError, ValueError):
        return False
    with image:
        inside = image[:4] == b"\x7fELF" and image.find(b"cudaErrorInsufficientDriver") >= 0
        return inside and image.find(b"libcudart.so") < 0
