"""Making a failing program as small as it can be while it still fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from coherence.fuzz.calls import replay
from coherence.fuzz.choosing import Predicate, safe
from coherence.oracle import edits
from coherence.program import Buffer, CaseError, Event, Listing, Program, Span
from coherence.program.effects import ALLOCATIONS

TRIES = 200
SMALL = 64  # bytes


def shrink(listing: Listing, still_fails: Predicate, tries: int = TRIES) -> Listing:
    """Asks about each valid, safe program once at most, and in the same order on every rank."""
    asked = {listing}
    while True:
        for candidate in filter(None, map(_rebuilt, _simpler(listing))):
            if candidate in asked or not safe(candidate):
                continue
            if len(asked) > tries:
                return listing
            asked.add(candidate)
            if still_fails(candidate):
                listing = candidate
                break
        else:
            return listing


def _rebuilt(listing: Listing) -> Listing | None:
    """The builder judges what is valid, and numbers what is left."""
    used = {access.place for step in listing.steps for access in step.accesses}
    p = Program()
    try:
        replay(Listing(tuple(b for b in listing.buffers if b.storage in used), listing.steps), p)
        return p.build()
    except (CaseError, KeyError):
        return None


def _simpler(listing: Listing) -> Iterator[Listing]:
    every = listing.steps
    # Pairs too: a request goes with its wait.
    for count in (1, 2):
        for gone in combinations(range(len(every)), count):
            yield edits.with_steps(listing, (s for i, s in enumerate(every) if i not in gone))
    for buffer in listing.buffers:
        if buffer.reuses:
            yield _never_freed(listing, buffer)
    for index, step in enumerate(every):
        for plainer in step.plainer():
            yield edits.spliced(listing, index, 1, plainer)
    for event in listing.named(Event):
        yield edits.swapped(listing, {event: replace(event, release="default")})
    largest = max((buffer.size for buffer in listing.buffers), default=0)
    yield _resized(listing, lambda _: min(largest, SMALL), whole=True)
    yield _resized(listing, lambda n: n, whole=True)
    for factor in (256, 16, 2):
        if largest >= factor * SMALL:
            yield _resized(listing, partial(_divided, by=factor))


def _never_freed(listing: Listing, new: Buffer) -> Listing:
    """Goes on with the old buffer, where the program freed it and got `new` in its place."""
    assert new.reuses
    allocated = (index for index, step in listing.doing(ALLOCATIONS) if step.effect.target == new)
    gone = {listing.freed[new.reuses], *allocated}
    kept = tuple(step for index, step in enumerate(listing.steps) if index not in gone)
    others = tuple(buffer for buffer in listing.buffers if buffer != new)
    return edits.swapped(Listing(others, kept), {new: new.reuses})


def _divided(number: int, by: int) -> int:
    return number // by


def _resized(listing: Listing, scale: Callable[[int], int], whole: bool = False) -> Listing:
    def resized(part: Any) -> Any:
        match part:
            case Buffer():
                return replace(part, size=scale(part.size), reuses=resized(part.reuses))
            case Span(buffer, start, stop):
                new = resized(buffer)
                return new.whole if whole else Span(new, scale(start), scale(stop))
        return part

    changed = (replace(s, **{k: resized(p) for k, p in s.parts.items()}) for s in listing.steps)
    return Listing.of(map(resized, listing.buffers), changed)
