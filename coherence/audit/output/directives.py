"""The fixes for OpenMP and OpenACC, as directives in the application's language."""

import re

from coherence.audit.findings import Finding, Side, StreamId
from coherence.audit.output import names
from coherence.audit.replay import cray

FORTRAN = re.compile(r"\.f(\d\d|or|tn|pp)?$", re.IGNORECASE)


def written(directive: str, beside: Side) -> str:
    return f"`{'!$' if FORTRAN.search(beside.file or '') else '#pragma '}{directive}`"


def fix(finding: Finding, source: StreamId) -> str:
    """For a finding whose earlier call runs in an activity queue or in a task."""
    later = finding.later
    before = f"before {place(later)}"
    sides = later, *finding.other_later
    alike = all(it.stream and it.stream.kind == source.kind for it in sides)
    if source.kind == "task":
        taskwait = f"put {written('omp taskwait', later)} {before}"
        variable = finding.memory and finding.memory.variable
        clause = f"depend(inout: {variable})" if variable else "a depend clause for these bytes"
        return f"give both directives {clause}, or {taskwait}" if alike else taskwait
    queue = f"({source.number})" if source.number >= 0 else ""
    if alike and later.directive:
        return f"add wait{queue} to the directive at {place(later)}, or use one queue for both"
    return f"put {written(f'acc wait{queue}', later)} {before}"


def under_cray(side: Side) -> bool:
    return any(cray.RUNTIME.search(it.module) for it in side.stack)


def fix_under_cray(later: Side) -> str:
    """Its runtime makes the same calls for both models, and does not tell a queue's number."""
    waits = written("acc wait", later), written("omp taskwait", later)
    return f"put {' or '.join(waits)} before {place(later)}"


def place(side: Side) -> str:
    """GCC gives a region's end no line of its own."""
    return f"{side.call} at {names.where(side)}" if "the end of" in side.call else names.where(side)
