"""Several GPUs in a rank, and one rank's GPU memory in another rank."""

from coherence import Program, case
from mpi_cases._patterns import hand_over, observe, synchronize


@case(copy=["memcpy", "peer", "peer_async"], observer=["cpu"], sync=["none", "stream"])
@case(copy=["peer_async"], observer=["send"], sync=["none", "stream"])
@case.full(copy=["memcpy", "peer"], observer=["send"], sync=["none", "stream"])
def peer_copy_then(p: Program, copy: str, observer: str, sync: str) -> None:
    """A copy from the second GPU to the first, then a read of its destination."""
    buf, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    stream = p.stream("nonblocking" if copy == "peer_async" else "null", device=1)
    if copy == "memcpy":
        p.memcpy(buf, far)
    else:
        p.memcpy_peer(buf, far, stream if copy == "peer_async" else None)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(size=[64, 1 << 20])
def kernel_then_peer_copy(p: Program, size: int) -> None:
    """A peer copy must wait for the kernel before it in its stream."""
    buf, stream = p.alloc("device", size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.memcpy_peer(p.alloc("device", size, device=1), buf, stream)


@case.smoke(observer=["send"], sync=["wrong_device", "device"])
@case(observer=["cpu", "copy"], sync=["wrong_device", "device"])
@case(observer=["cpu"], sync=["none", "stream", "event"])
@case.full(observer=["send", "copy"], sync=["none"])
def kernel_writes_peer(p: Program, observer: str, sync: str) -> None:
    """The second GPU writes the first one's memory; waiting for the memory's GPU is not enough."""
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
    hand_over(p, sync, producer, consumer)
    p.kernel(consumer, read=buf)


@case(offset=[0], sync=["none", "stream", "ipc_event"])
@case(offset=[4096], sync=["stream"])
@case.full(offset=[4096], sync=["none", "ipc_event"])
def ipc_handle(p: Program, offset: int, sync: str) -> None:
    """The next rank reads a kernel's output through an IPC handle.

    Some HIP releases take an interprocess event for complete as soon as it is recorded.
    Source: ROCm/hip issue 3778.
    """
    buf, stream = p.alloc("device", offset + 64)[offset:], p.stream("nonblocking")
    p.kernel(stream, write=buf)
    if sync == "ipc_event":
        p.ipc_read(buf, after=p.record(stream, release="system", ipc=True))
    else:
        synchronize(p, sync, stream)
        p.ipc_read(buf)
