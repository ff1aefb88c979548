"""Takes a job through the start of `run`, going on past each fault as far as it can."""

from __future__ import annotations

import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING

from coherence import gpu
from coherence.errors import NotReady, Refusal
from coherence.gpu import Runtime
from coherence.program import Stream
from coherence.results.schema import Stack
from coherence.runner.job.progress import counted
from coherence.runner.job.startup import load_runtime
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks
from coherence.site import checks
from coherence.site.checks.result import CheckResult, worst_of_all_ranks
from coherence.site.checks.variables import QUEUES
from coherence.site.launcher import launcher_rank, start_mpi
from coherence.site.stack import describe

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

ANOTHER_NODE = "try another node"  # for a failed call of the runtime, whose cause is unknown
# What each capability means, and the way to get it.
CAPABILITIES = {
    "host-access": (
        "the CPU can read device memory",
        "that takes a coherent link, as on MI250X with Trento, or a large BAR",
    ),
    "device-mpi": ("MPI is given device pointers", "turn on GPU-aware MPI"),
    "multi-gpu": (
        "each rank sees a second GPU",
        "let each rank see all GPUs: --gpus-per-node=N in place of --gpus-per-task",
    ),
}


@dataclass
class Doctor:
    """Every rank makes one, and all get the same findings unless MPI does not start."""

    backend: str | None
    quirks: Sequence[str]
    require: Sequence[str]
    expect_rocm: str | None
    device_mpi: str
    world: Intracomm | None = None
    stack: Stack = field(default_factory=Stack)

    @property
    def leader(self) -> bool:
        return (launcher_rank() if self.world is None else self.world.rank) == 0

    def examine(self, tell: Callable[[CheckResult], None]) -> None:
        """Reports each finding at once, so that a crash or a hang leaves the earlier ones."""
        loaded = load_runtime(self.backend, self.quirks)
        try:
            self.world = None if checks.mpi_init_fault() else start_mpi()
        except NotReady as refusal:
            tell(_refused("launcher", refusal))
        ranks = None if self.world is None else Ranks(self.world)
        with ranks.abort_on_error(Refusal) if ranks else nullcontext():
            for finding in self._findings(loaded, ranks):
                tell(finding)

    def _findings(self, loaded: Runtime | NotReady, ranks: Ranks | None) -> Iterator[CheckResult]:
        if ranks:
            yield CheckResult("launcher", "ok", _layout(ranks))
        mine = _gpu(loaded, ranks.node.rank if ranks else 0)
        (device,) = worst_of_all_ranks(self.world, [mine], socket.gethostname())
        yield device
        runtime = loaded if isinstance(loaded, Runtime) and device.level == "ok" else None
        self.stack = describe(runtime)
        said = None if self.device_mpi == "auto" else self.device_mpi != "none"
        yield from checks.findings(self.world, runtime, self.stack, self.expect_rocm, said)
        if runtime and ranks:
            yield from self._trial(runtime, ranks)
        else:
            found = "not tried, nor are the capabilities: that takes both MPI and a GPU"
            yield CheckResult("gate", "warning", found, "fix the faults above, and try again")

    def _trial(self, runtime: Runtime, ranks: Ranks) -> Iterator[CheckResult]:
        try:
            context = RankContext(runtime, ranks)
        except NotReady as refusal:
            yield _refused("gate", refusal)
            return
        yield CheckResult(
            "gate", "ok", "the kernels build, and the gate kernel holds its stream until opened"
        )
        yield from worst_of_all_ranks(
            ranks.world, [ranks.together(lambda: _streams(context))], ranks.host
        )
        needs = Capabilities(context, self.device_mpi)
        for name, (meaning, fix) in CAPABILITIES.items():
            why = needs.why_unmet(name)
            if not why:
                yield CheckResult(name, "ok", meaning)
            elif name in self.require:
                yield CheckResult(name, "fatal", f"it is required, but {why}", fix)
            elif name != "device-mpi":  # "GPU-aware MPI" has said so
                yield CheckResult(name, "warning", f"some cases are skipped: {why}", fix)


def _refused(name: str, refusal: NotReady) -> CheckResult:
    return CheckResult(name, "fatal", refusal.cause, refusal.fix or ANOTHER_NODE)


def _layout(ranks: Ranks) -> str:
    size, nodes = counted(ranks.world.size, "rank"), counted(ranks.nodes, "node")
    return f"one MPI world of {size} on {nodes}"


def _gpu(runtime: Runtime | NotReady, local_rank: int) -> CheckResult:
    if isinstance(runtime, NotReady):
        return _refused("GPU", runtime)
    try:
        runtime.choose(local_rank)
        name, arch, _ = runtime.identity()
    except gpu.GpuError as error:
        return CheckResult("GPU", "fatal", str(error), ANOTHER_NODE)
    return CheckResult("GPU", "ok", f"{name} ({arch}); rank 0 sees {runtime.count}")


def _streams(context: RankContext) -> CheckResult:
    chosen = context.streams.assign([Stream("nonblocking", 0, number) for number in (1, 2)])
    if not any(context.streams.share_a_queue(chosen, *pair) for pair in combinations(chosen, 2)):
        return CheckResult("streams", "ok", "one stream runs while another is held")
    found = "streams share a hardware queue, which hides races between them"
    return CheckResult("streams", "warning", found, f"export {QUEUES[context.gpu.api]}=8")
