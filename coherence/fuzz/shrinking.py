"""Making a failing program as small as it can be while it still fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from coherence.fuzz.calls import replay
from coherence.fuzz.choosing import Predicate, safe
from coherence.oracle import edits
from coherence.program import (
    Buffer,
    CaseError,
    Event,
    Listing,
    Program,
    Request,
    Span,
    Stream,
    steps,
)
from coherence.program.effects import ALLOCATIONS
from coherence.program.steps.base import Postable
from coherence.program.steps.mpi import OneSided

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
    """Builds the program again, so that the builder checks it and renumbers what is left."""
    used = {access.place for step in listing.steps for access in step.accesses}
    p = Program()
    try:
        replay(Listing(tuple(b for b in listing.buffers if b.storage in used), listing.steps), p)
        return p.build()
    except (CaseError, KeyError):
        return None


def _simpler(listing: Listing) -> Iterator[Listing]:
    # Pairs too: a request goes with its wait.
    for count in (1, 2):
        for gone in combinations(_removable(listing), count):
            yield edits.changed(listing, {}, without={index for part in gone for index in part})
    for buffer in listing.buffers:
        if buffer.reuses:
            yield _never_freed(listing, buffer)
    yield from _without_blocks(listing)
    yield from _with_plainer_waits(listing)
    for index, step in enumerate(listing.steps):
        for plainer in step.plainer():
            places = edits.in_each_launch(listing, index)
            yield edits.changed(listing, {at: [plainer] for at in places}, without=places)
    for old, new in _plainer_handles(listing):
        yield edits.swapped(listing, {old: new})
    yield edits.swapped(listing, {each: replace(each, keep=True) for each in listing.buffers})
    yield edits.swapped(listing, {b: replace(b, peer_access=True) for b in listing.buffers})
    largest = max((buffer.size for buffer in listing.buffers), default=0)
    yield _resized(listing, lambda _: min(largest, SMALL), whole=True)
    yield _resized(listing, lambda n: n, whole=True)
    for factor in (256, 16, 2):
        if largest >= factor * SMALL:
            yield _resized(listing, partial(_divided, by=factor))


def _removable(listing: Listing) -> list[tuple[int, ...]]:
    """Groups of steps that can only be removed together."""
    parts = []
    for index, step in enumerate(listing.steps):
        if index in listing.launches or index in listing.kernels:
            parts.append(tuple(listing.group(index)))
        elif not isinstance(step, steps.ReleaseKernel | steps.PollFlag):
            parts.append(tuple(edits.in_each_launch(listing, index)))
    return list(dict.fromkeys(parts))


def _without_blocks(listing: Listing) -> Iterator[Listing]:
    for block in listing.kernels.values():
        yield edits.with_plain_kernels(listing, [block])
    for start, group in listing.launches.items():
        stream, nodes = listing.steps[start].queue, listing.steps[start + 1 : group.stop]
        assert stream
        yield edits.spliced(
            listing, start, len(group), *filter(None, (n.on(stream) for n in nodes))
        )
        for branch in dict.fromkeys(node.queue for node in nodes):
            yield edits.swapped(listing, {branch: nodes[0].queue})


def _with_plainer_waits(listing: Listing) -> Iterator[Listing]:
    for index, step in enumerate(listing.steps):
        if step.awaits[1:]:
            yield edits.spliced(listing, index, 1, *map(steps.Wait, step.awaits))
    for post, wait in listing.waits.items():
        step = listing.steps[post]
        if isinstance(step, Postable) and not isinstance(step, OneSided):
            yield edits.changed(listing, {post: [replace(step, request=None)]}, [post, wait])


def _plainer_handles(listing: Listing) -> Iterator[tuple[object, object]]:
    for event in listing.named(Event):
        yield event, replace(event, release="default")
        yield event, replace(event, fresh=False)
    for stream in listing.named(Stream):
        yield stream, replace(stream, fresh=False)
    for request in listing.named(Request):
        yield request, replace(request, persistent=False)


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
            case Span(buffer, start, stop, block, stride):
                new = resized(buffer)
                return new.whole if whole else Span(new, *map(scale, (start, stop, block, stride)))
        return part

    return Listing.of(map(resized, listing.buffers), (s.mapped(resized) for s in listing.steps))
