"""A step's data flow: what it leaves in memory. Expected values and tags follow from it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from coherence.program.handles import WORD, Descriptor, Span

ADDERS = 4  # blocks of a kernel that add to each word at the same time
SPARSE = 32  # bytes for each rank, up to which some counts of an MPI_Alltoallv are 0


class End(NamedTuple):
    """A buffer of the kit's that serves one step: the peer's buffer, or a copy of what was read."""

    memory: str
    size: int
    device: int = 0
    part: tuple[int, int] | None = None  # the byte range that is meant, if not all


class Fill(NamedTuple):
    dst: Span | End
    # A memset stores one byte. A module's kernel stores a word that tells which module it was.
    pattern: Literal["word", "byte", "module"] = "word"
    value: int | None = None  # the byte, if the case chose it


class Copy(NamedTuple):
    """A message may be shorter than `dst`, whose other bytes then stay as they are."""

    dst: Span | End
    src: Span | End
    hop: int = 0  # 1: to the next rank of the ring; -1: to the previous one


class Sum(NamedTuple):
    """Stores the sum of all ranks' words."""

    dst: Span
    src: Span
    root_only: bool = False


class Add(NamedTuple):
    """Adds a small number to each word."""

    dst: Span
    as_float: bool
    unsafe: bool = False  # with the hardware's float atomics


class Broadcast(NamedTuple):
    dst: Span


class Move(NamedTuple):
    """What one rank gives another. Offsets count from the start of each range."""

    source: int
    target: int
    size: int


class Transpose(NamedTuple):
    """Each rank gives each rank a block."""

    dst: Span
    src: Span
    layout: Literal["alltoall", "alltoallv", "allgather"] = "alltoall"

    def move(self, giver: int, taker: int, ranks: int) -> Move:
        # Ranges of whole words give blocks of whole words, which a later step can sum.
        ends = self.src.start | self.src.stop | self.dst.start | self.dst.stop
        unit = 1 if ends % WORD else WORD
        if self.layout == "allgather":
            size = min(self.src.size, self.dst.size // ranks) // unit * unit
            return Move(0, giver * size, size)
        slot = self.src.size // WORD // ranks * WORD
        if self.layout == "alltoall":
            return Move(taker * slot, giver * slot, slot)
        # Uneven counts, and displacements that do not rise with the rank.
        grade = (1 + giver + 2 * taker) % 4
        short = grade * (slot // 16 | 1) // unit * unit
        if not slot or (grade == 3 and slot <= SPARSE):
            short = slot
        return Move((ranks - 1 - taker) * slot, giver * slot + short, slot - short)


class Point(NamedTuple):
    """The descriptor now holds the address of `bias`."""

    descriptor: Descriptor
    bias: Span


class Tile(NamedTuple):
    """Stores repeated copies of `src`, the bias that the descriptor points at."""

    dst: Span
    src: Span
    descriptor: Descriptor


class Forget(NamedTuple):
    """The buffer is newly allocated, so any contents are right."""

    span: Span


Part = Fill | Copy | Sum | Add | Broadcast | Transpose | Point | Tile | Forget


class Several(NamedTuple):
    """Several flows, one after another."""

    parts: tuple[Part, ...]


Flow = Part | Several


def parts(flow: Flow | None) -> tuple[Part, ...]:
    if flow is None:
        return ()
    return flow.parts if isinstance(flow, Several) else (flow,)


def written(flow: Flow | None) -> Span | End | None:
    if isinstance(flow, Several):
        return written(flow.parts[-1])
    return None if flow is None or isinstance(flow, Point | Forget) else flow.dst


def read(flow: Flow | None) -> Span | End | None:
    return flow.src if isinstance(flow, Copy | Sum | Transpose | Tile) else None


def has_root(flow: Flow | None) -> bool:
    return isinstance(flow, Broadcast) or (isinstance(flow, Sum) and flow.root_only)


def segments(dst: Span, src: Span) -> Iterator[tuple[Span, Span]]:
    """A copy between ranges that may be strided, as copies between ranges that are not."""
    if not dst.block and not src.block and dst.size == src.size:
        yield dst, src
        return
    sides = [(side, side.block or side.size) for side in (dst, src)]
    cuts = sorted({at for _, block in sides for at in range(0, src.size, block)})
    for low, high in zip(cuts, [*cuts[1:], src.size], strict=True):
        starts = [(side, side.start + low // n * side.stride + low % n) for side, n in sides]
        to, of = (Span(side.buffer, start, start + high - low) for side, start in starts)
        yield to, of
