"""Starts the runtime and MPI, and makes all ranks agree that they are ready, or refuse."""

import getpass
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from coherence import __version__, gpu
from coherence.errors import NotReady
from coherence.gpu import Runtime
from coherence.results.schema import CAP, Placement, Run, Stack
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.ranks import Ranks
from coherence.site import checks
from coherence.site.launcher import is_last_rank, start_mpi
from coherence.site.stack import default_label, describe, under_emulator


def load_runtime(backend: str | None, quirks: Sequence[str]) -> Runtime | NotReady:
    """Call it before MPI starts: older Cray MPICH wants HIP started first."""
    try:
        return gpu.load(backend, quirks, is_last_rank())
    except NotReady as refusal:
        return refusal


def meet(
    backend: str | None, quirks: Sequence[str], peers: str, check_input: Callable[[], object]
) -> tuple[Ranks, Callable[[], Runtime]]:
    """Starts MPI. An error from the runtime is raised later, so that bad input comes first."""
    loaded = load_runtime(backend, quirks)
    try:
        checks.before_mpi()
        world = start_mpi()
    except NotReady:
        check_input()
        raise

    def runtime() -> Runtime:
        if isinstance(loaded, NotReady):
            raise loaded
        return loaded

    return Ranks(world, peers), runtime


def inspect(
    ranks: Ranks, runtime: Runtime, expect_rocm: str | None, device_mpi: str
) -> tuple[Stack, list[str]]:
    """What is loaded, and warnings about it. Refuses a job that could give false passes."""
    ranks.together(lambda: runtime.choose(ranks.node.rank))
    stack = describe(runtime)
    said = None if device_mpi == "auto" else device_mpi != "none"
    found = checks.findings(ranks.world, runtime, stack, expect_rocm, said)
    if fatal := [str(each) for each in found if each.level == "fatal"]:
        raise NotReady("\n".join(fatal))
    return stack, [str(each) for each in found if each.level == "warning"]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def header(needs: Capabilities, stack: Stack, label: str | None) -> Run:
    """Collective. The first line of the results, without the fields that depend on the plan."""
    context, ranks, runtime = needs.context, needs.ranks, needs.gpu
    mine = Placement(
        ranks.world.rank, ranks.host, context.name, context.arch, context.pci, runtime.count
    )
    placements = ranks.world.allreduce([mine], op=lambda a, b: (a + b)[:CAP])
    emulated = bool(ranks.world.allreduce(int(under_emulator())))
    label = label or default_label(stack)
    if emulated and "emulated" not in label:
        label = f"emulated {label}"
    user = ""
    with suppress(KeyError, OSError):  # containers often have no name for the user
        user = getpass.getuser()
    return Run(
        backend=runtime.binding.backend,
        simulated=runtime.binding.simulated or emulated,
        emulated=emulated,
        ranks=ranks.world.size,
        label=label,
        kit=__version__,
        api=runtime.api,
        started=now(),
        nodes=ranks.nodes,
        peers=ranks.peers,
        quirks=sorted(getattr(runtime.binding, "quirks", ())),
        capabilities=needs.capabilities(),
        stack=stack,
        placements=placements,
        user=user,
        account=os.environ.get("SLURM_JOB_ACCOUNT", ""),
        job=os.environ.get("SLURM_JOB_ID", ""),
    )
