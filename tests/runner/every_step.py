"""Ordered programs that take each step through each kind of memory and stream, and odd sizes."""

from coherence import case
from coherence.program.handles import STREAMS
from coherence.program.memory import MEMORY

TRANSFERS = [
    "send",
    "recv",
    "isend",
    "irecv",
    "bcast",
    "sendrecv",
    "reduce",
    "allreduce",
    "alltoall",
]
WORK = ["memset", "copy_in", "copy_out", "fill", "copy_kernel", "read_kernel"]


def work(p, call, buf, stream):
    """One step on `buf`, and then a host access that conflicts with it."""
    other = p.alloc("device", buf.size)
    match call:
        case "memset":
            p.memset(buf, stream)
        case "copy_in":
            p.memcpy(buf, other, stream)
        case "copy_out":
            p.memcpy(other, buf, stream)
        case "fill":
            p.kernel(stream, write=buf)
        case "copy_kernel":
            p.kernel(stream, write=buf, read=other)
        case "read_kernel":
            p.kernel(stream, read=buf)
    return p.host_write if call in ("copy_out", "read_kernel") else p.host_read


@case(call=WORK, memory=MEMORY, stream=["nonblocking"], start=[0], size=[64])
@case(call=WORK, memory=["device"], stream=STREAMS, start=[0], size=[64])
@case(call=WORK[:3], memory=MEMORY, stream=[None], start=[0], size=[64])
@case(call=WORK, memory=["device", "pinned"], stream=["blocking"], start=[0, 3], size=[1, 7])
def gpu_step(p, call, memory, stream, start, size):
    buf = p.alloc(memory, start + size + start)[start : start + size]
    host_step = work(p, call, buf, stream and p.stream(stream))
    p.sync_device()
    host_step(buf)


@case(how=["sync", "poll"], what=["stream", "event", "other_stream"], stream=STREAMS)
def ordering_step(p, how, what, stream):
    buf, waited = p.alloc("pinned", 64), p.stream(stream)
    p.kernel(waited, write=buf)
    if what != "stream":
        waited = p.record(waited)
    if what == "other_stream":
        event, waited = waited, p.stream("nonblocking")
        p.wait_event(waited, event)
    getattr(p, how)(waited)
    p.host_read(buf)


@case(call=TRANSFERS, memory=MEMORY, size=[64])
@case(call=TRANSFERS[:6], memory=["device"], size=[1, 7])
def mpi_step(p, call, memory, size):
    buf = p.alloc(memory, size)
    p.kernel(p.stream("null"), write=buf)
    p.sync_device()
    both_ends = call in TRANSFERS[5:]
    if request := getattr(p, call)(buf, *[p.alloc(memory, size) for _ in range(both_ends)]):
        p.wait(request)


@case(call=["put", "get"], flush=["fence", "pscw"], side=["origin", "target"], memory=["device"])
@case(call=["put"], flush=["fence"], side=["target"], memory=MEMORY)
def epoch_step(p, call, flush, side, memory):
    buf = p.alloc(memory, 13)[3:10]
    p.kernel(p.stream("null"), write=buf)
    p.sync_device()
    p.wait(getattr(p, call)(buf, flush=flush, side=side))


@case(memory=MEMORY, stream=[None])
@case(memory=["pool"], stream=STREAMS)
def free_step(p, memory, stream):
    buf, queue = p.alloc(memory, 64), p.stream(stream or "null")
    p.kernel(queue, read=buf)
    p.sync(queue)
    p.free(buf, stream and queue)


@case(kind=["blocking", "nonblocking"])
def handle_step(p, kind):
    buf, old = p.alloc("pinned", 64), p.create_stream(kind)
    p.kernel(old, write=buf)
    event = p.record(old, event=p.create_event())
    p.destroy(old)
    p.wait_event(new := p.create_stream(kind), event)
    p.destroy(event)
    p.kernel(new, read=buf)


@case(stream=[None, "nonblocking"], strided=[False, True])
def staged_step(p, stream, strided):
    p.peer_access(False)
    own, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    sides = (each.strided(8, 16) if strided else each for each in (far, own))
    p.memcpy(*sides, stream and p.stream(stream))
    p.sync_device()
    p.host_read(far)
