"""Finds all the rules on which an ordering rests, and programs that rest on fewer of them.

A kernel, an event, a wait for it and a graph are ordered only if each hands the order on.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import structs

from coherence.facts import Rule
from coherence.oracle import edits
from coherence.oracle.agents import UNKNOWN, Agent, OrderedBy, Use
from coherence.oracle.analysis import Analysis, analyse, resting_on
from coherence.oracle.clocks import Visibility
from coherence.oracle.conflicts import Conflict
from coherence.oracle.triggers import Then
from coherence.program import Buffer, Event, Listing, Span, Stream
from coherence.program.effects import Op
from coherence.program.steps import HostFunction, Kernel, Step, SyncDevice
from coherence.program.validity import forbidden


class Chain(NamedTuple):
    waits: tuple[Rule, ...]  # by which the later step runs after the earlier one, in their order
    visibility: Rule | None = None  # by which it then sees a write that is in another's cache
    # In front of which steps the order has reached a stream, or else the host.
    points: tuple[tuple[int, Stream | None], ...] = ()


def chain(analysis: Analysis, conflict: Conflict) -> Chain:
    """Of an ordered conflict. That plain kernels keep their stream's order is taken for granted
    beside any other rule, since each gate depends on it."""
    listing, rules, (first, second) = analysis.listing, analysis.contract.rules, conflict.pair
    assert conflict.rule
    if conflict.gate != "stream":
        return Chain((conflict.rule,))
    a, b = analysis.uses(conflict)
    visibility = _visibility(analysis, a, b)
    if listing.issuer(first) == listing.issuer(second):
        return Chain((rules["graph-order"],), visibility)
    waits: list[Rule] = []
    points: list[tuple[int, Stream | None]] = []
    by_host = a.seen_by(b.issued) != UNKNOWN
    worker = None if by_host else second  # a step that must wait for its own stream
    cause = (b.host if by_host else b.actor).learnt(a, Visibility.DEVICE)
    while cause:
        step = listing.steps[cause.call]
        if worker is not None:
            own = _own_rule(analysis, listing.steps[worker])
            # Where the step itself takes the order over from another stream, its own is not used.
            waits += [rule for rule in own if worker != cause.call or rule != rules["stream-order"]]
        if cause.rule != rules["stream-order"]:
            waits.append(cause.rule)
        if cause.call == first:
            points.append((listing.group(first).stop, listing.stream_of(first)))
            break
        worker = cause.call if cause.then in (Then.DONE, Then.EARLIER_DONE) else None
        at = cause.call + (cause.then is not Then.AFTER_PARTNERS)
        points.append((at, None if worker else step.queue))
        if _recorded_before(listing, step, second):
            waits.append(rules["record-again"])
        known = (each.learnt(a, Visibility.DEVICE) for each in _sources(analysis, cause, b))
        cause = min(filter(None, known), key=lambda each: each.call, default=None)
    waits[:0] = map(analysis.outliving, analysis.destroys(a, b))
    inside = tuple(point for point in reversed(points) if point[0] <= listing.issuer(second))
    return Chain(
        tuple(dict.fromkeys(reversed(waits))) or (rules["stream-order"],), visibility, inside
    )


def _own_rule(analysis: Analysis, step: Step) -> list[Rule]:
    """The rule by which the step waits for the earlier work of its stream."""
    rules = analysis.contract.promise(step.effect).rules
    rule = rules.get(Then.IN_LAUNCH) or rules.get(Then.STREAM_ORDER)
    return [rule] if rule and (step.in_graph or step.name(analysis.api) != "kernel") else []


def _latest(listing: Listing, op: Op, target: object, before: int) -> list[Step]:
    """The latest first."""
    steps = reversed(listing.steps[:before])
    return [step for step in steps if step.op is op and target in (None, step.effect.target)]


def _recorded_before(listing: Listing, wait: Step, second: int) -> bool:
    """Each trial records a kept event again. That is ignored for an IPC event, which is always
    kept, so that no program could show its first record alone to fail."""
    event = wait.effect.target
    if not isinstance(event, Event) or wait.op is Op.RECORD:
        return False
    return not (event.fresh or event.ipc) or len(_latest(listing, Op.RECORD, event, second)) > 1


def _sources(analysis: Analysis, cause: OrderedBy, later: Use) -> list[Agent]:
    """The earlier calls through which that call may have been ordered."""
    listing, streams = analysis.listing, analysis.streams
    step = listing.steps[cause.call]
    target = step.effect.target
    if cause.then is Then.AFTER_FLAG:
        return [later.host]
    if cause.then is Then.AFTER_FREE:
        frees = _latest(listing, Op.FREE_ASYNC, None, cause.call)
        queues = [free.queue for free in frees if free.accesses[0].place == step.accesses[0].place]
    elif cause.then in (Then.AFTER_PARTNERS, Then.AWAITS_PARTNERS):
        own = target if isinstance(target, Stream) else step.queue
        return streams[own].partners if own else []
    elif step.op is Op.PEER_COPY and cause.then is not Then.AFTER_PEER:
        queues = [step.queue]
    elif isinstance(target, Event):
        queues = [record.queue for record in _latest(listing, Op.RECORD, target, cause.call)]
    elif isinstance(target, int | Buffer):
        device = target if isinstance(target, int) else target.device
        return [agent for stream, agent in streams.items() if stream.device == device]
    else:
        queues = [target if isinstance(target, Stream) else step.queue]
    return [streams[queue] for queue in queues[:1] if queue in streams]


def _visibility(analysis: Analysis, a: Use, b: Use) -> Rule | None:
    cause = a.cause(b)
    if a.cache is None or not cause or not a.must_be_visible_to(b):
        return None
    step = analysis.listing.steps[cause.call]
    if isinstance(event := step.effect.target, Event):
        step = _latest(analysis.listing, Op.RECORD, event, cause.call + 1)[0]
    rule = analysis.contract.promise(step.effect).rules.get(Then.RELEASES, cause.rule)
    if assumed := a.promise.rules.get(Then.SEEN_FROM_OUTSIDE):
        return resting_on(rule, f", and {assumed.text}", assumed)
    if rule != cause.rule or cause.then is Then.SEES_EARLIER or step.op is Op.POLL_FLAG:
        return rule
    return structs.replace(rule, text=f"{rule.text}, and the writes are then visible")


def probes(analysis: Analysis, conflict: Conflict) -> Iterator[tuple[Analysis, Conflict]]:
    """Correct programs, each with a conflict that rests on a part of this one's chain."""
    for listing, pair in _parts(analysis, conflict):
        if any(forbidden(listing)):
            continue
        probe = analyse(listing, analysis.api)
        if probe.ordered and (found := probe.between(*pair)) and found.gate == "stream":
            yield probe, found


def _parts(analysis: Analysis, conflict: Conflict) -> Iterator[tuple[Listing, tuple[int, int]]]:
    """Puts a plain kernel at some point of the chain, in place of the later or earlier step."""
    listing, (first, second), (a, b) = analysis.listing, conflict.pair, conflict.accesses
    stream, buffer = listing.stream_of(first), conflict.place
    if not stream or listing.kernels or any(step.thread for step in listing.steps):
        return
    yield edits.with_fresh_events(listing), conflict.pair
    if not isinstance(buffer, Buffer) or any(freed.storage == buffer for freed in listing.freed):
        return  # a late kernel could fault
    shared = Span(buffer, max(a.start, b.start), min(a.stop, b.stop))
    writable = buffer not in listing.floats
    for at, queue in chain(analysis, conflict).points:
        on = queue or edits.new_stream(listing, stream.device)
        # It takes all the bytes of the step that it stands in for, unless that makes a race.
        for span in dict.fromkeys([Span(buffer, b.start, b.stop), shared]):
            kernel = Kernel(on, read=span) if a.mode == "write" else Kernel(on, write=span)
            if kernel.read or writable:
                yield edits.head(edits.changed(listing, {at: [kernel]}), at + 1), (first, at)
        for span in dict.fromkeys([Span(buffer, a.start, a.stop), shared]):
            if queue and writable:
                rest = edits.changed(listing, {at: [SyncDevice(stream.device), Kernel(on, span)]})
                yield edits.head(rest, rest.group(second + 2).stop), (at + 1, second + 2)
    later = listing.steps[second]
    if isinstance(later, HostFunction) and not later.in_graph and writable:
        # No cache can hide that a host function has overwritten a kernel's input.
        pair = Kernel(later.stream, read=shared), HostFunction(later.stream, write=shared)
        yield Listing.of(listing.buffers, pair), (0, 1)
