"""Programs that a careless runner would pass, or call masked, without proof."""

from coherence import Program, case


@case()
def rewritten(p: Program):
    """The nearest conflict leaves no trace: the second receive hides it."""
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.memset(buf, stream)
    p.sync(stream)
    p.recv(buf)
    p.recv(buf)


@case()
def third_block(p: Program):
    """Two ranks would leave these bytes out of the alltoall."""
    send, stream = p.alloc("device", 12), p.stream("nonblocking")
    p.kernel(stream, write=send[8:])
    p.sync(stream)
    p.alltoall(send, p.alloc("device", 12))


@case(size=[40, 48, 60])
def at_the_root(p: Program, size):
    recv, stream = p.alloc("device", size), p.stream("nonblocking")
    p.memset(recv, stream)
    p.sync(stream)
    p.reduce(p.alloc("device", size), recv)


@case()
def guards_a_free(p: Program):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, read=buf)
    p.sync(stream)
    p.free(buf)


def synchronized(p: Program):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    p.host_read(buf)


@case()
def names_an_ordered_control(p: Program):
    p.host_write(p.alloc("pinned", 64))
    p.control(synchronized)


@case()
def half_masked(p: Program):
    cleared, cached, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=cached)
    p.sync(p.record(stream, release="none"))
    p.host_read(cached)
    p.memset(cleared)
    p.host_read(cleared)


@case()
def stalled(p: Program):
    buf = p.alloc("device", 64)
    p.kernel(p.stream("nonblocking"), write=buf)
    p.memcpy(p.alloc("pinned", 64), buf)


@case()
def ipc_event(p: Program):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.ipc_read(buf, after=p.record(stream, release="system", ipc=True))
