"""Building blocks that the families share, each chosen by a word that reads well in an id."""

from coherence import Program, Span, Stream

COLLECTIVES = ("sendrecv", "reduce", "allreduce", "alltoall")


def synchronize(p: Program, sync: str, stream: Stream) -> None:
    """One of the ways, right and wrong, in which codes wait for the work on `stream`."""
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
        case _ if observer in COLLECTIVES:
            getattr(p, observer)(buf, p.alloc(buf.buffer.memory, buf.size))
        case _:
            raise ValueError(f"unknown observer {observer!r}")


def hand_over(p: Program, sync: str, producer: Stream, consumer: Stream) -> None:
    """As `synchronize`, but "wait_event" orders the two streams without the host."""
    if sync == "wait_event":
        release = "default" if producer.device == consumer.device else "system"
        p.wait_event(consumer, p.record(producer, release=release))
    else:
        synchronize(p, sync, producer)
