"""Graphs from stream capture. Each trial captures anew, so each has a first launch."""

from coherence import Program, case
from mpi_cases._patterns import NONE_OR_STREAM, order_streams, produce, synchronize, wait_and_read

NODES = ["memset", "zero", "memset_2d", "upload", "copy", "copy_2d"]


@case(size=[64], sync=["none", "stream", "event"])
@case(size=[1 << 20], sync=["stream"])
def graph_copies_to_host(p: Program, size: int, sync: str) -> None:
    """A graph ends in a copy to the host, which the CPU reads after the launch.

    Source: ROCm/rocm-systems pull request 8065.
    """
    buf, host, stream = p.alloc("device", size), p.alloc("pinned", size), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.kernel(stream, write=buf)
        p.memcpy(host, buf, stream)
    p.launch_graph(graph, stream)
    wait_and_read(p, sync, host, stream)


@case(first=NODES, second=["kernel"])
@case(first=["kernel"], second=["kernel", "memset", "upload", "copy"])
def graph_keeps_order(p: Program, first: str, second: str) -> None:
    """Two nodes of one graph branch write the same bytes, and the later write must remain."""
    buf, stream = p.alloc("device", 8192)[1027:5126], p.stream("nonblocking")
    with p.capture(stream) as graph:
        produce(p, first, buf, stream)
        produce(p, second, buf[2000:], stream)
    p.launch_graph(graph, stream)


@case(readers=[8], fork=["after_write"])
@case(readers=[1], fork=["before_write"])
def one_writer_many_readers(p: Program, readers: int, fork: str) -> None:
    """Several branches of a graph read what one node wrote.

    With eight readers, there are more branches than the runtime has hardware queues.
    Source: ROCm/rocm-systems issue 11499.
    """
    buf, origin = p.alloc("device", 64), p.stream("nonblocking")
    branches = [p.stream("nonblocking") for _ in range(readers)]
    with p.capture(origin) as graph:
        event = p.record(origin) if fork == "before_write" else None
        p.kernel(origin, write=buf)
        event = event or p.record(origin)
        for branch in branches:
            p.wait_event(branch, event)
            p.kernel(branch, read=buf)
        for branch in branches:
            order_streams(p, "wait_event", branch, origin)
    p.launch_graph(graph, origin)


@case(writers=[5], launches=[2])
@case.full(writers=[5], launches=[1])
def many_writers_one_reader(p: Program, writers: int, launches: int) -> None:
    """A graph node that joins several branches must wait for each of them."""
    buf, origin = p.alloc("device", 64 * writers), p.stream("nonblocking")
    with p.capture(origin) as graph:
        fork, branches = p.record(origin), [p.stream("nonblocking") for _ in range(writers)]
        for n, branch in enumerate(branches):
            p.wait_event(branch, fork)
            p.kernel(branch, write=buf[64 * n : 64 * (n + 1)])
        for branch in branches:
            order_streams(p, "wait_event", branch, origin)
        p.kernel(origin, read=buf)
    for launch in range(launches):
        if launch:
            p.memset(buf, origin)
        p.launch_graph(graph, origin)


@case(size=[65536])
def first_launch_of_a_graph(p: Program, size: int) -> None:
    """A graph's first launch must keep the order of a kernel, a copy and another kernel.

    A side branch copies to the host.
    Source: ROCm/hip issue 3882, where an edge was missing in the first launch alone.
    """
    a, b, host = p.alloc("device", size), p.alloc("device", size), p.alloc("pinned", size)
    origin, side = p.stream("nonblocking"), p.stream("nonblocking")
    with p.capture(origin) as graph:
        p.kernel(origin, write=a)
        order_streams(p, "wait_event", origin, side)
        p.memcpy(host, a, side)
        p.memcpy(b, a, origin)
        p.kernel(origin, write=b[: size // 2])
        order_streams(p, "wait_event", side, origin)
    p.launch_graph(graph, origin)


@case(then=["none", "stream", "device", "event", "poll_stream", "wait_event", "same_stream"])
def side_branch_ends_last(p: Program, then: str) -> None:
    """A graph launch must not complete until its side branch has finished too."""
    buf, origin, side = p.alloc("pinned", 128), p.stream("nonblocking"), p.stream("nonblocking")
    with p.capture(origin) as graph:
        order_streams(p, "wait_event", origin, side)
        p.kernel(origin, write=buf[:64])
        p.kernel(side, write=buf[64:])
        order_streams(p, "wait_event", side, origin)
    p.launch_graph(graph, origin)
    if then == "same_stream":
        p.kernel(origin, read=buf)
    else:
        wait_and_read(p, then, buf, origin)


@case(first=["same"], launch=["nonblocking", "null"], sync=["none"])
@case(first=["nonblocking"], launch=["nonblocking"], sync=["none", "wait_event"])
@case(first=["null"], launch=["blocking"], sync=["none"])
def kernel_then_graph(p: Program, first: str, launch: str, sync: str) -> None:
    """Every branch of a graph must wait for the work that was queued before its launch."""
    buf, origin, side = p.alloc("device", 128), p.stream("nonblocking"), p.stream("nonblocking")
    with p.capture(origin) as graph:
        order_streams(p, "wait_event", origin, side)
        p.kernel(origin, read=buf[:64])
        p.kernel(side, read=buf[64:])
        order_streams(p, "wait_event", side, origin)
    stream = p.stream(launch)
    producer = stream if first == "same" else p.stream(first)
    p.kernel(producer, write=buf)
    order_streams(p, sync, producer, stream)
    p.launch_graph(graph, stream)


@case(launches=[6], sync=NONE_OR_STREAM)
@case.full(launches=[40], sync=["stream"])
def graph_replayed(p: Program, launches: int, sync: str) -> None:
    """A graph is launched in each time step with new input, and every node must run each time."""
    host, buf, stream = p.alloc("pinned", 256), p.alloc("device", 64), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.memcpy(buf, host[:64], stream)
        p.kernel(stream, read=buf, write=host[64:128])
        p.memset(host[128:192], stream)
        p.kernel(stream, write=host[192:])
    for _ in range(launches):
        p.host_write(host[:64])
        p.host_write(host[64:])
        p.launch_graph(graph, stream)
        synchronize(p, sync, stream)
        p.host_read(host)


@case(launches=[4])
def launches_back_to_back(p: Program, launches: int) -> None:
    """Each launch of a graph must wait for the previous launch, whose output it reads."""
    ring, spare, stream = p.alloc("device", 320), p.alloc("device", 320), p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.memcpy(spare, ring, stream)
        p.kernel(stream, read=spare[:256], write=ring[64:])
    for _ in range(launches):
        p.launch_graph(graph, stream)


@case(turns=[2])
def two_graphs_by_turns(p: Program, turns: int) -> None:
    """Even and odd time steps launch two graphs that differ only in their kernels' arguments."""
    fields, stream = [p.alloc("device", 128) for _ in range(2)], p.stream("nonblocking")
    graphs = []
    for old, new in (fields, fields[::-1]):
        with p.capture(stream) as graph:
            p.kernel(stream, read=old[:96], write=new[32:])
        graphs.append(graph)
    for graph in graphs * turns:
        p.launch_graph(graph, stream)
