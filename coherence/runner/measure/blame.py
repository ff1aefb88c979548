"""What a violation is laid at: a rule, if the evidence points to one, or else a step.

A call that delivers wrong data does so behind every gate too, and can even leave the old value.
So the steps also run with the GPU drained after each, where no ordering of the GPU's can matter.
"""

from bisect import bisect_left
from collections.abc import Callable

from coherence.oracle import Analysis, Conflict, edits, lost_values
from coherence.oracle.triggers import Then
from coherence.program import Listing, Span
from coherence.program.effects import Op
from coherence.results.schema import Evidence
from coherence.runner.execute.checks import Mismatch
from coherence.runner.measure.evidence import Decoder
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.trials import Measurement
from coherence.runner.rank.ranks import Ranks, first_of

OWN_DATA = "each call must give the data that it was asked for (documented)"
OneByOne = Callable[[Listing], Measurement]  # drains the GPU after each step


class Inquiry:
    """Collective over the world."""

    def __init__(
        self, analysis: Analysis, seen: Measurement, ranks: Ranks, one_by_one: OneByOne
    ) -> None:
        self.analysis, self.seen, self.one_by_one = analysis, seen, one_by_one
        self.ranks, self.world, self.team = ranks, ranks.world, ranks.team(analysis.listing)

    def blame(self) -> tuple[str, Evidence | None]:
        """The evidence calls a step late only if a rule is blamed for that."""
        gated = [(c, f) for c in self.analysis.every if (f := self.seen.gated.get(c.pair))]
        mine = {c.pair: old for c, forced in gated if (old := self._old_value(c, forced))}
        suspected = self.world.allreduce(set(mine), op=set.union)
        overtaken = self.world.allreduce({c.pair for c, f in gated if f.overtaken}, op=set.union)
        suspects = [c for c in self.analysis.every if c.pair in suspected]
        share = self._share_wrong(len(self.analysis.listing.steps))
        if share:
            # Draining the GPU cannot cure a late message; but a lost one is wrong by itself.
            messages = [each for each in suspects if each.gate in ("peer", "collective")]
            suspects = [c for c in messages if not self._share_wrong(c.first + 1)]
            suspects = suspects or self._on_flags()
        first_wrong = next(iter(self.seen.mismatches), None)
        if not suspects:
            return self._step_at_fault(share), self._evidence(first_wrong)
        rules = dict.fromkeys(self._rule(c, c.pair in overtaken) for c in suspects)
        if suspects[0].pair in suspected:
            evidence = self._evidence(mine.get(suspects[0].pair), late=suspects[0].first)
        else:
            evidence = self._evidence(first_wrong)
        return f"broken: {'; '.join(rules)}", evidence

    def _on_flags(self) -> list[Conflict]:
        """Nor can it cure a fence. But plain kernels can, in place of those that keep running."""
        listing = self.analysis.listing
        flagged = [
            conflict
            for conflict in self.analysis.conflicts
            if conflict.through is Then.AFTER_FLAG or listing.steps[conflict.by].op is Op.POLL_FLAG
        ]
        plain = edits.with_plain_kernels(listing, listing.kernels.values())
        return flagged if flagged and not self._share_wrong_of(plain) else []

    def _evidence(self, wrong: Mismatch | None, late: int | None = None) -> Evidence | None:
        mine = None
        if wrong:
            decoder = Decoder(self.analysis.listing, self.team, wrong)
            mine, _ = decoder.evidence(self.ranks, late, self.seen.note)
        return first_of(self.world, mine)

    def _step_at_fault(self, share_wrong: float) -> str:
        index = self._first_wrong_step() if share_wrong >= 0.5 else None
        index = self._earliest_writer() if index is None else index
        if index is None:
            return f"bytes that no step writes have changed; {OWN_DATA}"
        step = self.analysis.listing.steps[index].describe(self.analysis.api)
        return f"the data was first wrong after step {index + 1}, {step}; {OWN_DATA}"

    def _old_value(self, conflict: Conflict, forced: GatedCounts) -> Mismatch | None:
        """A wrong value behind this gate that losing the race would leave, and not by chance."""
        if not forced.overtaken and forced.wrong_trials < forced.counted:
            return None
        return next((wrong for wrong in forced.mismatches if self._is_old(conflict, wrong)), None)

    def _rule(self, conflict: Conflict, overtaken: bool) -> str:
        """Where the wait itself failed, what the kit assumes of visibility plays no part."""
        assert conflict.rule
        rule = self.analysis.contract.rules[conflict.rule.name] if overtaken else conflict.rule
        return f"{rule.text} ({rule.grade})"

    def _is_old(self, conflict: Conflict, wrong: Mismatch) -> bool:
        size, rank = len(self.team), self.team.index(self.world.rank)
        where = Span(wrong.check.span.buffer, wrong.start, wrong.start + 1)
        root, stop = wrong.trial % size, self.seen.stops[conflict.pair]
        old = lost_values(self.analysis, conflict, size, root, rank, where, stop)
        return any(map(Decoder(self.analysis.listing, self.team, wrong).holds, old))

    def _share_wrong(self, count: int) -> float:
        """Of the trials of the first `count` steps, run one by one."""
        return self._share_wrong_of(edits.head(self.analysis.listing, count))

    def _share_wrong_of(self, listing: Listing) -> float:
        seen = self.one_by_one(edits.on_one_thread(listing))
        mine = 0.0 if seen.failure else seen.wrong_rounds / seen.rounds
        return float(self.world.allreduce(mine, op=max))

    def _first_wrong_step(self) -> int | None:
        """Exact even where later steps pass the wrong data on, or overwrite it."""
        every = self.analysis.listing.steps
        counts = range(1, len(every))
        index = bisect_left(counts, True, key=lambda count: self._share_wrong(count) > 0)
        writes = every[index].end or any(each.mode == "write" for each in every[index].accesses)
        return index if writes else None

    def _earliest_writer(self) -> int | None:
        """For a fault that comes and goes: the first step whose output was found wrong."""
        writers = {_last_writer(self.analysis.listing, wrong) for wrong in self.seen.mismatches}
        return min(self.world.allreduce(writers - {None}, op=set.union), default=None)


def _last_writer(listing: Listing, wrong: Mismatch) -> int | None:
    buffer = wrong.check.span.buffer
    writers = [
        index
        for index, step in enumerate(listing.steps)
        for place, start, stop, mode in step.accesses
        if (place, mode) == (buffer.storage, "write") and start <= wrong.start < stop
    ]
    return writers[-1] if writers else buffer.end_of
