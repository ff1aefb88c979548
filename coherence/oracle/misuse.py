"""Plain mistakes: wrong whatever the timing, so they need no gate.

They are misuses of particular calls and not of memory, so this file alone knows those steps.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeGuard

from coherence.oracle import edits, loops
from coherence.program import Listing, steps
from coherence.program.handles import Module
from coherence.program.memory import COARSE


@dataclass(frozen=True)
class Misuse:
    cause: int  # step indices
    victim: int
    text: str
    every_version: bool


def misuses(listing: Listing, api: str) -> Iterator[Misuse]:
    if api == "hip":
        yield from _dropped_atomics(listing)
    if _can_misuse(listing):
        yield from _stale_modules(listing)
        yield from _old_errors(listing)


def _can_misuse(listing: Listing) -> bool:
    return not {steps.LoadModule, steps.BadCall}.isdisjoint(map(type, listing.steps))


def careless(listing: Listing, api: str) -> Iterator[Listing]:
    """The controls of a program that avoids these mistakes."""

    def by_address(step: steps.Step) -> steps.Step:
        return replace(step, cache="address") if isinstance(step, steps.LoadModule) else step

    def uncleared(step: steps.Step) -> steps.Step:
        return replace(step, clear=False) if isinstance(step, steps.BadCall) else step

    for change in (by_address, uncleared) if _can_misuse(listing) else ():
        twin = Listing(listing.buffers, tuple(map(change, listing.steps)))
        if any(misuses(twin, api)):
            yield twin


def careful(listing: Listing, misuse: Misuse, api: str) -> tuple[Listing, str]:
    """The program without that mistake, and the advice."""
    cause = listing.steps[misuse.cause]
    if isinstance(cause, steps.AtomicAdd):
        safe = (replace(s, kind="float") if _is_dropped(s) else s for s in listing.steps)
        advice = "build without -munsafe-fp-atomics, or keep the floats in coarse-grained memory"
        return edits.with_steps(listing, safe), advice
    if isinstance(cause, steps.BadCall):
        turns = loops.same_line(listing, misuse.cause, 0, len(listing.steps))
        cleared = {
            index: [replace(cause, clear=True, key=listing.steps[index].key)] for index in turns
        }
        advice = f"call {api}GetLastError() as soon as a call has failed"
        return edits.changed(listing, cleared, without=cleared), advice
    keyed = (
        replace(s, cache="content") if isinstance(s, steps.LoadModule) and s.cache != "none" else s
        for s in listing.steps
    )
    advice = "key the cache by the image's content, or evict a module when its image is freed"
    return edits.with_steps(listing, keyed), advice


def _stale_modules(listing: Listing) -> Iterator[Misuse]:
    """All images have one address, so a cache keyed by it has one entry."""
    cached: Module | None = None
    loads: dict[Module, tuple[int, str, Module]] = {}  # where, how, and what was really got
    for index, step in enumerate(listing.steps):
        if isinstance(step, steps.LoadModule):
            got = step.module
            if step.cache in ("address", "evicting"):
                got = cached = cached or step.module
            loads[step.module] = index, step.cache, got
        elif isinstance(step, steps.UnloadModule) and loads[step.module][1] == "evicting":
            cached = None
        elif isinstance(step, steps.Launch):
            load, _, got = loads[step.module]
            if got.image != step.module.image:
                text = (
                    f"step {load + 1} finds {got} in the cache, under the address of its own "
                    f"image, so step {index + 1} launches from the wrong module"
                )
                yield Misuse(load, index, text, every_version=True)


def _is_dropped(step: steps.Step) -> TypeGuard[steps.AtomicAdd]:
    unsafe = isinstance(step, steps.AtomicAdd) and step.kind == "unsafe_float"
    return unsafe and step.buffers[0].memory not in COARSE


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
        if isinstance(step, steps.BadCall):
            pending = None if step.clear else index
        elif isinstance(step, steps.CheckError) and pending is not None:
            text = (
                f"the error of step {pending + 1} is not cleared, "
                f"so step {index + 1} may blame a call that succeeded"
            )
            yield Misuse(pending, index, text, every_version=False)
            pending = None
