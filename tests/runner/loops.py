"""Time-step loops, and programs that share their traits."""

from coherence import case


@case(turns=[2, 12])
def never_awaited(p, turns):
    halo, field = p.alloc("device", 65536, name="halo"), p.alloc("device", 65536, name="field")
    stream = p.stream("nonblocking")
    for _ in range(turns):
        p.recv(halo)
        p.kernel(stream, read=halo, write=field)


@case(turns=[2, 12])
def small_sends(p, turns):
    packed, stream = p.alloc("device", 256), p.stream("nonblocking")
    for _ in range(turns):
        p.kernel(stream, write=packed)
        p.sync(stream)
        p.wait(p.isend(packed))


@case()
def only_a_small_send(p):
    p.send(buf := p.alloc("pinned", 64))
    p.host_write(buf)


@case(turns=[9], forgotten=[None, 4])
def exchange(p, turns, forgotten):
    out, into = p.alloc("device", 65536), p.alloc("device", 65536)
    stream = p.stream("nonblocking")
    for turn in range(turns):
        request = p.irecv(into)
        p.kernel(stream, write=out)
        if turn != forgotten:
            p.sync(stream)
        p.send(out)
        p.wait(request)
        p.kernel(stream, read=into)
        p.sync(stream)


@case(turns=[130])
def clearing(p, turns):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    for _ in range(turns):
        p.memset(buf, stream)
        p.sync(stream)
        p.host_read(buf)


@case(turns=[6])
def scratch(p, turns):
    stream, buf, result = p.stream("nonblocking"), p.alloc("pool", 64), p.alloc("pinned", 64)
    for _ in range(turns):
        p.kernel(stream, write=buf)
        p.kernel(stream, read=buf, write=result)
        p.free(buf, stream)
        buf = p.reuse(buf, stream)
        p.sync(stream)
        p.host_read(result)


@case(turns=[8], waits=[True, False])
def residual(p, turns, waits):
    part, total = p.alloc("pinned", 64), p.alloc("pinned", 64)
    for _ in range(turns):
        p.host_write(part)
        request = p.iallreduce(part, total)
        if waits:
            p.wait(request)
        p.host_read(total)
        if not waits:
            p.wait(request)


@case(turns=[4], locked=[True, False])
def products(p, turns, locked):
    descriptor = p.descriptor()
    own = [(p.alloc("pinned", 16), p.alloc("pinned", 64), p.stream("nonblocking")) for _ in "ab"]
    for _ in range(turns):
        for n, (bias, out, stream) in enumerate(own):
            with p.thread(), p.lock("shared" if locked else f"own{n}"):
                p.set_bias(descriptor, bias)
                p.matmul(descriptor, out, stream)
        p.sync_device()


@case()
def half_proven(p):
    """The second ordering is of caches alone, which no gate can force."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    p.host_read(buf)
    p.control(unforceable)


def unforceable(p):
    buf, stream = p.alloc("noncoherent", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(p.record(stream))
    p.host_read(buf)


@case(unpack=["kernel", "copy"], waits=[False, True])
def two_buffers(p, unpack, waits):
    """The unpacking of the other buffer comes between the two steps, and overwrites the field."""
    field, stream = p.alloc("device", 64), p.stream("nonblocking")
    arrived = [p.alloc("pinned", 64) for _ in range(2)]
    for turn in range(6):
        if waits and turn in (2, 4):
            p.sync(stream)
        if turn % 2 == 0:
            p.host_write(arrived[0])
        if unpack == "kernel":
            p.kernel(stream, read=arrived[turn % 2], write=field)
        else:
            p.memcpy(field, arrived[turn % 2], stream)
