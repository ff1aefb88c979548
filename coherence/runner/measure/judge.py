"""Takes one entry of the plan to its result. Collective over the world."""

import dataclasses
import time
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from coherence.gpu import Call
from coherence.oracle import Analysis, Conflict, loops, schedule
from coherence.oracle.analysis import analysed
from coherence.oracle.plan import Entry, Proof
from coherence.oracle.schedule import Target
from coherence.oracle.step_facts import step_facts
from coherence.program import Buffer, Listing
from coherence.results.rows import MADE_IN_BULK
from coherence.results.schema import ConflictResult, Result, Share, Tally, Verdict
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.execute.checks import Mismatch
from coherence.runner.execute.running import GAVE_UP
from coherence.runner.measure import verdicts
from coherence.runner.measure.causes import Inquiry
from coherence.runner.measure.evidence import Decoder
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.trials import Budget, Measurement, Pair, Trials
from coherence.runner.measure.verdicts import Outcome, RankVerdict
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import first_of
from coherence.wording import causes, fixes

Reached = Callable[[str], None]
WARM_UP_ALONE = Budget(gated=0, natural=0, unseen=0, seconds=0)
Undescribed = partial(Result, id="", case="", hash="", ordered=False)  # see `_described`


class Judge:
    def __init__(self, context: RankContext, needs: Capabilities, budget: Budget) -> None:
        self.context, self.ranks, self.needs, self.budget = context, context.ranks, needs, budget
        self.api = context.gpu.api
        self.lost: dict[str, Verdict] = {}  # by hash: programs that crashed or hung the job
        self.reached: Reached | None = None  # set for a second attempt, which goes step by step
        # By hash, and by how its conflicts share controls: a loop equals its steps written out.
        self._measured: dict[tuple[str, tuple[int, ...]], Measurement] = {}
        self._empty: dict[str, str | None] = {}

    def result(self, entry: Entry) -> Result:
        start = time.perf_counter()
        analysis = analysed(entry.listing, self.api)
        if obstacle := self.obstacle(analysis):
            # A race with a free runs on request alone, so its skip is the user's choice.
            dangerous = obstacle == ("skipped", self.needs.danger(analysis))
            withdrawn = dangerous and not analysis.can_fault
            return replace(self.unmeasured(entry, *obstacle), withdrawn=withdrawn)
        derived, in_bulk = bool(entry.twin_of), entry.family in MADE_IN_BULK
        outcome = self._try(analysis, entry.proofs, entry.relied_on, derived, in_bulk)
        mine = self._local(analysis, outcome, entry)
        result: Result = self.ranks.world.allreduce(mine, op=verdicts.merged)
        if result.verdict == "violation":
            self.reached = None  # the inquiry's programs number their steps otherwise
            inquiry = Inquiry(analysis, outcome.seen, self.ranks, self._drained, self._probed)
            result.causes, result.evidence = inquiry.causes()
        if result.verdict == "unseen" and result.natural.trials:
            result.bound = min(1.0, 3 / result.natural.trials)
        result.seconds = round(time.perf_counter() - start, 4)
        return _described(result, entry, analysis)

    def unmeasured(self, entry: Entry, verdict: Verdict, reason: str) -> Result:
        analysis = analysed(entry.listing, self.api)
        conflicts = _conflicts(analysis, set(), {})
        result = Undescribed(verdict=verdict, reason=reason, conflicts=conflicts)
        return _described(result, entry, analysis)

    def obstacle(self, analysis: Analysis) -> tuple[Verdict, str] | None:
        listing = analysis.listing
        if listing.hash in self.lost:
            return self.lost[listing.hash], "the same program ended the job under another id"
        if why := self.needs.missing(analysis):
            return "skipped", why
        for memory in dict.fromkeys(buffer.memory for buffer in listing.all_buffers):
            if why := self._empty_program(memory):
                return "error", why
        return None

    def _empty_program(self, memory: str) -> str | None:
        """If the kit cannot fill and check this memory, no verdict on it means anything."""
        if memory not in self._empty:
            seen = self.measure(Listing((Buffer(0, memory, 64),), ()), [], WARM_UP_ALONE)
            sound = not seen.failure and not seen.exposed and seen.checks_can_fail
            cause = seen.failure or "its check is wrong"
            why = f"an empty program on {memory} memory failed: {cause}"
            self._empty[memory] = first_of(self.ranks.world, None if sound else why)
        return self._empty[memory]

    def measure(
        self,
        listing: Listing,
        targets: Sequence[Target],
        budget: Budget,
        ordered: bool = True,
        proven: Mapping[Pair, float] | None = None,
        one_by_one: bool = False,
        to_prove: Collection[Pair] = (),
    ) -> Measurement:
        # Tags start from the hash, so that one program's leftovers look wrong to the next.
        first_trial = zlib.crc32(listing.hash.encode()) % 10_000
        bound = BoundProgram(self.context, listing, first_trial, targets)
        first: list[Mismatch] = []
        step_by_step = self.reached and listing.steps
        if step_by_step and not first_of(self.ranks.world, bound.failure):
            first = bound.trial(bound.wrapped(partial(self._announced, bound)))
            self._announce("the trials after the first")

        def run() -> Measurement:
            if not bound.ready:
                return Measurement()
            calls = bound.wrapped(bound.drained) if one_by_one else None
            return Trials(bound, targets, budget, ordered, calls).run(proven or {}, to_prove)

        seen = run() if listing.uses_mpi else self.ranks.in_turn(run)
        if self.reached and ordered and first_of(bound.team, first or None):
            seen.add_wrong_trial(first)  # a fault of the first use alone shows in no other
        seen.failure = first_of(bound.team, bound.failure)
        bound.owner.close()
        return seen

    def _drained(self, listing: Listing, rounds: int) -> Measurement:
        budget = dataclasses.replace(WARM_UP_ALONE, least=rounds)
        return self.measure(listing, (), budget, one_by_one=True)

    def _probed(self, analysis: Analysis, conflict: Conflict, seconds: float) -> Measurement:
        if self.obstacle(analysis):
            return Measurement()
        everyone = list(range(self.ranks.group.size))
        target = Target(conflict, len(analysis.listing.steps), lambda root: everyone)
        return self.measure(
            analysis.listing, [target], self.budget, proven={conflict.pair: seconds}
        )

    def _announced(self, bound: BoundProgram, index: int, call: Call) -> Any:
        step = bound.listing.steps[index]
        if step.thread:
            return call()
        self._announce(f"step {index + 1}, {step.describe(self.api)}")
        return bound.drained(index, call)  # or a GPU fault would seem to be a later step's

    def _announce(self, step: str) -> None:
        assert self.reached
        self.ranks.world.Barrier()  # every rank has survived the step before
        self.reached(step)
        self.ranks.world.Barrier()

    def _try(
        self,
        analysis: Analysis,
        proofs: Sequence[Proof],
        relied_on: Sequence[Conflict],
        derived: bool,
        in_bulk: bool = False,
    ) -> Outcome:
        """Nobody asks how often a `derived` control goes wrong: only whether it does."""
        listing = analysis.listing
        controls = [(proof, self._control(proof)) for proof in proofs]
        key = listing.hash, tuple(len(proof.control.alike) for proof in proofs)
        if key not in self._measured:
            self._measured[key] = self._measure_with(
                analysis, controls, relied_on, derived, in_bulk
            )
        seen = self._measured[key]
        if seen.failure == GAVE_UP and not seen.exposed:
            return Outcome(
                seen, RankVerdict("inconclusive" if analysis.ordered else "unseen", GAVE_UP)
            )
        if seen.failure and seen.failure != GAVE_UP:
            return Outcome(seen, RankVerdict("error", seen.failure))
        if analysis.ordered:
            return Outcome(seen, verdicts.of_ordered(analysis, seen, controls))
        return Outcome(seen, verdicts.of_racy(analysis, seen, self.budget.gates))

    def _control(self, proof: Proof) -> Outcome | str:
        if proof.control.listing is None:
            return "this synchronization cannot be taken out safely, to show that the test can fail"
        analysis = analysed(proof.control.listing, self.api)
        if analysis.ordered:
            return "the control that the case names has no race"
        if obstacle := self.obstacle(analysis):
            return verdicts.of_control(*obstacle)
        return self._try(analysis, (), proof.relied_on, derived=True)

    def _measure_with(
        self,
        analysis: Analysis,
        controls: Sequence[tuple[Proof, Outcome | str]],
        relied_on: Sequence[Conflict],
        derived: bool,
        in_bulk: bool,
    ) -> Measurement:
        """An ordered program is tried as hard as it took to expose its controls."""
        size = self.ranks.group.size if analysis.listing.uses_mpi else 1
        targets = schedule.targets(analysis, size, (p.control for p, _ in controls), relied_on)
        ran = {id(p.control): outcome for p, outcome in controls if isinstance(outcome, Outcome)}
        proven = {}
        for target in targets:
            control, outcome = target.control, ran.get(id(target.control))
            forced = outcome.forced(control.race) if control and outcome else None
            if forced and forced.proven:
                proven[target.conflict.pair] = forced.seconds
        rounds = (o.rounds_to_repeat(p.control.race) for p, o in controls if isinstance(o, Outcome))
        budget = self.budget if analysis.every else self.budget.without_races()
        certain = {id(target.control) for target in targets if target.conflict.pair in proven}
        if in_bulk and controls and len(certain) == len(controls):
            budget = budget.with_certain_races()
        if not analysis.listing.uses_mpi:
            budget = budget.shared_by(self.ranks.sharers.size)
        budget = dataclasses.replace(budget, least=max(rounds, default=0))
        to_prove = {race.pair for race in relied_on if derived}
        return self.measure(
            analysis.listing, targets, budget, analysis.ordered, proven, to_prove=to_prove
        )

    def _local(self, analysis: Analysis, outcome: Outcome, entry: Entry) -> Result:
        in_proofs = [*entry.relied_on, *(proof.control.conflict for proof in entry.proofs)]
        # All ranks must list the same conflicts, also if some ran no trial.
        gated = self.ranks.world.allreduce(set(outcome.seen.gated), op=set.union)
        shown = gated | {conflict.pair for conflict in in_proofs if conflict}
        seen, conclusion, ranks = outcome.seen, outcome.conclusion, self.ranks
        # Beside an exposed race, the trials of a masked one would only dilute the count.
        counted = [f for f in seen.gated.values() if f.waited is None or not seen.exposed]
        result = Undescribed(
            verdict=conclusion.verdict,
            reason=conclusion.reason,
            waited_in=conclusion.waited_in,
            gated=sum((forced.tally for forced in counted), Tally()),
            natural=seen.natural,
            conflicts=_conflicts(analysis, shown, seen.gated),
            shares={conclusion.verdict: Share(1, [ranks.host])},
        )
        if seen.mismatches:
            decoder = Decoder(analysis, ranks.team(analysis.listing), seen.mismatches[0])
            race = seen.behind or (analysis.races[0] if len(analysis.races) == 1 else None)
            late = race.first if race else decoder.writer
            result.evidence, result.made = decoder.evidence(ranks, late, seen.note)
            result.saw, result.hosts = [ranks.world.rank], [ranks.host]
        return result


def _conflicts(
    analysis: Analysis, shown: set[Pair], gated: Mapping[Pair, GatedCounts]
) -> list[ConflictResult]:
    """Those that are not implied, with one for each loop; and those that must be `shown`."""
    groups = {group[0].pair: group for group in loops.alike(analysis.listing, analysis.conflicts)}
    return [
        _conflict(analysis, groups.get(c.pair, (c,)), gated.get(c.pair, GatedCounts(0.0)))
        for c in analysis.every
        if c.pair in groups or c.pair in shown
    ]


def _conflict(analysis: Analysis, group: loops.Group, forced: GatedCounts) -> ConflictResult:
    conflict, text = group[0], analysis.describe(group[0])
    rule = conflict.rule or analysis.disputed(conflict)
    return ConflictResult(
        first=conflict.first + 1,
        second=conflict.second + 1,
        text=f"{text} (in {loops.iterations(analysis.listing, group)})" if group[1:] else text,
        ordered=not conflict.racy,
        rule=rule.text if rule else "",
        grade=rule.grade if rule else "",
        source=rule.source if rule else "",
        gated=forced.tally,
        discarded=forced.discarded,
        gate_seconds=round(forced.seconds, 6),
        modes=(conflict.accesses[0].mode, conflict.accesses[1].mode),
        memory=conflict.place.memory if isinstance(conflict.place, Buffer) else "",
        delay=conflict.gate,
        invisible=conflict.finished,
    )


def _described(result: Result, entry: Entry, analysis: Analysis) -> Result:
    """Adds all that makes a results file explain itself."""
    races, steps = analysis.races, step_facts(entry.listing, analysis.api)
    return replace(
        result,
        reason=causes.reason(result.causes, steps) or result.reason,
        id=entry.id,
        case=entry.case,
        hash=entry.listing.hash,
        ordered=analysis.ordered,
        family=entry.family,
        doc=entry.doc,
        source=entry.source,
        params=entry.params,
        steps=entry.listing.describe(analysis.api),
        step_facts=steps,
        setup=entry.listing.setup(),
        twin_of=entry.twin_of,
        controls=entry.controls,
        fix=entry.fix,
        advice=fixes.advice(entry.edits, steps, analysis.api),
        edits=list(entry.edits),
        disputed=bool(races) and all(map(analysis.disputed, races)),
        every_version=any(misuse.every_version for misuse in analysis.misuses),
    )
