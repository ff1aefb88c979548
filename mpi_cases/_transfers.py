"""The calls that move data, and the sizes and offsets with which each is tested."""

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
    run: Callable[[Program, Span, Span, Any], object]  # takes dst, src, and a stream or None
    dst: str = ""  # a kind of memory, or "" for the test's own
    src: str | None = ""  # None if the call has only one buffer
    min_bytes: int = 1
    whole_words: bool = False
    source_gpu: int = 0


def _rows(span: Span, gap: int) -> Span:
    block = (span.size - 48) // 3
    return span[: 3 * block + 2 * gap].strided(block, block + gap)


def _started(p: Program, request: Request) -> Request:
    p.start(request)
    return request


def _memset(value: int | None) -> Transfer:
    return Transfer(lambda p, dst, _, stream: p.memset(dst, stream, value), src=None)


def _copy(dst: str = "", src: str = "") -> Transfer:
    return Transfer(Program.memcpy, dst, src)


def _copy_2d(dst: str = "", src: str = "") -> Transfer:
    return Transfer(
        lambda p, a, b, s: p.memcpy(_rows(a, 24), _rows(b, 7), s), dst, src, min_bytes=64
    )


def _one_buffer(run: Callable[[Program, Span], object], min_bytes: int = 1) -> Transfer:
    return Transfer(lambda p, buf, *_: run(p, buf), src=None, min_bytes=min_bytes)


def _two_buffers(run: Callable[[Program, Span, Span], object], min_bytes: int = 1) -> Transfer:
    return Transfer(lambda p, recv, send, _: run(p, send, recv), min_bytes=min_bytes)


def _sum(run: Callable[[Program, Span, Span], object], in_place: bool = False) -> Transfer:
    transfer = _one_buffer(lambda p, buf: run(p, buf, buf)) if in_place else _two_buffers(run)
    return transfer._replace(whole_words=True)


# Each has a blocking form, and with "_async" one on a stream.
RUNTIME = {
    "memset": _memset(None),
    "memset_0": _memset(0),
    "memset_ff": _memset(0xFF),
    "memset_2d": Transfer(lambda p, dst, _, s: p.memset(_rows(dst, 21), s), src=None, min_bytes=64),
    "copy": _copy(),
    "upload": _copy(src="pinned"),
    "download": _copy(dst="pinned"),
    "upload_pageable": _copy(src="pageable"),
    "download_pageable": _copy(dst="pageable"),
    "copy_2d": _copy_2d(),
    "upload_2d": _copy_2d(src="pinned"),
    "download_2d": _copy_2d(dst="pinned"),
    "peer": Transfer(Program.memcpy_peer, source_gpu=1),
}
MPI = {
    "send": _one_buffer(Program.send),
    "recv": _one_buffer(Program.recv),
    "isend": _one_buffer(lambda p, buf: p.isend(buf, to="previous")),
    "irecv": _one_buffer(lambda p, buf: p.irecv(buf, source="next")),
    "persistent_send": _one_buffer(lambda p, buf: _started(p, p.send_init(buf))),
    "persistent_recv": _one_buffer(lambda p, buf: _started(p, p.recv_init(buf))),
    "vector_send": _one_buffer(lambda p, buf: p.send(_rows(buf, 21)), min_bytes=64),
    "vector_recv": _one_buffer(lambda p, buf: p.recv(_rows(buf, 21)), min_bytes=64),
    "vector_sendrecv": _two_buffers(
        lambda p, a, b: p.sendrecv(_rows(a, 24), _rows(b, 7)), min_bytes=64
    ),
    "vector_bcast": _one_buffer(lambda p, buf: p.bcast(_rows(buf, 21)), min_bytes=64),
    "sendrecv": _two_buffers(Program.sendrecv),
    "put": _one_buffer(Program.put),
    "get": _one_buffer(Program.get),
    "bcast": _one_buffer(Program.bcast),
    "ibcast": _one_buffer(Program.ibcast),
    "reduce": _sum(Program.reduce),
    "allreduce": _sum(Program.allreduce),
    "iallreduce": _sum(Program.iallreduce),
    "reduce_in_place": _sum(Program.reduce, in_place=True),
    "allreduce_in_place": _sum(Program.allreduce, in_place=True),
    "iallreduce_in_place": _sum(Program.iallreduce, in_place=True),
    "alltoall": _two_buffers(Program.alltoall, min_bytes=64),
    "ialltoall": _two_buffers(Program.ialltoall, min_bytes=64),
    "alltoallv": _two_buffers(Program.alltoallv, min_bytes=64),
    "allgather": _two_buffers(Program.allgather, min_bytes=64),
}
RCCL = {
    "allreduce": Transfer(lambda p, dst, src, s: p.allreduce(src, dst, s), whole_words=True),
    "allreduce_in_place": Transfer(
        lambda p, dst, _, s: p.allreduce(dst, dst, s), src=None, whole_words=True
    ),
    "sendrecv": Transfer(lambda p, dst, src, s: p.sendrecv(src, dst, s)),
}


def _ranges(shape: str, transfer: Transfer) -> Iterator[tuple[int, int, int]]:
    """Yields the offset in each buffer, and the size. The first ragged range is at offset 0."""
    unit = 4 if transfer.whole_words or shape != "ragged" else 1
    at = 0 if shape == "ragged" else GUARD
    for n, size in enumerate(size for size in SIZES[shape] if size >= transfer.min_bytes):
        yield at + n % 4 * unit, at + n * n % 7 * unit, -(-size // unit) * unit
        at += (size // GUARD + 2) * GUARD


def run_transfer(
    p: Program, transfer: Transfer, shape: str, memory: str, stream: Stream | None
) -> None:
    ranges = list(_ranges(shape, transfer))
    # Rounded up, so that tests can share their buffers.
    total = (ranges[-1][0] + ranges[-1][2]) // 8192 * 8192 + 16384
    name = None if transfer.src is None else "to"
    dst = src = p.alloc(transfer.dst or memory, total, name=name)
    if transfer.src is not None:
        src = p.alloc(transfer.src or memory, total, transfer.source_gpu, name="from")
    for a, b, size in ranges:
        request = transfer.run(p, dst[a : a + size], src[b : b + size], stream)
        if isinstance(request, Request):
            p.wait(request)
