"""The table of calls that move data, and the shapes of range that each is taken through."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from coherence import Program, Request, Span, Stream

KIB, MIB = 1 << 10, 1 << 20
SIZES = {
    # Odd lengths, and round ones; `_ranges` gives them starts of every alignment.
    "ragged": [67, 1, 2, 3, 5, 64, 254, 1021, 4096, 4099, 65539],
    # At and past each size where a known runtime or MPI changes its algorithm.
    "ladder": [
        *(n * KIB for n in (1, 4, 64, 256)),
        *(int(n * KIB) + 4 for n in (1 / 8, 1 / 4, 1, 2, 4, 8, 12, 16, 32, 64, 128, 512, 1024)),
    ],
    # Past the last of them: staging buffers of 4 and of 16 MiB.
    "large": [16 * MIB + 64 * KIB + 4],
}
GUARD = 512  # bytes between two ranges, at least


class Transfer(NamedTuple):
    run: Callable[[Program, Span, Span, Any], object]  # to, of, and a stream for those that ask
    to: str = ""  # a kind of memory, if not the variant's
    of: str | None = ""  # None: the call has one buffer
    least: int = 1  # bytes
    words: bool = False  # it takes whole words alone
    source_gpu: int = 0


def _rows(span: Span, gap: int) -> Span:
    block = (span.size - 48) // 3
    return span[: 3 * block + 2 * gap].strided(block, block + gap)


def _started(p: Program, request: Request) -> Request:
    p.start(request)
    return request


def _memset(value: int | None) -> Transfer:
    return Transfer(lambda p, to, _, stream: p.memset(to, stream, value), of=None)


def _copy(to: str = "", of: str = "") -> Transfer:
    return Transfer(Program.memcpy, to, of)


def _copy_2d(to: str = "", of: str = "") -> Transfer:
    return Transfer(lambda p, a, b, s: p.memcpy(_rows(a, 24), _rows(b, 7), s), to, of, least=64)


def _one(run: Callable[[Program, Span], object], least: int = 1) -> Transfer:
    return Transfer(lambda p, buf, *_: run(p, buf), of=None, least=least)


def _two(run: Callable[[Program, Span, Span], object], least: int = 1) -> Transfer:
    return Transfer(lambda p, recv, send, _: run(p, send, recv), least=least)


def _sum(run: Callable[[Program, Span, Span], object], in_place: bool = False) -> Transfer:
    transfer = _one(lambda p, buf: run(p, buf, buf)) if in_place else _two(run)
    return transfer._replace(words=True)


# Each has a blocking form, and with "_async" one on a stream.
RUNTIME = {
    "memset": _memset(None),
    "memset_0": _memset(0),
    "memset_ff": _memset(0xFF),
    "memset_2d": Transfer(lambda p, to, _, s: p.memset(_rows(to, 21), s), of=None, least=64),
    "copy": _copy(),
    "upload": _copy(of="pinned"),
    "download": _copy(to="pinned"),
    "upload_pageable": _copy(of="pageable"),
    "download_pageable": _copy(to="pageable"),
    "copy_2d": _copy_2d(),
    "upload_2d": _copy_2d(of="pinned"),
    "download_2d": _copy_2d(to="pinned"),
    "peer": Transfer(Program.memcpy_peer, source_gpu=1),
}
MPI = {
    "send": _one(Program.send),
    "recv": _one(Program.recv),
    "isend": _one(lambda p, buf: p.isend(buf, to="previous")),
    "irecv": _one(lambda p, buf: p.irecv(buf, source="next")),
    "persistent_send": _one(lambda p, buf: _started(p, p.send_init(buf))),
    "persistent_recv": _one(lambda p, buf: _started(p, p.recv_init(buf))),
    "vector_send": _one(lambda p, buf: p.send(_rows(buf, 21)), least=64),
    "vector_recv": _one(lambda p, buf: p.recv(_rows(buf, 21)), least=64),
    "vector_sendrecv": _two(lambda p, a, b: p.sendrecv(_rows(a, 24), _rows(b, 7)), least=64),
    "vector_bcast": _one(lambda p, buf: p.bcast(_rows(buf, 21)), least=64),
    "sendrecv": _two(Program.sendrecv),
    "put": _one(Program.put),
    "get": _one(Program.get),
    "bcast": _one(Program.bcast),
    "ibcast": _one(Program.ibcast),
    "reduce": _sum(Program.reduce),
    "allreduce": _sum(Program.allreduce),
    "iallreduce": _sum(Program.iallreduce),
    "reduce_in_place": _sum(Program.reduce, in_place=True),
    "allreduce_in_place": _sum(Program.allreduce, in_place=True),
    "iallreduce_in_place": _sum(Program.iallreduce, in_place=True),
    "alltoall": _two(Program.alltoall, least=64),
    "ialltoall": _two(Program.ialltoall, least=64),
    "alltoallv": _two(Program.alltoallv, least=64),
    "allgather": _two(Program.allgather, least=64),
}
RCCL = {
    "allreduce": Transfer(lambda p, to, of, s: p.allreduce(of, to, s), words=True),
    "allreduce_in_place": Transfer(lambda p, to, _, s: p.allreduce(to, to, s), of=None, words=True),
    "sendrecv": Transfer(lambda p, to, of, s: p.sendrecv(of, to, s)),
}


def _ranges(shape: str, transfer: Transfer) -> Iterator[tuple[int, int, int]]:
    """The start in each buffer, and the size. The first ragged one is at both buffers' bases."""
    unit = 4 if transfer.words or shape != "ragged" else 1
    at = 0 if shape == "ragged" else GUARD
    for n, size in enumerate(size for size in SIZES[shape] if size >= transfer.least):
        yield at + n % 4 * unit, at + n * n % 7 * unit, -(-size // unit) * unit
        at += (size // GUARD + 2) * GUARD


def through(p: Program, transfer: Transfer, shape: str, memory: str, stream: Stream | None) -> None:
    ranges = list(_ranges(shape, transfer))
    total = (ranges[-1][0] + ranges[-1][2]) // 8192 * 8192 + 16384  # alike, so variants share them
    to = of = p.alloc(transfer.to or memory, total, name="to" if transfer.of is not None else None)
    if transfer.of is not None:
        of = p.alloc(transfer.of or memory, total, transfer.source_gpu, name="from")
    for a, b, size in ranges:
        request = transfer.run(p, to[a : a + size], of[b : b + size], stream)
        if isinstance(request, Request):
            p.wait(request)
