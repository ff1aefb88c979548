"""A catalogue small enough for jobs that launch many times."""

from coherence import case


@case(size=[16, 40, 64])
def memset_then_send(p, size):
    """MPI may read the buffer before the memset has run."""
    buf = p.alloc("device", size)
    p.memset(buf)
    p.send(buf)
