"""RCCL and NCCL. Unlike MPI's, their calls run in a stream's order, and return at once."""

from coherence import Program, Span, Stream, case
from mpi_cases._patterns import NONE_OR_STREAM, order_streams, synchronize
from mpi_cases._ranges import allocate, ranges

CALLS = ["allreduce", "allreduce_in_place", "sendrecv"]


def _call(p: Program, call: str, send: Span, recv: Span, stream: Stream) -> None:
    (p.sendrecv if call == "sendrecv" else p.allreduce)(send, recv, stream)


@case.full_on_hip(call=["allreduce_in_place", "sendrecv"], shape=["ragged"])
@case.full_on_hip(call=CALLS, shape=["large"])
@case.full(call=CALLS, shape=["ragged", "ladder"])
def rccl_transfer(p: Program, call: str, shape: str) -> None:
    """RCCL must deliver each byte to the right place, whichever protocol the size selects."""
    stream, parts = p.stream("nonblocking"), ranges(shape, unit=1 if call == "sendrecv" else 4)
    buffers = allocate(p, parts, ("device", 0), None if "in_place" in call else ("device", 0))
    for send, recv in zip(buffers.sources or buffers.targets, buffers.targets, strict=True):
        _call(p, call, send, recv, stream)


@case.full_on_hip(call=["allreduce", "sendrecv"], on=["same"])
@case.full(call=["allreduce", "sendrecv"], on=["other"])
def kernel_then_rccl(p: Program, call: str, on: str) -> None:
    """An RCCL call waits for an earlier kernel of its own stream, but not of another stream."""
    send, recv, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=send)
    _call(p, call, send, recv, stream if on == "same" else p.stream("nonblocking"))


@case.full_on_hip(call=["allreduce", "sendrecv"], on=["same"], sync=["none"])
@case.full_on_hip(call=["allreduce"], on=["other"], sync=NONE_OR_STREAM)
def rccl_then_kernel(p: Program, call: str, on: str, sync: str) -> None:
    """A kernel reads an RCCL call's result, which needs a wait if it runs on another stream."""
    send, recv, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    _call(p, call, send, recv, stream)
    synchronize(p, sync, stream)
    p.kernel(stream if on == "same" else p.stream("nonblocking"), read=recv)


@case.full_on_hip(waits_for=["one"])
@case.full(waits_for=["both"])
def bucket_of_two_streams(p: Program, waits_for: str) -> None:
    """Two streams fill a bucket of gradients, which RCCL sums in place on a third stream.

    Source: deepspeedai/DeepSpeed issue 8061.
    """
    bucket, reducing = p.alloc("device", 128, name="bucket"), p.stream("nonblocking")
    for half in (bucket[:64], bucket[64:]):
        p.kernel(filling := p.stream("nonblocking"), write=half)
        if waits_for == "both" or half.start:
            order_streams(p, "wait_event", filling, reducing)
    p.allreduce(bucket, bucket, stream=reducing)
