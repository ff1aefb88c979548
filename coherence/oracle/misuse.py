"""Misuses of the API. They are wrong whatever the timing, so they need no delay."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from coherence.facts import EditAction
from coherence.oracle import edits, loops
from coherence.program import Listing
from coherence.program.effects import LastError, ModuleLoad
from coherence.program.flows import Add
from coherence.program.handles import Module
from coherence.program.memory import COARSE
from coherence.program.steps import Step


@dataclass(frozen=True)
class Misuse:
    cause: int  # step indices
    victim: int
    text: str
    every_version: bool


def misuses(listing: Listing, api: str) -> Iterator[Misuse]:
    if api == "hip":
        yield from _dropped_atomics(listing)
    if _library_states(listing):
        yield from _stale_modules(listing)
        yield from _old_errors(listing)


def careless(listing: Listing, api: str) -> Iterator[Listing]:
    """The controls of a program that avoids these mistakes."""
    for state in _library_states(listing):
        control = Listing(listing.buffers, tuple(_with_care(listing, state, careful=False)))
        if any(misuses(control, api)):
            yield control


def careful(listing: Listing, misuse: Misuse) -> tuple[Listing, EditAction]:
    """The program without that mistake, and what was changed."""
    cause = listing.steps[misuse.cause]
    if _is_dropped(cause):
        safe = (step.with_care(True) if _is_dropped(step) else step for step in listing.steps)
        return edits.with_steps(listing, safe), "safe_atomics"
    if cause.effect.target is LastError.SET:
        in_loop = loops.same_line(listing, misuse.cause, 0, len(listing.steps))
        fixed = cause.with_care(True)
        cleared = {index: [replace(fixed, key=listing.steps[index].key)] for index in in_loop}
        return edits.changed(listing, cleared, without=cleared), "clear_error"
    return edits.with_steps(
        listing, _with_care(listing, ModuleLoad, careful=True)
    ), "key_by_content"


def _library_states(listing: Listing) -> list[type]:
    """Which of these the program uses: the cache of modules, and the last error."""
    used = {type(step.effects[-1].target) for step in listing.steps}
    return [state for state in (ModuleLoad, LastError) if state in used]


def _with_care(listing: Listing, state: type, careful: bool) -> Iterator[Step]:
    for step in listing.steps:
        yield step.with_care(careful) if isinstance(step.effect.target, state) else step


def _stale_modules(listing: Listing) -> Iterator[Misuse]:
    """All images have one address, so a cache keyed by it has one entry."""
    cached: Module | None = None
    loads: dict[Module, tuple[int, str, Module]] = {}  # the step, its cache, and the module it got
    for index, step in enumerate(listing.steps):
        if isinstance(new := step.effect.target, ModuleLoad):
            got = new.module
            if new.cache in ("address", "evicting"):
                got = cached = cached or new.module
            loads[new.module] = index, new.cache, got
        for module, _, _, mode in step.accesses:
            if not isinstance(module, Module):
                continue
            load, cache, got = loads[module]
            if mode == "free":
                cached = None if cache == "evicting" else cached
            elif got.image != module.image:
                text = (
                    f"step {load + 1} finds {got} in the cache, under the address of its own "
                    f"image, so step {index + 1} launches from the wrong module"
                )
                yield Misuse(load, index, text, every_version=True)


def _is_dropped(step: Step) -> bool:
    return isinstance(step.flow, Add) and step.flow.unsafe and step.buffers[0].memory not in COARSE


def _dropped_atomics(listing: Listing) -> Iterator[Misuse]:
    for index, step in enumerate(listing.steps):
        if _is_dropped(step):
            text = (
                f"step {index + 1} uses hardware float atomics on {step.buffers[0].memory} memory, "
                "which is fine-grained; an MI200 drops them there"
            )
            yield Misuse(index, index, text, every_version=False)


def _old_errors(listing: Listing) -> Iterator[Misuse]:
    pending: int | None = None
    for index, step in enumerate(listing.steps):
        target = step.effect.target
        if target is LastError.SET or target is LastError.CLEAR:
            pending = index if target is LastError.SET else None
        elif target is LastError.READ and pending is not None:
            text = (
                f"the error of step {pending + 1} is not cleared, "
                f"so step {index + 1} may blame a call that succeeded"
            )
            yield Misuse(pending, index, text, every_version=False)
            pending = None
