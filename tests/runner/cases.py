"""Small programs for the tests of `run`, which choose among them with -k."""

from coherence import case

CURSED = 52  # the size of memset at which the tests have the simulator's accidents strike


@case()
def memset_send(p):
    """A [bold]marked-up[/bold] word.

    Source: a report.
    """
    buf = p.alloc("device", 64)
    p.memset(buf)
    p.send(buf)


@case()
def memset_reduce(p):
    send, recv = p.alloc("device", 40), p.alloc("device", 40)
    p.memset(send)
    p.reduce(send, recv)


@case()
def erased_sum(p):
    send, recv = p.alloc("device", 40), p.alloc("device", 40)
    p.memset(recv)
    p.allreduce(send, recv)


@case()
def synced_read(p):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    p.host_read(buf)


@case()
def cursed(p):
    buf = p.alloc("pinned", CURSED)
    p.host_write(buf)
    p.memset(buf)
    p.sync_device()


@case()
def device_load(p):
    buf = p.alloc("device", 64)
    p.kernel(p.stream("null"), write=buf)
    p.host_read(buf)


@case()
def second_gpu(p):
    buf = p.alloc("device", 64, device=1)
    p.kernel(p.stream("null", device=1), write=buf)
    p.send(buf)


@case()
def unnamed_kind(p):
    p.host_write(p.alloc("managed", 64))


@case()
def unnamed_far_end(p):
    p.send(p.alloc("pinned", 64), peer_memory="managed")
