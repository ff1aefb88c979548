"""RCCL and NCCL. Unlike MPI's, their calls run in a stream's order, and return at once."""

from coherence import Program, Span, Stream, case
from mpi_cases._patterns import PLAIN, hand_over, synchronize
from mpi_cases._transfers import RCCL, through


def _call(p: Program, call: str, send: Span, recv: Span, stream: Stream) -> None:
    RCCL[call].run(p, recv, send, stream)


@case.full_on_hip(call=["allreduce_in_place", "sendrecv"], shape=["ragged"])
@case.full_on_hip(call=list(RCCL), shape=["large"])
@case.full(call=list(RCCL), shape=["ragged", "ladder"])
def rccl_transfer(p: Program, call: str, shape: str) -> None:
    """Each byte must reach its own place, whichever protocol the size selects."""
    through(p, RCCL[call], shape, "device", p.stream("nonblocking"))


@case.full_on_hip(call=["allreduce", "sendrecv"], on=["same"])
@case.full(call=["allreduce", "sendrecv"], on=["other"])
def kernel_then_rccl(p: Program, call: str, on: str) -> None:
    """The call waits for the kernel before it in its own stream, and in no other."""
    send, recv, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=send)
    _call(p, call, send, recv, stream if on == "same" else p.stream("nonblocking"))


@case.full_on_hip(call=["allreduce", "sendrecv"], on=["same"], sync=["none"])
@case.full_on_hip(call=["allreduce"], on=["other"], sync=PLAIN)
def rccl_then_kernel(p: Program, call: str, on: str, sync: str) -> None:
    """The call returns before its result is there. Its own stream waits; another must be told."""
    send, recv, stream = p.alloc("device", 64), p.alloc("device", 64), p.stream("nonblocking")
    _call(p, call, send, recv, stream)
    synchronize(p, sync, stream)
    p.kernel(stream if on == "same" else p.stream("nonblocking"), read=recv)


@case.full_on_hip(waits_for=["one"])
@case.full(waits_for=["both"])
def bucket_of_two_streams(p: Program, waits_for: str) -> None:
    """Two streams fill a bucket of gradients, which a third sums in place.

    Source: deepspeedai/DeepSpeed issue 8061.
    """
    bucket, reducing = p.alloc("device", 128, name="bucket"), p.stream("nonblocking")
    for half in (bucket[:64], bucket[64:]):
        p.kernel(filling := p.stream("nonblocking"), write=half)
        if waits_for == "both" or half.start:
            hand_over(p, "wait_event", filling, reducing)
    p.allreduce(bucket, bucket, stream=reducing)
