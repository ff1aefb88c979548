"""The calls that move data: what each takes, and how a program makes it."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from coherence import Program, Request


class Call(NamedTuple):
    """`make` takes the program, the target, the source, a stream, and keywords for MPI."""

    make: Callable[..., Request | None]
    # How it completes: as a call of the runtime without or with a stream, or as one of MPI's.
    kind: Literal["blocking", "queued", "mpi", "request", "window"]
    source: Literal["needed", "optional", "none"] = "needed"  # a sum without one is in place
    on_peer: Literal["source", "target", ""] = ""  # the side that another rank holds
    rows: bool = False  # it has a 2D form, or takes a vector datatype
    min_bytes: int = 1
    unit: int = 1  # sizes and offsets are multiples of this

    @property
    def is_mpi(self) -> bool:
        return self.kind not in ("blocking", "queued")


def _runtime(name: str, make: Callable[..., None], **facts: Any) -> dict[str, Call]:
    return {name: Call(make, "blocking", **facts), f"{name}_async": Call(make, "queued", **facts)}


def _in_stream(step: Callable[..., None]) -> Call:
    return Call(
        lambda p, dst, src, stream: step(p, stream, read=src, write=dst), "queued", "optional"
    )


def _outgoing(step: Callable[..., Any], kind: Any, rows: bool = True, **fixed: str) -> Call:
    return Call(
        lambda p, _, src, __, **more: step(p, src, **fixed, **more), kind, "needed", "target", rows
    )


def _incoming(step: Callable[..., Any], kind: Any, rows: bool = True, **fixed: str) -> Call:
    return Call(
        lambda p, dst, _, __, **more: step(p, dst, **fixed, **more), kind, "needed", "source", rows
    )


def _collective(step: Callable[..., Any], kind: Any, **facts: Any) -> Call:
    return Call(lambda p, dst, src, _: step(p, src or dst, dst), kind, **facts)


def _broadcast(step: Callable[..., Any], kind: Any) -> Call:
    return Call(lambda p, dst, *_: step(p, dst), kind, "none", rows=True)


SUM: dict[str, Any] = {"source": "optional", "unit": 4}
CALLS = {
    **_runtime(
        "memset",
        lambda p, dst, _, stream, value=None: p.memset(dst, stream, value),
        source="none",
        rows=True,
    ),
    **_runtime("memcpy", Program.memcpy, rows=True),
    **_runtime("memcpy_peer", Program.memcpy_peer),
    "kernel": _in_stream(Program.kernel),
    "host_function": _in_stream(Program.host_function),
    "send": _outgoing(Program.send, "mpi"),
    "recv": _incoming(Program.recv, "mpi"),
    "isend": _outgoing(Program.isend, "request", to="previous"),
    "irecv": _incoming(Program.irecv, "request", source="next"),
    "send_init": _outgoing(Program.send_init, "request"),
    "recv_init": _incoming(Program.recv_init, "request"),
    "sendrecv": _collective(Program.sendrecv, "mpi", rows=True),
    "put": _outgoing(Program.put, "window", rows=False),
    "get": _incoming(Program.get, "window", rows=False),
    "put_at_target": _incoming(Program.put, "window", rows=False, side="target"),
    "get_at_target": _outgoing(Program.get, "window", rows=False, side="target"),
    "bcast": _broadcast(Program.bcast, "mpi"),
    "ibcast": _broadcast(Program.ibcast, "request"),
    "reduce": _collective(Program.reduce, "mpi", **SUM),
    "allreduce": _collective(Program.allreduce, "mpi", **SUM),
    "iallreduce": _collective(Program.iallreduce, "request", **SUM),
    "alltoall": _collective(Program.alltoall, "mpi", min_bytes=64),
    "ialltoall": _collective(Program.ialltoall, "request", min_bytes=64),
    "alltoallv": _collective(Program.alltoallv, "mpi", min_bytes=64),
    "allgather": _collective(Program.allgather, "mpi", min_bytes=64),
}
