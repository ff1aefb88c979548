"""The sentences about a finding that the terminal, the page and cases.py share."""

from typing import NamedTuple

from coherence.audit.findings import Audit, Certainty, Doubt, Finding, Gap, Memory, Side
from coherence.audit.output import names
from coherence.report.words import count

DOUBTS: dict[Doubt, str] = {
    "kernel-reads": "the kernel has a pointer into this allocation, but reads cannot be measured",
    "unmeasured": "the kernel has a pointer into this allocation, but its writes were not measured",
    "varies": "it was other launches from that line, with other arguments, that wrote these bytes",
    "other-writer": "a receive, a window, a peer or a thread may have written these bytes instead",
    "atomics": "both kernels may use atomics",
    "flag": "a kernel then sets a word that the CPU may poll",
    "threads": "another host thread takes part, and a mutex or an OpenMP barrier would not be seen",
    "not-modelled": "a call between the two is not modelled, and may order them",
    "unseen-wait": "a module that the recorder cannot see may wait between the two",
    "visibility": "the write is done, and lacks only a promise that it is visible",
    "disputed": "a disputed rule orders the two, and known runtimes keep it",
    "datatype": "the MPI datatype was too large to map, so its gaps count too",
    "no-overlap-seen": "the threads took turns in this run",
}
NO_LINES = "Some places have no file and line. To get them, build with -g; -O2 may stay."
_UNFINISHED = {
    "read": "may not have read yet",
    "write": "may not have written yet",
    "free": "may already have freed",
    "allocate": "may not have allocated yet",
}


class Line(NamedTuple):
    """A place in the application, and what happens there."""

    where: str
    what: str


def of_certainty(audit: Audit, certainty: Certainty) -> list[Finding]:
    return [finding for finding in audit.findings if finding.certainty == certainty]


def headline(finding: Finding) -> str:
    earlier, later = finding.earlier, finding.later
    if finding.memory is None:
        return "two threads share a descriptor, so one may launch with the other's settings"
    other = "another kernel" if _actor(earlier) == _actor(later) == "a kernel" else _actor(earlier)
    start = f"{_actor(later)} {_verb(later)} {count(finding.memory.size, 'byte')}"
    if "visibility" in finding.doubts:
        return f"{start} that {other} wrote, and that may still be in the GPU's cache"
    return f"{start} that {other} {_UNFINISHED[earlier.mode]}"


def lines(finding: Finding) -> list[Line]:
    """Both calls, their graph launches, their streams, and the allocation."""
    found = []
    for side in (finding.earlier, finding.later):
        found.append(Line(names.where(side), _deed(side, finding)))
        if side.graph:
            found.append(Line(names.where(side.graph), f"{side.graph.call} runs that in a graph"))
    streams = {it.stream: it.stream_created for it in (finding.earlier, finding.later)}
    for stream, created in streams.items():
        if stream and created:
            found.append(
                Line(names.where(created), f"{created.call} created {names.stream(stream)}")
            )
    memory = finding.memory
    if memory and memory.allocation:
        what = f"{memory.allocation.call} allocated them: {_position(memory)}"
        found.append(Line(names.where(memory.allocation), what))
    return found


def acceptance(named: Finding | Gap) -> str:
    """Empty unless `--known` names it."""
    if not (known := named.known):
        return ""
    facts = [known.ticket and f"ticket {known.ticket}", known.until and f"until {known.until}"]
    told = ", ".join(filter(None, facts))
    state = "Its entry as a known fault has expired" if known.expired else "Accepted as known"
    return f"{state}{told and f' ({told})'}: {known.reason.rstrip('.')}."


def notes(finding: Finding) -> list[str]:
    found = [acceptance(finding)] if finding.known else []
    if finding.memory and not finding.memory.allocation:
        found.append(f"The bytes are {_position(finding.memory)}.")
    if rule := finding.rule:
        found.append(
            f"This rests on the disputed rule {rule.name}: the code is right only if {rule.text} "
            f"({rule.source})."
        )
    return found


def reason(finding: Finding) -> str:
    """Why it is only `possible`."""
    return "; ".join(DOUBTS[doubt] for doubt in finding.doubts)


def pair(finding: Finding) -> str:
    """Both calls, in few words."""
    sides = finding.earlier, finding.later
    return ", then ".join(f"{_call(side)} at {names.where(side)}" for side in sides)


def how_often(finding: Finding) -> str:
    return "seen once" if finding.times == 1 else f"seen {finding.times:,} times"


def lacks_lines(audit: Audit) -> bool:
    sides = (side for finding in audit.findings for side in (finding.earlier, finding.later))
    return any(side.file is None for side in sides)


def capital(text: str) -> str:
    """For the start of a sentence. A call such as hipMemset keeps its spelling."""
    first = text.partition(" ")[0]
    return text[0].upper() + text[1:] if first.isalpha() and first.islower() else text


def _actor(side: Side) -> str:
    return "a kernel" if side.action == "kernel" and _is_launch(side) else _call(side)


def _is_launch(side: Side) -> bool:
    """A library's product and a whole graph are better known by their calls."""
    return bool(side.kernel) or ("Launch" in side.call and "Graph" not in side.call)


def _call(side: Side) -> str:
    return "the CPU" if side.call == "CPU" else names.kernel(side.kernel, side.call)


def _verb(side: Side) -> str:
    if side.action in ("send", "receive"):
        return f"{side.action}s"
    if side.action == "cpu" and side.mode == "read":  # a watchpoint for loads fires on stores too
        return "accesses"
    return f"{side.mode}s"


def _deed(side: Side, finding: Finding) -> str:
    who = _call(side)
    if side.stream:
        who += f" on {names.stream(side.stream)}"
        devices = {each.stream.device for each in (finding.earlier, finding.later) if each.stream}
        if len(devices) > 1:
            who += f" of GPU {side.stream.device}"
    if finding.memory is None:
        return f"{who} {'sets' if side.action == 'set' else 'uses'} it"
    if side.action == "cpu":
        return f"{who} {_verb(side)} at least one of them"
    unsure = side.action == "kernel" and side.mode == "read" and "kernel-reads" in finding.doubts
    return f"{who} may read them" if unsure else f"{who} {side.mode}s them"


def _position(memory: Memory) -> str:
    if memory.allocation_size is None:
        return f"in {memory.kind} memory"
    whole = f"{count(memory.allocation_size, 'byte')} of {memory.kind} memory"
    if memory.size == memory.allocation_size:
        return f"all {whole}"
    return f"at offset {memory.offset:,} in {whole}"
