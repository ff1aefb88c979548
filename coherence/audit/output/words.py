"""The sentences about a finding, shared by the terminal, the page and cases.py."""

from typing import NamedTuple

from coherence.audit.findings import MPI_ACTIONS, Finding, Gap, Memory, Side
from coherence.audit.output import names
from coherence.audit.output.reasons import DOUBTS, OUTCOMES
from coherence.report.words import count

MAPS = ("acc ", "omp target", "acc_copyin", "acc_create")
_UNFINISHED = {
    "read": "may not have read yet",
    "write": "may not have written yet",
    "free": "may already have freed",
    "allocate": "may not have allocated yet",
}
_PERHAPS_UNFINISHED = {"read": "may still be reading", "write": "may still be writing"}
# With these doubts, it is not known that a kernel accesses the bytes at all.
_KERNEL_DOUBTS = {
    "read": {"kernel-reads", "unmeasured"},
    "write": {"unmeasured", "varies", "other-writer"},
}


class Line(NamedTuple):
    """A place in the application, and what happens there."""

    where: str
    what: str


def headline(finding: Finding) -> str:
    earlier, later = finding.earlier, finding.later
    if finding.memory is None:
        return "two threads share a descriptor, so one may launch with the other's settings"
    first, second = _subject(earlier), _subject(later)
    other = "another kernel" if first == second == "a kernel" else first
    does = _conjugated(later, _verb(later), finding)
    start = f"{second} {does} {count(finding.memory.size, 'byte')} that {other}"
    unsure = _is_unsure(earlier, finding)
    if "visibility" in finding.doubts:
        wrote = "may have written" if unsure else "wrote"
        return f"{start} {wrote}, and that may still be in the GPU's cache"
    return f"{start} {(_PERHAPS_UNFINISHED if unsure else _UNFINISHED)[earlier.mode]}"


def lines(finding: Finding) -> list[Line]:
    """Both calls, their graph launches, their streams, and the allocation."""
    found = []
    for side in (finding.earlier, finding.later):
        found.append(Line(names.where(side), _access_text(side, finding)))
        if side.graph:
            found.append(Line(names.where(side.graph), f"{side.graph.call} runs that in a graph"))
    streams = {it.stream: it.stream_created for it in (finding.earlier, finding.later)}
    for stream, created in streams.items():
        if stream and created:
            what = f"{created.call} created {names.stream(stream)}"
            found.append(Line(names.where(created), what))
    memory = finding.memory
    if memory and memory.allocation:
        call = memory.allocation.call
        what = (
            f"{call} {'mapped' if call.startswith(MAPS) else 'allocated'} them: {_position(memory)}"
        )
        found.append(Line(names.where(memory.allocation), what))
    return found


def acceptance(named: Finding | Gap) -> str:
    """Describes the entry of --known that names it, or is empty."""
    if not (known := named.known):
        return ""
    facts = [known.ticket and f"ticket {known.ticket}", known.until and f"until {known.until}"]
    detail = f" ({', '.join(filter(None, facts))})" if any(facts) else ""
    state = "Its entry as a known fault has expired" if known.expired else "Accepted as known"
    return f"{state}{detail}: {known.reason.rstrip('.')}."


def remarks(finding: Finding, most: int) -> list[str]:
    """All that follows a finding's lines. It lists `most` other calls on each side."""
    found = [
        *_other_calls("earlier", finding.earlier, finding.other_earlier, most),
        *_other_calls("later", finding.later, finding.other_later, most),
        why(finding),
        acceptance(finding),
    ]
    if finding.memory and not finding.memory.allocation:
        found.append(f"The bytes are {_position(finding.memory)}.")
    if rule := finding.rule:
        found.append(
            f"This depends on the disputed rule {rule.name}: the code is right only if {rule.text} "
            f"({rule.source})."
        )
    return list(filter(None, found))


def _other_calls(when: str, side: Side, others: list[Side], most: int) -> list[str]:
    """The other lines that the same wait would order."""
    _, *calls = dict.fromkeys(map(call_at, [side, *others]))
    found = [f"also {when}: {call}" for call in calls[:most]]
    if rest := calls[most:]:
        found[-1] += f", and {len(rest):,} more"
    return found


def why(finding: Finding) -> str:
    """Explains the finding's certainty. It is empty for a race that one run proved."""
    experiment = finding.experiment
    if experiment is None:
        if finding.certainty == "race" or not finding.doubts:
            return ""
        lead = "Only a note" if finding.certainty == "note" else "Not certain"
        return f"{lead}: {doubts(finding)}."
    outcome = OUTCOMES[experiment.outcome]
    if finding.certainty == "race":
        evidence = experiment.evidence and f" Evidence: {experiment.evidence.rstrip('.')}."
        return f"Proven by --confirm: {outcome.why}.{evidence}"
    if finding.certainty == "cleared":
        return f"Cleared by --confirm: {outcome.why} ({count(experiment.reversals, 'reversal')})."
    return f"Not settled by --confirm: {outcome.why}. {outcome.advice}"


def doubts(finding: Finding) -> str:
    return "; ".join(DOUBTS[doubt] for doubt in finding.doubts)


def pair(finding: Finding) -> str:
    """Both calls, in few words."""
    return f"{call_at(finding.earlier)}, then {call_at(finding.later)}"


def call_at(side: Side) -> str:
    return f"{_call(side)} at {names.where(side)}"


def how_often(finding: Finding) -> str:
    return "seen once" if finding.times == 1 else f"seen {finding.times:,} times"


def _subject(side: Side) -> str:
    return "a kernel" if side.action == "kernel" and _is_launch(side) else _call(side)


def _is_launch(side: Side) -> bool:
    """A library's matrix product and a whole graph are named by their calls, not as "a kernel"."""
    return bool(side.kernel or side.directive) or (
        "Launch" in side.call and "Graph" not in side.call
    )


def _call(side: Side) -> str:
    if side.action == "file" and side.call.islower():  # a bare `read` would look like a verb
        return f"{side.call}()"
    return "the CPU" if side.call == "CPU" else names.call(side)


def _verb(side: Side) -> str:
    if side.action in ("send", "receive"):
        return side.action
    if side.action == "file":
        return "save" if side.mode == "read" else "overwrite"
    if side.action == "cpu" and side.mode == "read":  # a watchpoint for loads fires on stores too
        return "access"
    return side.mode


def _conjugated(side: Side, verb: str, finding: Finding) -> str:
    if _is_unsure(side, finding):
        return f"may {verb}"
    return f"{verb}es" if verb.endswith("s") else f"{verb}s"


def _is_unsure(side: Side, finding: Finding) -> bool:
    """Whether it is not known that this call uses the finding's bytes."""
    if finding.certainty == "race":
        return False
    if side.action == "kernel":
        return not _KERNEL_DOUBTS.get(side.mode, set()).isdisjoint(finding.doubts)
    if side.action == "cpu":
        return "string" in finding.doubts
    return side.action in MPI_ACTIONS and "datatype" in finding.doubts


def _access_text(side: Side, finding: Finding) -> str:
    who = _call(side)
    if side.stream and side.stream.kind == "task":
        who += " nowait"
    elif side.stream:
        who += f" on {names.stream(side.stream)}"
        devices = {each.stream.device for each in (finding.earlier, finding.later) if each.stream}
        if len(devices) > 1:
            who += f" of GPU {side.stream.device}"
    if finding.memory is None:
        return f"{who} {'sets' if side.action == 'set' else 'uses'} it"
    if side.action == "cpu":
        return f"{who} {_conjugated(side, _verb(side), finding)} at least one of them"
    if side.action == "file":
        what = "saves them to a file" if side.mode == "read" else "overwrites them from a file"
        return f"{who} {what}"
    return f"{who} {_conjugated(side, side.mode, finding)} them"


def _position(memory: Memory) -> str:
    name = f" ({names.clipped(memory.variable)})" if memory.variable else ""
    if memory.allocation_size is None:
        return f"in {memory.kind} memory{name}"
    whole = f"{count(memory.allocation_size, 'byte')} of {memory.kind} memory{name}"
    if memory.size == memory.allocation_size:
        return f"all {whole}"
    return f"at offset {memory.offset:,} in {whole}"
