"""The number that each write stores: it tells the step, the rank and the trial apart.

A memset stores one byte from 1 to 127. Every other write stores a word of bytes from 128 to 254,
so no byte of one kind can pass for the other. 127 is prime: the same write never repeats on
another rank of a group, nor in the next 126 trials, and stale memsets cannot cancel in a sum.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coherence.oracle.values import Origin, Ring, Term, Value, collected
from coherence.program import Listing, Span, flows

PRIME = 127
SLOTS = PRIME - 1
Words = NDArray[np.uint32]


def _words() -> Words:
    """127 squared distinct words; neighbours differ in every byte, and by no fixed amount."""
    serial = np.arange(PRIME**2)
    lanes = []
    for lane, power in enumerate((5, 11, 13, 17)):  # each permutes the residues
        shuffle = np.array([pow(n, power, PRIME) for n in range(PRIME)])
        lanes.append(128 + shuffle[(serial + lane * (serial // PRIME)) % PRIME])
    return np.stack(lanes, axis=1).astype(np.uint8).view("<u4").ravel()


WORDS = _words()
BYTES = np.arange(1, PRIME + 1, dtype=np.uint32) * np.uint32(0x01010101)
# A bias goes through floating-point sums, which keep small whole numbers exact in any order.
FLOATS = np.arange(1, PRIME**2 + 1, dtype=np.float32).view(np.uint32)


def byte_slots(listing: Listing) -> dict[Origin, int]:
    """Which byte each memset stores. Past 126 they repeat, but not twice running at one address."""
    slots: dict[Origin, int] = {}
    latest: dict[tuple[object, int], int] = {}
    slot = -1
    for index, fill in listing.flowing(flows.Fill):
        if fill.pattern == "byte":
            dst = listing.span(index, fill.dst)
            slot = (slot + 1) % SLOTS
            if latest.get((dst.buffer.storage, dst.start)) == slot:
                slot = (slot + 1) % SLOTS
            slots[Origin("step", index)] = latest[dst.buffer.storage, dst.start] = slot
    return slots


def stride(count: int) -> int:
    """From one rank or trial to the next, among so many tags."""
    return count if count % PRIME else count + 1


class Tags:
    def __init__(self, listing: Listing, ranks: int) -> None:
        self.ranks = ranks
        points, fills = listing.flowing(flows.Point), list(listing.flowing(flows.Fill))
        self.biases = {Origin("fill", point.bias.buffer.number) for _, point in points}
        self.memsets = byte_slots(listing)
        others = [
            *(Origin("fill", b.number) for b in listing.all_buffers if not b.reuses),
            *(Origin("stale", index) for index, fill in fills if fill.pattern == "module"),
            *(Origin("step", index) for index, fill in fills if fill.pattern != "byte"),
        ]
        self.origins = [*self.memsets, *others]
        bytes_apart, words_apart = min(len(self.memsets), SLOTS), stride(len(others))
        self._places = {origin: (BYTES, slot, bytes_apart) for origin, slot in self.memsets.items()}
        for position, origin in enumerate(others):
            self._places[origin] = FLOATS if origin in self.biases else WORDS, position, words_apart

    def of(self, term: Term, trials: NDArray[np.int64]) -> Words:
        table, position, apart = self._places[term.origin]
        tags = table[(position + apart * (term.rank + self.ranks * trials)) % len(table)]
        return tags if term.times == 1 else tags * np.uint32(term.times)

    def words(self, values: Sequence[Value], trials: NDArray[np.int64]) -> Words:
        """A row for each trial: the word at each aligned offset that holds each value."""
        rows = np.zeros((len(trials), len(values)), np.uint32)
        for column, (terms, shift) in enumerate(values):
            for term in terms:
                rows[:, column] += self.of(term, trials)
            if shift:
                word = rows[:, column]
                rows[:, column] = word >> 8 * shift | word << 32 - 8 * shift
        return rows


def stored(value: Value | None, slots: dict[Origin, int]) -> object:
    """Equal for two values that are the same bytes."""
    if value is None:
        return None

    def by_slot(origin: Origin) -> Origin:
        return Origin("step", -1 - slots[origin]) if origin in slots else origin

    # A memset's bytes are all alike, however far a copy has moved them.
    shift = 0 if value.terms[0].origin in slots else value.shift
    terms = (Term(by_slot(origin), rank, times) for origin, rank, times in value.terms)
    return {term for term in collected(terms) if term.times}, shift


def changing_steps(listing: Listing) -> set[int]:
    """Those that store other bytes than were there. A copy of a constant does so only once."""
    ring, slots, found = Ring(listing, ranks=2, root=0, order=()), byte_slots(listing), set()

    def content(span: Span) -> list[object]:
        return [(p[:2], stored(p.value, slots)) for rank in (0, 1) for p in ring.load(rank, span)]

    for index, step in enumerate(listing.steps):
        dst = flows.written(step.flow)
        before = content(dst) if isinstance(dst, Span) else None
        ring.run([index])
        if isinstance(dst, Span) and content(dst) != before:
            found.add(index)
    return found
