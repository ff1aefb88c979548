"""Finds the cause of a violation: the rules that the evidence points to, or else a step.

A call that delivers wrong data does so behind every gate too, and can even leave the old value.
So the steps also run with the GPU drained after each, where no ordering of the GPU's can matter.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import Literal

from msgspec import structs

from coherence.facts import Cause, Rule
from coherence.oracle import Analysis, Conflict, edits
from coherence.oracle.chains import probes
from coherence.oracle.contract import contract
from coherence.oracle.triggers import Then
from coherence.program import Listing
from coherence.program.effects import Op
from coherence.results.schema import Evidence
from coherence.runner.execute.checks import Mismatch
from coherence.runner.measure.evidence import Decoder
from coherence.runner.measure.lost_races import LostRace, lost_races
from coherence.runner.measure.trials import Measurement, Pair
from coherence.runner.rank.ranks import Ranks, first_of

OWN_DATA = Rule("own-data", "each call must give the data that it was asked for", "documented", "")
EXPECTED_WRONG = 5  # so many trials that this number should be wrong miss a fault once in 150
FEWEST_ROUNDS, MOST_ROUNDS = 6, 100

Drained = Callable[[Listing, int], Measurement]  # so many trials, with a drain after each step
Probed = Callable[[Analysis, Conflict, float], Measurement]  # with a gate of so many seconds


class Inquiry:
    """Collective over the world."""

    def __init__(
        self, analysis: Analysis, seen: Measurement, ranks: Ranks, drained: Drained, probed: Probed
    ) -> None:
        self.analysis, self.seen, self.drained, self.probed = analysis, seen, drained, probed
        self.ranks, self.world = ranks, ranks.world
        self.listing = self._wrong_part()

    def _wrong_part(self) -> Listing:
        """If only trials that ended early were wrong, later steps overwrite the wrong data."""
        listing, seen = self.analysis.listing, self.seen
        stops = [seen.stops[pair] for pair, forced in seen.gated.items() if forced.exposed]
        stop = self.world.allreduce(min(stops, default=len(listing.steps)), op=min)
        whole = self.world.allreduce(seen.naturally_exposed, op=max) or stop == len(listing.steps)
        return listing if whole else edits.head(listing, stop)

    def causes(self) -> tuple[list[Cause], Evidence | None]:
        """The evidence calls a step late only if the cause is a wait that failed."""
        lost = lost_races(self.analysis, self.seen, self.analysis.every, self.ranks)
        rounds = FEWEST_ROUNDS if any(race.overtaken for race in lost) else self._rounds_to_repeat()
        share = self._share_wrong(self.listing, rounds)
        first_wrong = next(iter(self.seen.mismatches), None)
        if share:
            lost = [race for race in lost if self._survives_a_drain(race, rounds)]
        if not lost:
            return self._without_a_lost_race(share, rounds), self._evidence(first_wrong)
        if lost[0].certain:
            races = self._fewest(lost)
            causes = [self._broken(race.rules, race.steps, race.may_be_cached) for race in races]
        else:
            races = [*map(self._narrowed, {tuple(race.rules): race for race in lost}.values())]
            rules = [*dict.fromkeys(rule for race in races for rule in race.rules)]
            causes = [self._broken(rules, races[0].steps, races[0].may_be_cached)]
        if not share and not lost[0].gate:  # a drain can hide a call's own fault too
            either = structs.replace(causes[0], rules=(*causes[0].rules, OWN_DATA))
            return [either], self._evidence(first_wrong)
        late = None if any(race.may_be_cached for race in races) else lost[0].conflict.first
        return causes, self._evidence(lost[0].wrong, late)

    def _broken(self, rules: list[Rule], pair: Pair, may_be_cached: bool = False) -> Cause:
        """With the step that the first of these rules is about, which should have waited."""
        analysis, (first, second) = self.analysis, pair
        steps, conflict = analysis.listing.steps, analysis.between(*pair)
        likeliest = [conflict.by if conflict else second, first, *range(second, first, -1)]
        if rules[0].name == "stream-order":  # both steps fall under it, and the later must wait
            likeliest.insert(0, second)
        promises = (
            (index, rule.name)
            for index in likeliest
            for effect in steps[index].effects
            for rule in contract(analysis.api).promise(effect).rules.values()
        )
        by = next((index for index, name in promises if name == rules[0].name), likeliest[0])
        call = steps[by].name(analysis.api)
        return Cause("rule", tuple(rules), call, first + 1, second + 1, by + 1, may_be_cached)

    def _survives_a_drain(self, race: LostRace, rounds: int) -> bool:
        """Draining the GPU cannot fix a graph's own order, or a message that is late."""
        first, second = map(self.analysis.listing.issuer, race.conflict.pair)
        return race.overtaken if first == second else self._late_message(race.conflict, rounds)

    def _late_message(self, conflict: Conflict, rounds: int) -> bool:
        """It arrives in the end, and the later step is right without it."""
        listing, (first, second) = self.analysis.listing, conflict.pair
        if not listing.steps[first].posts:
            return False
        alone = edits.without_posts(edits.head(listing, listing.group(second).stop), second)
        parts = edits.head(listing, first + 1), alone
        return not any(self._share_wrong(part, rounds) for part in parts)

    def _fences(self, rounds: int) -> list[Cause]:
        """Draining the GPU cannot fix a broken fence. Ending each running kernel first can."""
        listing, steps = self.listing, self.analysis.listing.steps
        flagged = {
            conflict.rule: self._broken([conflict.rule], conflict.pair, may_be_cached=True)
            for conflict in self.analysis.conflicts
            if conflict.rule
            if conflict.through is Then.AFTER_FLAG or steps[conflict.by].op is Op.POLL_FLAG
        }
        plain = edits.with_plain_kernels(listing, listing.kernels.values())
        return [*flagged.values()] if flagged and not self._share_wrong(plain, rounds) else []

    # Which rules are broken

    def _fewest(self, lost: list[LostRace]) -> list[LostRace]:
        """A race whose rules include all those of another needs no cause of its own."""

        def explains(cause: LostRace, race: LostRace) -> bool:
            return {rule.name for rule in cause.rules} <= {rule.name for rule in race.rules}

        causes: list[LostRace] = []
        for race in sorted(lost, key=lambda race: (len(race.rules), not race.overtaken)):
            if not any(explains(cause, race) for cause in causes):
                narrowed = self._narrowed(race)
                causes = [*(cause for cause in causes if not explains(narrowed, cause)), narrowed]
        return causes

    def _narrowed(self, race: LostRace) -> LostRace:
        """A rule is cleared only if the race is lost without it. Right data clears no rule: a
        fault may strike rarely, or need two calls together."""
        suspects = set(race.rules)
        if len(suspects) == 1 and not race.may_be_cached:
            return race
        allowed = {*suspects, *race.chain.waits}
        tried = [suspects]
        for probe, conflict in probes(race.analysis, race.conflict):
            part = replace(race, analysis=probe, conflict=conflict)
            if (rules := set(part.rules)) <= allowed and rules not in tried:
                tried.append(rules)
                seen = self.probed(probe, conflict, race.gate)
                if again := lost_races(probe, seen, [conflict], self.ranks):
                    overtaken = race.overtaken or again[0].overtaken
                    return self._narrowed(replace(part, overtaken=overtaken))
        return race

    # Which step gave wrong data

    def _without_a_lost_race(self, share: float, rounds: int) -> list[Cause]:
        """`share` of the trials are wrong even with the GPU drained."""
        if share and (fences := self._fences(rounds)):
            return fences
        needed = ceil(EXPECTED_WRONG / share) if share else None
        exact = self._first_wrong_step(needed) if needed and needed <= MOST_ROUNDS else None
        for conflict in self.analysis.conflicts:  # a sum that is half done is no old value
            if conflict.second == exact and conflict.rule and self._late_message(conflict, rounds):
                return [self._broken([conflict.rule], conflict.pair)]
        index = self._earliest_writer() if exact is None else exact
        if index is None:
            return [Cause("stray")]
        call = self.analysis.listing.steps[index].name(self.analysis.api)
        kind: Literal["data", "unknown"] = "unknown" if exact is None else "data"
        return [Cause(kind, call=call, first=index + 1, when_drained=bool(share))]

    def _first_wrong_step(self, rounds: int) -> int | None:
        """Exact even where later steps pass the wrong data on, or overwrite it."""
        listing = self.listing

        def is_wrong(count: int) -> bool:
            return self._share_wrong(edits.head(listing, count), rounds) > 0

        index = bisect_left(range(1, len(listing.steps)), True, key=is_wrong)
        # A running kernel's start brings its release along, which may be what reads.
        for at in index, listing.kernels.get(index, [index])[-1]:
            if listing.steps[at].end or any(a.mode == "write" for a in listing.steps[at].accesses):
                return at
        return None

    def _earliest_writer(self) -> int | None:
        """The first step whose output was found wrong. An earlier one may have fed it."""
        writers = {_last_writer(self.analysis.listing, wrong) for wrong in self.seen.mismatches}
        return min(self.world.allreduce(writers - {None}, op=set.union), default=None)

    # Parts

    def _rounds_to_repeat(self) -> int:
        """If the wrong trials were a call's own fault, which comes and goes."""
        gated = self.seen.gated.values()
        trials = self.seen.rounds + sum(forced.counted + forced.discarded for forced in gated)
        wrong = self.seen.wrong_rounds + sum(forced.wrong_trials for forced in gated)
        mine = ceil(EXPECTED_WRONG * trials / wrong) if wrong else 0
        return min(int(self.world.allreduce(mine, op=max)), MOST_ROUNDS)

    def _share_wrong(self, listing: Listing, rounds: int) -> float:
        """Of its trials with the GPU drained after each step."""
        seen = self.drained(edits.on_one_thread(listing), max(rounds, FEWEST_ROUNDS))
        mine = 0.0 if seen.failure else seen.wrong_rounds / seen.rounds
        return float(self.world.allreduce(mine, op=max))

    def _evidence(self, wrong: Mismatch | None, late: int | None = None) -> Evidence | None:
        mine, listing = None, self.analysis.listing
        if wrong:
            decoder = Decoder(self.analysis, self.ranks.team(listing), wrong)
            mine, _ = decoder.evidence(self.ranks, late, self.seen.note)
        return first_of(self.world, mine)


def _last_writer(listing: Listing, wrong: Mismatch) -> int | None:
    buffer = wrong.check.span.buffer
    writers = [
        index
        for index, step in enumerate(listing.steps)
        for place, start, stop, mode in step.accesses
        if (place, mode) == (buffer.storage, "write") and start <= wrong.start < stop
    ]
    return writers[-1] if writers else buffer.end_of
