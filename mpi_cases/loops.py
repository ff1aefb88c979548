"""Time-step loops, where a race can be between two iterations as well as within one."""

from coherence import Program, Request, case

TIME_STEPS = 40
EDGE = 65536  # too large for MPI to copy at once


@case(mistake=["none", "no_sync", "early_unpack", "late_send_wait"])
@case.full(mistake=["one_receive_buffer"])
def double_buffered_halo(p: Program, mistake: str) -> None:
    """Each time step packs an edge and sends it, and unpacks the neighbour's into the halo.

    With two buffers each way, one stream synchronization in a time step is enough.
    """
    halo, stream = p.alloc("device", EDGE, name="halo"), p.stream("nonblocking")
    packed = [p.alloc("device", EDGE, name=f"packed{n}") for n in range(2)]
    arrived = [p.alloc("device", EDGE, name=f"arrived{n}") for n in range(2)]
    sends: list[Request] = []
    for time_step in range(TIME_STEPS):
        out = packed[time_step % 2]
        into = arrived[0 if mistake == "one_receive_buffer" else time_step % 2]
        receive = p.irecv(into)
        if time_step >= 2 and mistake != "late_send_wait":
            p.wait(sends.pop(0))
        p.kernel(stream, write=out)
        if time_step >= 2 and mistake == "late_send_wait":
            p.wait(sends.pop(0))
        if mistake != "no_sync":
            p.sync(stream)
        sends.append(p.isend(out))
        if mistake != "early_unpack":
            p.wait(receive)
        p.kernel(stream, read=into, write=halo)
        if mistake == "early_unpack":
            p.wait(receive)
    for send in sends:
        p.wait(send)


@case()
def receive_overtakes_unpack(p: Program) -> None:
    """Messages arrive in two buffers in turn, and a kernel unpacks each into the same halo.

    Two buffers are not enough by themselves: the CPU can run two time steps ahead of the GPU.
    """
    halo, stream = p.alloc("device", 4096, name="halo"), p.stream("nonblocking")
    arrived = [p.alloc("device", 4096, name=f"arrived{n}") for n in range(2)]
    for time_step in range(6):
        p.recv(arrived[time_step % 2])
        p.kernel(stream, read=arrived[time_step % 2], write=halo)
