"""The data that each write stores: it tells the step, the rank, the trial and the offset apart.

A memset stores one byte from 1 to 127, unless its case chose one. Another write stores
tag + SLOPE * n in word n, which stays of that form in a sum. 127 is prime: the same write never
repeats on another rank of a group, nor in the next 126 trials, and stale memsets cannot cancel in
a sum.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from coherence.oracle.values import Origin, Ring, Term, Value, collected
from coherence.program import Listing, Span, flows

PRIME = 127
SLOTS = PRIME - 1
SLOPE = 0x9E3779B1  # odd, so no word repeats within a buffer, and each byte changes with the next
CHOSEN = 128  # the slot of a memset that stores 0; those of the other chosen bytes follow
Words = NDArray[np.uint32]


def _words() -> Words:
    """127 squared distinct words; neighbours differ in every byte, and by no fixed amount.

    The bytes are all odd, so that they still differ after a carry from adding the slope. No word
    has four equal bytes, as a memset's has.
    """
    serial = np.arange(PRIME**2)
    lanes = []
    for lane, power in enumerate((5, 11, 13, 17)):  # each permutes the residues
        shuffle = np.array([(pow(n, power, PRIME) + lane) % PRIME for n in range(PRIME)])
        lanes.append(1 + 2 * shuffle[(serial + lane * (serial // PRIME)) % PRIME])
    return np.stack(lanes, axis=1).astype(np.uint8).view("<u4").ravel()


WORDS = _words()
BYTES = np.arange(1, PRIME + 1, dtype=np.uint32) * np.uint32(0x01010101)
# A bias goes through floating-point sums, which keep small whole numbers exact in any order.
FLOATS = np.arange(1, PRIME**2 + 1, dtype=np.float32).view(np.uint32)
# From 2**23 on, floats are one apart: adding a whole number adds it to their bits.
COUNTERS = (2**23 + np.arange(PRIME**2)).astype(np.float32).view(np.uint32)
AMOUNTS = np.arange(1, PRIME + 1, dtype=np.uint32)
TABLES = {"word": WORDS, "module": WORDS, "bias": FLOATS, "counter": COUNTERS, "amount": AMOUNTS}


def byte_slots(listing: Listing) -> dict[Origin, int]:
    """Which byte each memset stores. Past 126 they repeat, but not twice running at one address."""
    slots: dict[Origin, int] = {}
    latest: dict[tuple[object, int], int] = {}
    slot = -1
    for index, fill in listing.flowing(flows.Fill):
        if fill.value is not None:
            slots[Origin("step", listing.original(index))] = CHOSEN + fill.value
        elif fill.pattern == "byte" and listing.original(index) == index:
            dst = listing.span(index, fill.dst)
            slot = (slot + 1) % SLOTS
            if latest.get((dst.buffer.storage, dst.start)) == slot:
                slot = (slot + 1) % SLOTS
            slots[Origin("step", index)] = latest[dst.buffer.storage, dst.start] = slot
    return slots


def stride(count: int) -> int:
    """The distance between the tags of two ranks or trials, when each has `count` tags."""
    return count if count % PRIME else count + 1


class Tags:
    def __init__(self, listing: Listing, ranks: int) -> None:
        self.ranks = ranks
        slots = byte_slots(listing)
        self.memsets = {origin: slot for origin, slot in slots.items() if slot < CHOSEN}
        self.chosen = {origin: slot - CHOSEN for origin, slot in slots.items() if slot >= CHOSEN}
        self.kinds = dict(_others(listing))  # of the other writes: a key of TABLES
        self.biases = {origin for origin, kind in self.kinds.items() if kind == "bias"}
        self.origins = [*self.memsets, *self.chosen, *self.kinds]
        bytes_apart, words_apart = min(len(self.memsets), SLOTS), stride(len(self.kinds))
        self._places = {origin: (BYTES, slot, bytes_apart) for origin, slot in self.memsets.items()}
        for origin, byte in self.chosen.items():
            self._places[origin] = np.array([0x01010101 * byte], np.uint32), 0, 0
        for position, (origin, kind) in enumerate(self.kinds.items()):
            self._places[origin] = TABLES[kind], position, words_apart

    def slope(self, value: Value) -> int:
        """The difference between one word and the next."""
        return (
            SLOPE * sum(t.times for t in value.terms if self.kinds.get(t.origin) == "word") % 2**32
        )

    def of(self, term: Term, trials: NDArray[np.int64]) -> Words:
        table, position, apart = self._places[term.origin]
        tags = table[(position + apart * (term.rank + self.ranks * trials)) % len(table)]
        if term.moved and self.kinds.get(term.origin) == "word":
            tags = tags + np.uint32(SLOPE * term.moved % 2**32)
        return tags if term.times == 1 else tags * np.uint32(term.times)

    def words(self, values: Sequence[Value], trials: NDArray[np.int64]) -> Words:
        """A row for each trial: word 0 of each value, before its shift."""
        rows = np.zeros((len(trials), len(values)), np.uint32)
        for column, value in enumerate(values):
            for term in value.terms:
                rows[:, column] += self.of(term, trials)
        return rows


def _others(listing: Listing) -> Iterator[tuple[Origin, str]]:
    for buffer in listing.all_buffers:
        if not buffer.reuses:
            yield Origin("fill", buffer.number), listing.floats.get(buffer, "word")
    for index, fill in listing.flowing(flows.Fill):
        if fill.pattern == "module":
            yield Origin("stale", index), "module"
        if fill.pattern != "byte":
            yield Origin("step", listing.original(index)), fill.pattern
    for index, _ in listing.flowing(flows.Add):
        yield Origin("step", listing.original(index)), "amount"


def stored(value: Value | None, slots: dict[Origin, int]) -> object:
    """Equal for two values that are the same bytes."""
    if value is None:
        return None
    constant, terms = 0, []
    for term in value.terms:
        slot = slots.get(term.origin)
        if slot is None:
            terms.append(term)
        elif slot < CHOSEN:
            terms.append(term._replace(origin=Origin("step", -1 - slot)))
        else:
            constant += 0x01010101 * (slot - CHOSEN) * term.times
    # A memset's bytes are all alike, however far a copy has moved them.
    shift = 0 if value.terms[0].origin in slots else value.shift
    return {term for term in collected(terms) if term.times}, constant % 2**32, shift


def changing_steps(listing: Listing) -> set[int]:
    """The steps that change the bytes they write. A copy of a constant does so only once."""
    ring, slots, found = Ring(listing, ranks=2, root=0, order=()), byte_slots(listing), set()

    def content(span: Span) -> list[object]:
        pieces = (p for rank in (0, 1) for p in ring.load(rank, span))
        return [(piece[:2], stored(piece.value, slots)) for piece in pieces]

    for index, step in enumerate(listing.steps):
        dst = flows.written(step.flow)
        before = content(dst) if isinstance(dst, Span) else None
        ring.run([index])
        if isinstance(dst, Span) and content(dst) != before:
            found.add(index)
    return found
