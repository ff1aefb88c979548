"""Fits a finding's byte range into the size that a case may allocate."""

from typing import NamedTuple

from coherence.audit.findings import Memory
from coherence.program.handles import WORD

# Each trial fills and checks the whole buffer. The catalogue's largest sizes are the same.
LARGEST = 64 << 20
MARGIN = 1 << 20  # the most that is kept before the bytes, and after them
PAGE = 4096


class Extent(NamedTuple):
    offset: int
    size: int
    tail: int  # the rest of the allocation
    notes: list[str]


def extent(memory: Memory, whole_words: bool) -> Extent:
    """Keeps the offset's alignment, and whether it is zero: a runtime's path may depend on both."""
    offset, size = max(memory.offset, 0), min(max(memory.size, 1), LARGEST)
    rest = max((memory.allocation_size or 0) - offset - memory.size, 0)
    if offset > MARGIN:
        offset = MARGIN + offset % PAGE
    tail = min(rest, MARGIN)
    if whole_words:
        offset, size, tail = (number + -number % WORD for number in (offset, size, tail))
    notes = []
    if (offset, size) != (memory.offset, memory.size):
        why = "to keep it small, and in whole words" if whole_words else "to keep it small"
        notes.append(
            f"The application has size {memory.size:,} at offset {memory.offset:,}. "
            f"The case differs, {why}."
        )
    if rest > MARGIN:
        notes.append("The allocation is truncated after these bytes.")
    return Extent(offset, size, tail, notes)
