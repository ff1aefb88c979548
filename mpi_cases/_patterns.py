"""Building blocks that the families share. Each is chosen by a word that appears in test ids."""

from coherence import Program, Span, Stream

COLLECTIVES = ("sendrecv", "reduce", "allreduce", "alltoall", "alltoallv", "allgather")
NONE_OR_STREAM = ["none", "stream"]
WAITS = ["stream", "device", "event", "poll_event", "poll_stream"]


def produce(p: Program, producer: str, buf: Span, stream: Stream) -> None:
    """Writes `buf`, or most of it, by one kind of work on `stream`."""
    match producer:
        case "kernel":
            p.kernel(stream, write=buf)
        case "memset":
            p.memset(buf, stream)
        case "zero":
            p.memset(buf, stream, value=0)
        case "memset_2d":
            p.memset(buf.strided(buf.size // 4, buf.size // 2), stream)
        case "copy":
            p.memcpy(buf, p.alloc("device", buf.size, stream.device), stream)
        case "upload":
            p.memcpy(buf, p.alloc("pinned", buf.size), stream)
        case "copy_2d":
            rows = buf.strided(buf.size // 4, buf.size // 2)
            p.memcpy(rows, p.alloc("device", rows.size, stream.device), stream)
        case "host_function":
            p.host_function(stream, write=buf)
        case "graph":
            origin = p.stream("nonblocking", stream.device)
            with p.capture(origin) as graph:
                p.kernel(origin, write=buf)
            p.launch_graph(graph, stream)
        case _:
            raise ValueError(f"unknown producer {producer!r}")


def synchronize(p: Program, sync: str, stream: Stream) -> None:
    """Waits for the work on `stream` in one of the ways, right or wrong, that applications use."""
    match sync:
        case "none":
            pass
        case "device":
            p.sync_device(stream.device)
        case "stream":
            p.sync(stream)
        case "event":
            p.sync(p.record(stream, release="system"))
        case "poll_event":
            p.poll(p.record(stream, release="system"))
        case "poll_stream":
            p.poll(stream)
        case "wrong_stream":
            p.sync(p.stream("nonblocking"))
        case "null_stream":
            p.sync(p.stream("null"))
        case "wrong_device":
            p.sync_device(1 - stream.device)
        case _:
            raise ValueError(f"unknown synchronization {sync!r}")


def observe(p: Program, observer: str, buf: Span) -> None:
    """Reads `buf` by the CPU, by a copy on another stream, or by MPI; `recv` overwrites it."""
    match observer:
        case "cpu":
            p.host_read(buf)
        case "copy":
            p.memcpy(p.alloc("pinned", buf.size), buf, p.stream("nonblocking"))
        case "send":
            p.send(buf)
        case "recv":
            p.recv(buf)
        case "isend":
            p.wait(p.isend(buf))
        case "irecv":
            p.wait(p.irecv(buf))
        case "bcast":
            p.bcast(buf)
        case "ibcast":
            p.wait(p.ibcast(buf))
        case "iallreduce" | "ialltoall":
            p.wait(getattr(p, observer)(buf, p.alloc(buf.buffer.memory, buf.size)))
        case "reduce_in_place" | "allreduce_in_place":
            getattr(p, observer.removesuffix("_in_place"))(buf, buf)
        case "send_previous":
            p.send(buf, to="previous")
        case "persistent_send" | "persistent_recv":
            request = p.send_init(buf) if observer == "persistent_send" else p.recv_init(buf)
            p.start(request)
            p.wait(request)
        case "vector_send":
            p.send(buf.strided(buf.size // 8, buf.size // 4))
        case _ if observer in COLLECTIVES:
            getattr(p, observer)(buf, p.alloc(buf.buffer.memory, buf.size))
        case _:
            raise ValueError(f"unknown observer {observer!r}")


def wait_and_read(p: Program, sync: str, buf: Span, producer: Stream) -> None:
    """The CPU reads after its wait; with "wait_event", a kernel on another stream does."""
    if sync == "wait_event":
        order_streams(p, sync, producer, consumer := p.stream("nonblocking"))
        p.kernel(consumer, read=buf)
    else:
        synchronize(p, sync, producer)
        p.host_read(buf)


def order_streams(p: Program, sync: str, producer: Stream, consumer: Stream) -> None:
    """As `synchronize`, but "wait_event" orders the two streams without the host."""
    if sync == "wait_event":
        release = "default" if producer.device == consumer.device else "system"
        p.wait_event(consumer, p.record(producer, release=release))
    else:
        synchronize(p, sync, producer)
