"""Races between two streams, while more are in use than two hardware queues can keep apart."""

from coherence import case


@case(streams=[2, 3, 6, 20], writer=[0, 1])
def across_streams(p, streams, writer):
    every = [p.stream("nonblocking") for _ in range(streams)]
    for stream in every:
        p.kernel(stream, write=p.alloc("device", 64))
    buf = p.alloc("device", 64)
    p.kernel(every[writer], write=buf)
    p.kernel(every[-1] if streams > 2 else every[1 - writer], read=buf)


@case()
def three_pairs(p):
    """Each stream has a conflict with each other one, so one pair must share a queue."""
    a, b, c = (p.stream("nonblocking") for _ in range(3))
    x, y, z = (p.alloc("device", 64) for _ in range(3))
    p.kernel(a, write=x)
    p.wait_event(b, p.record(a))
    p.kernel(b, read=x)
    p.sync_device()
    p.kernel(b, write=y)
    p.wait_event(c, p.record(b))
    p.kernel(c, read=y)
    p.sync_device()
    p.kernel(a, write=z)
    p.wait_event(c, p.record(a))
    p.kernel(c, read=z)
