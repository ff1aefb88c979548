"""Host functions: the CPU runs them, in a stream's order."""

from coherence import Program, case
from mpi_cases._patterns import NONE_OR_STREAM, observe, order_streams, produce, synchronize


@case(producer=["kernel", "memset", "copy"], on=["same"], sync=["none"])
@case(producer=["kernel"], on=["other"], sync=["none", "wait_event"])
def work_then_host_function(p: Program, producer: str, on: str, sync: str) -> None:
    """A host function reads what earlier GPU work wrote."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    consumer = stream if on == "same" else p.stream("nonblocking")
    produce(p, producer, buf, stream)
    order_streams(p, sync, stream, consumer)
    p.host_function(consumer, read=buf)


@case(consumer=["kernel", "copy", "host_function"], kind=["nonblocking"])
@case(consumer=["kernel"], kind=["null"])
def host_function_holds_stream(p: Program, consumer: str, kind: str) -> None:
    """Later work of the stream must wait until a host function has returned.

    Source: ROCm/hip issue 1205.
    """
    buf, stream = p.alloc("pinned", 64), p.stream(kind)
    p.host_function(stream, write=buf)
    if consumer == "copy":
        p.memcpy(p.alloc("device", 64), buf, stream)
    else:
        getattr(p, consumer)(stream, read=buf)


@case.full_on_hip(sync=NONE_OR_STREAM)
def host_function_fills_pageable(p: Program, sync: str) -> None:
    """A host function fills a pageable buffer, which an asynchronous copy then reads.

    The copy may stage its source at once, before the host function has run.
    """
    buf, stream = p.alloc("pageable", 64), p.stream("nonblocking")
    p.host_function(stream, write=buf)
    synchronize(p, sync, stream)
    p.memcpy(p.alloc("device", 64), buf, stream)


@case(sync=NONE_OR_STREAM)
def host_function_then_send(p: Program, sync: str) -> None:
    """A host function packs a message, and MPI_Send does not wait for it."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.host_function(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, "send", buf)


@case()
def host_function_in_a_graph(p: Program) -> None:
    """A graph's host node reads a kernel's output, and writes the source of a copy.

    Source: ROCm/ROCm issue 6343.
    """
    a, b, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.kernel(stream, write=a)
        p.host_function(stream, read=a, write=b)
        p.memcpy(p.alloc("device", 64), b, stream)
    p.launch_graph(graph, stream)
