"""The fix: a racy program with the cheapest synchronization that makes it ordered."""

from dataclasses import dataclass, replace

from coherence.oracle import edits
from coherence.oracle.conflicts import Analysis, Conflict, analyse
from coherence.oracle.misuse import Misuse
from coherence.program import Event, Listing, steps
from coherence.program.handles import Descriptor


@dataclass(frozen=True)
class Fix:
    listing: Listing
    advice: str


def fix(analysis: Analysis) -> Fix:
    """Mends the earliest race until none is left; each change orders at least that one."""
    original, api = analysis.listing, analysis.api
    keyed = tuple(replace(step, key=index) for index, step in enumerate(original.steps))
    analysis = analyse(Listing(original.buffers, keyed), api)
    advice = []
    while not analysis.ordered:
        if analysis.misuses:
            change = _careful(analysis.listing, analysis.misuses[0], api)
        else:
            race = (analysis.races or [c for c in analysis.every if c.racy])[0]
            change = _ordered(analysis.listing, race, api)
        assert change.listing != analysis.listing, "a fix must change the program"
        advice.append(change.advice)
        analysis = analyse(change.listing, api)
    words = "; ".join(dict.fromkeys(advice))
    return Fix(analysis.listing, f"{words[:1].upper()}{words[1:]}.")


def _careful(listing: Listing, misuse: Misuse, api: str) -> Fix:
    step = listing.steps[misuse.cause]
    if isinstance(step, steps.BadCall):
        cleared = edits.spliced(listing, misuse.cause, 1, replace(step, clear=True))
        return Fix(cleared, f"call {api}GetLastError() as soon as a call has failed")
    keyed = (
        replace(s, cache="content") if isinstance(s, steps.LoadModule) and s.cache != "none" else s
        for s in listing.steps
    )
    advice = "key the cache by the image's content, or evict a module when its image is freed"
    return Fix(edits.with_steps(listing, keyed), advice)


def _ordered(listing: Listing, race: Conflict, api: str) -> Fix:
    first, second = listing.steps[race.first], listing.steps[race.second]
    if race.gate == "thread":
        return _one_at_a_time(listing, race)
    same_thread = first.thread == second.thread
    at = race.second if same_thread else edits.group_start(listing, race.second)
    when = f"before step {second.key + 1}"

    def inserted(*new: steps.Step) -> Listing:
        new = tuple(replace(step, thread=second.thread if same_thread else 0) for step in new)
        return edits.with_steps(listing, (*listing.steps[:at], *new, *listing.steps[at:]))

    if isinstance(first, steps.Message):
        index, wait = next(w for w in listing.numbered(steps.Wait) if w[1].request == first.request)
        return Fix(edits.moved(listing, index, at), f"call {wait.describe(api)} {when}")
    queue = first.queue
    assert queue is not None, "a host step is ordered before all that follows it"
    if race.finished:
        for event in listing.named(Event):
            released = edits.swapped(listing, event, replace(event, release="system"))
            again = analyse(released, api).between(*race.pair)
            if again and not again.racy:
                return Fix(released, f"create {event} with {api}EventReleaseToSystem")
    elif second.queue and not second.thread and not race.unmaps:
        across = second.queue.device != queue.device and api == "hip"
        event = edits.new_event(listing, queue.device, "system" if across else "default")
        waiting = inserted(steps.Record(queue, event), steps.WaitEvent(second.queue, event))
        again = analyse(waiting, api).between(
            *(edits.position(waiting, s.key) for s in (first, second))
        )
        if again and not again.racy:
            advice = f"record an event on {queue}, and make {second.queue} wait for it {when}"
            return Fix(waiting, advice)
    sync = steps.Sync(queue)
    return Fix(inserted(sync), f"call {sync.describe(api)} {when}")


def _one_at_a_time(listing: Listing, race: Conflict) -> Fix:
    start, stop = edits.group_start(listing, race.first), edits.group_stop(listing, race.first)
    bare = [step for step in listing.steps[start:stop] if not isinstance(step, steps.Locking)]

    def with_group(group: list[steps.Step]) -> Listing:
        return edits.with_steps(listing, (*listing.steps[:start], *group, *listing.steps[stop:]))

    if isinstance(race.place, Descriptor):
        locked: list[steps.Step] = []
        for thread in dict.fromkeys(step.thread for step in bare):
            own = [step for step in bare if step.thread == thread]
            locked += [
                steps.Lock("mutex", thread=thread),
                *own,
                steps.Unlock("mutex", thread=thread),
            ]
        if with_group(locked) != listing:
            advice = "lock from setting the descriptor to the product, or give each thread its own"
            return Fix(with_group(locked), advice)
    serial = with_group([replace(step, thread=0) for step in bare])
    return Fix(serial, "join each thread before the next one starts")
