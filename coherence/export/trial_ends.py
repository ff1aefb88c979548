"""C++ conditions on the step at which a trial ends. A delayed trial can end early."""

from collections.abc import Collection, Iterator, Sequence

from coherence.oracle.schedule import Target
from coherence.program import Listing


class TrialEnds:
    def __init__(self, listing: Listing, targets: Sequence[Target]) -> None:
        self._by_conflict = [len(listing.steps), *(target.stop for target in targets)]
        self.stops = sorted(set(self._by_conflict))
        self.checked_at_once = [target.conflict.first for target in targets if target.at_once]

    def declarations(self) -> Iterator[str]:
        if len(self.stops) > 1:
            stops = ", ".join(map(str, self._by_conflict))
            yield f"const int last_step[] = {{{stops}}};  // where a trial ends, for each conflict"

    def ending_at(self, stops: Collection[int]) -> str:
        """Holds in the trials that end before one of these steps. It is empty if all do."""
        chosen = [stop for stop in self.stops if stop in stops]
        if chosen == self.stops:
            return ""
        if chosen == self.stops[-len(chosen) :]:
            return f"last_step[conflict] >= {chosen[0]}"
        return " || ".join(f"last_step[conflict] == {stop}" for stop in chosen)

    def reaching(self, index: int) -> str:
        """Holds in the trials that run this step."""
        return self.ending_at([stop for stop in self.stops if stop > index])
