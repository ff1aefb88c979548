"""The byte ranges on which a call is made. Their buffers' other bytes must not change."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import NamedTuple

from coherence import Program, Span

KIB, MIB = 1 << 10, 1 << 20
GUARD = 512  # bytes between two ranges, at least
END = 16 * KIB  # a range that ends here ends its allocation
MIN_ROWS_BYTES = 64
GAP, WIDEST_GAP = 21, 24  # between two rows


class Range(NamedTuple):
    target: int  # offsets
    source: int
    size: int
    # In the 2D form: how many rows, and the bytes between them in the target and in the source.
    rows: int = 3
    gaps: tuple[int, int] = (WIDEST_GAP, 7)


SHAPES = {
    "tiny": Range(1, 2, 3),
    "small": Range(0, 0, 64, rows=2, gaps=(0, 8)),
    "odd": Range(259, 130, 1021, rows=5),
    "page": Range(0, 0, 4 * KIB, rows=6, gaps=(8, 0)),
    "medium": Range(4 * KIB + 4, 512, 96 * KIB + 7),
    "last": Range(END - 4, END - 4, 4),
    "long": Range(256, 0, 2 * MIB + 68 * KIB + 4),
}
# With no reader and so no race, which at these sizes would take too long to force.
DATA_ONLY_SHAPES = {
    # Odd lengths, and round ones, with starts of every alignment.
    "ragged": [67, 1, 2, 3, 5, 64, 254, 1021, 4096, 4099, 65539],
    # At and past each size where a known runtime or MPI changes its algorithm.
    "ladder": [
        *(n * KIB for n in (1, 4, 64, 256)),
        *(int(n * KIB) + 4 for n in (1 / 8, 1 / 4, 1, 2, 4, 8, 12, 16, 32, 64, 128, 512, 1024)),
    ],
    # Past the last of them: staging buffers of 4 and of 16 MiB.
    "large": [16 * MIB + 64 * KIB + 4],
}


class Buffers(NamedTuple):
    """The ranges of one call. A side that the rank does not hold has none."""

    ranges: list[Range]
    targets: list[Span]
    sources: list[Span]

    def whole(self, side: str) -> Span:
        """From the side's first range to its last."""
        spans = self.targets if side == "target" else self.sources
        return spans[0].buffer.whole[spans[0].start : spans[-1].stop]

    def each(self, in_rows: bool) -> Iterator[tuple[Span | None, Span | None]]:
        for part, dst, src in zip_longest(self.ranges, self.targets, self.sources):
            if in_rows:
                gaps = part.gaps if dst and src else (GAP, GAP)
                dst, src = _rows(dst, part.rows, gaps[0]), _rows(src, part.rows, gaps[1])
            yield dst, src


def _rows(span: Span | None, count: int, gap: int) -> Span | None:
    """The rows of a 2D call, or the blocks of a vector."""
    if not span:
        return None
    block = (span.size - (count - 1) * WIDEST_GAP) // count
    return span[: count * (block + gap) - gap].strided(block, block + gap)


def ranges(shape: str, unit: int = 1, min_bytes: int = 1) -> list[Range]:
    def aligned(count: int) -> int:
        return -(-count // unit) * unit

    if one := SHAPES.get(shape):
        return [Range(aligned(one.target), aligned(one.source), aligned(one.size), *one[3:])]
    found = []
    at, step = (0, unit) if shape == "ragged" else (GUARD, 4)
    for n, size in enumerate(size for size in DATA_ONLY_SHAPES[shape] if size >= min_bytes):
        found.append(Range(at + n % 4 * step, at + n * n % 7 * step, aligned(size)))
        at += (size // GUARD + 2) * GUARD
    return found


def allocate(
    p: Program,
    parts: list[Range],
    target: tuple[str, int] | None,
    source: tuple[str, int] | None,
    in_rows: bool = False,
) -> Buffers:
    """Each side is a kind of memory and a GPU."""
    end = parts[-1].target + parts[-1].size
    # Rounded up, so that tests can share their buffers.
    # HIP refuses to capture a 2D memset unless its last row has room for a whole pitch.
    exact = end in (sum(part.size for part in parts), END) and not in_rows
    total = end if exact else end // 8192 * 8192 + 16384

    def spans(side: tuple[str, int] | None, name: str, starts: list[int]) -> list[Span]:
        if not side:
            return []
        buf = p.alloc(side[0], total, side[1], name=name if target and source else None)
        return [buf[at : at + part.size] for at, part in zip(starts, parts, strict=True)]

    targets = spans(target, "to", [part.target for part in parts])
    sources = spans(source, "from", [part.source if target else part.target for part in parts])
    return Buffers(parts, targets, sources)
