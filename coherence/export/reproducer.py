"""The whole file: a header for the reader, and the code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from coherence.errors import InputError
from coherence.export import gates, source, values
from coherence.export.trial import Trial
from coherence.oracle import Analysis, Conflict, analyse, loops
from coherence.oracle.schedule import Target
from coherence.oracle.tags import SLOPE
from coherence.program import Event, Listing
from coherence.program.effects import Op
from coherence.program.memory import MEMORY

GATED, NATURAL, GATE_MS = 20, 2000, 50
CAN_FAULT = "WARNING: losing this race touches freed memory, and can take the node down."


@dataclass(frozen=True)
class Subject:
    id: str
    listing: Listing
    doc: str = ""
    source: str = ""
    relied_on: Sequence[Conflict] = ()  # its races on which some pass rests


def reproducer(subject: Subject, api: str) -> str:
    refuse_what_is_missing(subject, api)
    analysis = analyse(subject.listing, api)
    races = gates.gated(analysis, subject.relied_on)
    header = "\n".join(_header(subject, analysis, races))
    return f"{header}\n\n{_code(Trial(subject.listing, api, races))}"


def refuse_what_is_missing(subject: Subject, api: str) -> None:
    listing = subject.listing
    missing = [
        *(
            f"{buffer.memory} memory"
            for buffer in listing.all_buffers
            if MEMORY[buffer.memory].hip_only
        ),
        *(
            f"event with release={event.release}"
            for event in listing.named(Event)
            if event.release in ("device", "none")
        ),
    ]
    if api == "cuda" and missing:
        raise InputError(f"CUDA has no {missing[0]}, which {subject.id} needs; use --api hip")


def libraries(listing: Listing, api: str) -> list[str]:
    needed = []
    if listing.calling("set_bias"):
        needed.append("hipblaslt" if api == "hip" else "cublasLt")
    if listing.calling("load_module"):
        needed += ["hiprtc"] if api == "hip" else ["nvrtc", "cuda"]
    if any(listing.doing({Op.RCCL})):
        needed.append("rccl" if api == "hip" else "nccl")
    return needed


def _header(subject: Subject, analysis: Analysis, races: list[Target]) -> Iterator[str]:
    listing, api, say = analysis.listing, analysis.api, source.comment
    yield say(subject.id)
    yield from (
        say(text) for text in (subject.doc, subject.source and f"Source: {subject.source}") if text
    )
    yield "//"
    yield from (say(f"{n}. {text}", "  ") for n, text in enumerate(listing.describe(api), 1))
    yield "//"
    if analysis.ordered:
        yield say("These steps are ordered: wrong data is a bug in the runtime, the driver or MPI.")
    else:
        yield say("Nothing promises that these steps give the right data.")
    yield from (say(f"{each.text}.", "  ") for each in analysis.misuses)
    for n, race in enumerate(races, 1):
        yield say(f"Conflict {n}: {_in_words(analysis, race.conflict)}", "  ")
    forced = {race.conflict.pair for race in races}
    for group in loops.alike(listing, analysis.races):
        if not any(race.pair in forced for race in group):
            yield say(f"No gate: {_in_words(analysis, group[0])}", "  ")
    if analysis.can_fault:
        yield say(CAN_FAULT)
    where = "capture() and steps()" if listing.launches else "steps()"
    yield say(
        "A gated trial holds a conflict's earlier step back until the later one is done, or a time "
        f"limit passes. A natural trial has no gate. The calls are in {where}, near the end."
    )
    yield "//"
    yield from how_to_build(listing, api)
    yield f"// Run:   {command(listing)} [GATED_TRIALS [NATURAL_TRIALS [GATE_MS]]]"
    yield f"//        The defaults are {GATED} {NATURAL} {GATE_MS}."
    yield "// Exit:  0 right data, 1 wrong data, 2 bad usage, 3 cannot run here, 4 a call failed"


def _in_words(analysis: Analysis, conflict: Conflict) -> str:
    if conflict.first == conflict.second:
        return "the gate is in front of step 1, and runs out if that call waits."
    rule = conflict.rule or analysis.disputed(conflict)
    lead = "The docs can be read either way on whether" if conflict.racy else "By the contract,"
    why = f" {lead} {rule.text} ({rule.grade}: {rule.source})." if rule else ""
    return f"{analysis.describe(conflict)}.{why}"


def how_to_build(listing: Listing, api: str, plain: bool = False) -> Iterator[str]:
    flags = [f"-l{name}" for name in libraries(listing, api)]
    if listing.uses_mpi and plain:  # the gated file defines them itself
        flags.append("-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX")
    if listing.uses_mpi:
        flags.append('-I"$MPI_HOME/include" -L"$MPI_HOME/lib" -lmpi')
    if any(step.thread for step in listing.steps):
        flags.append("-lpthread")
    compiler = "hipcc --offload-arch=gfx90a" if api == "hip" else "nvcc -x cu -arch=native"
    yield " ".join([f"// Build: {compiler} -std=c++17 -O2 repro.cpp -o repro", *flags])
    if listing.uses_mpi and api == "hip" and not plain:
        yield "//        With Cray MPICH, MPI_HOME is $MPICH_DIR, and device pointers need its GTL."
    if listing.calling("set_bias") and api == "hip":
        yield "//        hipBLASLt's types have these names from ROCm 6.0 on."
    if listing.calling("host_function") and api == "hip":
        yield "//        hipLaunchHostFunc needs HIP 5.3 or later."


def command(listing: Listing) -> str:
    return "mpiexec -n 2 ./repro" if listing.uses_mpi else "./repro"


@cache
def _templates() -> Environment:
    return Environment(
        loader=FileSystemLoader(Path(__file__).with_name("cpp")),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _code(trial: Trial) -> str:
    lines = {
        "declarations": list(trial.declarations()),
        "set_up": list(trial.set_up()),
        "prepare": list(trial.prepare()),
        "capture": list(gates.capture(trial.lines, trial.graphs, trial.races)),
        "steps": list(gates.body(trial.lines, trial.races)),
        "finish": list(trial.finish()),
        "checks": list(trial.checks.lines()),
        "clean_up": list(trial.clean_up()),
        "tear_down": list(trial.tear_down()),
    }
    return render(
        "reproducer.cpp.j2",
        trial,
        lines,
        enums=values.enums(trial.tags),
        gpu_checks=trial.checks.most_on_gpu,
        defaults=(GATED, NATURAL, GATE_MS),
    )


def render(template: str, trial: Trial, lines: dict[str, list[str]], **more: object) -> str:
    """`lines` are the program's own, by part of the file. They decide which helpers it gets."""
    listing, api = trial.listing, trial.api
    words = {word for part in lines.values() for word in re.findall(r"\w+", " ".join(part))}

    def uses(*names: str) -> bool:
        return any(name in words for name in names)

    code = (
        _templates()
        .get_template(template)
        .render(
            trial=trial,
            listing=listing,
            lines=lines,
            uses=uses,
            plain=trial.plain,
            races=trial.races,
            clocked=trial.races or listing.kernels,
            slope=SLOPE,
            kernels=source.kernels(api),
            image_kernel=source.image_kernel(),
            hip=api == "hip",
            mpi=listing.uses_mpi,
            blas=listing.calling("set_bias"),
            modules=listing.calling("load_module"),
            threads=any(step.thread for step in listing.steps),
            **more,
        )
    )
    return code if api == "hip" else source.in_cuda(code)
