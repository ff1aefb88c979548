"""Each path through MPI: its thresholds, both ends, one-sided, and pointers into a buffer."""

from coherence import Program, case
from mpi_cases._patterns import PLAIN, observe, synchronize

# Where Cray MPICH, libfabric's cxi and UCX change how they move a message.
THRESHOLDS = [128, 256, 1 << 10, 2 << 10, 4 << 10, 8 << 10, 16 << 10, 1 << 20]
EVERY_SIZE = [4, 40, 64, *(t + d for t in THRESHOLDS for d in (-4, 0, 4)), 16 << 20]
# One size from each stretch between two thresholds.
STRETCHES = [4, *(t + 4 for t in THRESHOLDS)]


@case.smoke(memory=["device"], call=["send"], size=[(1 << 20) + 4], sync=PLAIN)
@case(memory=["device"], call=["send"], size=STRETCHES, sync=PLAIN)
@case(memory=["device"], call=["irecv", "allreduce"], size=[1028, 16388], sync=PLAIN)
@case(memory=["pinned"], call=["send"], size=[(1 << 20) + 4], sync=PLAIN)
@case.full(
    memory=["device"], call=["send", "isend", "recv", "allreduce"], size=EVERY_SIZE, sync=PLAIN
)
@case.full(memory=["pinned"], call=["send"], size=EVERY_SIZE, sync=PLAIN)
@case.full(memory=["device"], call=["reduce", "alltoall", "bcast"], size=STRETCHES[1:], sync=PLAIN)
def kernel_by_size(p: Program, memory: str, call: str, size: int, sync: str) -> None:
    """A kernel, then MPI. The size decides whether the CPU, a DMA engine or the NIC moves it."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, call, buf)


@case(call=["send"], size=STRETCHES, sync=["none"])
@case.full(call=["send", "recv", "reduce"], size=EVERY_SIZE, sync=PLAIN)
def memset_by_size(p: Program, call: str, size: int, sync: str) -> None:
    """A memset of device memory, then MPI. A path that uses the null stream masks the race."""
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
    """A pointer into the middle of an allocation: MPI must move those bytes, and no others.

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


@case(memory=["device", "pinned"], size=[64], sync=PLAIN)
@case.full(memory=["device", "pinned"], size=[65536], sync=PLAIN)
def kernel_then_put(p: Program, memory: str, size: int, sync: str) -> None:
    """MPI_Put reads its buffer with no regard for streams."""
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.wait(p.put(buf))


@case(memory=["device", "pinned"], size=[64], flush=["local", "remote"])
@case.full(memory=["device", "pinned"], size=[65536], flush=["local", "remote"])
def get_then_kernel(p: Program, memory: str, size: int, flush: str) -> None:
    """The data of an MPI_Get must be there after a flush. Source: pmodels/mpich issue 7340."""
    buf = p.alloc(memory, size)
    p.wait(p.get(buf, flush=flush))
    p.kernel(p.stream("nonblocking"), read=buf)


@case(memory=["device", "pinned"], size=[65536], wait=["late", "first"])
def iallreduce_then_kernel(p: Program, memory: str, size: int, wait: str) -> None:
    """A kernel reads the sum of an MPI_Iallreduce, which is there only after the wait."""
    total = p.alloc(memory, size, name="total")
    request = p.iallreduce(p.alloc(memory, size, name="part"), total)
    if wait == "first":
        p.wait(request)
    p.kernel(p.stream("nonblocking"), read=total)
    if wait == "late":
        p.wait(request)
