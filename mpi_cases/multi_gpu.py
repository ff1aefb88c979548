"""Several GPUs in a rank, and one rank's GPU memory in another rank."""

from coherence import Program, case
from mpi_cases._patterns import WAITS, observe, order_streams, produce, synchronize, wait_and_read


@case(copy=["memcpy", "peer", "peer_async"], observer=["cpu"], sync=["none", "stream"])
@case(copy=["peer_async"], observer=["send"], sync=["none", "stream"])
@case.full(copy=["memcpy", "peer"], observer=["send"], sync=["none", "stream"])
def peer_copy_then(p: Program, copy: str, observer: str, sync: str) -> None:
    """The CPU or MPI reads the destination of a copy from the second GPU to the first."""
    buf, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    stream = p.stream("nonblocking" if copy == "peer_async" else "null", device=1)
    if copy == "memcpy":
        p.memcpy(buf, far)
    else:
        p.memcpy_peer(buf, far, stream if copy == "peer_async" else None)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(sync=["stream", "event", "wait_event"])
def peer_copy_pulled(p: Program, sync: str) -> None:
    """A wait must cover a peer copy that runs on a stream of the destination GPU."""
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.memcpy_peer(buf, p.alloc("device", 64, device=1), stream)
    wait_and_read(p, sync, buf, stream)


@case(size=[64, 1 << 20])
def kernel_then_peer_copy(p: Program, size: int) -> None:
    """A peer copy must wait for the kernel before it in its stream."""
    buf, stream = p.alloc("device", size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.memcpy_peer(p.alloc("device", size, device=1), buf, stream)


@case(current=["destination"], stream=["null", "blocking", "nonblocking"])
@case(current=["source"], stream=["null", "blocking"])
def work_then_peer_copy(p: Program, current: str, stream: str) -> None:
    """hipMemcpyPeer must wait for the null and blocking streams of the GPU that is not current.

    Source: ROCm/rocm-systems pull request 10229.
    """
    own, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    p.kernel(p.stream(stream, device=1), write=far)
    if current == "destination":
        p.memcpy_peer(own, far, pull=True)
    else:
        p.memcpy_peer(far, own)


@case(stream=["null", "blocking"])
def peer_copy_then_work(p: Program, stream: str) -> None:
    """The destination's GPU reads after hipMemcpyPeer. CUDA promises that order; HIP does not."""
    far = p.alloc("device", 64, device=1)
    p.memcpy_peer(far, p.alloc("device", 64))
    p.kernel(p.stream(stream, device=1), read=far)


@case(copy=["async", "peer_async"], size=[64])
@case(copy=["async"], size=[5 << 20])
def copy_without_peer_access(p: Program, copy: str, size: int) -> None:
    """With peer access off, a copy between GPUs is staged, and must keep its stream's order."""
    p.peer_access(False)
    buf, far, stream = p.alloc("device", size), p.alloc("device", size, 1), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    (p.memcpy if copy == "async" else p.memcpy_peer)(far, buf, stream)
    p.sync(stream)
    p.kernel(p.stream("nonblocking", device=1), read=far)


@case.smoke(observer=["send"], sync=["wrong_device", "device"])
@case(observer=["cpu", "copy"], sync=["wrong_device", "device"])
@case(observer=["cpu"], sync=["none", "stream", "event"])
@case.full(observer=["send", "copy"], sync=["none"])
def kernel_writes_peer(p: Program, observer: str, sync: str) -> None:
    """The second GPU writes the first GPU's memory, so a wait for the first is not enough."""
    buf, stream = p.alloc("device", 64), p.stream("nonblocking", device=1)
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(memory=["device", "pinned"], sync=["none", "wait_event"])
@case.full(memory=["fine"], sync=["none", "wait_event"])
def event_across_devices(p: Program, memory: str, sync: str) -> None:
    """A kernel on the second GPU reads what a kernel on the first one writes."""
    buf = p.alloc(memory, 64)
    producer, consumer = p.stream("nonblocking"), p.stream("nonblocking", device=1)
    p.kernel(producer, write=buf)
    order_streams(p, sync, producer, consumer)
    p.kernel(consumer, read=buf)


@case(writer=["kernel", "copy"], sync=["stream", "wait_event"])
def read_again_after_peer(p: Program, writer: str, sync: str) -> None:
    """A kernel reads a halo, the second GPU overwrites it, and the next kernel must see that."""
    halo = p.alloc("device", 64, name="halo")
    own, peer = p.stream("nonblocking"), p.stream("nonblocking", device=1)
    p.kernel(own, read=halo)
    order_streams(p, sync, own, peer)
    produce(p, writer, halo, peer)
    order_streams(p, sync, peer, own)
    p.kernel(own, read=halo)


@case(offset=[0], sync=["none", "stream", "ipc_event"])
@case(offset=[4096], sync=["stream"])
@case.full(offset=[4096], sync=["none", "ipc_event"])
def ipc_handle(p: Program, offset: int, sync: str) -> None:
    """The next rank reads a kernel's output through an IPC handle.

    HIP up to 6.4 treats an interprocess event as complete as soon as it is recorded.
    Source: ROCm/hip issue 3778.
    """
    buf, stream = p.alloc("device", offset + 64)[offset:], p.stream("nonblocking")
    p.kernel(stream, write=buf)
    if sync == "ipc_event":
        p.ipc_read(buf, after=p.record(stream, release="system", ipc=True))
    else:
        synchronize(p, sync, stream)
        p.ipc_read(buf)


@case(records=[40])
def ipc_event_recorded_again(p: Program, records: int) -> None:
    """One IPC event is recorded in every time step, more often than HIP has signals for it.

    Source: ROCm/rocm-systems pull request 11511.
    """
    buf, stream, event = p.alloc("device", 64), p.stream("nonblocking"), None
    for _ in range(records):
        p.kernel(stream, write=buf)
        p.ipc_read(buf, after=(event := p.record(stream, release="system", ipc=True, event=event)))
        p.sync(stream)


@case(gpu=range(1, 8))
@case.full(gpu=range(8, 24))
def each_gpu(p: Program, gpu: int) -> None:
    """Each kind of wait and of transfer must work on every GPU that a rank sees."""
    results, stream = p.alloc("pinned", 64 * len(WAITS)), p.stream("nonblocking", gpu)
    staged = p.alloc("device", 4096, gpu)
    p.memset(staged[:1027], stream)
    p.memcpy(staged[2048:3075], p.alloc("pinned", 1027), stream)
    for n, sync in enumerate(WAITS):
        produce(p, ("kernel", "copy")[n % 2], results[64 * n : 64 * (n + 1)], stream)
        synchronize(p, sync, stream)
        p.host_read(results[64 * n : 64 * (n + 1)])
