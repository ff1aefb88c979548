"""Races between two streams, while more are in use than two hardware queues can keep apart."""

from coherence import case


@case(streams=[2, 3, 4], writer=[0, 1])
def across_streams(p, streams, writer):
    every = [p.stream("nonblocking") for _ in range(streams)]
    for stream in every:
        p.kernel(stream, write=p.alloc("device", 64))
    buf = p.alloc("device", 64)
    p.kernel(every[writer], write=buf)
    p.kernel(every[-1] if streams > 2 else every[1 - writer], read=buf)
