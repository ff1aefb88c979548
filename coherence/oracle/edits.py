"""Small changes to a program, from which controls and fixes are made. Steps keep their keys."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from coherence.program import Buffer, Event, Listing, Span, Stream
from coherence.program.effects import ALLOCATIONS, LOCKING, Op
from coherence.program.handles import Request
from coherence.program.steps import Kernel, StartKernel, Step, Sync, Wait, WaitAll


def with_steps(listing: Listing, new: Iterable[Step]) -> Listing:
    """Drops a record along with its last wait, so that a control equals the written test."""
    kept = list(new)
    if unwanted := _awaited(listing.steps) - _awaited(kept):
        streams = {step.queue for step in kept if step.queue}
        # As work under the null stream's rule, a record can order other streams by itself.
        kept = [
            step
            for step in kept
            if step.effect.target not in unwanted
            or (step.queue and any(map(step.queue.waits_with, streams)))
        ]
    if any(step.thread for step in kept):
        kept = list(_still_joined(listing, kept))
    return Listing.of(listing.buffers, kept)


def _still_joined(listing: Listing, steps: list[Step]) -> Iterator[Step]:
    """Any plain step joins threads. If the only one was removed, adds a wait that joins them."""
    groups = {s.thread: listing.group(i) for i, s in enumerate(listing.steps) if s.thread}
    idle = Sync(new_stream(Listing((), (*listing.steps, *steps)), device=0))
    for before, step in zip((None, *steps), steps, strict=False):
        if (
            before
            and before.thread
            and step.thread
            and groups[before.thread] != groups[step.thread]
        ):
            yield idle
        yield step


def _awaited(every: Iterable[Step]) -> set[Event]:
    targets = (step.effect.target for step in every if step.op is not Op.RECORD)
    return {target for target in targets if isinstance(target, Event)}


def spliced(listing: Listing, index: int, remove: int, *insert: Step) -> Listing:
    """Works like a slice assignment. The new steps join the thread of the step at `index`."""
    old = listing.steps
    new = (replace(step, thread=old[index].thread) for step in insert)
    return with_steps(listing, (*old[:index], *new, *old[index + remove :]))


def changed(
    listing: Listing, before: Mapping[int, Sequence[Step]], without: Collection[int] = ()
) -> Listing:
    """The program with new steps in front of some indices, and with other steps removed."""
    new: list[Step] = []
    for index, step in enumerate(listing.steps):
        new += before.get(index, ())
        if index not in without:
            new.append(step)
    return with_steps(listing, [*new, *before.get(len(listing.steps), ())])


def swapped(listing: Listing, swaps: Mapping[Any, Any]) -> Listing:
    """The program with other buffers or events in place of these."""

    def swap(part: Any) -> Any:
        if isinstance(part, Span):
            return replace(part, buffer=swap(part.buffer))
        return swaps.get(part, part)

    return Listing.of(map(swap, listing.buffers), (step.mapped(swap) for step in listing.steps))


def waiting_for(wait: Step, requests: Sequence[Request]) -> list[Step]:
    """The same wait, for only some of its requests."""
    if list(requests) == wait.awaits:
        return [wait]
    if len(requests) > 1:
        return [WaitAll(tuple(requests), stack=wait.stack, key=wait.key)]
    return [Wait(request, stack=wait.stack, key=wait.key) for request in requests]


def head(listing: Listing, stop: int) -> Listing:
    """The steps before `stop`, and the waits for what they leave open."""
    stop -= stop - 1 in listing.launches  # a graph needs a node
    steps = list(listing.steps[:stop])
    for index in listing.running(stop)[stop:]:
        step = listing.steps[index]
        owed = {
            steps[at].posts for at, wait in listing.waits.items() if at < stop and wait == index
        }
        steps += waiting_for(step, [r for r in step.awaits if r in owed]) if owed else [step]
    later = {step.effect.target for index, step in listing.doing(ALLOCATIONS) if index >= stop}
    named = Listing((), tuple(steps))
    used = [span.buffer for span in named.named(Span)] + named.named(Buffer)
    buffers = listing.buffers[: max((buffer.number + 1 for buffer in used), default=0)]
    return Listing.of((replace(b, reuses=None) if b in later else b for b in buffers), steps)


def with_plain_kernels(listing: Listing, blocks: Iterable[range]) -> Listing:
    """Each running kernel ends before the steps of its block, or starts after them."""
    new: dict[int, list[Step]] = {}
    for block in blocks:
        start = listing.steps[block[0]]
        assert isinstance(start, StartKernel)
        new |= {i: [] for i in block if listing.steps[i].verb in (start.verb, "poll_flag")}
        at = block[0] if start.write else block[-1]
        key = listing.steps[at].key
        new[at] = [Kernel(start.stream, start.write, start.read, stack=start.stack, key=key)]
        if start.write:
            new[at].append(Sync(start.stream, stack=start.stack))
    return changed(listing, new, without=new)


def with_fresh_events(listing: Listing) -> Listing:
    """Gives each record a new event, except in a graph or for an IPC event."""
    latest: dict[object, Event] = {}
    steps, unused = [], len(listing.named(Event)) + 1
    for index, step in enumerate(listing.steps):
        event = step.effect.target
        if step.op is Op.RECORD and isinstance(event, Event) and not (step.in_graph or event.ipc):
            latest[event] = replace(event, number=unused + index, fresh=True)
        steps.append(step if step.in_graph else step.mapped(lambda part: latest.get(part, part)))
    return Listing.of(listing.buffers, steps)


def without_posts(listing: Listing, stop: int) -> Listing:
    """The program without the non-blocking calls before `stop`, and without their waits."""
    gone = {post: wait for post, wait in listing.waits.items() if post < stop}
    others = {}
    for at in gone.values():
        dropped = {listing.steps[post].posts for post, wait in gone.items() if wait == at}
        step = listing.steps[at]
        others[at] = waiting_for(step, [each for each in step.awaits if each not in dropped])
    return changed(listing, others, without={*gone, *others})


def in_each_launch(listing: Listing, index: int) -> list[int]:
    """The step's indices: one for each launch if it is a graph's node, and otherwise one."""
    if not listing.steps[index].in_graph:
        return [index]
    own = listing.group(index)
    nodes = listing.steps[own.start + 1 : own.stop]
    return [
        start + index - own.start
        for start, group in listing.launches.items()
        if listing.steps[start + 1 : group.stop] == nodes
    ]


def on_one_thread(listing: Listing) -> Listing:
    steps = (replace(step, thread=0) for step in listing.steps if step.op not in LOCKING)
    return Listing.of(listing.buffers, steps)


def new_stream(listing: Listing, device: int) -> Stream:
    return Stream("nonblocking", device, len(listing.named(Stream)) + 1)


def new_request(listing: Listing) -> Request:
    return Request(len(listing.named(Request)))


def new_event(listing: Listing, device: int) -> Event:
    return Event(len(listing.named(Event)) + 1, device)


def positions(listing: Listing, keys: Iterable[int]) -> list[int]:
    found = {step.key: index for index, step in enumerate(listing.steps)}
    return [found[key] for key in keys]
