"""The number that each write stores: it tells the step, the rank and the trial apart.

A memset stores one byte from 1 to 127. Every other write stores a word of bytes from 128 to 254,
so no byte of one kind can pass for the other. 127 is prime: the same write never repeats on
another rank of a group, nor in the next 126 trials, and stale memsets cannot cancel in a sum.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from coherence.oracle.values import Origin, Term, Value
from coherence.program import Listing, steps

PRIME = 127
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


class Tags:
    def __init__(self, listing: Listing, ranks: int) -> None:
        self.ranks = ranks
        self.biases = {
            Origin("fill", step.bias.buffer.number) for _, step in listing.numbered(steps.SetBias)
        }
        memsets = [Origin("step", index) for index, _ in listing.numbered(steps.Memset)]
        writers = steps.HostWrite | steps.Launch | steps.CheckError
        others = [
            *(Origin("fill", b.number) for b in listing.all_buffers if not b.reuses),
            *(Origin("stale", index) for index, _ in listing.numbered(steps.Launch)),
            *(
                Origin("step", index)
                for index, step in enumerate(listing.steps)
                if isinstance(step, writers) or (isinstance(step, steps.Kernel) and not step.read)
            ),
        ]
        self.origins = [*memsets, *others]
        self._places = {
            origin: (table, position, len(kin) + (len(kin) % PRIME == 0))
            for table, kin in ((BYTES, memsets), (WORDS, others))
            for position, origin in enumerate(kin)
        }

    def of(self, term: Term, trials: NDArray[np.int64]) -> Words:
        table, position, count = self._places[term.origin]
        if term.origin in self.biases:
            table = FLOATS
        return table[(position + count * (term.rank + self.ranks * trials)) % len(table)]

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
