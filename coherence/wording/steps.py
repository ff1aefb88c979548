"""What a sentence calls a step, a stream or a kind of memory."""

import re
from collections.abc import Sequence

from coherence.facts import StepFacts

# The steps that are no call of a library, by their `op` or their `call`.
STEP_LABELS = {
    "publish": "a running kernel's write",
    "consume": "a running kernel's read",
    "poll_flag": "a poll of the kernel's flag",
    "ipc_read": "a read by the next rank through IPC",
}
CALL_LABELS = {
    "kernel": "a kernel",
    "running kernel": "a running kernel",
    "host_read": "a CPU read",
    "host_write": "a CPU write",
    "allocate": "a new allocation",
    "lock": "a lock",
    "peer's MPI_Put": "a peer's MPI_Put",
    "peer's MPI_Get": "a peer's MPI_Get",
    "release_image": "a free of the module's image",
}
STREAM_KINDS = {
    "null": "the null stream",
    "per_thread": "the per-thread stream",
    "blocking": "a blocking stream",
    "nonblocking": "a non-blocking stream",
}
MEMORY_KINDS = {"fine": "fine-grained", "noncoherent": "non-coherent"}


def label(step: StepFacts) -> str:
    """Such as "hipMemset" or "a kernel"."""
    return STEP_LABELS.get(step.op) or CALL_LABELS.get(step.call, step.call)


def the_step(steps: Sequence[StepFacts], number: int) -> str:
    """Such as "hipMemset" or "the 2nd kernel": most readers have no numbered steps before them."""
    name = label(steps[number - 1])
    alike = [at for at, step in enumerate(steps, 1) if label(step) == name]
    noun = name.removeprefix("a ")
    if len(alike) == 1:
        return name if noun == name else f"the {noun}"
    place = alike.index(number) + 1
    ending = "th" if place // 10 % 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(place % 10, "th")
    return f"the {place}{ending} {noun}"


def capital(text: str) -> str:
    """A call's name keeps its spelling."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+[ ,:']", text) else text


def either(names: Sequence[str]) -> str:
    """Such as "device, pinned or managed"."""
    return " or ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
