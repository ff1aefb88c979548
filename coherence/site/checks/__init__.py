"""Is this job set up right? `run` refuses on a fatal finding, and `doctor` shows them all."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING

from coherence.errors import NotReady
from coherence.gpu import Runtime
from coherence.results.schema import Stack
from coherence.site.checks import placement, software, variables
from coherence.site.checks.result import CheckResult, worst_of_all_ranks

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

__all__ = ["CheckResult", "before_mpi", "findings", "mpi_init_fault"]


def mpi_init_fault() -> CheckResult | None:
    """A fault that can abort MPI_Init. A wheel's MPI may not understand the site's launcher."""
    return software.missing_gtl() or software.shadowed_mpi()


def before_mpi() -> None:
    if finding := mpi_init_fault():
        raise NotReady(str(finding))


def findings(
    world: Intracomm | None,
    runtime: Runtime | None,
    stack: Stack,
    expect_rocm: str | None = None,
    device_mpi: bool | None = None,
) -> list[CheckResult]:
    """Collective, and the same on every rank. Each rank has chosen its GPU by now.

    `device_mpi` is --device-mpi, which overrides what the MPI library says. Without a
    world or a runtime, the checks that need one are left out.
    """
    host = socket.gethostname()
    real = runtime is not None and not runtime.binding.simulated
    # With no real GPU, the settings of both vendors are of interest.
    apis = [runtime.api] if runtime and real else ["hip", "cuda"]
    mine = [
        software.release(stack, expect_rocm),
        software.one_hip_runtime(),
        software.mpi_library(),
        software.gtl(stack),
        world and runtime and software.gpu_support(runtime, device_mpi),
        world and software.same_stack(stack, world.bcast(stack)),
        *variables.findings(stack.environment, apis),
        *placement.findings(world, runtime, apis, host),
    ]
    return worst_of_all_ranks(world, [each for each in mine if isinstance(each, CheckResult)], host)
