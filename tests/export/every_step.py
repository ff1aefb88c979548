"""Small cases that between them use every kind of step, memory, stream, event and gate."""

from contextlib import nullcontext

from coherence import case


@case(wait=["none", "stream", "event", "poll_stream", "poll_event", "device"])
def kernel_then_cpu(p, wait):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    if wait == "device":
        p.sync_device()
    elif wait != "none":
        waiter = p.poll if "poll" in wait else p.sync
        waiter(p.record(stream, release="system") if "event" in wait else stream)
    p.host_read(buf)


@case()
def memset_then_cpu(p):
    buf = p.alloc("device", 64)
    p.memset(buf)
    p.host_read(buf)


@case()
def odd_ranges(p):
    a, b, c = p.alloc("registered", 37), p.alloc("device", 41), p.alloc("pageable", 9)
    first, second = p.stream("blocking"), p.stream("per_thread")
    p.host_write(a[3:30])
    p.memcpy(b[2:39], a, first)
    p.wait_event(second, p.record(first))
    p.kernel(second, read=b[1:8], write=a[2:9])
    p.kernel(second, read=b[7:10])
    p.memset(b[9:11], second)
    p.memcpy(c, b[5:14])


@case()
def amd_only(p):
    stream = p.stream("null")
    for memory in ("fine", "uncached", "noncoherent"):
        p.kernel(stream, write=p.alloc(memory, 64))
    p.record(stream, release="none")
    p.record(stream, release="device")


@case()
def managed(p):
    buf = p.alloc("managed", 64)
    p.kernel(p.stream("nonblocking"), write=buf)
    p.memcpy(p.alloc("pinned", 64), buf)


@case(memory=["pinned", "device"])
def kernel_then_send(p, memory):
    buf = p.alloc(memory, 64)
    p.kernel(p.stream("nonblocking"), write=buf)
    p.send(buf)


@case(call=["isend", "irecv"], early=[True, False])
def request_then_write(p, call, early):
    buf = p.alloc("pinned", 1 << 20)
    request = getattr(p, call)(buf)
    if early:
        p.host_write(buf)
    p.wait(request)
    if not early:
        p.host_write(buf)


@case(synced=[True, False])
def collectives(p, synced):
    a, b, c, d, e = (p.alloc("pinned", 72) for _ in range(5))
    stream = p.stream("nonblocking")
    p.kernel(stream, write=a)
    if synced:
        p.sync(stream)
    p.reduce(a, b)
    p.allreduce(b, c)
    p.alltoall(c[4:], d[:68])
    p.bcast(d[8:])
    p.sendrecv(d, e)
    p.recv(c)


@case(synced=[True, False])
def one_sided(p, synced):
    a, b, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=a)
    if synced:
        p.sync(stream)
    p.wait(p.put(a))
    p.wait(p.get(b, flush="remote"))


@case(flush=["fence", "pscw"], closed=[True, False])
def epochs(p, flush, closed):
    a, b, window = (p.alloc("pinned", 64) for _ in range(3))
    p.wait(p.put(a, flush=flush))
    p.wait(p.get(b[8:], flush=flush))
    p.wait(p.get(a[4:], flush=flush, side="target"))
    request = p.put(window[16:], flush=flush, side="target")
    if closed:
        p.wait(request)
    p.wait(p.put(window, flush=flush))
    if not closed:
        p.wait(request)


@case(waited=[True, False])
def matching(p, waited):
    a, b, c, d = (p.alloc("pinned", 64) for _ in range(4))
    p.send(a[:9], peer_size=64, tag=0)
    p.send(b, tag=0)
    p.recv(c.strided(8, 16), peer_size=13, any_tag=True)
    p.recv(d, any_source=True, any_tag=True, source="next")
    requests = p.irecv(a, tag=0, any_source=True), p.irecv(b, tag=0, peer_size=5)
    if waited:
        p.wait(*requests)
    p.host_read(a)
    if not waited:
        p.wait(*requests)


@case(event=[True, False])
def ipc(p, event):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.ipc_read(buf[8:], p.record(stream, ipc=True) if event else None)


@case(locked=[True, False])
def shared_descriptor(p, locked):
    descriptor = p.descriptor()
    for _ in range(2):
        bias, out, stream = p.alloc("pinned", 64), p.alloc("device", 256), p.stream("nonblocking")
        with p.thread(), p.lock("class") if locked else nullcontext():
            p.set_bias(descriptor, bias)
            p.matmul(descriptor, out, stream)


@case(cache=["none", "address", "content", "evicting"], name=[0, 1])
def modules(p, cache, name):
    stream = p.stream("nonblocking")
    for image in ((0, 0), (name, 1)):
        module = p.load_module(*image, cache)
        p.launch(module, stream, p.alloc("device", 64))
        p.sync(stream)
        p.unload_module(module)


@case(clear=[True, False])
def last_error(p, clear):
    p.bad_call(clear)
    p.check_error()


@case(same_stream=[True, False])
def pool_reuse(p, same_stream):
    buf, reader = p.alloc("pool", 64), p.stream("nonblocking")
    owner = reader if same_stream else p.stream("nonblocking")
    p.kernel(reader, read=buf)
    p.free(buf, owner)
    p.kernel(owner, write=p.reuse(buf, owner))


@case(memory=["device", "pinned", "registered", "pageable"])
def free_and_reuse(p, memory):
    buf = p.alloc(memory, 4096)
    p.memcpy(p.alloc("pinned", 4096), buf)
    p.free(buf)
    p.memcpy(p.reuse(buf), p.alloc("pinned", 4096))


@case(synced=[True, False])
def two_gpus(p, synced):
    here, there = p.alloc("device", 64), p.alloc("device", 64, device=1)
    p.kernel(p.stream("nonblocking", device=1), write=there)
    if synced:
        p.sync_device(1)
    p.memcpy_peer(here[:32], there[:32], p.stream("nonblocking"))
    p.memcpy_peer(here[32:], there[32:])


@case(memory=["device", "pinned"])
def lone_memset(p, memory):
    p.memset(p.alloc(memory, 64))


@case()
def lone_free(p):
    p.free(p.alloc("device", 64))


@case()
def kernel_then_reduce(p):
    buf = p.alloc("pinned", 64)
    p.kernel(p.stream("nonblocking"), write=buf)
    p.reduce(buf, p.alloc("pinned", 64))


@case(synced=[True, False])
def time_steps(p, synced):
    """Each turn's evidence is gone by the end, and a send is still open where a trial ends."""
    halo, field = p.alloc("device", 65536, name="halo */ 1"), p.alloc("pinned", 65536, name="int")
    other, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    for _ in range(5):
        request = p.isend(other)
        p.recv(halo)
        p.kernel(stream, read=halo, write=field)
        if synced:
            p.sync(stream)
        p.wait(request)


@case()
def reuse_in_each_turn(p):
    buf, stream = p.alloc("pool", 64), p.stream("nonblocking")
    for _ in range(4):
        p.memset(buf, stream)
        p.kernel(stream, read=buf)
        p.free(buf, stream)
        buf = p.reuse(buf, stream)


@case()
def many_memsets(p):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    for _ in range(130):
        p.memset(buf, stream)
    p.sync(stream)
    p.host_read(buf)


@case()
def sums_of_sums(p):
    a, b = p.alloc("pinned", 64), p.alloc("pinned", 64)
    for _ in range(4):
        p.allreduce(a, b)
        p.allreduce(b, a)


@case(early=[True, False])
def iallreduce_then_read(p, early):
    request = p.iallreduce(p.alloc("pinned", 64), total := p.alloc("pinned", 64))
    if not early:
        p.wait(request)
    p.host_read(total)
    if early:
        p.wait(request)


@case(to=["pinned", "device"])
def rows(p, to):
    a, b, stream = p.alloc("device", 400), p.alloc(to, 600), p.stream("null")
    p.memset(a[1:150].strided(5, 21), value=0)
    p.memset(b[400:].strided(8, 16), stream, value=-1)
    p.memset(b[408:].strided(3, 16), stream)
    p.memcpy(b[300:370], a[:140].strided(10, 20))
    p.memcpy(b[3:300].strided(7, 30), a[202:].strided(7, 20), stream)


@case(synced=[True, False])
def stencil_of_atomics(p, synced):
    ints, floats, field = p.alloc("pinned", 64), p.alloc("device", 64), p.alloc("device", 72)
    adding, reading = p.stream("nonblocking", fresh=True), p.stream("blocking", fresh=True)
    p.atomic_add(adding, ints[8:])
    event = p.record(adding, fresh=True)
    p.atomic_add(adding, floats, "float")
    p.atomic_add(adding, floats[:32], "unsafe_float")
    if synced:
        p.record(adding, event=event)
    p.wait_event(reading, event)
    p.kernel(reading, read=[field, ints, floats[16:]], write=field)


@case(synced=[True, False])
def host_functions(p, synced):
    a, b, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    p.host_function(stream, write=a)
    p.host_function(stream if synced else p.stream("nonblocking"), read=a, write=b)


@case(flag=[True, False])
def running_kernels(p, flag):
    out, into, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    with p.running_kernel(stream, write=out, flag=flag):
        p.host_read(out)
    with p.running_kernel(stream, read=into, cached=True):
        p.recv(into)


@case()
def slow_beside_a_kernel(p):
    buf = p.alloc("pinned", 1 << 22)
    with p.running_kernel(p.stream("nonblocking"), read=buf[-64:]):
        p.host_write(buf)


@case(fork=["after_write", "before_write"])
def forked_graph(p, fork):
    buf, origin, side = p.alloc("device", 64), p.stream("nonblocking"), p.stream("nonblocking")
    with p.capture(origin) as graph:
        early = p.record(origin) if fork == "before_write" else None
        p.memset(buf, origin)
        p.wait_event(side, early or p.record(origin))
        p.kernel(side, read=buf)
        p.wait_event(origin, p.record(side))
    p.launch_graph(graph, origin)


@case(synced=[True, False])
def replayed_graph(p, synced):
    host, buf, stream = p.alloc("pinned", 128), p.alloc("device", 64), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.memcpy(buf, host[:64], stream)
        p.kernel(stream, read=buf, write=host[64:])
    for turn in range(3):
        p.host_write(host[:64])
        p.launch_graph(graph, stream)
        if synced or turn != 1:
            p.sync(stream)
        p.host_read(host[64:])
        p.sync(stream)


@case(synced=[True, False])
def more_mpi(p, synced):
    a, b, c, d, e, f = (p.alloc("pinned", 160) for _ in range(6))
    stream = p.stream("nonblocking")
    p.kernel(stream, write=a)
    if synced:
        p.sync(stream)
    p.barrier()
    p.reduce(a[8:], a[8:])
    p.allreduce(a[:80], a[:80])
    p.alltoallv(a, b)
    p.allgather(b[12:], c[4:])
    p.poll(p.ialltoall(c, d))
    p.wait(p.ibcast(d[:80].strided(4, 12)), p.irecv(e.strided(8, 20), source="next"))
    p.sendrecv(d.strided(8, 16), f[:80], to="previous")


@case(early=[True, False])
def persistent(p, early):
    """Where a gated trial ends, the last request of MPI_Waitall has not been posted."""
    edge, halo, other = (p.alloc("pinned", 1 << 17) for _ in range(3))
    requests = p.send_init(edge, to="previous"), p.recv_init(halo)
    for _ in range(3):
        for request in requests:
            p.start(request)
        if early:
            p.host_write(edge)
        p.wait(*requests, p.isend(other))
        p.host_write(edge)
        p.host_write(halo)


@case(synced=[True, False])
def rccl(p, synced):
    a, b, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream if synced else p.stream("nonblocking"), write=a)
    p.allreduce(a, a, stream)
    p.sendrecv(a[4:], b[:60], stream)


@case()
def pool_that_gives_back(p):
    buf, stream = p.alloc("pool", 64, keep=False), p.stream("nonblocking")
    p.kernel(stream, read=buf)
    p.free(buf, stream)


@case(synced=[True, False])
def destroyed_and_created(p, synced):
    a, b, old = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(old, write=a)
    event = p.record(old, event=p.create_event(release="system"))
    p.destroy(old)
    new = p.create_stream("nonblocking")
    if synced:
        p.wait_event(new, event)
    p.destroy(event)
    p.kernel(new, read=a, write=b)


@case(access=[True, False])
def pulled_from_a_peer(p, access):
    p.peer_access(access)
    own, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    p.kernel(p.stream("blocking", device=1), write=far)
    p.memcpy_peer(own, far, pull=True)


@case(synced=[False, True])
def erased_evidence(p, synced):
    """The second kernel overwrites what the first has made of the wrong message."""
    first, second, field = (p.alloc("device", 64) for _ in range(3))
    stream = p.stream("nonblocking")
    p.kernel(stream, read=first, write=field)
    p.kernel(stream, read=second, write=field)
    if synced:
        p.sync(stream)
    p.recv(first)
