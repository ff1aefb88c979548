"""MPI as applications call it: in place, non-blocking, persistent, strided, to both neighbours."""

from coherence import Program, Request, Span, case
from mpi_cases._patterns import NONE_OR_STREAM, observe, synchronize

EDGE = 1 << 17  # too large for MPI to copy at once
BLOCKING = ["reduce_in_place", "allreduce_in_place", "allgather", "alltoallv"]
MESSAGES = ["send_previous", "persistent_send", "persistent_recv", "vector_send"]
NONBLOCKING = ["ibcast", "ialltoall", "iallreduce"]


@case(call=[*BLOCKING, *MESSAGES], memory=["device"], sync=NONE_OR_STREAM)
@case(call=NONBLOCKING, memory=["pinned"], sync=NONE_OR_STREAM)
@case.full(
    call=[*BLOCKING, *MESSAGES, *NONBLOCKING], memory=["device", "pinned"], sync=NONE_OR_STREAM
)
def kernel_then_mpi(p: Program, call: str, memory: str, sync: str) -> None:
    """MPI uses a buffer that a kernel fills, and no kind of MPI call waits for the kernel."""
    buf, stream = p.alloc(memory, 1024), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    observe(p, call, buf)


@case(sync=NONE_OR_STREAM)
def barrier_as_synchronization(p: Program, sync: str) -> None:
    """The code relies on MPI_Barrier to wait for a kernel, but it waits only for the ranks."""
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.barrier()
    p.send(buf)


def _post(p: Program, call: str, buf: Span) -> Request:
    """A call that writes `buf`."""
    if call in ("irecv", "ibcast"):
        return p.irecv(buf) if call == "irecv" else p.ibcast(buf)
    if call == "iallreduce_in_place":
        return p.iallreduce(buf, buf)
    return p.ialltoall(p.alloc(buf.buffer.memory, buf.size), buf)


@case(call=["ibcast", "ialltoall", "iallreduce_in_place"], memory=["pinned"], done=["late", "wait"])
@case(call=["ibcast", "ialltoall"], memory=["device"], done=["wait", "test"])
@case(call=["irecv"], memory=["device"], done=["late", "test"])
def request_then_kernel(p: Program, call: str, memory: str, done: str) -> None:
    """A kernel reads a non-blocking MPI call's output, which needs MPI_Wait or MPI_Test first."""
    buf = p.alloc(memory, 4096)
    request = _post(p, call, buf)
    if done != "late":
        (p.wait if done == "wait" else p.poll)(request)
    p.kernel(p.stream("nonblocking"), read=buf)
    if done == "late":
        p.wait(request)


@case(done=["test", "persistent"])
def send_buffer_reused(p: Program, done: str) -> None:
    """A kernel reuses a send buffer after MPI_Test succeeds, or a persistent send completes."""
    buf = p.alloc("device", EDGE)
    if done == "test":
        p.poll(p.isend(buf))
    else:
        observe(p, "persistent_send", buf)
    p.kernel(p.stream("nonblocking"), write=buf)


@case(done=["wait", "test"])
def receive_restarted(p: Program, done: str) -> None:
    """A wait must complete every start of a persistent receive, not only the first."""
    halo = p.alloc("pinned", 64, name="halo")
    request = p.recv_init(halo)
    for _ in range(2):
        p.start(request)
        (p.wait if done == "wait" else p.poll)(request)
        p.host_read(halo)


@case(messages=[12], waits_for=["all"])
@case(messages=[2], waits_for=["all", "all_but_one"])
def waitall_then_kernel(p: Program, messages: int, waits_for: str) -> None:
    """MPI_Waitall must complete each of its requests, from both neighbours."""
    halo = p.alloc("device", 256 * messages, name="halo")
    requests = [
        p.irecv(halo[256 * n : 256 * (n + 1)], source=("previous", "next")[n % 2])
        for n in range(messages)
    ]
    forgotten = requests.pop() if waits_for == "all_but_one" else None
    p.wait(*requests)
    p.kernel(p.stream("nonblocking"), read=halo)
    if forgotten:
        p.wait(forgotten)


@case(messages=[26], memory=["device", "pinned"])
def many_sends_in_flight(p: Program, messages: int, memory: str) -> None:
    """Small sends to all neighbours are pending at once, and each must keep its own data."""
    edges = p.alloc(memory, 64 * messages, name="edges")
    p.wait(*(p.isend(edges[at : at + 64]) for at in range(0, edges.size, 64)))


@case(call=NONBLOCKING, count=[3])
def collectives_in_flight(p: Program, call: str, count: int) -> None:
    """Several non-blocking collectives are pending at once, and must not share their buffers."""
    sends, results = p.alloc("pinned", 256 * count), p.alloc("pinned", 256 * count)
    sides = [(sends[at : at + 256], results[at : at + 256]) for at in range(0, sends.size, 256)]
    p.wait(*(p.ibcast(b) if call == "ibcast" else getattr(p, call)(a, b) for a, b in sides))


@case(call=["send", "recv"])
def message_grows(p: Program, call: str) -> None:
    """Ever longer messages use one address, which is already in MPI's registration cache."""
    buf = p.alloc("device", 8 * EDGE)
    for size in (EDGE // 8, EDGE, 8 * EDGE):
        observe(p, call, buf[:size])


@case(neighbours=[1], mistake=["none"])
@case.full(neighbours=[2], mistake=["none", "no_sync", "early_update"])
def persistent_halo(p: Program, neighbours: int, mistake: str) -> None:
    """Persistent requests exchange the edges in each time step, with one MPI_Waitall."""
    edges = p.alloc("device", neighbours * EDGE, name="edges")
    halos, stream = p.alloc("device", edges.size, name="halos"), p.stream("nonblocking")
    requests = [p.recv_init(halos[:EDGE]), p.send_init(edges[:EDGE], to="previous")]
    if neighbours == 2:
        requests += p.recv_init(halos[EDGE:], source="next"), p.send_init(edges[EDGE:])
    for _ in range(3):
        if mistake != "no_sync":
            p.sync(stream)
        for request in requests:
            p.start(request)
        if mistake != "early_update":
            p.wait(*requests)
        p.kernel(stream, read=[halos], write=edges)
        if mistake == "early_update":
            p.wait(*requests)


@case(rows=[64], memory=["device", "pinned"], sync=["stream"])
@case(rows=[64], memory=["device"], sync=["none"])
@case.full(rows=[1100], memory=["device"], sync=["stream"])
def column_halo(p: Program, rows: int, memory: str, sync: str) -> None:
    """One column of doubles goes into a neighbour's halo column, as a vector datatype."""
    pitch = 10 * 8
    field, stream = p.alloc(memory, rows * pitch, name="field"), p.stream("nonblocking")
    p.kernel(stream, write=field)
    synchronize(p, sync, stream)
    p.sendrecv(field[pitch - 16 :].strided(8, pitch), field.strided(8, pitch))
