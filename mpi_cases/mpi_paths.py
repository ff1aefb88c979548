"""The paths through MPI: message sizes, mixed memory, one-sided calls and interior pointers."""

from coherence import Program, case
from mpi_cases._patterns import NONE_OR_STREAM, observe, synchronize

# Where Cray MPICH, libfabric's cxi and UCX change how they move a message.
THRESHOLDS = [128, 256, 1 << 10, 2 << 10, 4 << 10, 8 << 10, 16 << 10, 1 << 20]
EVERY_SIZE = [4, 40, 64, *(t + d for t in THRESHOLDS for d in (-4, 0, 4)), 16 << 20]
# One size from each range between two thresholds.
ONE_SIZE_PER_RANGE = [4, *(t + 4 for t in THRESHOLDS)]


@case.smoke(memory=["device"], call=["send"], size=[(1 << 20) + 4], sync=NONE_OR_STREAM)
@case(memory=["device"], call=["send"], size=ONE_SIZE_PER_RANGE, sync=NONE_OR_STREAM)
@case(memory=["device"], call=["irecv", "allreduce"], size=[1028, 16388], sync=NONE_OR_STREAM)
@case(memory=["pinned"], call=["send"], size=[(1 << 20) + 4], sync=NONE_OR_STREAM)
@case.full(
    memory=["device"],
    call=["send", "isend", "recv", "allreduce"],
    size=EVERY_SIZE,
    sync=NONE_OR_STREAM,
)
@case.full(memory=["pinned"], call=["send"], size=EVERY_SIZE, sync=NONE_OR_STREAM)
@case.full(
    memory=["device"],
    call=["reduce", "alltoall", "bcast"],
    size=ONE_SIZE_PER_RANGE[1:],
    sync=NONE_OR_STREAM,
)
def kernel_by_size(p: Program, memory: str, call: str, size: int, sync: str) -> None:
    """MPI uses a buffer that a kernel fills, at each of many message sizes.

    The size decides whether the CPU, a DMA engine or the NIC moves the data.
    """
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, call, buf)


@case(call=["send"], size=ONE_SIZE_PER_RANGE, sync=["none"])
@case.full(call=["send", "recv", "reduce"], size=EVERY_SIZE, sync=NONE_OR_STREAM)
def memset_by_size(p: Program, call: str, size: int, sync: str) -> None:
    """MPI uses device memory that a memset fills, at each of many message sizes.

    An MPI that copies on the null stream masks the race.
    """
    buf = p.alloc("device", size)
    p.memset(buf)
    synchronize(p, sync, p.stream("null"))
    observe(p, call, buf)


@case(memory=["device"], peer=["pinned"], call=["send", "recv"], size=[64, 65536])
@case(memory=["pinned"], peer=["device"], call=["send"], size=[65536])
def mixed_ends(p: Program, memory: str, peer: str, call: str, size: int) -> None:
    """One end of the message is in device memory, and the other in host memory."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    getattr(p, call)(buf, peer_memory=peer)


@case(call=["send", "recv"], size=[64, 65536])
def into_the_middle(p: Program, call: str, size: int) -> None:
    """Given a pointer into the middle of an allocation, MPI must move only those bytes.

    Source: ofiwg/libfabric issue 12773: between nodes, with FI_MR_CACHE_MAX_COUNT=0.
    """
    middle = p.alloc("device", 3 * size + 4100)[size + 4100 : 2 * size + 4100]
    stream = p.stream("nonblocking")
    p.kernel(stream, write=middle)
    p.sync(stream)
    observe(p, call, middle)


@case(buffers=[20], slices=[2], size=[2048])
@case(buffers=[60], slices=[1], size=[16388])
@case.full(buffers=[60], slices=[2], size=[2048])
@case.full(buffers=[140], slices=[1], size=[16388])
@case.dangerous(buffers=[100], slices=[1], size=[2 << 20])
def many_in_flight(p: Program, buffers: int, slices: int, size: int) -> None:
    """More buffers are in flight than MPI's cache of IPC handles holds.

    Source: pmodels/mpich issue 7977, with several small messages from each of more than 16
    buffers; and hel-astro-lab/runko issue 69, where 100 messages of 2 MB fault a GPU of LUMI.
    """
    bufs = [p.alloc("device", slices * size) for _ in range(buffers)]
    messages = [buf[n * size : (n + 1) * size] for buf in bufs for n in range(slices)]
    stream = p.stream("nonblocking")
    p.kernel(stream, write=messages[0])
    p.sync(stream)
    for request in [p.isend(message) for message in messages]:
        p.wait(request)


@case(memory=["device", "pinned"], size=[64], sync=NONE_OR_STREAM)
@case.full(memory=["device", "pinned"], size=[65536], sync=NONE_OR_STREAM)
def kernel_then_put(p: Program, memory: str, size: int, sync: str) -> None:
    """MPI_Put reads a buffer that a kernel fills, and does not wait for the kernel."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.wait(p.put(buf))


@case(memory=["device", "pinned"], size=[64], flush=["local", "remote"])
@case.full(memory=["device", "pinned"], size=[65536], flush=["local", "remote"])
def get_then_kernel(p: Program, memory: str, size: int, flush: str) -> None:
    """A kernel must see the data of an MPI_Get after a flush of the window.

    Source: pmodels/mpich issue 7340.
    """
    buf = p.alloc(memory, size)
    p.wait(p.get(buf, flush=flush))
    p.kernel(p.stream("nonblocking"), read=buf)


@case(memory=["device", "pinned"], size=[65536], wait=["late", "first"])
def iallreduce_then_kernel(p: Program, memory: str, size: int, wait: str) -> None:
    """A kernel reads the sum of an MPI_Iallreduce, which is complete only after MPI_Wait."""
    total = p.alloc(memory, size, name="total")
    request = p.iallreduce(p.alloc(memory, size, name="part"), total)
    if wait == "first":
        p.wait(request)
    p.kernel(p.stream("nonblocking"), read=total)
    if wait == "late":
        p.wait(request)
