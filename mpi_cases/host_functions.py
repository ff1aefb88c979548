"""Host functions: the CPU runs them, in a stream's order."""

from coherence import Program, case
from mpi_cases._patterns import PLAIN, hand_over, observe, produce, synchronize


@case(producer=["kernel", "memset", "copy"], on=["same"], sync=["none"])
@case(producer=["kernel"], on=["other"], sync=["none", "wait_event"])
def work_then_host_function(p: Program, producer: str, on: str, sync: str) -> None:
    """A host function reads what earlier work wrote."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    consumer = stream if on == "same" else p.stream("nonblocking")
    produce(p, producer, buf, stream)
    hand_over(p, sync, stream, consumer)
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


@case.full_on_hip(sync=PLAIN)
def host_function_fills_pageable(p: Program, sync: str) -> None:
    """A copy may stage a pageable source at once, before its stream's host function has run."""
    buf, stream = p.alloc("pageable", 64), p.stream("nonblocking")
    p.host_function(stream, write=buf)
    synchronize(p, sync, stream)
    p.memcpy(p.alloc("device", 64), buf, stream)


@case(sync=PLAIN)
def host_function_then_send(p: Program, sync: str) -> None:
    """A host function packs a message, and MPI knows no more of it than of a kernel."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.host_function(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, "send", buf)


@case()
def host_function_in_a_graph(p: Program) -> None:
    """A host node passes a kernel's output on to a copy. Source: ROCm/ROCm issue 6343."""
    a, b, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.kernel(stream, write=a)
        p.host_function(stream, read=a, write=b)
        p.memcpy(p.alloc("device", 64), b, stream)
    p.launch_graph(graph, stream)
