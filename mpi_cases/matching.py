"""How messages meet their receives: short messages, wildcards, and several with one tag."""

from coherence import Program, case
from mpi_cases._patterns import NONE_OR_STREAM, synchronize

LONG, SHORT = 1 << 17, 64  # MPI sends the one after a handshake, and the other at once
SIZES = [LONG, SHORT, LONG - 4, SHORT + 4]


@case(shape=["dense"], sync=NONE_OR_STREAM)
@case(shape=["vector"], sync=["stream"])
def kernel_then_short_message(p: Program, shape: str, sync: str) -> None:
    """A short message arrives in a buffer that a kernel fills, and must leave the rest as it is."""
    buf, stream = p.alloc("device", 4096), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.recv(buf.strided(256, 512) if shape == "vector" else buf, peer_size=1001)


@case(match=["tag", "any_source", "any_tag", "any"], memory=["device"])
@case(match=["tag"], memory=["pinned"])
def receives_match_in_order(p: Program, match: str, memory: str) -> None:
    """Each of several receives could take any message. A short one must not overtake a long one."""
    inbox = p.alloc(memory, len(SIZES) * LONG, name="inbox")
    any_source, any_tag = match in ("any_source", "any"), match in ("any_tag", "any")
    requests = [
        p.irecv(
            inbox[n * LONG :][:LONG],
            peer_size=size,
            tag=None if any_tag else 0,
            any_source=any_source,
            any_tag=any_tag,
        )
        for n, size in enumerate(SIZES)
    ]
    p.wait(*requests)
    p.kernel(p.stream("nonblocking"), read=inbox)


@case(memory=["device", "pinned"])
def sends_match_in_order(p: Program, memory: str) -> None:
    """Long and short sends with one tag are pending at once, and must arrive in their order."""
    outbox = p.alloc(memory, len(SIZES) * LONG, name="outbox")
    messages = [outbox[n * LONG :][:size] for n, size in enumerate(SIZES)]
    p.wait(*(p.isend(message, peer_size=LONG, tag=0) for message in messages))


@case(size=[SHORT, LONG])
def wildcard_then_kernel(p: Program, size: int) -> None:
    """A kernel reads what a receive from any rank, with any tag, has delivered."""
    buf = p.alloc("device", size)
    p.recv(buf, any_source=True, any_tag=True)
    p.kernel(p.stream("nonblocking"), read=buf)
