"""The CPU or MPI writes, and the GPU reads."""

from coherence import Program, case
from mpi_cases._patterns import order_streams, synchronize

KINDS = ["device", "fine", "managed", "pinned", "noncoherent", "registered"]


@case.smoke(memory=["pinned"], size=[64])
@case(memory=["device"], size=[64])
@case.full(memory=KINDS, size=[64, 65536])
def host_write_then_kernel(p: Program, memory: str, size: int) -> None:
    """A kernel must see what the CPU wrote, although an earlier kernel cached the old contents."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, read=buf)
    p.sync(stream)
    p.host_write(buf)
    p.kernel(stream, read=buf)


@case(memory=KINDS, size=[64])
@case(memory=["pinned"], size=[65536])
@case.full(memory=KINDS, size=[65536])
def host_overwrites_result(p: Program, memory: str, size: int) -> None:
    """The CPU overwrites a kernel's output, and the next kernel must not read a cached copy.

    Source: ROCm/rocm-systems pull request 9559.
    """
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    p.host_write(buf)
    p.kernel(stream, read=buf)


@case(memory=["device", "pinned"])
def first_use_after_host_write(p: Program, memory: str) -> None:
    """The first kernel to use a new buffer must see what the CPU wrote to it."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    seen = p.alloc("pinned", 64)
    p.host_write(buf)
    p.kernel(stream, read=buf, write=seen)
    p.sync(stream)
    p.host_read(seen)
    p.free(buf)


@case(memory=["device"], size=[64, 65536], receive=["recv", "irecv_unfinished"])
@case(memory=["pinned"], size=[64], receive=["recv", "irecv_unfinished"])
@case.full(memory=["pinned"], size=[65536], receive=["recv", "irecv_unfinished"])
def receive_then_kernel(p: Program, memory: str, size: int, receive: str) -> None:
    """A kernel unpacks a message, so the host must complete the receive before the launch."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    if receive == "recv":
        p.recv(buf)
        p.kernel(stream, read=buf)
    else:
        request = p.irecv(buf)
        p.kernel(stream, read=buf)
        p.wait(request)


@case.smoke(source=["pinned"], sync=["none", "stream"])
@case(source=["registered"], sync=["none", "stream"])
@case(source=["pinned"], sync=["event"])
@case(source=["pageable"], sync=["none"])
@case.full(source=["registered"], sync=["event"])
def source_refilled_under_copy(p: Program, source: str, sync: str) -> None:
    """The CPU refills a staging buffer while the copy from it is still queued."""
    staging, stream = p.alloc(source, 64), p.stream("nonblocking")
    p.memcpy(p.alloc("device", 64), staging, stream)
    synchronize(p, sync, stream)
    p.host_write(staging)


@case(size=[64, 1 << 20])
def second_copy_from_pinned(p: Program, size: int) -> None:
    """A second copy from the same pinned buffer must transfer its new contents.

    Source: ROCm/hip issue 2250.
    """
    buf, staging = p.alloc("device", size), p.alloc("pinned", size)
    p.memcpy(buf, staging)
    p.host_write(staging)
    p.memcpy(buf, staging)


@case()
def second_round_trip(p: Program) -> None:
    """Three doubles go from pinned memory to the device and back, twice, with new values.

    Source: cupy/cupy issue 4923, the reproducer of ROCm/hip issue 2250.
    """
    buf, staging = p.alloc("device", 3 * 8), p.alloc("pinned", 3 * 8)
    for _ in range(2):
        p.host_write(staging)
        p.memcpy(buf, staging)
        p.memcpy(p.alloc("pageable", 3 * 8), buf)


@case(source=["pinned", "pageable"], size=[64, 1 << 20])
def upload_then_kernel(p: Program, source: str, size: int) -> None:
    """A kernel on a non-blocking stream reads what a blocking copy wrote to the device."""
    buf = p.alloc("device", size)
    p.memcpy(buf, p.alloc(source, size))
    p.kernel(p.stream("nonblocking"), read=buf)


@case(memory=["device", "pinned"], sync=["none", "stream"])
def receive_under_kernel(p: Program, memory: str, sync: str) -> None:
    """MPI receives the next message into a buffer that a queued kernel has yet to read."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    p.kernel(stream, read=buf)
    synchronize(p, sync, stream)
    p.recv(buf)


@case(sync=["none", "wait_event"])
def unpack_under_kernel(p: Program, sync: str) -> None:
    """Unpacking overwrites a halo that a running kernel still reads.

    Source: ghex-org/GHEX pull requests 223 and 224.
    """
    field, message = p.alloc("device", 4096), p.alloc("pinned", 64)
    compute, unpacking = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(compute, read=field)
    p.recv(message)
    order_streams(p, sync, compute, unpacking)
    p.kernel(unpacking, read=message, write=field[:64])


@case(sync=["none", "stream"])
def pageable_refilled_under_kernel(p: Program, sync: str) -> None:
    """On an APU, the CPU overwrites a host variable that a queued kernel has yet to read.

    Source: ecmwf-ifs/ectrans pull request 185.
    """
    variable, stream = p.alloc("pageable", 16), p.stream("nonblocking")
    p.kernel(stream, read=variable)
    synchronize(p, sync, stream)
    p.host_write(variable)
