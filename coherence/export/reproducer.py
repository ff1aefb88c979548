"""The full form of a reproducer, with delayed and ordinary trials, and what both forms share."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from coherence.errors import InputError
from coherence.export import delays, source, values
from coherence.export.commands import Commands, Machine
from coherence.export.harness import Harness
from coherence.export.source import comment
from coherence.oracle import Analysis, Conflict, analyse, loops
from coherence.oracle.schedule import Target
from coherence.oracle.tags import SLOPE
from coherence.program import Event, Listing
from coherence.program.memory import MEMORY

DELAYED_TRIALS, ORDINARY_TRIALS, DELAY_MS = 20, 2000, 50
FAULT_WARNING = "WARNING: this race can access freed memory, which can crash the node."
WHOSE_BUG = "wrong data is a bug in the runtime, the driver or MPI"
CHECK_LAUNCH = 'if (hipGetLastError()) stop("a kernel did not launch; build for this GPU model");'
TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("cpp")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)


@dataclass(frozen=True)
class Subject:
    """The test to export, and what the file's header says about it."""

    id: str
    listing: Listing
    doc: str = ""
    source: str = ""
    relied_on: Sequence[Conflict] = ()  # its races that another test's pass relies on
    since: str = ""  # the version from which the behaviour is known
    observed: Sequence[str] = ()  # sentences on what a run observed
    machine: Machine = field(default_factory=Machine)


def reproducer(subject: Subject, api: str) -> str:
    check_api_support(subject, api)
    analysis = analyse(subject.listing, api)
    targets = delays.delay_targets(analysis, subject.relied_on)
    header = "\n".join(_header(subject, analysis, targets))
    return f"{header}\n\n{_code(Harness(subject.listing, api, targets))}"


def check_api_support(subject: Subject, api: str) -> None:
    listing = subject.listing
    memories = (buffer.memory for buffer in listing.all_buffers)
    releases = (event.release for event in listing.named(Event))
    missing = [f"{memory} memory" for memory in memories if MEMORY[memory].hip_only]
    missing += [f"event with release={each}" for each in releases if each in ("device", "none")]
    if api == "cuda" and missing:
        raise InputError(f"CUDA has no {missing[0]}, which {subject.id} needs; use --api hip")


def observed_comments(subject: Subject) -> Iterator[str]:
    if subject.observed:
        yield "//"
        yield from (comment(line, "  ") for line in subject.observed)


def _header(subject: Subject, analysis: Analysis, targets: list[Target]) -> Iterator[str]:
    listing, api = analysis.listing, analysis.api
    yield comment(subject.id)
    if subject.doc:
        yield comment(subject.doc)
    if subject.source:
        yield comment(f"Source: {subject.source}")
    if subject.since:
        yield comment(f"Known since: {subject.since}")
    yield from observed_comments(subject)
    yield "//"
    yield from (comment(f"{n}. {text}", "  ") for n, text in enumerate(listing.describe(api), 1))
    yield "//"
    if analysis.ordered:
        yield comment(f"These steps are ordered: {WHOSE_BUG}.")
    else:
        yield comment("Nothing promises that these steps give the right data.")
    yield from (comment(f"{each.text}.", "  ") for each in analysis.misuses)
    for n, target in enumerate(targets, 1):
        yield comment(f"Conflict {n}: {_describe(analysis, target.conflict)}", "  ")
    forced = {target.conflict.pair for target in targets}
    for group in loops.alike(listing, analysis.races):
        if not any(race.pair in forced for race in group):
            yield comment(f"No delayed trial: {_describe(analysis, group[0])}", "  ")
    if analysis.can_fault:
        yield comment(FAULT_WARNING)
    where = "capture() and steps()" if listing.launches else "steps()"
    yield comment(
        "A delayed trial holds a conflict's earlier step back until the later step is done, or "
        "until a time limit passes. It usually does so with a spinning kernel, the gate. An "
        f"ordinary trial has no delay. The test's calls are in {where}, near the end of the file."
    )
    yield "//"
    commands = Commands(listing, api, subject.machine)
    yield from commands.how_to_build()
    yield f"// Run:   {commands.run} [GATED_TRIALS [NATURAL_TRIALS [GATE_MS]]]"
    yield comment(
        f"By default it runs {DELAYED_TRIALS} delayed trials for each conflict and "
        f"{ORDINARY_TRIALS} ordinary trials, and a delay lasts at most {DELAY_MS} ms.",
        indent=" " * 7,
    )
    yield from commands.on_a_cray()
    yield "// Exit:  0 right data, 1 wrong data, 2 bad usage, 3 cannot run here, 4 a call failed"


def _describe(analysis: Analysis, conflict: Conflict) -> str:
    if conflict.first == conflict.second:
        return "the GPU is delayed before step 1. The delay times out if that call waits."
    rule = conflict.rule or analysis.disputed(conflict)
    lead = "The documentation is ambiguous on whether" if conflict.racy else "By the contract,"
    why = f" {lead} {rule.text} ({rule.grade}: {rule.source})." if rule else ""
    return f"{analysis.describe(conflict)}.{why}"


def _code(harness: Harness) -> str:
    lines = {
        "declarations": list(harness.declarations()),
        "set_up": list(harness.set_up()),
        "prepare": list(harness.prepare()),
        "capture": list(delays.capture(harness.steps, harness.graphs, harness.targets)),
        "steps": list(delays.body(harness.steps, harness.targets)),
        "finish": [*harness.finish(), *harness.checks.lines(), *harness.clean_up()],
        "tear_down": list(harness.tear_down()),
    }
    return render(
        "reproducer.cpp.j2",
        harness,
        lines,
        enums=values.enums(harness.tags),
        gpu_checks=harness.checks.most_on_gpu,
        defaults=(DELAYED_TRIALS, ORDINARY_TRIALS, DELAY_MS),
    )


def render(template: str, harness: Harness, lines: dict[str, list[str]], **more: object) -> str:
    """`lines` has the test's own C++, by part of the file. The file gets the helpers they need."""
    listing, api = harness.listing, harness.api
    words = {word for part in lines.values() for word in re.findall(r"\w+", " ".join(part))}

    def uses(*names: str) -> bool:
        return any(name in words for name in names)

    code = TEMPLATES.get_template(template).render(
        harness=harness,
        check_launch=CHECK_LAUNCH,
        listing=listing,
        lines=lines,
        uses=uses,
        plain=harness.plain,
        targets=harness.targets,
        needs_clock=harness.targets or listing.kernels,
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
    code = source.without_unused(code)
    return code if api == "hip" else source.to_cuda(code)
