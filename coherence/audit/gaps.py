"""The parts of a run that the audit did not see. Each gives exit code 4, unless it is accepted."""

import re
import signal
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from coherence.audit.findings import Coverage, Gap
from coherence.audit.folder import DEFAULT_RANKS, Run
from coherence.audit.output import names
from coherence.audit.recorder.table.driver import SECOND_CONTEXT
from coherence.audit.replay import ranges
from coherence.audit.replay.report import RankReport, text
from coherence.audit.trace.records import UntracedModule
from coherence.report.words import count, some

BY_HAND = "check the waits around its calls by hand, and accept this gap with --known"
# The models that are not traced, by the start of the function that gives them away.
MODELS = {"hsa_": "HSA", "cl": "OpenCL", "ze": "Level Zero"}
# The calls that are a gap if they are not modelled. A peer copy's bytes are recorded.
MOVES_DATA = re.compile(
    r"Memcpy(?!Peer$)|Memset|Launch|WriteValue|BatchMemOp|Decompress|^nccl|^MPI_"
    r"|^omp_target_|^omp (declare mapper|target update)"
)
LAUNCHER = re.compile(r"\b(srun|mpiexec|mpirun|aprun|jsrun|flux run)\b")
ENDINGS = {
    "limit": ("trace-limit", "reached its size limit", "raise --trace-limit, or run fewer steps"),
    "disk": ("full-disk", "ends where the disk or the quota was full", "make room in --out"),
    "cut": (
        "cut-trace",
        "is truncated, probably by a crash or a kill",
        "let the job run to its end; if you copied the traces, copy them again",
    ),
    "empty": ("empty-trace", "is empty, probably because the disk is full", "make room in --out"),
}


def find(reports: Sequence[RankReport], run: Run, seen: Coverage) -> list[Gap]:
    return [
        *_failures(reports, run),
        *modules(reports),
        *traces(reports),
        *_ranks(reports, run),
        *_calls(seen),
        *_mpi(seen, run),
        *_limits(seen),
    ]


def _failures(reports: Sequence[RankReport], run: Run) -> Iterator[Gap]:
    """A pipe or a script can hide a rank's failure from the command's exit code."""
    unreached = "so some of its code may not have run"
    fix = "see its output for the cause, and audit a run that succeeds"
    failed = next((it for it in reports if it.failed), None)
    if code := run.exit_code:
        how = f"exited with {code}" if code > 0 else f"was killed by {_signal(-code)}"
        yield Gap(f"exit-code:{code}", f"the application {how}, {unreached}", fix)
    elif failed and (end := failed.failed):
        cause = f"rank {failed.rank} called {end.call} with code {end.code}, {unreached}"
        yield Gap(f"{'exit-code' if end.call == 'exit' else 'abort'}:{end.code}", cause, fix)
    elif code is None:
        yield Gap(
            "unknown-exit-code",
            "it is not known how the application ended: it was killed or still runs, or "
            "traces/run.json is missing or damaged",
            "let the audit run to its end; if you copied the traces, copy run.json with them",
        )


def modules(reports: Sequence[RankReport]) -> Iterator[Gap]:
    unseen = {name: it for report in reports for name, it in report.unseen.items()}
    for name, it in sorted(unseen.items()):
        how, fix = _how_it_bypasses(it)
        versionless = re.sub(r"\.so\..*", ".so", name)
        yield Gap(f"module:{versionless}", f"{name} uses the GPU without being traced{how}", fix)


def traces(reports: Sequence[RankReport]) -> Iterator[Gap]:
    for ending, (name, what, fix) in ENDINGS.items():
        if cut := [it.path.name for it in reports if it.ending == ending]:
            more = f", like {count(len(cut) - 1, 'other trace')}" if cut[1:] else ""
            yield Gap(name, f"{cut[0]} {what}{more}", fix)


def _how_it_bypasses(module: UntracedModule) -> tuple[str, str]:
    function = text(module.function)
    if module.how == "binding":
        fix = "load it without RTLD_DEEPBIND, or name it in LD_PRELOAD"
        return f": the loader bound its {function} directly, as under RTLD_DEEPBIND", fix
    if module.how == "unwrapped":
        return f", through {function}, which has no wrapper", BY_HAND
    if module.how == "version":
        cause = f": the recorder cannot read the arguments of this version's {function}"
        return cause, f"build with another LLVM, such as 19, or {BY_HAND}"
    for start, model in MODELS.items():
        if function.startswith(start):
            return f", through {model} ({function}), which the audit does not follow", BY_HAND
    if "EntryPoint" in function or function.startswith("hip"):
        return f", through the functions that it gets from {function}", BY_HAND
    return ", through CUDA's driver, which an older recorder did not follow", "audit it again"


def _ranks(reports: Sequence[RankReport], run: Run) -> Iterator[Gap]:
    chosen = ranges.of([edge for span in run.ranks or [DEFAULT_RANKS] for edge in span])
    untraced = _without_trace(reports)
    if lost := ranges.intersect(untraced, chosen):
        yield Gap(
            f"ranks:{','.join(names.spans(lost))}",
            f"there is no trace of {names.ranks_in(lost)}",
            "check that --out has room and is on a file system that all nodes share, and that "
            "LD_PRELOAD reaches each rank; or leave those ranks out with --ranks",
        )
    if run.ranks is None and (rest := ranges.subtract(untraced, chosen)):
        yield Gap(
            "default-ranks",
            f"{names.ranks_in(rest)} did not record: by default, only the first "
            f"{DEFAULT_RANKS[1]} do",
            "add --ranks all, or name a representative set of ranks",
        )


def _without_trace(reports: Sequence[RankReport]) -> ranges.Ranges:
    """The ranks that lack a trace. A command may start several jobs, and each must be whole."""
    jobs = defaultdict(list)
    for report in reports:
        if report.start and report.start.job_size:
            jobs[report.start.job_size].append(report)
    missing = []
    for size, found in jobs.items():
        with_mpi = Counter(it.rank for it in found if it.mpi_calls)
        most = max(with_mpi.values(), default=0)
        traced = ranges.of_numbers(it.rank for it in found if with_mpi[it.rank] == most)
        missing.append(ranges.subtract((0, size), traced))
    return ranges.union(missing)


def _calls(seen: Coverage) -> Iterator[Gap]:
    for call in sorted(filter(MOVES_DATA.search, seen.not_modelled)):
        yield Gap(
            f"call:{call.replace(' ', '-')}",
            f"the bytes that {call} touches were not recorded",
            BY_HAND,
        )
    if "omp taskloop" in seen.not_modelled:
        yield Gap(
            "call:omp-taskloop",
            "the tasks of a taskloop were judged in the order in which they happened to run",
            "check by hand that they race with nothing, and accept this gap with --known",
        )
    if SECOND_CONTEXT in seen.not_modelled:
        yield Gap(
            "contexts",
            "a process uses several CUDA contexts on one GPU, and a wait in one of them was taken "
            "to cover the others",
            "use one context for each GPU; or check by hand that each context is waited for, and "
            "accept this gap with --known",
        )


def _mpi(seen: Coverage, run: Run) -> Iterator[Gap]:
    parallel = seen.job_size > 1 if seen.job_size else LAUNCHER.search(" ".join(run.command))
    if parallel and not seen.mpi_calls:
        yield Gap(
            "no-mpi",
            "the command starts a parallel job, but no MPI call was seen",
            "link MPI as a shared library, and let LD_PRELOAD reach the ranks; if the job uses no "
            "MPI, accept this gap with --known",
        )


def _limits(seen: Coverage) -> Iterator[Gap]:
    if lines := seen.unread_depend:
        yield Gap(
            "depend",
            "gfortran drops the depend clause of a combined construct, and the source of "
            f"{some(lines, 3)} could not be read to see whether it has one",
            "build with -g, and analyse the traces where the source is as it was built",
        )
    if forgotten := seen.forgotten:
        cause = f"the analysis dropped {forgotten:,} pending accesses, past its limit"
        yield Gap("pending-limit", cause, "audit a run with fewer calls between two waits")
    if (refused := seen.watchpoints_refused) is not None:
        yield Gap(
            "watchpoints",
            f"the system refused hardware watchpoints ({refused}), so the CPU's own loads and "
            "stores were not seen",
            "ask for kernel.perf_event_paranoid at 2 or less, and run without a debugger; or check "
            "by hand where the CPU touches GPU or pinned memory, and accept this gap with --known",
        )


def _signal(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
