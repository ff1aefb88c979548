"""The whole file: a header for the reader, and the code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from coherence.errors import InputError
from coherence.export import gates, source, values
from coherence.export.commands import Commands, Machine
from coherence.export.trial import Trial
from coherence.oracle import Analysis, Conflict, analyse, loops
from coherence.oracle.schedule import Target
from coherence.oracle.tags import SLOPE
from coherence.program import Event, Listing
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
    since: str = ""  # the version from which the behaviour is known
    observed: Sequence[str] = ()  # what a run saw
    machine: Machine = field(default_factory=Machine)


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


def observations(subject: Subject) -> Iterator[str]:
    if subject.observed:
        yield "//"
        yield from (source.comment(line, "  ") for line in subject.observed)


def _header(subject: Subject, analysis: Analysis, races: list[Target]) -> Iterator[str]:
    listing, api, say = analysis.listing, analysis.api, source.comment
    yield say(subject.id)
    yield from (
        say(text) for text in (subject.doc, subject.source and f"Source: {subject.source}") if text
    )
    if subject.since:
        yield say(f"Known since: {subject.since}")
    yield from observations(subject)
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
    commands = Commands(listing, api, subject.machine)
    yield from commands.how_to_build()
    yield f"// Run:   {commands.run} [GATED_TRIALS [NATURAL_TRIALS [GATE_MS]]]"
    yield f"//        The defaults are {GATED} {NATURAL} {GATE_MS}."
    yield from commands.on_a_cray()
    yield "// Exit:  0 right data, 1 wrong data, 2 bad usage, 3 cannot run here, 4 a call failed"


def _in_words(analysis: Analysis, conflict: Conflict) -> str:
    if conflict.first == conflict.second:
        return "the gate is in front of step 1, and runs out if that call waits."
    rule = conflict.rule or analysis.disputed(conflict)
    lead = "The docs can be read either way on whether" if conflict.racy else "By the contract,"
    why = f" {lead} {rule.text} ({rule.grade}: {rule.source})." if rule else ""
    return f"{analysis.describe(conflict)}.{why}"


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
