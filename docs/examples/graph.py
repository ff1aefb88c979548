from coherence import Program, case


@case(wait=["none", "stream"])
def replayed_unpack(p: Program, wait: str) -> None:
    """Each time step receives a halo, and launches the graph that unpacks it."""
    arrived, field = p.alloc("device", 256), p.alloc("device", 4096)
    stream = p.stream("nonblocking")
    with p.capture(stream) as graph:
        p.memcpy(field[:256], arrived, stream)
        p.kernel(stream, read=field[:256], write=field[256:512])
    for _ in range(3):
        p.recv(arrived)
        p.launch_graph(graph, stream)
        if wait == "stream":
            p.sync(stream)
