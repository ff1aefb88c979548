"""The advice for a fix, for a test's result, for `explain` and for the audit."""

from collections.abc import Sequence

from coherence.facts import Edit, StepFacts
from coherence.wording.steps import capital, the_step

ADVICE = {
    "synchronize": "call {api}StreamSynchronize({stream}){before}",
    "wait_for_event": (
        "call {api}EventRecord(event, {stream}){after} and "
        "{api}StreamWaitEvent({waiter}, event){before}"
    ),
    "release_to_system": "create {handle} with {api}EventReleaseToSystem",
    "wait_for_request": "call {handle}{before}",
    "fence": "wait for the flag, with a __threadfence_system() between it and the data",
    "end_kernel": (
        "let the kernel end before the other access, or start after it: while it runs, only "
        "the CPU's stores and loads of fine-grained memory are coherent with it"
    ),
    "lock": "give each thread its own descriptor, or hold a lock from {handle} to the launch",
    "join": "put a barrier or a join of the two threads{between}",
    "safe_atomics": (
        "build without -munsafe-fp-atomics, or keep the floats in coarse-grained memory"
    ),
    "clear_error": "call {api}GetLastError() as soon as a call has failed",
    "key_by_content": (
        "key the cache by the image's content, or evict a module when its image is freed"
    ),
}


def advice(edits: Sequence[Edit], steps: Sequence[StepFacts], api: str) -> str:
    """A test's whole fix, as a sentence."""
    each = (
        change(edit, api, the_step(steps, edit.before) if edit.before else "") for edit in edits
    )
    return capital("; ".join(dict.fromkeys(each))) + "." if edits else ""


def change(edit: Edit, api: str, before: str = "", after: str = "") -> str:
    """`before` and `after` name the places in the program between which the change goes."""
    said = ADVICE[edit.action].format(
        api=api,
        stream=edit.stream,
        waiter=edit.waiter,
        handle=edit.handle,
        before=before and f" before {before}",
        after=after and f" after {after}",
        between=after and f" between {after} and {before}",
    )
    if edit.action == "synchronize" and edit.gpu:
        said += f", with GPU {edit.gpu} current"
    if edit.across_gpus and api == "hip":  # CUDA has no such flag
        said += f", and {change(Edit('release_to_system', handle='the event'), api)}"
    return said + (", and likewise in the later iterations" if edit.repeated else "")
