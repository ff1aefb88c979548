"""Correct programs in which a synchronization and an MPI call could each be at fault."""

from coherence import case


def filled(p):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    return buf, stream


@case()
def sent(p):
    p.send(filled(p)[0])


@case()
def received(p):
    """A lost message leaves the very bytes that a late kernel would."""
    p.recv(filled(p)[0])


@case()
def summed(p):
    p.allreduce(filled(p)[0], p.alloc("device", 64))


@case()
def passed_on(p):
    """The wrong data moves on, and the buffer that first held it is written again."""
    halo, stream = filled(p)
    p.recv(halo)
    p.kernel(stream, read=halo, write=p.alloc("device", 64))
    p.memset(halo, stream)


@case()
def overwritten(p):
    """Only a gated trial, which ends after the memset, can see what that has left."""
    buf, stream = p.alloc("device", 128), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.memset(buf[64:], stream)
    p.kernel(stream, write=buf)


@case()
def function_on_null(p):
    p.kernel(p.stream("blocking"), write=(buf := p.alloc("pinned", 64)))
    p.host_function(p.stream("null"), read=buf)
