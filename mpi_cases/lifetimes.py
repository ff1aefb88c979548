"""Memory that is freed and allocated again while it is still in use."""

from coherence import Program, Span, Stream, case
from mpi_cases._patterns import order_streams, synchronize


def _use(p: Program, use: str, buf: Span, stream: Stream) -> None:
    if use == "read":
        p.kernel(stream, read=buf)
    else:
        p.kernel(stream, write=buf)


@case.smoke(use=["read"], size=[64], sync=["none", "wait_event"])
@case(use=["read", "write"], size=[64], sync=["none", "wait_event", "stream"])
@case.full(use=["read", "write"], size=[1 << 20], sync=["none", "wait_event"])
def freed_while_in_use(p: Program, use: str, size: int, sync: str) -> None:
    """A hipMallocAsync buffer is freed to its pool while another stream has yet to use it.

    Source: XLA's deletion of PjRt buffers, as in ROCm/xla pull request 979.
    """
    buf = p.alloc("pool", size)
    user, owner = p.stream("nonblocking"), p.stream("nonblocking")
    _use(p, use, buf, user)
    order_streams(p, sync, user, owner)
    p.free(buf, owner)
    p.kernel(owner, write=p.reuse(buf, owner))


@case(waits_for=["definition", "both"])
def freed_after_definition(p: Program, waits_for: str) -> None:
    """The stream that frees a buffer must wait for its last reader, not only for its writer.

    Source: XLA's deletion of PjRt buffers.
    """
    buf = p.alloc("pool", 64)
    definer, user, owner = (p.stream("nonblocking") for _ in range(3))
    p.kernel(definer, write=buf)
    defined = p.record(definer)
    p.wait_event(user, defined)
    p.kernel(user, read=buf)
    p.wait_event(owner, defined)
    if waits_for == "both":
        p.wait_event(owner, p.record(user))
    p.free(buf, owner)
    p.kernel(owner, write=p.reuse(buf, owner))


@case(device_sync=["after", "before"])
def wait_around_free(p: Program, device_sync: str) -> None:
    """hipFreeAsync runs on a stream other than the last user's, so a wait must come before it.

    Source: kokkos/kokkos pull request 9433.
    """
    view = p.alloc("pool", 64)
    user, default = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(user, write=view)
    if device_sync == "before":
        p.sync_device()
    p.free(view, default)
    p.kernel(default, write=p.reuse(view, default))  # in the source, another thread does this
    if device_sync == "after":
        p.sync_device()


@case(freed_on=["user"])
@case.full(freed_on=["other"])
def free_on_another_stream(p: Program, freed_on: str) -> None:
    """A pool must not give a buffer to another stream while its free is still queued."""
    buf = p.alloc("pool", 64)
    user, other = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(user, read=buf)
    p.free(buf, user if freed_on == "user" else other)
    p.kernel(other, write=p.reuse(buf, other))


@case(use=["read", "write"])
def reused_in_one_stream(p: Program, use: str) -> None:
    """A buffer is used, freed and allocated again in one stream, which needs no wait."""
    buf, stream = p.alloc("pool", 64), p.stream("nonblocking")
    _use(p, use, buf, stream)
    p.free(buf, stream)
    p.kernel(stream, write=p.reuse(buf, stream))


@case(use=["read", "write"], sync=["none", "stream"])
def plain_free_of_pool(p: Program, use: str, sync: str) -> None:
    """The code relies on hipFree of pool memory to wait, which it no longer does from HIP 7.0.

    Source: ROCm/rocm-libraries pull request 1705.
    """
    buf = p.alloc("pool", 64)
    user, owner = p.stream("nonblocking"), p.stream("nonblocking")
    _use(p, use, buf, user)
    order_streams(p, sync, user, owner)
    p.free(buf)
    p.kernel(owner, write=p.reuse(buf, owner))


@case(memory=["device", "pinned"], sync=["none", "stream"])
def free_as_synchronization(p: Program, memory: str, sync: str) -> None:
    """The code relies on freeing one buffer to wait for a kernel that writes another."""
    result, scratch = p.alloc("pinned", 64), p.alloc(memory, 64)
    stream = p.stream("nonblocking")
    p.kernel(stream, write=result)
    order_streams(p, sync, stream, stream)
    p.free(scratch)
    p.host_read(result)


@case(memory=["device", "pinned"], size=[1 << 20], wait=["late", "first"])
@case(memory=["pinned"], size=[64], wait=["late"])
def overwritten_under_isend(p: Program, memory: str, size: int, wait: str) -> None:
    """A kernel refills the buffer of an MPI_Isend that has not completed."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    request = p.isend(buf)
    if wait == "first":
        p.wait(request)
    p.kernel(stream, write=buf)
    if wait == "late":
        p.wait(request)


@case.full(wait=["late", "first"])
def freed_under_isend(p: Program, wait: str) -> None:
    """The buffer of a pending MPI_Isend is freed to its pool, and its next owner writes it."""
    buf, stream = p.alloc("pool", 1 << 20), p.stream("nonblocking")
    request = p.isend(buf, peer_memory="pinned")
    if wait == "first":
        p.wait(request)
    p.free(buf, stream)
    p.kernel(stream, write=p.reuse(buf, stream))
    if wait == "late":
        p.wait(request)


@case(wait=["late", "first"])
def overwritten_under_irecv(p: Program, wait: str) -> None:
    """A kernel writes the buffer of a pending MPI_Irecv, and the message arrives later."""
    buf, stream = p.alloc("device", 65536), p.stream("nonblocking")
    request = p.irecv(buf)
    if wait == "first":
        p.wait(request)
    p.kernel(stream, write=buf)
    if wait == "late":
        p.wait(request)


@case.dangerous(size=[65536, 1 << 22])
def send_from_a_reused_address(p: Program, size: int) -> None:
    """MPI sends a new buffer at a freed buffer's address, and may use its stale mapping.

    Source: GridTools/gridtools issue 1236.
    """
    old, stream = p.alloc("device", size), p.stream("nonblocking")
    p.send(old)
    p.free(old)
    new = p.reuse(old)
    p.kernel(stream, write=new)
    p.sync(stream)
    p.send(new)


@case(freed_on=["same", "other"], size=[4 << 20])
@case.full(freed_on=["same", "other"], size=[64 << 20])
def pool_maps_anew(p: Program, freed_on: str, size: int) -> None:
    """The first writes to pool memory must not be lost after the pool has released its pages.

    For hipMallocAsync memory, a high hipMemPoolAttrReleaseThreshold is the published workaround.
    Source: ROCm/rocm-systems issues 11693 and 10943.
    """
    buf, stream = p.alloc("pool", size, keep=False), p.stream("nonblocking")
    freeing = stream if freed_on == "same" else p.stream("nonblocking")
    p.free(buf, freeing)
    p.sync(freeing)
    buf = p.reuse(buf, stream)
    if freed_on == "same":
        p.kernel(stream, write=buf)
    else:
        p.memcpy(buf, p.alloc("device", size), stream)


@case(waits_for=["stream", "event"])
def pool_trimmed_meanwhile(p: Program, waits_for: str) -> None:
    """A synchronization must not make a pool release the pages of a free that is still queued."""
    buf, result = p.alloc("pool", 4096, keep=False), p.alloc("pinned", 4096)
    user, idle = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(user, read=buf, write=result)
    p.free(buf, user)
    synchronize(p, waits_for, idle)
    p.sync(user)
    p.host_read(result)
