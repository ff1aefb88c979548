"""Plain mistakes: wrong whatever the timing, so they need no gate."""

from collections.abc import Iterator
from dataclasses import dataclass

from coherence.program import Listing, steps
from coherence.program.handles import Module


@dataclass(frozen=True)
class Misuse:
    cause: int  # step indices
    victim: int
    text: str
    every_version: bool


def misuses(listing: Listing) -> Iterator[Misuse]:
    yield from _stale_modules(listing)
    yield from _old_errors(listing)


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
