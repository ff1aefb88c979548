"""Holds this trial's tags and root where bound calls read them, so no call is bound again."""

from collections.abc import Iterator, Sequence

import numpy as np

from coherence.gpu import Scalar
from coherence.oracle import Tags, Value

BATCH = 256  # trials whose tags are worked out at once


class TrialTags:
    def __init__(self, tags: Tags, values: Sequence[Value], trial: int) -> None:
        self.tags, self.trial, self.root = tags, trial, 0
        self._values = list(dict.fromkeys(values))
        self._columns = {value: column for column, value in enumerate(self._values)}
        self.now = np.zeros(len(self._values) + 1, np.uint32)
        self.root_cell: Scalar = self.now[-1:].reshape(())
        self._bytes = self.now.data.cast("B")
        self._rows = self._future(trial + 1)

    def cell(self, value: Value) -> Scalar:
        return self.now[self._columns[value] :][:1].reshape(())

    def advance(self) -> None:
        self.trial, self.root, self._bytes[:] = next(self._rows)

    def _future(self, first: int) -> Iterator[tuple[int, int, bytes]]:
        while True:
            trials = np.arange(first, first := first + BATCH)
            roots = trials % self.tags.ranks
            table = np.column_stack(
                (self.tags.words(self._values, trials), roots.astype(np.uint32))
            )
            rows = np.frombuffer(table.tobytes(), f"V{self.now.nbytes}").tolist()
            yield from zip(trials.tolist(), roots.tolist(), rows, strict=True)
