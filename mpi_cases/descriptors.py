"""One BLASLt descriptor or handle that several threads, streams or GPUs share."""

from contextlib import nullcontext

from coherence import Program, case
from mpi_cases._patterns import observe, order_streams, synchronize

ROWS, COLUMNS = 16, 16
BIAS, OUT = 4 * ROWS, 4 * ROWS * COLUMNS
SHARINGS = ["shared", "set_locked", "locked", "own"]


@case.smoke(sharing=["shared", "locked"], gpus=[1], observer=["cpu"])
@case(sharing=SHARINGS, gpus=[1, 2], observer=["cpu"])
@case(sharing=["shared", "locked"], gpus=[1, 2], observer=["send"])
@case.full(sharing=SHARINGS, gpus=[1, 2], observer=["send"])
def descriptor_across_threads(p: Program, sharing: str, gpus: int, observer: str) -> None:
    """Two threads set their own bias pointer in one matmul descriptor, and then multiply.

    One may run with the other's pointer. They share one hipblasLtMatmulDesc_t or
    cublasLtMatmulDesc_t.
    Source: openxla/xla issue 4001, where the pointers are the scales of an FP8 GEMM.
    """
    shared = p.descriptor()
    outs = [p.alloc("pinned", OUT) for _ in range(2)]
    for n, out in enumerate(outs):
        descriptor = p.descriptor() if sharing == "own" and n else shared
        bias, stream = p.alloc("pinned", BIAS), p.stream("nonblocking", device=n % gpus)
        with p.thread():
            with p.lock() if sharing == "locked" else nullcontext():
                with p.lock() if sharing == "set_locked" else nullcontext():
                    p.set_bias(descriptor, bias)
                p.matmul(descriptor, out, stream)
            p.sync(stream)
    for out in outs:
        observe(p, observer, out)
    if sharing == "own":
        p.control(descriptor_across_threads, sharing="shared", gpus=gpus, observer=observer)


@case(memory=["device"], observer=["cpu", "send"], sync=["none", "stream"])
@case(memory=["pinned"], observer=["cpu"], sync=["none", "stream"])
@case.full(memory=["pinned"], observer=["send"], sync=["none", "stream"])
def product_then(p: Program, memory: str, observer: str, sync: str) -> None:
    """The CPU or MPI reads the output of an asynchronous BLASLt matrix product."""
    descriptor, out, stream = p.descriptor(), p.alloc(memory, OUT), p.stream("nonblocking")
    p.set_bias(descriptor, p.alloc("pinned", BIAS))
    p.matmul(descriptor, out, stream)
    synchronize(p, sync, stream)
    observe(p, observer, out)


@case()
def kernel_then_product(p: Program) -> None:
    """A BLASLt matrix product must wait for the kernel before it in its stream."""
    descriptor, out, stream = p.descriptor(), p.alloc("device", OUT), p.stream("nonblocking")
    p.set_bias(descriptor, p.alloc("pinned", BIAS))
    p.kernel(stream, write=out)
    p.matmul(descriptor, out, stream)


@case()
def descriptor_changed_after_launch(p: Program) -> None:
    """Changing a descriptor after the matmul call must not affect the product that is queued."""
    descriptor, stream = p.descriptor(), p.stream("nonblocking")
    outs = [p.alloc("pinned", OUT) for _ in range(2)]
    for out in outs:
        p.set_bias(descriptor, p.alloc("pinned", BIAS))
        p.matmul(descriptor, out, stream)
    p.sync(stream)
    p.host_read(outs[0])


@case(sync=["none", "wait_event"])
def one_handle_two_streams(p: Program, sync: str) -> None:
    """Matrix products on two streams share one hipBLASLt or cuBLASLt handle and its workspace.

    Source: ROCm/rocBLAS issue 1253.
    """
    handle, streams = p.handle(), [p.stream("nonblocking") for _ in range(2)]
    descriptors = [p.descriptor() for _ in streams]
    for descriptor in descriptors:
        p.set_bias(descriptor, p.alloc("pinned", BIAS))
    p.matmul(descriptors[0], p.alloc("device", OUT), streams[0], handle)
    order_streams(p, sync, *streams)
    p.matmul(descriptors[1], p.alloc("device", OUT), streams[1], handle)
    if sync != "none":
        p.control(one_handle_two_streams, sync="none")
