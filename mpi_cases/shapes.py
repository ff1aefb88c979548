"""Transfers whose shape is unusual. They have no race, and the bytes beside them must not change.

The generated tests make each call at many more sizes and offsets.
"""

from coherence import Program, case
from mpi_cases._ranges import allocate, ranges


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


@case(call=["send", "recv"], memory=["device"], shape=["large"])
def mpi_transfer(p: Program, call: str, memory: str, shape: str) -> None:
    """MPI must deliver each byte of a long message to the right place.

    Source: pmodels/mpich pull request 7182, where the pieces of a long message changed places; and
    pmodels/yaksa pull request 201, where bytes past 16 MiB never arrived.
    """
    for message in allocate(p, ranges(shape), (memory, 0), None).targets:
        getattr(p, call)(message)
