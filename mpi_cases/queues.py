"""Streams and events: each kind of work, many streams, long queues, first use and reuse."""

from coherence import Event, Program, Span, case
from mpi_cases._patterns import (
    NONE_OR_STREAM,
    WAITS,
    observe,
    order_streams,
    produce,
    synchronize,
    wait_and_read,
)

PRODUCERS = ["memset", "zero", "copy", "copy_2d", "host_function", "graph"]
STREAM_ORDERINGS = [*WAITS, "wait_event"]


@case(producer=PRODUCERS, size=[64], sync=["none", *STREAM_ORDERINGS])
@case(producer=["kernel", "memset", "copy"], size=[5 << 20], sync=["stream"])
@case.full(producer=["kernel", "memset", "copy"], size=[5 << 20], sync=["none", *STREAM_ORDERINGS])
@case.full(producer=["memset_2d"], size=[64], sync=["none", *STREAM_ORDERINGS])
def each_wait(p: Program, producer: str, size: int, sync: str) -> None:
    """Each kind of wait must cover each kind of work, whichever engine runs it."""
    buf, stream = p.alloc("pinned", size), p.stream("nonblocking")
    produce(p, producer, buf, stream)
    wait_and_read(p, sync, buf, stream)


@case(producer=["memset", "zero", "memset_2d"], commands=[1], sync=["none", *STREAM_ORDERINGS])
@case(producer=["memset"], commands=[70], sync=["stream"])
def each_wait_on_device(p: Program, producer: str, commands: int, sync: str) -> None:
    """Each kind of wait must cover a memset of device memory, which another stream then reads.

    Up to ROCm 6.4 the CPU fills pinned memory itself, and leaves nothing to wait for.
    """
    buf, stream = p.alloc("device", 64 * commands), p.stream("nonblocking")
    for at in range(0, buf.size, 64):
        produce(p, producer, buf[at : at + 64], stream)
    order_streams(p, sync, stream, reader := p.stream("nonblocking"))
    p.kernel(reader, read=buf)


@case(
    producer=["kernel", "memset", "copy", "host_function", "graph"],
    memory=["pinned"],
    sync=NONE_OR_STREAM,
)
@case(
    producer=["kernel", "memset", "memset_2d", "upload", "copy_2d"],
    memory=["device"],
    sync=NONE_OR_STREAM,
)
def cpu_store_after(p: Program, producer: str, memory: str, sync: str) -> None:
    """The CPU writes a buffer, and earlier GPU work overwrites that if it runs late."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    produce(p, producer, buf, stream)
    synchronize(p, sync, stream)
    p.host_write(buf)


@case(first=["kernel"], second=["memset_2d", "copy_2d", "copy"])
@case(first=["memset_2d", "copy_2d", "copy"], second=["kernel"])
@case(first=["upload"], second=["copy", "copy_2d"])
def order_of_engines(p: Program, first: str, second: str) -> None:
    """2D memsets, 2D copies and copies within a GPU must keep their order in a stream."""
    buf, stream = p.alloc("device", 4096), p.stream("nonblocking")
    produce(p, first, buf, stream)
    produce(p, second, buf, stream)


@case(first=["null"], second=["blocking"], then=["download", "memset", "graph"], size=[64])
@case(first=["blocking"], second=["null"], then=["download", "memset"], size=[64])
@case(first=["blocking"], second=["null"], then=["upload"], size=[64, 65536])
@case.full(first=["null"], second=["blocking", "per_thread"], then=["upload"], size=[64, 65536])
@case.full(first=["per_thread"], second=["null"], then=["upload"], size=[64, 65536])
def null_stream_orders(p: Program, first: str, second: str, then: str, size: int) -> None:
    """The null stream and blocking streams must wait for each other, for each kind of work.

    Under CUDA 13.0 a small upload from pinned memory does not wait.
    """
    buf, follower = p.alloc("pinned" if then == "upload" else "device", size), p.stream(second)
    p.kernel(p.stream(first), write=buf)
    if then in ("upload", "download"):
        p.memcpy(p.alloc("device" if then == "upload" else "pinned", size), buf, follower)
    else:
        produce(p, then, buf, follower)


@case(call=["memset", "download"], sync=NONE_OR_STREAM)
def blocking_2d_then_read(p: Program, call: str, sync: str) -> None:
    """hipMemset2D may return early, as hipMemset does; hipMemcpy2D to the host may not."""
    field = p.alloc("device", 4096)
    if call == "memset":
        p.memset(field.strided(64, 1024))
    else:
        field, on_gpu = p.alloc("pinned", 256), field
        p.memcpy(field, on_gpu.strided(64, 1024))
    synchronize(p, sync, p.stream("null"))
    observe(p, "copy" if call == "memset" else "cpu", field)


@case(streams=[12], sync=STREAM_ORDERINGS)
@case.full(streams=[33], sync=STREAM_ORDERINGS)
def many_streams(p: Program, streams: int, sync: str) -> None:
    """A wait for a stream must work when there are more streams than hardware queues."""
    results, consumer = p.alloc("pinned", 64 * streams), p.stream("nonblocking")
    for n in range(streams):
        # No other test has more streams of either kind, so this covers all of a rank's streams.
        stream = p.stream("nonblocking" if n < streams - 2 else "blocking")
        p.kernel(stream, write=results[64 * n : 64 * (n + 1)])
        order_streams(p, sync, stream, consumer)
    if sync == "wait_event":
        p.kernel(consumer, read=results)
    else:
        p.host_read(results)


@case(depth=[70], producer=["kernel"], sync=STREAM_ORDERINGS)
@case(depth=[70], producer=["memset"], sync=["stream"])
@case.full(depth=[300], producer=["kernel", "memset"], sync=["stream", "event", "device"])
def deep_queue(p: Program, depth: int, producer: str, sync: str) -> None:
    """One wait after many queued commands must cover the last as well as the first."""
    results, stream = p.alloc("pinned", 16 * depth), p.stream("nonblocking")
    for n in range(depth):
        produce(p, producer, results[16 * n : 16 * (n + 1)], stream)
    wait_and_read(p, sync, results, stream)


@case(kind=["nonblocking"], sync=["none", *WAITS])
@case(kind=["blocking"], sync=["stream"])
def fresh_stream(p: Program, kind: str, sync: str) -> None:
    """The first wait for a new stream must cover its first work.

    A runtime sets up much of a stream only at its first use.
    """
    buf, stream = p.alloc("pinned", 64), p.stream(kind, fresh=True)
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.host_read(buf)


@case(first=["null"], second=["blocking"], sync=["none"])
@case(first=["blocking"], second=["null"], sync=["none"])
@case(first=["nonblocking"], second=["nonblocking"], sync=["wait_event"])
def fresh_stream_follows(p: Program, first: str, second: str, sync: str) -> None:
    """A new stream's first work must obey hipStreamWaitEvent and the null stream's ordering."""
    buf = p.alloc("device", 64)
    producer, consumer = (p.stream(kind, fresh=kind != "null") for kind in (first, second))
    p.kernel(producer, write=buf)
    order_streams(p, sync, producer, consumer)
    p.kernel(consumer, read=buf)


def _read_after(p: Program, wait: str, event: Event, buf: Span) -> None:
    if wait == "wait_event":
        p.wait_event(consumer := p.stream("nonblocking"), event)
        p.kernel(consumer, read=buf)
    else:
        (p.sync if wait == "sync" else p.poll)(event)
        p.host_read(buf)


@case(wait=["sync", "poll", "wait_event"])
def fresh_event(p: Program, wait: str) -> None:
    """The first wait for a new event must cover the work before its first record."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    _read_after(p, wait, p.record(stream, fresh=True), buf)


@case(wait=["sync", "poll", "wait_event"], on=["same"], again=[True, False])
@case(wait=["sync", "wait_event"], on=["other"], again=[True])
def event_recorded_again(p: Program, wait: str, on: str, again: bool) -> None:
    """A wait for an event covers only the work before the event's latest record."""
    buf, stream = p.alloc("pinned", 128), p.stream("nonblocking")
    p.kernel(stream, write=buf[:64])
    p.sync(event := p.record(stream))
    stream = stream if on == "same" else p.stream("nonblocking")
    p.kernel(stream, write=buf[64:])
    if again:
        p.record(stream, event=event)
    _read_after(p, wait, event, buf[64:])


@case()
def wait_keeps_its_record(p: Program) -> None:
    """A queued wait for an event must not end because the event is recorded again elsewhere."""
    buf, (producer, consumer, idle) = p.alloc("device", 64), map(p.stream, ["nonblocking"] * 3)
    p.kernel(producer, write=buf)
    p.wait_event(consumer, event := p.record(producer))
    p.record(idle, event=event)
    p.kernel(consumer, read=buf)


@case(sync=STREAM_ORDERINGS)
def wait_passed_on(p: Program, sync: str) -> None:
    """A stream whose only work is a pending wait for an event must not count as idle."""
    buf, producer, relay = p.alloc("pinned", 64), p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(producer, write=buf)
    p.wait_event(relay, p.record(producer, release="system"))
    wait_and_read(p, sync, buf, relay)


@case(turns=[40])
def one_event_for_all_turns(p: Program, turns: int) -> None:
    """A pipeline records the same event in every time step, while earlier records are pending."""
    produced, consumed = p.alloc("device", 64 * turns), p.alloc("device", 64 * turns)
    producer, consumer, event = p.stream("nonblocking"), p.stream("nonblocking"), None
    for at in range(0, 64 * turns, 64):
        p.kernel(producer, write=produced[at : at + 64])
        p.wait_event(consumer, event := p.record(producer, event=event))
        p.kernel(consumer, read=produced[at : at + 64], write=consumed[at : at + 64])


@case(waits_for=["both", "one"])
def kernel_with_two_inputs(p: Program, waits_for: str) -> None:
    """A stencil updates a field from its halos, which two other streams unpack."""
    field, compute = p.alloc("device", 4096, name="field"), p.stream("nonblocking")
    halos = [p.alloc("device", 64, name=name) for name in ("left", "right")]
    for halo in halos:
        p.kernel(unpacking := p.stream("nonblocking"), write=halo)
        if waits_for == "both" or halo == halos[0]:
            order_streams(p, "wait_event", unpacking, compute)
    p.kernel(compute, read=[field, *halos], write=field)
