"""Takes away whatever orders two steps, and leaves the program safe to run."""

from dataclasses import replace
from typing import Any

from coherence.oracle import edits, loops
from coherence.oracle.analysis import Analysis, analyse
from coherence.oracle.conflicts import Conflict
from coherence.oracle.triggers import Then
from coherence.program import Buffer, Listing, Request, Span, Stream, flows, steps
from coherence.program.effects import COPIES, FREES, GPU_WAITS, LOCKING, MEMSETS, Op
from coherence.program.validity import forbidden

BY_THE_STREAM = (
    *(Then.STREAM_ORDER, Then.AFTER_PARTNERS, Then.IN_LAUNCH, Then.SEES_EARLIER),
    *(Then.AFTER_PEER, Then.BEFORE_PEER),
)


def weakened(analysis: Analysis, conflict: Conflict) -> tuple[Analysis, Conflict] | None:
    """Undoes one ordering after another, until the two race. Steps must have their keys."""
    for _ in range(3 * len(analysis.listing.steps)):
        now = analysis.between(*edits.positions(analysis.listing, conflict.pair))
        if now is None:
            return None
        if not now.racy or now.finished:
            weaker = _undone(analysis.listing, now)
        elif analysis.can_fault:
            fault = next(each for each in analysis.every if each.racy and each.unmaps)
            weaker = _kept_mapped(analysis.listing, fault, now)
        elif may_wait := _stream_destroys(analysis, now):
            weaker = edits.changed(analysis.listing, {}, without=may_wait)
        else:
            return analysis, now
        if weaker is None or weaker.steps == analysis.listing.steps or any(forbidden(weaker)):
            return None
        analysis = analyse(weaker, analysis.api)
    return None


def _stream_destroys(analysis: Analysis, race: Conflict) -> list[int]:
    """HIP may wait in them, which would hide the race."""
    every = analysis.destroys(*analysis.uses(race)) if analysis.listing.destroyed else []
    targets = ((at, analysis.listing.steps[at].effect.target) for at in every if at < race.second)
    return [at for at, target in targets if isinstance(target, Stream)]


def _kept_mapped(listing: Listing, fault: Conflict, race: Conflict) -> Listing | None:
    queue = listing.stream_of(fault.first)
    if queue is None or fault.second <= race.second:
        return None
    return edits.spliced(listing, listing.latest_use(queue, fault.second), 0, steps.Sync(queue))


def _undone(listing: Listing, conflict: Conflict) -> Listing | None:
    first, second, index = conflict.first, conflict.second, conflict.by
    step, behind = listing.steps[index], listing.group(second).stop
    op, target = step.op, step.effect.target

    def dropped() -> Listing:
        """In a loop, the same line would order the two again in the next iteration."""
        gone = loops.same_line(listing, index, first + 1, second)
        return edits.changed(listing, {}, without=set(gone))

    if conflict.gate == "thread":
        return edits.with_steps(listing, (s for s in listing.steps if s.op not in LOCKING))
    if conflict.through is Then.SEES_EARLIER and listing.stream_of(first) != step.queue:
        # The order may rest on the host's wait, which a copy can be too.
        for ops in GPU_WAITS, COPIES:
            if waits := [at for at, _ in listing.doing(ops) if first < at < second]:
                return edits.spliced(listing, waits[-1], 1)
    if conflict.through in BY_THE_STREAM:
        return _on_own_stream(listing, conflict)
    if conflict.through is Then.AFTER_FLAG:
        ends = {at: listing.steps[at] for at in (listing.group(second).start, second)}
        hasty: dict[str, Any] = {"waits": False}
        return edits.changed(listing, {at: [replace(s, **hasty)] for at, s in ends.items()}, ends)
    if op in GPU_WAITS:
        return dropped()
    if op is Op.MPI_WAIT:
        return _waiting_later(listing, index, behind)
    if not step.posts and (posted := step.posted(request := edits.new_request(listing))):
        return edits.changed(listing, {index: [posted], behind: [steps.Wait(request)]}, [index])
    if op is Op.IPC_READ and target and index == second:
        unaware: dict[str, Any] = {
            name: None for name, part in step.parts.items() if part == target
        }
        return edits.spliced(listing, index, 1, replace(step, **unaware))
    if op in MEMSETS | COPIES and index == first:
        return _asynchronous(listing, index)
    reused = any(buffer.reuses == target for buffer in listing.buffers)
    if op in MEMSETS | COPIES or (op in FREES and not reused):
        return dropped() if index < second else None  # here it serves as a synchronization
    if op is Op.ALLOCATE_ASYNC and isinstance(target, Buffer) and target.reuses:
        free = listing.steps[at := listing.freed[target.reuses]]
        if free.queue == step.queue:
            return _on_own_stream(listing, conflict)
        there = steps.Free(target.reuses, step.queue, stack=free.stack, key=free.key)
        return edits.spliced(listing, at, 1, there)
    return None


def _waiting_later(listing: Listing, index: int, behind: int) -> Listing:
    """A persistent request cannot be started again before its wait, so a plain one stands in."""
    restarted = {step.posts for step in listing.steps[index:behind]}
    posts = [at for at, wait in listing.waits.items() if wait == index]
    posts = [at for at in posts if listing.steps[at].posts in restarted]
    first = edits.new_request(listing).number
    plain = {listing.steps[at].posts: Request(n) for n, at in enumerate(posts, first)}
    new = {at: [listing.steps[at].mapped(lambda x: plain.get(x, x))] for at in (*posts, index)}
    new[behind] = new.pop(index)
    return edits.changed(listing, new, without=[*posts, index])


def _on_own_stream(listing: Listing, conflict: Conflict) -> Listing | None:
    """Moves the later step to a new stream. A wait keeps it ahead of the steps after it."""
    index, group = conflict.second, listing.group(conflict.second)
    step = listing.steps[index]
    device = step.queue.device if step.queue else 0
    left = listing.stream_of(index)
    stream = replace(edits.new_stream(listing, device), fresh=bool(left and left.fresh))
    if step.in_graph and step.queue and conflict.first in group:
        branch, event = replace(stream, kind="graph", fresh=False), edits.new_event(listing, device)
        join = steps.Record(branch, event), steps.WaitEvent(step.queue, event)
        moved = step.on(branch)
        return edits.spliced(listing, index, 1, moved, *join) if moved else None
    if len(group) > 1 and not step.thread:  # a graph or a running kernel moves as a whole
        old = listing.steps[group.start].queue
        whole = (listing.steps[at].mapped(lambda x: stream if x == old else x) for at in group)
        return edits.spliced(listing, group.start, len(group), *whole, steps.Sync(stream))
    moved = step.on(stream)
    return edits.spliced(listing, index, 1, moved, steps.Sync(stream)) if moved else None


def _asynchronous(listing: Listing, index: int) -> Listing | None:
    """Some copies wait even when asynchronous; with other memory, or by a kernel, they do not."""
    step = listing.steps[index]
    dst, src = flows.written(step.flow), flows.read(step.flow)
    sides = [side.buffer for side in (dst, src) if isinstance(side, Span)]
    pageable = next((buffer for buffer in sides if buffer.memory == "pageable"), None)
    if pageable and pageable.storage not in listing.freed:
        return edits.swapped(listing, {pageable: replace(pageable, memory="pinned")})
    assert step.queue
    if (queued := step.on(step.queue)) and queued != step:
        return edits.spliced(listing, index, 1, queued)
    if isinstance(dst, Span) and isinstance(src, Span) and not (pageable or dst.block or src.block):
        kernel = steps.Kernel(step.queue, dst, src, stack=step.stack, key=step.key)
        return edits.spliced(listing, index, 1, kernel)
    return None
