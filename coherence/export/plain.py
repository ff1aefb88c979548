"""The plain form: the steps once and one check, with no gate.

All that is around the steps is ordered by both contracts, so the file's races are the variant's.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from coherence.export import gates, names, source, values
from coherence.export.commands import Commands
from coherence.export.reproducer import (
    CAN_FAULT,
    Subject,
    observations,
    refuse_what_is_missing,
    render,
)
from coherence.export.trial import Trial
from coherence.oracle import Analysis, Origin, analyse, loops
from coherence.program import Buffer, Listing

RACES_SHOWN = 3


class PlainReproducer(NamedTuple):
    text: str
    # By step index: its line, counted from 1. A graph's node has the line that captures it.
    step_lines: tuple[int, ...]


def plain_reproducer(subject: Subject, api: str) -> PlainReproducer:
    refuse_what_is_missing(subject, api)
    header = "\n".join(_header(subject, analyse(subject.listing, api)))
    text = f"{header}\n{_code(Trial(subject.listing, api, [], plain=True))}"
    return PlainReproducer(text, _step_lines(subject.listing, text))


def _step_lines(listing: Listing, text: str) -> tuple[int, ...]:
    found = {}
    for number, line in enumerate(text.split("\n"), 1):
        # Only code is indented, so a user's words in the header cannot pass for a step.
        if step := re.fullmatch(r" .*  // steps? (\d+)(?: to \d+)?", line):
            found[int(step[1]) - 1] = number
    return tuple(
        found[listing.original(index) if step.in_graph else index]
        for index, step in enumerate(listing.steps)
    )


def _header(subject: Subject, analysis: Analysis) -> Iterator[str]:
    listing, say = subject.listing, source.comment
    yield say(subject.id)
    if subject.doc or subject.source:
        yield say(f"{subject.doc} {subject.source and f'Source: {subject.source}'}".strip())
    yield say(_verdict(analysis))
    if analysis.can_fault:
        yield say(CAN_FAULT)
    yield from observations(subject)
    if subject.observed:
        yield say("This file runs the steps once, with no delay, so it may give right data.")
    commands = Commands(listing, analysis.api, subject.machine, plain=True)
    yield from commands.how_to_build()
    yield f"// Run:   {commands.run}  (exit code 0: right data, 1: wrong data, 3: cannot run)"
    yield from commands.on_a_cray()


def _verdict(analysis: Analysis) -> str:
    contract = f"{analysis.api.upper()}'s contract"
    if analysis.ordered:
        return f"Ordered by {contract}: wrong data is a bug in the runtime, the driver or MPI."
    races = [group[0] for group in loops.alike(analysis.listing, analysis.races)]
    causes = [misuse.text for misuse in analysis.misuses]
    for race in races[:RACES_SHOWN]:
        doubt = " (the docs can be read either way)" if analysis.disputed(race) else ""
        causes.append(analysis.describe(race) + doubt)
    if len(races) > RACES_SHOWN:
        causes.append(f"and {len(races) - RACES_SHOWN} more")
    return f"{'Racy' if races else 'A misuse'} by {contract}: {'; '.join(causes)}."


def _code(trial: Trial) -> str:
    capture = list(gates.capture(trial.lines, trial.graphs, []))
    steps = gates.body(trial.lines, [])
    launches = any("<<<" in line or "read_by_ipc(" in line for line in (*capture, *steps))
    lines = {
        "buffers": list(_buffers(trial)),
        "handles": list(trial.declare_handles()),
        "set_up": list(_set_up(trial, launches)),
        "capture": capture,
        "prepare": list(_prepare(trial)),
        "steps": steps,
        "finish": list(_finish(trial)),
    }
    return render("plain.cpp.j2", trial, lines, tags=values.of_one_trial(trial.tags))


def _buffers(trial: Trial) -> Iterator[str]:
    listing = trial.listing
    own = (names.buffer(buffer, on_gpu) for buffer in listing.buffers for on_gpu in (False, True))
    if listing.buffers:
        listed = f"Bytes {', '.join(dict.fromkeys(own))};"
        yield from textwrap.wrap(listed, 100, subsequent_indent="    ", break_long_words=False)
    for end in listing.ends_before(len(listing.steps)):
        yield from trial.declare_buffer(end)


def _set_up(trial: Trial, launches: bool) -> Iterator[str]:
    """The buffers are filled before a window, a request or another rank can know them."""
    if launches:  # or a build for another GPU would look like wrong data
        yield "nothing<<<1, 1, 0, nullptr>>>();"
        yield 'if (hipGetLastError()) stop("kernels do not launch; was this built for this GPU?");'
    yield from trial.set_up_gpus()
    yield from map(names.allocate, trial.filled)
    yield from (_fill(trial, buffer) for buffer in trial.filled)
    yield from names.synchronize(trial.listing.devices)
    for buffer in trial.filled:
        if buffer in trial.need_cpu_access:
            yield f"need_cpu_access({names.buffer(buffer)});"
    yield from (names.create(each, trial.api) for each in trial.created)
    yield from trial.set_up_handles()
    if trial.listing.kernels:
        yield "kernel_flags = new_flags(16 * KERNELS);"


def _fill(trial: Trial, buffer: Buffer) -> str:
    pattern = values.pattern(trial.tags, Origin("fill", buffer.number))
    arguments = f"{names.buffer(buffer)}, pattern(0, {buffer.size}, {pattern}).data()"
    if buffer.on_host:
        return f"memcpy({arguments}, {buffer.size});"
    return names.on(buffer.device, f"OK(hipMemcpy({arguments}, {buffer.size}, hipMemcpyDefault));")


def _prepare(trial: Trial) -> Iterator[str]:
    if trial.listing.calling("bad_call", "check_error"):
        yield "(void)hipGetLastError();"
    yield from trial.messages.prepare()


def _finish(trial: Trial) -> Iterator[str]:
    """Windows are closed before the check reads their memory. The exit frees the buffers."""
    listing = trial.listing
    yield from trial.messages.finish()
    yield from names.synchronize(listing.devices)
    if listing.kernels:
        yield "stop_if_out_of_time();"
    yield from trial.tear_down()
    yield from trial.checks.lines()
    if listing.calling("load_module"):
        yield "unload_all();"
