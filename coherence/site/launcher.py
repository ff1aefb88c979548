"""What the launcher says about this process, and starting MPI under it."""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from coherence.errors import NotReady

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

# An mpiexec inside a Slurm job sets both its own variables and Slurm's, so Slurm's come last.
RANK = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "FLUX_TASK_RANK", "SLURM_PROCID")
SIZE = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FLUX_JOB_SIZE", "SLURM_STEP_NUM_TASKS")


def _number(names: tuple[str, ...], default: int) -> int:
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), default)


def launcher_rank() -> int:
    return _number(RANK, 0)


def launcher_size() -> int:
    return _number(SIZE, 1)


def is_last_rank() -> bool:
    return launcher_rank() == launcher_size() - 1


def start_mpi() -> Intracomm:
    """Returns MPI_COMM_WORLD, after checking that it holds the ranks that the launcher started."""
    try:
        import mpi4py

        mpi4py.rc.thread_level = "funneled"  # what most codes ask for, and so the path they take
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise NotReady(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}).",
            fix="On a cluster, load the site's MPI module and build mpi4py against it: "
            'MPICC="cc -shared" pip install --no-binary=mpi4py mpi4py\n'
            "A build against a newer Cray MPICH may not load: use the oldest of your sweep.\n"
            "On a laptop: pip install mpich",
        ) from None
    if MPI.COMM_WORLD.size == 1 and launcher_size() > 1:
        library = " ".join(MPI.Get_library_version().strip("\0").split("\n")[0].split())
        raise NotReady(
            f"the launcher started {launcher_size()} tasks, but each is an MPI world of one rank: "
            f"the launcher and the MPI library ({library}) do not match.",
            fix="Try `srun --mpi=pmi2` for MPICH, `srun --mpi=pmix` for Open MPI, "
            "or the library's own mpiexec.",
        )
    return MPI.COMM_WORLD


def say_once(message: str, launched: bool) -> None:
    """Prints an error that every rank has, from rank 0 only."""
    world = None
    if launched and (launcher_size() > 1 or "mpi4py.MPI" in sys.modules):
        from coherence.site.checks import before_mpi

        with suppress(NotReady):
            before_mpi()  # else MPI_Init would abort, and the message would be lost
            world = start_mpi()
    rank = launcher_rank() if world is None else world.rank
    if rank == 0 or not launched:
        print(message, file=sys.stderr, flush=True)
    # A launcher may kill rank 0 as soon as another rank has exited.
    if world is not None:
        world.Barrier()
    elif launched and rank:
        time.sleep(2)
