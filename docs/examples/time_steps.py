from coherence import Program, case


@case(wait=["none", "stream"])
def receive_and_unpack(p: Program, wait: str) -> None:
    """Each time step receives into the buffer that the last step's kernel reads."""
    arrived, halo = p.alloc("device", 256, name="arrived"), p.alloc("device", 256, name="halo")
    stream = p.stream("nonblocking")
    for _ in range(20):
        p.recv(arrived)
        p.kernel(stream, read=arrived, write=halo)
        if wait == "stream":
            p.sync(stream)
