"""A step's data flow: what it leaves in memory. Right values and tags follow from this alone."""

from typing import Literal, NamedTuple

from coherence.program.handles import WORD, Descriptor, Span


class End(NamedTuple):
    """A buffer of the kit's that serves one step: the peer's buffer, or a copy of what was read."""

    memory: str
    size: int


class Fill(NamedTuple):
    dst: Span | End
    # A memset stores one byte. A module's kernel stores a word that tells which module it was.
    pattern: Literal["word", "byte", "module"] = "word"


class Copy(NamedTuple):
    dst: Span | End
    src: Span | End
    hop: int = 0  # 1: to the next rank of the ring


class Sum(NamedTuple):
    """Of all ranks' words."""

    dst: Span
    src: Span
    root_only: bool = False


class Broadcast(NamedTuple):
    dst: Span


class Transpose(NamedTuple):
    """Each rank's block n goes to rank n."""

    dst: Span
    src: Span


class Point(NamedTuple):
    """The descriptor now holds the address of `bias`."""

    descriptor: Descriptor
    bias: Span


class Tile(NamedTuple):
    """`src`, which the descriptor points at, again and again."""

    dst: Span
    src: Span
    descriptor: Descriptor


class Forget(NamedTuple):
    """Allocated anew, so any bytes are right."""

    span: Span


Flow = Fill | Copy | Sum | Broadcast | Transpose | Point | Tile | Forget


def written(flow: Flow | None) -> Span | End | None:
    return None if flow is None or isinstance(flow, Point | Forget) else flow.dst


def read(flow: Flow | None) -> Span | End | None:
    return flow.src if isinstance(flow, Copy | Sum | Transpose | Tile) else None


def has_root(flow: Flow | None) -> bool:
    return isinstance(flow, Broadcast) or (isinstance(flow, Sum) and flow.root_only)


def block_size(span: Span, ranks: int) -> int:
    """The largest number of whole words, in bytes, that gives each rank a block."""
    return span.size // WORD // ranks * WORD
