"""Small changes to a program, from which twins are made. Steps keep their keys."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from coherence.program import Event, Listing, Span, Stream, steps
from coherence.program.handles import Request
from coherence.program.listing import parts


def with_steps(listing: Listing, new: Iterable[steps.Step]) -> Listing:
    """Drops records that nothing waits for, so that a twin equals its written counterpart."""
    kept = list(new)
    wanted = [p for s in kept if not isinstance(s, steps.Record) for p in parts(s).values()]
    kept = [s for s in kept if not isinstance(s, steps.Record) or s.event in wanted]
    return Listing.of(listing.buffers, kept)


def spliced(listing: Listing, index: int, remove: int, *insert: steps.Step) -> Listing:
    """As a slice assignment; the new steps join the thread of the step at `index`."""
    old = listing.steps
    new = (replace(step, thread=old[index].thread) for step in insert)
    return with_steps(listing, (*old[:index], *new, *old[index + remove :]))


def moved(listing: Listing, index: int, to: int) -> Listing:
    """`to` counts the steps without the one that moves."""
    new = list(listing.steps)
    new.insert(to, new.pop(index))
    return with_steps(listing, new)


def swapped(listing: Listing, old: object, new: object) -> Listing:
    """Another buffer or event, wherever the program names `old`."""

    def swap(part: Any) -> Any:
        if isinstance(part, Span):
            return replace(part, buffer=swap(part.buffer))
        return new if part == old else part

    changed = (replace(s, **{k: swap(p) for k, p in parts(s).items()}) for s in listing.steps)
    return Listing.of(map(swap, listing.buffers), changed)


def new_stream(listing: Listing, device: int) -> Stream:
    return Stream("nonblocking", device, len(listing.named(Stream)) + 1)


def new_event(listing: Listing, device: int, release: str) -> Event:
    return Event(len(listing.named(Event)) + 1, device, release)


def new_request(listing: Listing) -> Request:
    return Request(len(listing.named(Request)))


def group_start(listing: Listing, index: int) -> int:
    """The first step of the threads that run with the one at `index`, or `index` itself."""
    while index and listing.steps[index].thread and listing.steps[index - 1].thread:
        index -= 1
    return index


def group_stop(listing: Listing, index: int) -> int:
    """One past their last step."""
    every = listing.steps
    while every[index].thread and index + 1 < len(every) and every[index + 1].thread:
        index += 1
    return index + 1


def position(listing: Listing, key: int) -> int:
    return next(index for index, step in enumerate(listing.steps) if step.key == key)
