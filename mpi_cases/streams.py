"""A kernel or a copy, followed by an access from another stream, the CPU or MPI."""

from coherence import Program, case
from mpi_cases._patterns import observe, order_streams, produce, synchronize

SYNCS = ["none", "device", "stream", "event", "poll_event", "poll_stream", "wrong_stream"]
MPI = ["send", "recv", "sendrecv", "reduce", "allreduce", "alltoall", "bcast"]
OTHER_KINDS = ["fine", "uncached", "pool", "managed", "noncoherent", "registered"]


@case.smoke(stream=["nonblocking"], to=["pinned"], size=[64], sync=["none", "stream"])
@case.smoke(stream=["blocking"], to=["pinned"], size=[64], sync=["none"])
@case(stream=["nonblocking"], to=["pinned"], size=[64], sync=["null_stream", "wait_event"])
@case(stream=["nonblocking"], to=["pageable"], size=[64, 1 << 20], sync=["none", "stream"])
@case(stream=["null", "per_thread"], to=["pinned"], size=[64], sync=["none"])
def kernel_then_memcpy(p: Program, stream: str, to: str, size: int, sync: str) -> None:
    """A blocking copy to the host does not wait for a kernel on a non-blocking stream.

    Source: microsoft/onnxruntime issue 16774 and ROCm/AMDMIGraphX issue 1877, of ONNX Runtime.
    """
    buf, host, queue = p.alloc("device", size), p.alloc(to, size), p.stream(stream)
    p.kernel(queue, write=buf)
    order_streams(p, sync, queue, p.stream("null"))
    p.memcpy(host, buf)
    p.host_read(host)


@case.smoke(memory=["pinned"], observer=["cpu"], sync=["none", "device", "stream", "event"])
@case.smoke(memory=["device", "pinned"], observer=["send"], sync=["none", "stream"])
@case(memory=["device", "pinned"], observer=["cpu"], sync=SYNCS)
@case(memory=["device"], observer=["send"], sync=SYNCS)
@case(memory=["device"], observer=[*MPI, "copy"], sync=["none", "stream"])
@case(memory=["pinned"], observer=["recv", "reduce", "allreduce"], sync=["none", "stream"])
@case(memory=OTHER_KINDS, observer=["cpu"], sync=["none", "stream"])
@case.full(memory=OTHER_KINDS, observer=["send", "allreduce", "copy"], sync=["none", "stream"])
@case.full(memory=["device", "pinned"], observer=[*MPI, "copy"], sync=SYNCS)
def kernel_then(p: Program, memory: str, observer: str, sync: str) -> None:
    """A kernel fills a buffer, and the CPU, MPI or another stream uses it."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(stream=["null", "blocking", "per_thread"], sync=["none", "stream"])
@case(stream=["blocking", "nonblocking"], sync=["null_stream"])
@case(stream=["per_thread"], sync=["device"])
@case.full(stream=["null", "blocking"], sync=["device"])
def kernel_on_each_stream(p: Program, stream: str, sync: str) -> None:
    """The CPU reads a kernel's output after a wait, for each kind of stream."""
    buf, queue = p.alloc("pinned", 64), p.stream(stream)
    p.kernel(queue, write=buf)
    synchronize(p, sync, queue)
    p.host_read(buf)


@case(memory=["device"], observer=["cpu", "send", "reduce"], sync=["none", "stream"])
@case(memory=["pinned"], observer=["cpu"], sync=["none", "stream"])
@case.full(memory=["pinned"], observer=["send", "reduce"], sync=["none", "stream"])
def async_copy_then(p: Program, memory: str, observer: str, sync: str) -> None:
    """The CPU or MPI reads the destination of an asynchronous copy from the device."""
    buf, stream = p.alloc(memory, 64), p.stream("nonblocking")
    p.memcpy(buf, p.alloc("device", 64), stream)
    synchronize(p, sync, stream)
    observe(p, observer, buf)


@case(observer=["cpu", "send", "copy"], sync=["none", "stream"])
def device_copy_then(p: Program, observer: str, sync: str) -> None:
    """hipMemcpy within one GPU may return before the copy is done, and its destination is read.

    Source: ROCm/rocm-systems issue 10967, the half that pull request 10454 fixed.
    """
    buf = p.alloc("device", 64)
    p.memcpy(buf, p.alloc("device", 64))
    synchronize(p, sync, p.stream("null"))
    observe(p, observer, buf)


@case(memory=["device"], size=[64, 65536], sync=["none", "stream"])
@case(memory=["pinned"], size=[64], sync=["none", "stream"])
@case.full(memory=["pinned"], size=[65536], sync=["none", "stream"])
def pack_then_isend(p: Program, memory: str, size: int, sync: str) -> None:
    """A kernel packs a halo on the null stream, and MPI_Isend does not wait for it.

    Source: mfem/mfem pull request 4253.
    """
    halo, stream = p.alloc(memory, size), p.stream("null")
    p.kernel(stream, read=p.alloc("device", size), write=halo)
    synchronize(p, sync, stream)
    p.wait(p.isend(halo))


@case(memory=["device"], sync=["none", "stream"])
@case.full(memory=["pinned"], sync=["none", "stream"])
def kernel_then_allreduce(p: Program, memory: str, sync: str) -> None:
    """A kernel fills a vector, and MPI sums it. Source: AMReX-Codes/amrex issue 5735."""
    vector, stream = p.alloc(memory, 1024), p.stream("nonblocking")
    p.kernel(stream, write=vector)
    synchronize(p, sync, stream)
    p.allreduce(vector, p.alloc(memory, 1024))


@case(memory=["device"], sync=["none", "wait_event"])
@case.full(memory=["device", "pinned"], sync=["none", "wait_event", "device"])
def pack_on_another_stream(p: Program, memory: str, sync: str) -> None:
    """A library packs a halo on its own stream, without waiting for the field's producer.

    Source: ghex-org/GHEX issue 220.
    """
    field, halo = p.alloc("device", 4096), p.alloc(memory, 4096)
    compute, packing = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(compute, write=field)
    order_streams(p, sync, compute, packing)
    p.kernel(packing, read=field, write=halo)
    p.sync(packing)
    p.send(halo)


@case.smoke(first=["nonblocking"], second=["nonblocking"], sync=["none", "wait_event"])
@case(first=["nonblocking"], second=["nonblocking"], sync=["stream", "event", "device"])
@case(first=["null"], second=["blocking", "per_thread", "nonblocking"], sync=["none"])
@case(first=["blocking", "per_thread", "nonblocking"], second=["null"], sync=["none"])
@case(first=["blocking"], second=["blocking"], sync=["none", "wait_event"])
def kernel_then_kernel(p: Program, first: str, second: str, sync: str) -> None:
    """A kernel reads what a kernel on another stream writes."""
    buf, producer, consumer = p.alloc("device", 64), p.stream(first), p.stream(second)
    p.kernel(producer, write=buf)
    order_streams(p, sync, producer, consumer)
    p.kernel(consumer, read=buf)


@case(first=["kernel", "memset", "copy"], second=["kernel", "memset", "copy"], size=[64])
@case(first=["copy"], second=["kernel"], size=[1 << 20])
@case.full(first=["kernel", "copy"], second=["kernel", "copy"], size=[1 << 20])
def one_stream_keeps_order(p: Program, first: str, second: str, size: int) -> None:
    """Of two writes in one stream the later must remain, whichever engine runs each."""
    buf, stream = p.alloc("device", size), p.stream("nonblocking")
    for producer in (first, second):
        produce(p, "upload" if producer == "copy" else producer, buf, stream)


@case(size=[64, 1 << 20])
def copy_overtakes_kernel(p: Program, size: int) -> None:
    """A DMA copy must wait for the kernel before it in its stream.

    Source: ROCm/ROCm issue 2616, which met this under OpenMP offload; HSA_ENABLE_SDMA=0 avoids it.
    """
    buf, stream = p.alloc("device", size), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.memcpy(p.alloc("pinned", size), buf, stream)
