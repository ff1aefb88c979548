"""Programs with the calls that applications make, whose right verdicts are in their names."""

from coherence import case


@case()
def passes_both_ways_round(p):
    """On three ranks the two neighbours differ."""
    left, right, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    p.wait(p.irecv(left), p.irecv(right, source="next"))
    p.kernel(stream, read=[left, right[:7]], write=left)
    p.sync(stream)
    p.sendrecv(left, right, to="previous")
    p.send(right, to="previous")


@case(call=["allgather", "alltoallv"])
def passes_among_all(p, call):
    getattr(p, call)(p.alloc("device", 130)[2:], p.alloc("pinned", 128))


@case()
def passes_in_place(p):
    total = p.alloc("device", 64)
    p.reduce(total, total)
    p.allreduce(total, total)
    p.allreduce(total, total, stream=p.stream("nonblocking"))


@case(value=[0, 0xFF])
def exposed_late_constant(p, value):
    """A sum of constants must not hide one that comes late."""
    part, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.memset(part, stream, value)
    p.allreduce(part, p.alloc("device", 64))


@case()
def unseen_zero_over_zero(p):
    buf = p.alloc("device", 64)
    p.memset(buf, value=0)
    p.sync_device()
    p.memset(buf, p.stream("nonblocking"), value=0)
    p.host_read(buf)


@case()
def passes_columns_side_by_side(p):
    """Strided ranges that interleave do not race."""
    field = p.alloc("device", 256)
    p.memset(field.strided(8, 16), p.stream("nonblocking"))
    p.recv(field[8:].strided(8, 16))


@case()
def exposed_columns_that_touch(p):
    field = p.alloc("device", 256)
    p.memset(field.strided(9, 16), p.stream("nonblocking"))
    p.recv(field[8:].strided(8, 16))


@case()
def exposed_restart_before_the_kernel(p):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    request = p.recv_init(buf)
    for _ in range(4):
        p.start(request)
        p.wait(request)
        p.kernel(stream, read=buf)


@case()
def exposed_between_branches(p):
    buf, origin, side = p.alloc("device", 64), p.stream("blocking"), p.stream("nonblocking")
    with p.capture(origin) as graph:
        p.wait_event(side, p.record(origin))
        p.memset(buf, origin)
        p.kernel(side, read=buf)
        p.wait_event(origin, p.record(side))
    for _ in range(3):
        p.kernel(origin, write=buf)
        p.launch_graph(graph, origin)


@case()
def exposed_flag_not_polled(p):
    data = p.alloc("pinned", 64)
    with p.running_kernel(p.stream("nonblocking"), write=data, flag=False):
        p.host_read(data)


@case()
def exposed_kernel_overtaken_by_a_running_one(p):
    data = p.alloc("pinned", 64)
    p.kernel(p.stream("nonblocking"), write=data)
    with p.running_kernel(p.stream("nonblocking"), write=data):
        p.barrier()


@case()
def inconclusive_sum_of_zeros(p):
    """The first wait is proven, but an MPI_Wait that returns early would leave the same zeros."""
    total, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.memset(total, stream, value=0)
    p.sync(stream)
    p.wait(p.iallreduce(total, total))
    p.host_read(total)


@case()
def inconclusive_replay_of_the_same_bytes(p):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.kernel(stream, write=buf)
    p.launch_graph(graph, stream)
    p.sync(stream)
    p.host_read(buf)
    p.launch_graph(graph, stream)
    p.sync(p.record(stream))
    p.host_read(buf)
