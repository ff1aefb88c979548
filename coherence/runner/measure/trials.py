"""Natural and gated trials of one program, until what they show is settled."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from math import inf

import numpy as np

from coherence.oracle import Conflict
from coherence.program import steps
from coherence.results.schema import Tally
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.execute.buffers import Mismatch
from coherence.runner.execute.gates import GATES, Gate

SHORTEST_GATE = 2e-4
CONVINCING_WAIT = 4e-3  # no call takes this long each time by chance
LONGEST_GATE = 0.5


@dataclass(frozen=True)
class Budget:
    gated: int  # trials for each conflict
    natural: int
    unseen: int  # natural trials where a race has not shown, for a tighter bound
    seconds: float  # for the natural trials of one program
    gates: bool = True
    least: int = 0  # natural trials that no other limit cuts short

    @classmethod
    def of(cls, suite: str, trials: int | None = None, gates: bool = True) -> "Budget":
        if trials:
            return cls(trials, 10 * trials, 10 * trials, inf, gates)
        suites = {
            "smoke": (2, 10, 100, 0.02),
            "default": (4, 20, 600, 0.04),
            "full": (8, 100, 3000, 0.08),
        }
        return cls(*suites[suite], gates)


@dataclass(frozen=True)
class Target:
    """A conflict to gate."""

    conflict: Conflict
    observers: Callable[[int], list[int]]  # by root: the ranks that a lost race leaves wrong
    seconds: float = 0.0  # an ordered program's gate is as long as its control's
    worth_lengthening: bool = True


@dataclass
class GatedCounts:
    """The tally and the mismatches are this rank's; the rest is the same throughout its team."""

    seconds: float
    tally: Tally = field(default_factory=Tally)
    counted: int = 0
    discarded: int = 0
    exposed: bool = False
    proven: bool = False  # exposed while the gate held; else another race may be the cause
    waited: int | None = None  # the step that waits out a gate of any length
    never_reused: bool = False
    wrong_trials: int = 0
    overtaken: bool = False  # in a wrong trial, the later step did not wait for the gate
    mismatches: list[Mismatch] = field(default_factory=list)  # of the most telling trial


@dataclass
class Measurement:
    natural: Tally = field(default_factory=Tally)
    rounds: int = 0  # natural trials that the team ran together
    wrong_rounds: int = 0  # at least so many of them were wrong on some rank
    gated: dict[tuple[int, int], GatedCounts] = field(default_factory=dict)
    mismatches: list[Mismatch] = field(default_factory=list)  # of the first wrong trial
    behind: Conflict | None = None  # the gate of that trial
    checks_can_fail: bool = False
    failure: str | None = None  # a call that failed
    streams_apart: bool = True
    note: str = ""  # on how the wrong value came about

    def add_wrong_trial(self, mismatches: list[Mismatch]) -> None:
        """One that was run apart from the others, and was wrong on some rank of the team."""
        self.rounds, self.wrong_rounds = self.rounds + 1, self.wrong_rounds + 1
        self.natural += Tally(1, int(bool(mismatches)))
        self.mismatches = self.mismatches or mismatches

    @property
    def naturally_exposed(self) -> bool:
        return self.wrong_rounds > 0

    @property
    def exposed(self) -> bool:
        return self.naturally_exposed or any(forced.exposed for forced in self.gated.values())


class Trials:
    """Collective over the stage's team."""

    def __init__(
        self, bound: BoundProgram, targets: Sequence[Target], budget: Budget, ordered: bool
    ) -> None:
        self.bound, self.team, self.targets, self.budget = bound, bound.team, targets, budget
        self.ordered, self.seen = ordered, Measurement()
        self.failed = False
        self._roots = self.team.size if bound.listing.has(steps.Reduce, steps.Bcast) else 1
        self._observers = cache(lambda target, root: target.observers(root))
        self._watches = [self._can_observe(root) for root in range(self._roots)]

    def run(self) -> Measurement:
        # The first trials load code and open connections, which would use up a gate.
        self.bound.test_checks = not self.targets
        self.natural(self._roots)
        self.bound.test_checks = False
        self.seen.checks_can_fail = self.bound.checks_can_fail
        usual = min(self.natural(1), self.natural(1))
        contention = self.bound.context.contention if self.bound.listing.uses_mpi else 0.0
        seconds = self._most(SHORTEST_GATE + 2 * usual + 2 * contention)[0]
        for target in self.targets if self.budget.gates else ():
            self.seen.gated[target.conflict.pair] = self.force(target, seconds)
        # A gate in front of a call cannot show its tail, so such a wait settles nothing.
        gated = self.seen.gated.items()
        settled = self.ordered or any((f.waited or 0) > first for (first, _), f in gated)
        spent = 0.0
        while not self.failed and spent < self.budget.seconds:
            enough = self.budget.natural if settled or self.seen.exposed else self.budget.unseen
            if self.seen.rounds >= enough:
                break
            spent += self.natural(min(enough - self.seen.rounds, 2 * self.seen.rounds))
        owed = int(self._most(self.budget.least)[0]) - self.seen.rounds
        if owed > 0 and not self.failed:
            self.natural(owed)
        self.seen.streams_apart = self.bound.apart
        self.seen.note = self.bound.modules.note if self.bound.modules else ""
        return self.seen

    def _most(self, *numbers: float) -> list[float]:
        if self.team.size == 1:
            return list(numbers)
        found = np.array(numbers, np.float64)
        self.team.Allreduce(
            self.bound.context.ranks.MPI.IN_PLACE, found, self.bound.context.ranks.MPI.MAX
        )
        return list(found.tolist())

    def _can_observe(self, root: int) -> bool:
        seers = {rank for target in self.targets for rank in self._observers(target, root)}
        return not seers or self.team.rank in seers

    def _note(self, wrong: list[Mismatch], conflict: Conflict | None = None) -> None:
        if wrong and not self.seen.mismatches:
            self.seen.mismatches, self.seen.behind = wrong, conflict
            self.bound.data.in_detail = self.ordered  # a violation's cause is sought in all of them

    def natural(self, count: int) -> float:
        """Returns the seconds that the slowest rank took."""
        bound, data, watches, roots = self.bound, self.bound.data, self._watches, self._roots
        trials = wrongs = 0
        start = time.perf_counter()
        for _ in range(count):
            if wrong := bound.trial(bound.calls):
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

    def force(self, target: Target, shortest: float) -> GatedCounts:
        conflict = target.conflict
        forced = GatedCounts(first := self._most(target.seconds or shortest)[0])
        waits: list[Tally] = []  # the latest trials, if one step waited out the gate in each
        suspect, elsewhere = None, 0
        untested = set(range(self._roots))  # a race at the root tests that rank's GPU alone
        while (forced.counted < self.budget.gated or untested) and not self.failed:
            gate = GATES[conflict.gate](self.bound, conflict, forced.seconds, slack=first)
            wrong = gate.trial()
            self._note(wrong, conflict)
            counts, exposed, reused, waited, overtaken = self._pooled(gate, bool(wrong))
            root = self.bound.data.tags.root % self._roots
            observes = self.team.rank in self._observers(target, root)
            tally = Tally(int(bool(wrong) or observes), int(bool(wrong)))
            forced.exposed |= exposed
            forced.wrong_trials += exposed
            forced.overtaken |= exposed and overtaken
            if wrong and (overtaken or not forced.mismatches):
                forced.mismatches = wrong
            if counts and reused:
                forced.tally += tally
                forced.counted += 1
                forced.proven |= exposed
                untested.discard(root)
                waits.clear()
                continue
            if wrong:  # one wrong trial outweighs all else
                forced.tally += tally
            forced.discarded += 1
            if not reused:
                elsewhere += 1
                if elsewhere > self.budget.gated + 2:
                    forced.never_reused = not forced.counted
                    break
                continue
            waits = [*waits, tally] if waited == suspect else [tally]
            suspect = waited
            # Wrong data hints that the call is only slow, and that a longer gate would hold.
            patience = 8 if forced.exposed and not forced.proven else 1
            long_enough = forced.seconds >= patience * max(4 * first, CONVINCING_WAIT)
            if conflict.racy and waited is not None and len(waits) >= 3 and long_enough:
                if not forced.exposed:
                    forced.waited, forced.tally = waited, sum(waits, forced.tally)
                    forced.discarded -= len(waits)
                break
            if forced.seconds > max(LONGEST_GATE, 4 * first) or not target.worth_lengthening:
                break
            forced.seconds *= 2
        return forced

    def _pooled(self, gate: Gate, wrong: bool) -> tuple[bool, bool, bool, int | None, bool]:
        """A trial counts only if the gate did its part on every rank of the team."""
        missed = not (gate.held if gate.conflict.racy else gate.entered)
        earliest = -inf if gate.waited is None else -gate.waited
        mine = missed, wrong, not self.bound.data.reused, earliest, bool(self.bound.failure)
        any_missed, any_wrong, moved, earliest, failed, overtaken = self._most(
            *mine, gate.overtaken
        )
        self.failed |= bool(failed)
        waited = None if earliest == -inf else int(-earliest)
        return not any_missed, bool(any_wrong), not moved, waited, bool(overtaken)
