"""Ordinary and delayed trials of one program, until what they show is settled."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import ceil, inf

import numpy as np

from coherence.gpu import Call
from coherence.oracle import Conflict
from coherence.oracle.schedule import Target
from coherence.results.schema import Tally
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.execute.checks import Mismatch
from coherence.runner.execute.gates import GATES
from coherence.runner.measure.forcing import GatedCounts, GatedTrial, Limits, after

SHORTEST_GATE = 2e-4
LONGEST_LATE_ROOT = 0.1  # ranks that have not signalled by then are waiting for the root
AROUND_A_GATE = 100  # steps; a gate in a long program need not outlast the whole of it
FEW = 4  # conflicts to gate

Pair = tuple[int, int]


@dataclass(frozen=True)
class Budget:
    gated: int  # trials for each conflict
    natural: int
    unseen: int  # ordinary trials where a race has not shown, for a tighter bound
    seconds: float  # for the ordinary trials of one program
    gates: bool = True
    least: int = 0  # ordinary trials that no other limit cuts short
    proof: int = 1  # delayed trials of a control's race, if they go wrong

    @classmethod
    def of(cls, suite: str, trials: int | None = None, gates: bool = True) -> "Budget":
        if trials:
            return cls(trials, 10 * trials, 10 * trials, inf, gates, proof=trials)
        suites = {
            "smoke": (2, 10, 100, 0.02),
            "default": (4, 20, 600, 0.025),
            "full": (8, 100, 3000, 0.08),
        }
        return cls(*suites[suite], gates)

    def gated_among(self, conflicts: int) -> int:
        """A program with many has many delayed trials anyway. The user's own number stands."""
        return ceil(self.gated / 2) if conflicts > FEW and self.seconds < inf else self.gated

    def shared_by(self, ranks: int) -> "Budget":
        """For ranks that take turns on one GPU, which needs no more trials for having them."""
        if self.seconds == inf:
            return self
        return replace(
            self,
            gated=min(self.gated, max(2, ceil(self.gated / ranks))),
            natural=ceil(self.natural / ranks),
            unseen=ceil(self.unseen / ranks),
            seconds=self.seconds / ranks,
        )

    def without_races(self) -> "Budget":
        """For a program that tests data alone: with no race to lose, its trials hardly differ."""
        return replace(self, natural=self.natural // 4)

    def with_certain_races(self) -> "Budget":
        """For one of thousands of correct programs, if its delays have proven all its controls."""
        if self.seconds == inf:
            return self
        return replace(self.without_races(), gated=ceil(self.gated / 4))


@dataclass
class Measurement:
    natural: Tally = field(default_factory=Tally)
    rounds: int = 0  # ordinary trials that the team ran together
    wrong_rounds: int = 0  # at least so many of them were wrong on some rank
    gated: dict[Pair, GatedCounts] = field(default_factory=dict)
    stops: dict[Pair, int] = field(default_factory=dict)  # where each gate's trials ended
    mismatches: list[Mismatch] = field(default_factory=list)  # of the first wrong trial
    behind: Conflict | None = None  # the gate of that trial
    checks_can_fail: bool = False
    failure: str | None = None  # a call that failed
    shared: set[Pair] = field(default_factory=set)  # a hardware queue may have ordered these
    note: str = ""  # on how the wrong value came about

    def add_wrong_trial(self, mismatches: list[Mismatch]) -> None:
        """One that was run apart from the others, and was wrong on some rank of the team."""
        self.rounds, self.wrong_rounds = self.rounds + 1, self.wrong_rounds + 1
        self.natural += Tally(1, int(bool(mismatches)))
        self.mismatches = self.mismatches or mismatches

    def proves(self, race: Pair) -> bool:
        return race in self.gated and self.gated[race].proven

    @property
    def naturally_exposed(self) -> bool:
        return self.wrong_rounds > 0

    @property
    def exposed(self) -> bool:
        return self.naturally_exposed or any(forced.exposed for forced in self.gated.values())


class Trials:
    """Collective over the program's team."""

    def __init__(
        self,
        bound: BoundProgram,
        targets: Sequence[Target],
        budget: Budget,
        ordered: bool,
        calls: Sequence[Call] | None = None,
    ) -> None:
        """`calls` stand in for the steps in ordinary trials."""
        self.bound, self.team, self.targets, self.budget = bound, bound.team, targets, budget
        self.ordered, self.seen, self.calls = ordered, Measurement(), calls or bound.calls
        self.failed = False
        late_root = any(target.conflict.gate == "collective" for target in targets)
        self._roots = self.team.size if bound.listing.has_root or late_root else 1
        self._watches = [self._can_observe(root) for root in range(self._roots)]

    def run(self, proven: Mapping[Pair, float], to_prove: Collection[Pair] = ()) -> Measurement:
        """`proven` has the length of each gate behind which a control went wrong.

        A program that only serves as a control is done once the races `to_prove` have gone wrong.
        """
        # The first trials load code and open connections, which would use up a gate.
        self.bound.test_checks = not self.targets
        self.natural(self._roots)
        self.bound.test_checks = False
        self.seen.checks_can_fail = self.bound.checks_can_fail
        timed = [self.natural(1) for _ in range(2 if self.targets else 1)]
        usual, spent = min(timed), sum(timed)
        contention = self.bound.context.contention if self.bound.listing.uses_mpi else 0.0
        targets = sorted(self.targets, key=lambda target: target.conflict.pair not in to_prove)
        for target in targets if self.budget.gates else ():
            first, second = pair = target.conflict.pair
            share = min(1, (second - first + AROUND_A_GATE) / len(self.bound.calls))
            seconds = proven.get(pair) or SHORTEST_GATE + 2 * usual * share + 2 * contention
            may_lengthen = target.control is None or pair in proven
            self.seen.gated[pair] = self.force(
                target, self._most(seconds)[0], may_lengthen, pair in to_prove
            )
            self.seen.stops[pair] = target.stop
            if to_prove and all(map(self.seen.proves, to_prove)):
                break
        else:
            self._ordinary_trials(usual, spent)
        if not self.seen.exposed and not self.failed:
            conflicts = (target.conflict for target in self.targets)
            self.seen.shared = {c.pair for c in conflicts if self.bound.on_a_shared_queue(c)}
        self.seen.note = self.bound.modules.note if self.bound.modules else ""
        return self.seen

    def _ordinary_trials(self, usual: float, spent: float) -> None:
        """One takes `usual` seconds, and those so far have taken `spent`."""
        # A gate in front of a call cannot show its tail, so such a wait settles nothing.
        gated = self.seen.gated.items()
        settled = self.ordered or any((f.waited or 0) > first for (first, _), f in gated)
        while not self.failed and spent < self.budget.seconds:
            enough = self.budget.natural if settled or self.seen.exposed else self.budget.unseen
            if self.seen.rounds >= enough:
                break
            fit = ceil(min(enough, self.budget.seconds / usual))
            spent += self.natural(min(enough - self.seen.rounds, 2 * self.seen.rounds, fit))
        owed = int(self._most(self.budget.least)[0]) - self.seen.rounds
        if owed > 0 and not self.failed:
            self.natural(owed)

    def _most(self, *numbers: float) -> list[float]:
        if self.team.size == 1:
            return list(numbers)
        found = np.array(numbers, np.float64)
        self.team.Allreduce(
            self.bound.context.ranks.MPI.IN_PLACE, found, self.bound.context.ranks.MPI.MAX
        )
        return list(found.tolist())

    def _can_observe(self, root: int) -> bool:
        seers = {rank for target in self.targets for rank in target.observers(root)}
        return not seers or self.team.rank in seers

    def _note(self, wrong: list[Mismatch], conflict: Conflict | None = None) -> None:
        if wrong and not self.seen.mismatches:
            self.seen.mismatches, self.seen.behind = wrong, conflict
            # A violation's cause is sought in all of them.
            self.bound.checks.in_detail = self.ordered

    def natural(self, count: int) -> float:
        """Returns the seconds that the slowest rank took."""
        bound, data, watches, roots = self.bound, self.bound.data, self._watches, self._roots
        calls, trials, wrongs = self.calls, 0, 0
        start = time.perf_counter()
        for _ in range(count):
            if wrong := bound.trial(calls):
                trials += 1
                wrongs += 1
                self._note(wrong)
            elif data.reused and watches[data.tags.root % roots]:
                trials += 1
        spent, most, failed = self._most(time.perf_counter() - start, wrongs, bool(bound.failure))
        self.seen.rounds += count
        self.seen.wrong_rounds += int(most)
        self.seen.natural += Tally(trials, wrongs)
        self.failed |= bool(failed)
        return spent

    def force(
        self, target: Target, seconds: float, may_lengthen: bool, as_proof: bool = False
    ) -> GatedCounts:
        trials = self.budget.gated_among(len(self.targets))
        proof = self.budget.proof if as_proof else None
        limits = Limits(trials, self._roots, target.conflict.racy, seconds, may_lengthen, proof)
        if target.conflict.gate == "collective":
            limits = limits._replace(longest=LONGEST_LATE_ROOT)
        counts = GatedCounts(seconds)
        while not counts.settled and not self.failed:
            counts = after(self._gated(target, counts.seconds, slack=seconds), counts, limits)
        return counts

    def _gated(self, target: Target, seconds: float, slack: float) -> GatedTrial:
        conflict, data = target.conflict, self.bound.data
        gate = GATES[conflict.gate](self.bound, target, seconds, slack)
        wrong = gate.trial()
        self._note(wrong, conflict)
        missed, any_wrong, moved, earliest, overtaken, failed = self._most(
            not (gate.held if conflict.racy else gate.entered),
            bool(wrong),
            not data.reused,
            -inf if gate.waited is None else -gate.waited,
            gate.overtaken,
            bool(self.bound.failure),
        )
        self.failed |= bool(failed)
        root = data.tags.root % self._roots
        observes = bool(wrong) or self.team.rank in target.observers(root)
        return GatedTrial(
            counts=not missed,
            wrong=bool(any_wrong),
            reused=not moved,
            waited=None if earliest == -inf else int(-earliest),
            overtaken=bool(overtaken),
            root=root,
            tally=Tally(int(observes), int(bool(wrong))),
            mismatches=tuple(wrong),
        )
