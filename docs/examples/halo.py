from coherence import Program, case


@case(wait=["none", "stream"])
def halo_exchange(p: Program, wait: str) -> None:
    """A kernel packs the edge of a field, and MPI sends it."""
    field, halo = p.alloc("device", 4096), p.alloc("device", 256)
    stream = p.stream("nonblocking")
    p.kernel(stream, read=field[-256:], write=halo)
    if wait == "stream":
        p.sync(stream)
    p.send(halo)
