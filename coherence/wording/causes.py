"""The cause of a violation: what happened, and which rule forbids it."""

from collections.abc import Sequence

from coherence.facts import Cause, Rule, StepFacts
from coherence.wording.steps import capital, the_step

# How a call that makes the CPU wait ended too soon, by its `op`.
ENDED = {
    **dict.fromkeys(("query_stream", "query_event"), "reported success"),
    **dict.fromkeys(("sync_stream", "sync_event", "sync_device", "free", "mpi_wait"), "returned"),
}


def reason(causes: Sequence[Cause], steps: Sequence[StepFacts]) -> str:
    return " ".join(_cause(cause, steps) for cause in causes)


def _cause(cause: Cause, steps: Sequence[StepFacts]) -> str:
    if cause.kind == "stray":
        return "Bytes changed that no step writes: some call wrote outside its buffer."
    if cause.kind == "data":
        step = the_step(steps, cause.first)
        return f"The data was first wrong after {step}. Nothing points to a missing wait."
    if cause.kind == "unknown":
        drained = "also" if cause.when_drained else "but never"
        return (
            f"The output of {the_step(steps, cause.first)} was wrong, {drained} when the GPU was "
            "drained after each step. The cause is not known."
        )
    rules = " ".join(map(_rule, cause.rules))
    if cause.rules[1:]:
        count = len(cause.rules)
        return f"One of {count} rules is broken, and the test cannot tell which. {rules}"
    return f"{capital(_what_happened(cause, steps))}. {rules}"


def _rule(rule: Rule) -> str:
    if rule.grade != "documented":
        return f"The kit assumes that {rule.text}; the documentation leaves that open."
    return f"The rule is that {rule.text}" + (f" ({rule.source})." if rule.source else ".")


def _what_happened(cause: Cause, steps: Sequence[StepFacts]) -> str:
    first, second = the_step(steps, cause.first), the_step(steps, cause.second)
    if cause.may_be_cached:
        return f"{second} did not see what {first} had written"
    by = steps[cause.by - 1]
    queued = by.branch or by.op in ("host_function", "rccl")  # such a call may return at once
    if cause.by == cause.first and not queued:
        return f"{first} returned before it was done with its buffer"
    if ended := ENDED.get(by.op):
        return f"{the_step(steps, cause.by)} {ended} before {first} had finished"
    return f"{second} did not wait for {first}"
