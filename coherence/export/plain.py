"""The plain form of a reproducer: it runs the steps once, with no delay, and checks the data.

The code around the steps is ordered by both contracts, so the file has only the test's own races.
"""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from coherence.export import delays, emit, names, values
from coherence.export.commands import Commands
from coherence.export.harness import Harness
from coherence.export.reproducer import (
    CHECK_LAUNCH,
    FAULT_WARNING,
    WHOSE_BUG,
    Subject,
    check_api_support,
    observed_comments,
    render,
)
from coherence.export.source import comment
from coherence.oracle import Analysis, analyse, loops
from coherence.program import Buffer, Listing

RACES_SHOWN = 3


class PlainReproducer(NamedTuple):
    text: str
    # The line number of each step, counted from 1. For a graph's node, the line that captures it.
    step_lines: tuple[int, ...]


def plain_reproducer(subject: Subject, api: str) -> PlainReproducer:
    check_api_support(subject, api)
    header = "\n".join(_header(subject, analyse(subject.listing, api)))
    text = f"{header}\n{_code(Harness(subject.listing, api, [], plain=True))}"
    return PlainReproducer(text, _step_lines(subject.listing, text))


def _step_lines(listing: Listing, text: str) -> tuple[int, ...]:
    found = {}
    for number, line in enumerate(text.split("\n"), 1):
        # Only code is indented, so a user's text in the header is never taken for a step.
        if step := re.fullmatch(r" .*  // steps? (\d+)(?: to \d+)?", line):
            found[int(step[1]) - 1] = number
    return tuple(
        found[listing.original(index) if step.in_graph else index]
        for index, step in enumerate(listing.steps)
    )


def _header(subject: Subject, analysis: Analysis) -> Iterator[str]:
    listing = subject.listing
    yield comment(subject.id)
    if subject.doc or subject.source:
        yield comment(f"{subject.doc} {subject.source and f'Source: {subject.source}'}".strip())
    yield comment(_verdict(analysis))
    if analysis.can_fault:
        yield comment(FAULT_WARNING)
    yield from observed_comments(subject)
    if subject.observed:
        yield comment("This file runs the steps once, with no delay, so it may give right data.")
    commands = Commands(listing, analysis.api, subject.machine, plain=True)
    yield from commands.how_to_build()
    yield f"// Run:   {commands.run}  (exit code 0: right data, 1: wrong data, 3: cannot run)"
    yield from commands.on_a_cray()


def _verdict(analysis: Analysis) -> str:
    contract = f"{analysis.api.upper()}'s contract"
    if analysis.ordered:
        return f"Ordered by {contract}: {WHOSE_BUG}."
    races = [group[0] for group in loops.alike(analysis.listing, analysis.races)]
    causes = [misuse.text for misuse in analysis.misuses]
    for race in races[:RACES_SHOWN]:
        doubt = " (the documentation is ambiguous)" if analysis.disputed(race) else ""
        causes.append(analysis.describe(race) + doubt)
    if len(races) > RACES_SHOWN:
        causes.append(f"and {len(races) - RACES_SHOWN} more")
    return f"{'Racy' if races else 'A misuse'} by {contract}: {'; '.join(causes)}."


def _code(harness: Harness) -> str:
    capture = list(delays.capture(harness.steps, harness.graphs, []))
    steps = delays.body(harness.steps, [])
    launches = any("<<<" in line or "read_by_ipc(" in line for line in (*capture, *steps))
    lines = {
        "buffers": list(_buffers(harness)),
        "handles": list(harness.declare_handles()),
        "set_up": [*_set_up(harness, launches), *capture, *harness.just_before_steps()],
        "steps": steps,
        "finish": list(_finish(harness)),
    }
    return render("plain.cpp.j2", harness, lines, tags=values.tags_of_one_trial(harness.tags))


def _buffers(harness: Harness) -> Iterator[str]:
    listing = harness.listing
    own = (names.buffer(buffer, on_gpu) for buffer in listing.buffers for on_gpu in (False, True))
    if listing.buffers:
        listed = f"Bytes {', '.join(dict.fromkeys(own))};"
        yield from textwrap.wrap(listed, 100, subsequent_indent="    ", break_long_words=False)
    for end in listing.ends_before(len(listing.steps)):
        yield from harness.declare_buffer(end)


def _set_up(harness: Harness, launches: bool) -> Iterator[str]:
    """The buffers are filled before any window, request or other rank can access them."""
    if launches:  # without this check, a build for another GPU would look like wrong data
        yield "empty_kernel<<<1, 1, 0, nullptr>>>();"
        yield CHECK_LAUNCH
    yield from harness.set_up_gpus()
    yield from map(emit.allocate, harness.initial_buffers)
    yield from (_fill(harness, buffer) for buffer in harness.initial_buffers)
    yield from emit.synchronize(harness.listing.devices)
    for buffer in harness.initial_buffers:
        if buffer in harness.need_cpu_access:
            yield f"need_cpu_access({names.buffer(buffer)});"
    yield from (emit.create(each, harness.api) for each in harness.before_steps)
    yield from harness.set_up_handles()
    if harness.listing.kernels:
        yield "kernel_flags = new_flags(16 * KERNELS);"


def _fill(harness: Harness, buffer: Buffer) -> str:
    pattern = values.old_contents(harness.tags, buffer)
    arguments = f"{names.buffer(buffer)}, pattern(0, {buffer.size}, {pattern}).data()"
    if buffer.on_host:
        return f"memcpy({arguments}, {buffer.size});"
    return emit.on_device(
        buffer.device, f"OK(hipMemcpy({arguments}, {buffer.size}, hipMemcpyDefault));"
    )


def _finish(harness: Harness) -> Iterator[str]:
    """Closes the windows before the check reads their memory. The buffers are freed at exit."""
    listing = harness.listing
    yield from harness.mpi.finish()
    yield from emit.synchronize(listing.devices)
    if listing.kernels:
        yield "stop_if_timed_out();"
    yield from harness.tear_down()
    yield from harness.checks.lines()
    if listing.calling("load_module"):
        yield "unload_all();"
