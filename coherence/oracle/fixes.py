"""The fix: a racy program with the cheapest synchronization that makes it ordered."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, groupby

from coherence.facts import Edit, stream_argument
from coherence.oracle import edits, loops
from coherence.oracle.analysis import Analysis, analyse
from coherence.oracle.conflicts import Conflict
from coherence.oracle.misuse import careful
from coherence.program import Event, Listing, Stream, steps
from coherence.program.effects import LOCKING, Op
from coherence.program.handles import Descriptor, Request


@dataclass(frozen=True)
class Fix:
    listing: Listing
    edits: tuple[Edit, ...]
    analysis: Analysis | None = field(default=None, compare=False)  # of that listing


def fix(analysis: Analysis) -> Fix:
    """Mends the earliest race, in each iteration of its loop, until none is left."""
    listing, api = analysis.listing, analysis.api
    loops.check_work(listing, len(loops.by_lines(listing, analysis.races)) * len(listing.steps))
    analysis, made = analysis.keyed, list[Edit]()
    while not analysis.ordered:
        listing = analysis.listing
        if analysis.misuses:
            mended, action = careful(listing, analysis.misuses[0])
            change = Fix(mended, (Edit(action),))
        else:
            racy = analysis.races or [each for each in analysis.every if each.racy]
            races = loops.by_lines(listing, racy)[0]
            change = _ordered(listing, races if len(races) >= loops.LOOP else races[:1], api)
        assert change.listing.steps != listing.steps, "a fix must change the program"
        made += change.edits
        analysis = change.analysis or analyse(change.listing, api)
    return Fix(analysis.listing, tuple(dict.fromkeys(made)), analysis)


def _ordered(listing: Listing, races: loops.Group, api: str) -> Fix:
    """The remedy is chosen for the first of these races, and applied to all."""
    race = races[0]
    first, second = listing.steps[race.first], listing.steps[race.second]
    if race.gate == "thread":
        return _one_at_a_time(listing, races)
    later = any(each.first >= race.second for each in races) or (first.posts and races[1:])
    # A wait goes in front of a graph's launch, not of its node.
    before = listing.steps[_place(listing, race)].key + 1
    wait_edit = partial(Edit, before=before, repeated=bool(later))

    def if_it_cures(mended: Listing, edit: Edit) -> Fix | None:
        analysis = analyse(mended, api)
        again = analysis.between(*edits.positions(mended, (first.key, second.key)))
        return Fix(mended, (edit,), analysis) if again and not again.racy else None

    block = listing.kernels.get(listing.group(race.second).start, range(0))
    by_the_kernel = first.op is Op.PUBLISH or second.op is Op.CONSUME
    if by_the_kernel and listing.completion(race.first) in block[:-1]:
        blocks = {listing.group(each.second) for each in races}
        return if_it_cures(_fenced(listing, blocks), Edit("fence")) or Fix(
            edits.with_plain_kernels(listing, blocks), (Edit("end_kernel"),)
        )
    if first.posts:
        (wait,) = edits.waiting_for(listing.steps[listing.completion(race.first)], [first.posts])
        edit = wait_edit("wait_for_request", handle=f"{wait.name(api)} for {first.posts}")
        return Fix(_waiting_sooner(listing, races), (edit,))
    source, target = _streams(listing, race)
    assert source, "a host step is ordered before all that follows it"
    stream = stream_argument(source.kind, str(source), api)
    if race.finished:
        for event, released in _with_system_release(listing, race):
            edit = Edit("release_to_system", handle=str(event), repeated=bool(later))
            if found := if_it_cures(released, edit):
                return found
    elif target and not second.thread and not race.unmaps and target not in listing.created:
        numbers = count(len(listing.named(Event)) + 1)

        def by_event(producer: Stream, consumer: Stream | None) -> list[steps.Step]:
            assert consumer
            across = consumer.device != producer.device and api == "hip"
            event = Event(next(numbers), producer.device, "system" if across else "default")
            return [steps.Record(producer, event), steps.WaitEvent(consumer, event)]

        waiter = stream_argument(target.kind, str(target), api)
        across = source.device != target.device
        edit = wait_edit("wait_for_event", stream, waiter=waiter, across_gpus=across)
        if found := if_it_cures(_inserted(listing, races, by_event), edit):
            return found
    synchronized = _inserted(listing, races, lambda producer, _: [steps.Sync(producer)])
    gpu = 0 if source.number else source.device
    return Fix(synchronized, (wait_edit("synchronize", stream, gpu),))


def _place(listing: Listing, race: Conflict) -> int:
    """Where a synchronization goes: before the later step, or else before its group starts."""
    first, second = (listing.steps[index].thread for index in race.pair)
    group = listing.group(race.second)
    inside = first == second and (race.first in group or second)
    place, source = race.second if inside else group.start, listing.stream_of(race.first)
    return listing.latest_use(source, place) if source else place


def _streams(listing: Listing, race: Conflict) -> tuple[Stream | None, Stream | None]:
    """From outside a graph, its work is that of the stream that it was launched into."""
    if listing.issuer(race.first) == listing.issuer(race.second):
        return listing.steps[race.first].queue, listing.steps[race.second].queue
    return listing.stream_of(race.first), listing.stream_of(race.second)


def _inserted(
    listing: Listing,
    races: loops.Group,
    make: Callable[[Stream, Stream | None], list[steps.Step]],
) -> Listing:
    """`make` gets the streams of the two steps. Its steps count as made by the later one's line."""
    new: dict[int, list[steps.Step]] = defaultdict(list)
    latest: dict[object, int] = {}  # a wait covers all that its stream had been given by then
    for race in races:
        first, second = listing.steps[race.first], listing.steps[race.second]
        at, thread = _place(listing, race), second.thread if first.thread == second.thread else 0
        source, target = _streams(listing, race)
        assert source
        if latest.get((source, target, thread), -1) <= race.first:
            made, places = make(source, target), edits.in_each_launch(listing, at)
            latest[source, target, thread] = places[-1]
            for each in places:
                new[each] += (replace(step, thread=thread, stack=second.stack) for step in made)
    return edits.changed(listing, new)


def _waiting_sooner(listing: Listing, races: loops.Group) -> Listing:
    places: dict[int, int] = {}
    for race in races:
        places.setdefault(race.first, _place(listing, race))
    new: dict[int, list[steps.Step]] = defaultdict(list)
    left: dict[int, list[Request]] = {}  # of each wait, which may be an MPI_Waitall
    for posted, at in places.items():
        request, wait = listing.steps[posted].posts, listing.completion(posted)
        assert request
        new[at] += edits.waiting_for(listing.steps[wait], [request])
        left.setdefault(wait, listing.steps[wait].awaits).remove(request)
    for wait, requests in left.items():
        new[wait] += edits.waiting_for(listing.steps[wait], requests)
    return edits.changed(listing, new, without=left)


def _with_system_release(listing: Listing, race: Conflict) -> Iterator[tuple[Event, Listing]]:
    """Each event that is recorded between the two steps in turn; a loop's events go together."""
    tried: set[int] = set()
    for index, record in listing.doing({Op.RECORD}):
        if race.first < index < race.second and index not in tried and not record.in_graph:
            kin = loops.same_line(listing, index, 0, len(listing.steps))
            tried.update(kin)
            events = Listing((), tuple(listing.steps[each] for each in kin)).named(Event)
            swaps = {event: replace(event, release="system") for event in events}
            assert isinstance(record.effect.target, Event)
            yield record.effect.target, edits.swapped(listing, swaps)


def _fenced(listing: Listing, blocks: set[range]) -> Listing:
    new: dict[int, list[steps.Step]] = {}
    for block in blocks:
        start, release = listing.steps[block[0]], listing.steps[block[-1]]
        assert isinstance(start, steps.StartKernel) and isinstance(release, steps.ReleaseKernel)
        new[block[0]] = [replace(start, fence=True, waits=True)]
        new[block[-1]] = [replace(release, fence=True, waits=True)]
        if start.write and listing.steps[block[1]].op is not Op.POLL_FLAG:
            new[block[0]].append(steps.PollFlag(start.stream, stack=start.stack))
    return edits.changed(listing, new, without=new)


def _one_at_a_time(listing: Listing, races: loops.Group) -> Fix:
    groups = {listing.group(race.first) for race in races}

    def with_groups(change: Callable[[list[steps.Step]], list[steps.Step]]) -> Listing:
        new = {
            group.start: change(
                [s for s in listing.steps[group.start : group.stop] if s.op not in LOCKING]
            )
            for group in groups
        }
        return edits.changed(listing, new, without={index for group in groups for index in group})

    if isinstance(races[0].place, Descriptor) and (locked := with_groups(_locked)) != listing:
        return Fix(locked, (Edit("lock", handle="setting it"),))
    serial = with_groups(lambda group: [replace(step, thread=0) for step in group])
    return Fix(serial, (Edit("join"),))


def _locked(group: list[steps.Step]) -> list[steps.Step]:
    locked: list[steps.Step] = []
    for thread, own in groupby(group, lambda step: step.thread):
        locked += [steps.Lock("mutex", thread=thread), *own, steps.Unlock("mutex", thread=thread)]
    return locked
