"""Which conflicts of a correct program ran in the wrong order, by the values that they left."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from coherence.facts import Rule
from coherence.oracle import Analysis, Conflict, lost_values
from coherence.oracle.chains import Chain, chain
from coherence.program import Span
from coherence.runner.execute.checks import Mismatch
from coherence.runner.measure.evidence import Decoder
from coherence.runner.measure.trials import Measurement, Pair
from coherence.runner.rank.ranks import Ranks

MOST_MISMATCHES = 4  # of an ordinary trial that are compared with each conflict

Found = dict[Pair, Mismatch]


@dataclass(frozen=True)
class LostRace:
    analysis: Analysis
    conflict: Conflict
    steps: Pair  # in the test itself, also where `analysis` is of a shorter program
    overtaken: bool  # the later step was seen not to wait, so no cache is the cause
    gate: float = 0.0  # seconds; 0 if it was lost in an ordinary trial
    certain: bool = False  # no other lost race leaves the same value
    wrong: Mismatch | None = None  # on this rank

    @cached_property
    def chain(self) -> Chain:
        return chain(self.analysis, self.conflict)

    @property
    def rules(self) -> list[Rule]:
        """At least one is broken. A call that waits and makes writes visible has one for both."""
        waits, visibility, _ = self.chain
        every = waits if self.overtaken or not visibility else (*waits, visibility)
        return list({rule.name: rule for rule in every}.values())

    @property
    def may_be_cached(self) -> bool:
        return not self.overtaken and self.chain.visibility is not None


def lost_races(
    analysis: Analysis, seen: Measurement, conflicts: Iterable[Conflict], ranks: Ranks
) -> list[LostRace]:
    """From the strongest kind of evidence that there is. Collective over the world."""
    world, steps = ranks.world, analysis.listing.steps
    late = [c for c in conflicts if c.gate != "none" or steps[c.first].posts]
    values = _Values(analysis, seen, ranks)
    certain, possible = values.behind_gates(late)
    overtaken = world.allreduce({p for p, f in seen.gated.items() if f.overtaken}, op=set.union)
    gate = world.allreduce(max((f.seconds for f in seen.gated.values()), default=0.0), op=max)

    def pooled(mine: Found, gate: float, certain: bool = False) -> list[LostRace]:
        pairs = world.allreduce(set(mine), op=set.union)
        return [
            LostRace(analysis, c, c.pair, c.pair in overtaken, gate, certain, mine.get(c.pair))
            for c in late
            if c.pair in pairs
        ]

    return (
        pooled(certain, gate, certain=True)
        or pooled(possible, gate)
        or pooled(values.without_a_gate(late), gate=0.0)
    )


class _Values:
    """This rank's wrong values."""

    def __init__(self, analysis: Analysis, seen: Measurement, ranks: Ranks) -> None:
        self.analysis, self.seen, self.team = analysis, seen, ranks.team(analysis.listing)
        self.rank = self.team.index(ranks.world.rank)

    def behind_gates(self, conflicts: Sequence[Conflict]) -> tuple[Found, Found]:
        """The conflicts that alone explain a value, and those that explain one as others do."""
        certain: Found = {}
        possible: Found = {}
        gated = [(c, forced) for c in conflicts if (forced := self.seen.gated.get(c.pair))]
        steady = [c for c, f in gated if f.overtaken or f.wrong_trials >= max(f.counted, 1)]
        rules = {c.pair: chain(self.analysis, c)[:2] for c in steady}
        for conflict in steady:
            forced, stop = self.seen.gated[conflict.pair], self.seen.stops[conflict.pair]
            wrong = next((w for w in forced.mismatches if self._is_old(conflict, w, stop)), None)
            if wrong:
                others = (c for c in steady if rules[c.pair] != rules[conflict.pair])
                rivals = [] if forced.overtaken else self._explaining(wrong, others, stop)
                pairs = _nearest([conflict, *rivals])
                (possible if pairs[1:] else certain).update(dict.fromkeys(pairs, wrong))
        return certain, possible

    def without_a_gate(self, conflicts: Sequence[Conflict]) -> Found:
        """A wait that never failed behind a gate does not fail without one."""
        seen, end = self.seen, len(self.analysis.listing.steps)
        sound = {pair for pair, f in seen.gated.items() if f.counted and not f.exposed}
        cleared = {(c.first, c.by) for c in conflicts if c.pair in sound}
        others = [c for c in conflicts if not c.implied and (c.first, c.by) not in cleared]
        for wrong in () if seen.behind else seen.mismatches[:MOST_MISMATCHES]:
            if found := self._explaining(wrong, others, end):
                return dict.fromkeys(_nearest(found), wrong)
        return {}

    def _explaining(self, wrong: Mismatch, among: Iterable[Conflict], stop: int) -> list[Conflict]:
        return [c for c in among if c.second < stop and self._is_old(c, wrong, stop)]

    def _is_old(self, conflict: Conflict, wrong: Mismatch, stop: int) -> bool:
        """Whether losing that race would leave this value."""
        size, where = len(self.team), Span(wrong.check.span.buffer, wrong.start, wrong.start + 1)
        old = lost_values(self.analysis, conflict, size, wrong.trial % size, self.rank, where, stop)
        return any(map(Decoder(self.analysis, self.team, wrong).holds, old))


def _nearest(conflicts: Iterable[Conflict]) -> list[Pair]:
    """For each later step: a late step delays those behind it, so it explains all that they do."""
    return list({c.second: c.pair for c in sorted(conflicts, key=lambda c: c.first)}.values())
