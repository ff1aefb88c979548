"""Making a failing program as small as it can be while it still fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from coherence.fuzz.calls import replay
from coherence.fuzz.choosing import Predicate, safe
from coherence.oracle import edits
from coherence.program import Buffer, CaseError, Event, Listing, Program, Span, steps
from coherence.program.listing import parts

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
        for plainer in _plainer(step):
            yield edits.spliced(listing, index, 1, plainer)
    for event in listing.named(Event):
        yield edits.swapped(listing, event, replace(event, release="default"))
    largest = max((buffer.size for buffer in listing.buffers), default=0)
    yield _resized(listing, lambda n: min(largest, SMALL) * bool(n), whole=True)
    yield _resized(listing, lambda n: n, whole=True)
    for factor in (256, 16, 2):
        if largest >= factor * SMALL:
            yield _resized(listing, factor.__rfloordiv__)


def _never_freed(listing: Listing, new: Buffer) -> Listing:
    """Goes on with the old buffer, where the program freed it and got `new` in its place."""
    gone = {i for i, step in listing.numbered(steps.Free) if step.buffer == new.reuses}
    gone |= {i for i, step in listing.numbered(steps.Reuse) if step.buffer == new}
    kept = tuple(step for index, step in enumerate(listing.steps) if index not in gone)
    others = tuple(buffer for buffer in listing.buffers if buffer != new)
    return edits.swapped(Listing(others, kept), new, new.reuses)


def _plainer(step: steps.Step) -> Iterator[steps.Step]:
    match step:
        case steps.Kernel(write=Span(), read=Span()):
            yield replace(step, read=None)
            yield replace(step, write=None)
        case steps.Memcpy(_, src) if src.buffer.on_host:
            yield steps.HostRead(src)
        case steps.Poll(target):
            yield steps.Sync(target)
        case steps.Message(span):
            yield replace(step, peer_memory=span.buffer.memory)


def _resized(listing: Listing, scale: Callable[[int], int], whole: bool = False) -> Listing:
    def resized(part: Any) -> Any:
        match part:
            case Buffer():
                return replace(part, size=scale(part.size), reuses=resized(part.reuses))
            case Span(buffer, start, stop):
                new = resized(buffer)
                return new.whole if whole else Span(new, scale(start), scale(stop))
        return part

    changed = (replace(s, **{k: resized(p) for k, p in parts(s).items()}) for s in listing.steps)
    return Listing.of(map(resized, listing.buffers), changed)
