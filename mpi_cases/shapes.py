"""Each call that moves data must move the right bytes, at many sizes and offsets.

These tests have no race. Each range lies in a larger buffer, whose other bytes must not change.
"""

from coherence import Program, case
from mpi_cases._transfers import MPI, RUNTIME, SIZES, run_transfer

CALLS = [*RUNTIME, *(f"{name}_async" for name in RUNTIME)]
MEMSETS = [name for name in CALLS if name.startswith("memset")]


@case(call=CALLS, memory=["device"], shape=list(SIZES))
@case(call=MEMSETS, memory=["pinned"], shape=["ragged"])
@case.full(call=MEMSETS, memory=["pinned"], shape=["ladder"])
@case.full(
    call=["memset", "memset_0_async", "copy", "upload_async", "download"],
    memory=["fine", "uncached", "pool", "managed"],
    shape=["ragged", "ladder"],
)
def gpu_transfer(p: Program, call: str, memory: str, shape: str) -> None:
    """A memset or a copy must change the bytes that it is given, all of them, and no others."""
    stream = p.stream("nonblocking") if call.endswith("_async") else None
    run_transfer(p, RUNTIME[call.removesuffix("_async")], shape, memory, stream)


@case(call=["memset", "copy", "download", "sendrecv"], rows=[300])
def many_short_rows(p: Program, call: str, rows: int) -> None:
    """A 2D memset, a 2D copy or an MPI vector must move more rows than a block has threads."""
    field, stream = p.alloc("device", 40 * rows).strided(28, 40), p.stream("nonblocking")
    if call == "memset":
        p.memset(field, stream)
    elif call == "sendrecv":
        p.sendrecv(field, p.alloc("device", field.size))
    else:
        p.memcpy(p.alloc("device" if call == "copy" else "pinned", field.size), field, stream)


@case(call=list(MPI), memory=["device"], shape=list(SIZES))
@case(call=list(MPI), memory=["pinned"], shape=["ragged"])
@case.full(call=list(MPI), memory=["pinned"], shape=["ladder", "large"])
def mpi_transfer(p: Program, call: str, memory: str, shape: str) -> None:
    """MPI must deliver each byte to the right place, whichever algorithm the size selects.

    Source: pmodels/mpich pull request 7182, where the pieces of a long message changed places; and
    pmodels/yaksa pull request 201, where bytes past 16 MiB never arrived.
    """
    run_transfer(p, MPI[call], shape, memory, None)
