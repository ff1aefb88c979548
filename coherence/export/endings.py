"""Where trials end, as conditions in C++."""

from collections.abc import Collection, Iterator, Sequence

from coherence.oracle.schedule import Target
from coherence.program import Listing


class Endings:
    def __init__(self, listing: Listing, races: Sequence[Target]) -> None:
        self._by_conflict = [len(listing.steps), *(race.stop for race in races)]
        self.stops = sorted(set(self._by_conflict))

    def declarations(self) -> Iterator[str]:
        if len(self.stops) > 1:
            stops = ", ".join(map(str, self._by_conflict))
            yield f"const int last_step[] = {{{stops}}};  // of a trial, by its conflict"

    def at(self, stops: Collection[int]) -> str:
        """For the trials that end before one of these steps; empty if that is all."""
        chosen = [stop for stop in self.stops if stop in stops]
        if chosen == self.stops:
            return ""
        if chosen == self.stops[-len(chosen) :]:
            return f"last_step[conflict] >= {chosen[0]}"
        return " || ".join(f"last_step[conflict] == {stop}" for stop in chosen)

    def after(self, index: int) -> str:
        """For the trials that run this step."""
        return self.at([stop for stop in self.stops if stop > index])
