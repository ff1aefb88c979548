"""Streams and events that are destroyed while their work is pending, and many waits at once."""

from coherence import Program, case


@case(sync=["none", "device", "event"])
def stream_destroyed_while_busy(p: Program, sync: str) -> None:
    """hipStreamDestroy need not wait, but a later wait must still cover the stream's work."""
    staged, result = p.alloc("device", 64), p.alloc("pinned", 64)
    stream = p.stream("nonblocking")
    p.kernel(stream, write=staged)
    p.memcpy(result, staged, stream)
    event = p.record(stream, release="system") if sync == "event" else None
    p.destroy(stream)
    if event:
        p.sync(event)
    elif sync == "device":
        p.sync_device()
    p.host_read(result)


@case()
def null_stream_after_destroyed_stream(p: Program) -> None:
    """The null stream must wait for a blocking stream's work, even if that stream is destroyed."""
    buf, stream = p.alloc("device", 64), p.stream("blocking")
    p.kernel(stream, write=buf)
    p.destroy(stream)
    p.kernel(p.stream("null"), read=buf)


@case()
def stream_replaced_while_busy(p: Program) -> None:
    """A new stream takes the place of a destroyed one, and the work of both must complete."""
    results, old = p.alloc("pinned", 128), p.stream("nonblocking")
    p.kernel(old, write=results[:64])
    p.destroy(old)
    p.kernel(new := p.create_stream("nonblocking"), write=results[64:])
    p.sync(new)
    p.host_read(results[64:])
    p.sync_device()
    p.host_read(results[:64])


@case(replaced=[False, True])
def event_destroyed_under_wait(p: Program, replaced: bool) -> None:
    """A queued wait must outlast its event, and a record of a new event in that one's place."""
    buf, producer, consumer = p.alloc("device", 64), *map(p.stream, ["nonblocking"] * 2)
    p.kernel(producer, write=buf)
    p.wait_event(consumer, event := p.record(producer))
    p.destroy(event)
    if replaced:
        p.sync(p.record(p.stream("nonblocking"), event=p.create_event()))
    p.kernel(consumer, read=buf)


@case(streams=[9])
@case.full(streams=[33])
def many_waiting_streams(p: Program, streams: int) -> None:
    """More streams than hardware queues wait for one event, and each must wait."""
    buf, producer = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(producer, write=buf)
    event = p.record(producer)
    for _ in range(streams):
        p.wait_event(consumer := p.stream("nonblocking"), event)
        p.kernel(consumer, read=buf)


@case(events=[20], needed=[0, 5, 19])
@case.full(events=[70], needed=[0, 32, 69])
def many_waits_on_one_stream(p: Program, events: int, needed: int) -> None:
    """A stream waits for many events in a row, and the one that guards its input must hold."""
    buf, others = p.alloc("device", 64), p.alloc("device", 64 * events)
    producer, neighbour, consumer = map(p.stream, ["nonblocking"] * 3)
    recorded = []
    for n in range(events):
        if n == needed:
            p.kernel(producer, write=buf)
        else:
            p.kernel(neighbour, write=others[64 * n : 64 * (n + 1)])
        recorded.append(p.record(producer if n == needed else neighbour))
    for event in recorded:
        p.wait_event(consumer, event)
    p.kernel(consumer, read=buf)
