"""A memset, followed by an access from the CPU or MPI."""

from coherence import Program, case
from mpi_cases._patterns import observe, synchronize

OTHER_KINDS = ["fine", "uncached", "pool", "managed", "noncoherent", "registered"]


@case.smoke(memory=["device", "pinned"], offset=[0], sync=["none", "stream"])
@case(memory=["device", "pinned"], offset=[0], sync=["device"])
@case(memory=["device", "pinned"], offset=[64], sync=["none", "stream"])
@case(memory=["device"], offset=[0], sync=["event", "poll_event", "wrong_stream"])
@case(memory=OTHER_KINDS, offset=[0], sync=["none", "stream"])
@case.full(memory=OTHER_KINDS, offset=[64], sync=["none", "stream"])
@case.full(memory=["device", "pinned"], offset=[64], sync=["device"])
def memset_then_read(p: Program, memory: str, offset: int, sync: str) -> None:
    """hipMemset sets sixteen ints, and the CPU reads them at once.

    On Trento + MI250X nodes, as in Frontier, LUMI and Adastra, the CPU can read hipMalloc memory.
    Source: ROCm/hip issue 3869.
    """
    ints = p.alloc(memory, offset + 16 * 4)[offset:]
    p.memset(ints)
    synchronize(p, sync, p.stream("null"))
    p.host_read(ints)


@case.smoke(memory=["device"], offset=[0], sync=["none", "stream"])
@case(memory=["device", "pinned"], offset=[0, 64], sync=["none", "stream"])
@case(memory=["device"], offset=[0], sync=["device"])
def memset_erases_sum(p: Program, memory: str, offset: int, sync: str) -> None:
    """A memset clears the receive buffer of MPI_Reduce, and erases the sum if it runs late.

    Source: ROCm/hip issue 3869, after amd/HPCTrainingExamples, MPI-examples/collective.cpp.
    """
    send, recv = p.alloc(memory, 40), p.alloc(memory, offset + 40)[offset:]
    p.memcpy(send, p.alloc("pinned", 40))
    p.memset(recv)
    synchronize(p, sync, p.stream("null"))
    p.reduce(send, recv)


@case.smoke(observer=["send"], offset=[0], sync=["none", "stream"])
@case(
    observer=["send", "recv", "sendrecv", "reduce", "allreduce", "alltoall", "bcast", "copy"],
    offset=[0],
    sync=["none", "stream"],
)
@case(observer=["send", "reduce", "copy"], offset=[64], sync=["none"])
def memset_then(p: Program, observer: str, offset: int, sync: str) -> None:
    """MPI, or a copy on another stream, uses device memory before the memset has run.

    Source: ROCm/hip issue 3869.
    """
    buf = p.alloc("device", offset + 64)[offset:]
    p.memset(buf)
    synchronize(p, sync, p.stream("null"))
    observe(p, observer, buf)


# HIP 6 waits in a memset of pinned memory, and on NVIDIA's GPUs the CPU cannot read device memory.
@case.smoke(memory=["pinned"], observer=["cpu", "allreduce"], sync=["none", "stream"])
@case.smoke(memory=["device"], observer=["cpu", "allreduce", "copy"], sync=["none", "stream"])
@case(memory=["device"], observer=["cpu", "send", "allreduce", "copy"], sync=["none", "stream"])
@case.full(memory=["pinned"], observer=["send"], sync=["none", "stream"])
@case.full(memory=["device"], observer=["copy"], sync=["event", "wrong_stream"])
def async_memset_then(p: Program, memory: str, observer: str, sync: str) -> None:
    """The CPU, MPI or a copy reads what an asynchronous memset on a non-blocking stream writes."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    p.memset(buf, stream)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(memory=["device"], size=[400_000], sync=["none", "stream"])
@case(memory=["pinned"], size=[40], sync=["none", "stream"])
@case.full(memory=["device", "pinned"], size=[40, 400_000], sync=["none", "stream"])
def zero_fill_then_recv(p: Program, memory: str, size: int, sync: str) -> None:
    """A queued memset to zero runs after MPI_Recv, and erases the message.

    Source: pytorch/pytorch issue 38642.
    """
    buf, stream = p.alloc(memory, size), p.stream("nonblocking")
    p.memset(buf, stream)
    synchronize(p, sync, stream)
    p.recv(buf)


@case(first=["memset", "kernel"], sync=["none", "stream"])
def memset_against_stream(p: Program, first: str, sync: str) -> None:
    """A null-stream memset and a kernel on a non-blocking stream write the same bytes.

    Source: ROCm/rocm-systems issue 10967.
    """
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    if first == "memset":
        p.memset(buf)
        synchronize(p, sync, p.stream("null"))
        p.kernel(stream, write=buf)
    else:
        p.kernel(stream, write=buf)
        synchronize(p, sync, stream)
        p.memset(buf)
