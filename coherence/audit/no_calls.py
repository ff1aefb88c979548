"""Explains why an audit saw no GPU call. Such a run must never be reported as free of races."""

from collections.abc import Sequence

from coherence.audit import gaps
from coherence.audit.folder import Run
from coherence.audit.replay.report import RankReport
from coherence.errors import NotReady

NOT_PRELOADED = (
    "Check that the command uses HIP, CUDA, OpenMP offload or OpenACC, that LD_PRELOAD and the "
    "COHERENCE_AUDIT_* variables reach its ranks (srun --export=ALL; with Open MPI over ssh, -x "
    "for each), that --out is on a file system that the compute nodes share, and that --ranks "
    "names a rank of the job."
)
NOT_STARTED = (
    "See its output above. If the loader names recorder.so there, as with a GLIBC version that a "
    'container lacks, build the recorder in that container: CXX="apptainer exec IMAGE g++" '
    "coherence audit ... Otherwise, check that the command runs without `coherence audit`."
)


def require_gpu_calls(reports: Sequence[RankReport], run: Run) -> None:
    if library := next((it.unknown_mpi for it in reports if it.unknown_mpi is not None), None):
        raise NotReady(
            f"the application's MPI ({library}) is neither of the MPICH family nor Open MPI, so "
            "its calls could not be read.",
            fix="Link the application against Cray MPICH, MPICH, MVAPICH, Intel MPI or Open MPI.",
        )
    if any(it.runtime_calls for it in reports):
        return
    nothing = "no GPU call was observed, so this says nothing about races"
    if gap := next(gaps.modules(reports), None):
        fix = gap.fix.replace(gaps.BY_HAND, "it cannot be audited")
        raise NotReady(f"{nothing}: {gap.cause}.", fix=f"Fix: {fix}.")
    if run.exit_code:
        cause = f"the command ended with exit code {run.exit_code} before its first GPU call"
        raise NotReady(f"{nothing}: {cause}.", fix=NOT_STARTED)
    if gap := next(gaps.traces(reports), None):
        raise NotReady(f"{nothing}: {gap.cause}.", fix=f"Fix: {gap.fix}.")
    raise NotReady(f"{nothing}.", fix=NOT_PRELOADED)
