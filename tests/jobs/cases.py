"""A catalogue small enough for jobs that launch many times."""

from coherence import case


@case()
def lone_memset(p):
    """Where an accident at 40 bytes strikes. It has no twin that would be struck too."""
    p.memset(p.alloc("device", 40))


@case(size=[64])
def memset_then_send(p, size):
    """MPI may read the buffer before the memset has run."""
    buf = p.alloc("device", size)
    p.memset(buf)
    p.send(buf)
