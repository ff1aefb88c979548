from coherence import Program, case


@case(wait=["none", "stream"])
def two_neighbours(p: Program, wait: str) -> None:
    """Persistent requests swap the edges with both neighbours, and a kernel makes the next ones."""
    edges, halos = p.alloc("device", 512), p.alloc("device", 512)
    stream = p.stream("nonblocking")
    requests = [
        p.recv_init(halos[:256], source="previous"),
        p.recv_init(halos[256:], source="next"),
        p.send_init(edges[:256], to="previous"),
        p.send_init(edges[256:], to="next"),
    ]
    for _ in range(3):
        for request in requests:
            p.start(request)
        p.wait(*requests)
        p.kernel(stream, read=[halos], write=edges)
        if wait == "stream":
            p.sync(stream)
