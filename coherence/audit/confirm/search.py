"""Decides which runs to make, and what their differences prove."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from coherence.audit.confirm.observed import Difference, Noise, RunData
from coherence.audit.confirm.pairs import RankPair, final_outcome
from coherence.audit.confirm.plan import Action, PlanRow
from coherence.audit.confirm.result import Comparison
from coherence.audit.confirm.runs import NoRunsLeft, Runs
from coherence.audit.confirm.schedule import Planned, Reversal, Schedule, items_of, rows, schedule
from coherence.audit.findings import Experiment, Outcome, Verdict
from coherence.report.words import count
from coherence.results.grouping import grouped

MAX_ROTATIONS = 4
SPARE_SECONDS = 20
DELAY_SECONDS = 1  # DELAY_LIMIT in recorder/cpp/experiment.h


class OriginalRun(NamedTuple):
    """The audit's run. With another command or build, --confirm can prove a race but clear none."""

    failed: bool
    same_command: bool
    builds: set[tuple[bytes, int, int]]  # each module's path, size and time


class Search:
    """`races` holds the pairs that are proven or stay open. `unstable` holds the allocations whose
    data may rightly depend on the order, because of atomics or of writes by other ranks."""

    def __init__(
        self,
        open_pairs: list[RankPair],
        races: list[RankPair],
        unstable: set[str],
        runs: Runs,
        describe: Callable[[Difference], str],
        settle: Callable[[str, Verdict], None],
    ) -> None:
        self.open = grouped(open_pairs, lambda it: it.finding)
        self.races, self.unstable, self.runs = races, unstable, runs
        self.describe, self._keep = describe, settle
        self.noise = Noise()
        self.differed: set[str] = set()  # suspects of a difference that is not yet explained
        self._in_order: dict[int, list[PlanRow]] = defaultdict(list)
        self._proven: dict[str, tuple[Verdict, list[list[Planned]]]] = {}
        pairs = list(dict.fromkeys(it.stacks for it in open_pairs))
        offsets = {name: at for at, name in enumerate(pairs)}
        for pair in open_pairs:
            pair.add_own_delays(offsets[pair.stacks])
            self._in_order[pair.rank] += pair.baseline_rows()
            if any(it.how == "receive" and not it.sends_first for it in pair.instances.chosen):
                self._rotate_ranks(pair)
            else:
                pair.todo = list(pair.instances.chosen)

    def search(self, limit: float, audited: OriginalRun) -> None:
        """`limit` is the time limit of the first run, in seconds."""
        self.baseline = self.runs.run("waiting after every GPU call", self._in_order, limit)
        if problem := _problem(self.baseline):
            self._settle_all(list(self.open), problem)
        self.no_clearing = self._cannot_clear(audited)
        self._settle_unreached()
        for pair in (it for each in self.open.values() for it in each):
            self.unstable |= pair.shared_writes(self.baseline)
        with suppress(NoRunsLeft):
            while planned := schedule(self._due()):
                self._round(planned)
            self._find_pairs()
        self._conclude(list(self.open))

    def _cannot_clear(self, audited: OriginalRun) -> Outcome | None:
        paths = {path for path, _, _ in audited.builds}
        builds = {it for rank in self.baseline.ranks.values() for it in rank.builds}
        if not audited.same_command or any(it[0] in paths for it in builds - audited.builds):
            return "other-program"
        return "other-calls" if self.baseline.failed and not audited.failed else None

    def _settle_unreached(self) -> None:
        """Gives up on findings whose calls were not made, as after a rebuild."""
        for name, each in list(self.open.items()):
            calls = ((it, self.baseline.ranks[it.rank].calls) for it in each)
            if any(made[it.instances.chosen[0].hold.call.site] == 0 for it, made in calls):
                self._settle(name, self.no_clearing or "other-calls")

    def _due(self) -> list[Planned]:
        return [Planned(it, each) for all_ in self.open.values() for it in all_ for each in it.todo]

    def _round(self, planned: Schedule) -> None:
        result = self._reverse(planned)
        if result.differs:  # repeat the baseline now, so that data from a clock shows up as noise
            digests = {rank: _digests_only(each) for rank, each in self._in_order.items()}
            again = self.runs.run("the first order again", digests, self._limit({}))
            self.noise.learn(again, self.baseline)
            result = self._compare(planned, result.run)
        if result.differs:
            self._find_cause(result)
        else:
            self._count_reversals(result)
        finished = (name for name, each in self.open.items() if not any(it.todo for it in each))
        self._conclude([name for name in finished if name not in self.differed])

    def _reverse(self, planned: Schedule) -> Comparison:
        names = {item.pair.finding for item in items_of(planned)}
        purpose = f"the other order, for {count(len(names), 'possible race')}"
        plans = {rank: rows(reversals) for rank, reversals in planned.items()}
        return self._compare(planned, self.runs.run(purpose, plans, self._limit(planned)))

    def _limit(self, planned: Schedule) -> float:
        delays = max(map(len, planned.values()), default=0)
        return SPARE_SECONDS + 3 * self.baseline.seconds + DELAY_SECONDS * delays

    def _compare(self, planned: Schedule, run: RunData) -> Comparison:
        noise, whole = self.noise, not _problem(run)
        return Comparison(
            planned,
            run,
            [it for it in run.differences(self.baseline) if it.source not in noise.sources],
            whole and run.failed != self.baseline.failed and not noise.failure,
            whole and bool(run.other_calls(self.baseline) - noise.calls),
        )

    # No difference

    def _count_reversals(self, result: Comparison) -> None:
        items = items_of(result.planned)
        if problem := _problem(result.run):
            self._settle_all({item.pair.finding for item in items}, problem)
            return
        for rank, reversals in result.planned.items():
            for number, reversal in enumerate(reversals):
                for pair, it in reversal.items:
                    run, baseline = result.run.ranks[rank], self.baseline.ranks[rank]
                    overtook = (it.other.call, number, it.how) in run.overtook
                    if overtook and run.repeats(it) and baseline.repeats(it):
                        pair.reversed.append(it)
        tried = {item.instance for item in items}
        for pair in dict.fromkeys(item.pair for item in items):
            pair.todo = [it for it in pair.todo if it not in tried]
            if not pair.reversed and not pair.rotation:
                pair.todo = []  # the other instances would time out too
            if pair.reversed and pair.bytes_are_known:
                self._prove(pair, "reversed", len(pair.reversed), "")
        for each in self.open.values():
            for pair in each:
                self._rotate_ranks(pair)

    def _rotate_ranks(self, pair: RankPair) -> None:
        """If all ranks wait for a message during a delay, none sends. So delay one at a time."""
        ranks, chosen = sorted(self.runs.allocations), pair.instances.chosen
        if all(it.how != "receive" for it in chosen):
            return
        if not pair.rotation and 2 * len(pair.reversed) >= len(chosen):
            return
        while not pair.todo and pair.rotation < min(len(ranks), MAX_ROTATIONS):
            pair.rotation += 1
            done = set(pair.reversed)
            pair.todo = [
                it
                for it in chosen
                if ranks[(it.exchange + pair.rotation) % len(ranks)] == pair.rank and it not in done
            ]

    def _conclude(self, names: Iterable[str]) -> None:
        for name in names:
            outcome = final_outcome(self.open[name], self.baseline, self.noise)
            if outcome == "same" and (name in self.differed or self.noise.failure):
                outcome = "noise"
            if outcome in ("same", "not-reversed") and self.no_clearing:
                outcome = self.no_clearing
            self._settle(name, outcome)

    # A difference

    def _find_cause(self, result: Comparison) -> None:
        """Runs each suspect alone, until one reproduces the difference."""
        suspects = list(dict.fromkeys(it.pair.finding for it in result.suspects()))
        if no_proof := self._no_proof(result):
            self._settle_all(suspects, no_proof)
            return
        self.differed.update(suspects)
        planned = items_of(result.planned)
        for name in self._innermost_first(suspects, planned):
            items = [it for it in planned if it.pair.finding == name]
            items = items or [it for it in self._due() if it.pair.finding == name]
            if name not in self.open or not items:
                continue
            alone = self._reverse(schedule(items))
            if alone.differs and name not in suspects:  # its first difference, so repeat it
                suspects.append(name)
                self.differed.add(name)
                result, alone = alone, self._reverse(alone.planned)
            if alone.differs:
                self._judge(name, result, alone)
                self.differed.difference_update(suspects)
                return
            self._count_reversals(alone)

    def _innermost_first(self, suspects: list[str], planned: list[Planned]) -> list[str]:
        """One suspect's reversal may include another finding that is the real cause."""
        latest = {it.pair.finding: it for it in planned if it.pair.finding in suspects}
        inside = {
            name: [
                other
                for other, each in self.open.items()
                if other != name and any(_includes(item, pair) for pair in each)
            ]
            for name, item in latest.items()
        }
        all_ = dict.fromkeys([*suspects, *(other for each in inside.values() for other in each)])
        return sorted(all_, key=lambda name: len(inside.get(name, ())))

    def _no_proof(self, result: Comparison) -> Outcome | None:
        earliest = result.earliest
        if any(it.digest.where.allocation in self.unstable for it in earliest):
            return "unstable"
        if result.failure:
            return None
        if not earliest or not all(it.same_calls for it in earliest):
            return "other-calls"
        return None if any(it.digest.reversal >= 0 for it in earliest) else "noise"

    def _judge(self, name: str, result: Comparison, alone: Comparison) -> None:
        again = {it.source for it in result.differences} & {it.source for it in alone.differences}
        by_data = bool(again) and all(it.same_calls for it in alone.earliest)
        if no_proof := self._no_proof(alone):
            self._settle(name, no_proof)
        elif not by_data and not (result.failure and alone.failure):
            self._settle(name, "noise")
        elif alone.includes(self.races):
            self._settle(name, "with-race")
        elif not by_data and not alone.reversals:  # the delay alone made it fail
            self._settle(name, "not-reversed")
        else:
            evidence = self.describe(alone.origins[0]) if by_data else _failure(alone.run)
            suspects = alone.suspects()
            outcome: Outcome = "differs" if by_data else "fails"
            verdict = self._prove(suspects[0].pair, outcome, alone.reversals, evidence)
            pairs = dict.fromkeys(it.pair.stacks for it in suspects)
            items = items_of(alone.planned)
            each = [[it for it in items if it.pair.stacks == stacks] for stacks in pairs]
            self._proven[name] = verdict, each

    def _find_pairs(self) -> None:
        """Uses the remaining runs to find which of a proven finding's pairs is the race."""
        for name, (verdict, pairs) in self._proven.items():
            for items in pairs if pairs[1:] else ():
                tight = (Planned(pair, it.with_own_delay()) for pair, it in items)
                if self._reverse(schedule(tight)).differs:
                    self._keep(name, replace(verdict, pair=items[0].pair.stacks))
                    break

    # Verdicts

    def _prove(self, pair: RankPair, outcome: Outcome, reversals: int, evidence: str) -> Verdict:
        verdict = Verdict(Experiment(outcome, reversals, evidence), pair.stacks)
        if proven := self.open.pop(pair.finding, None):
            self.races += [it for it in proven if it.stacks == pair.stacks]
            self._keep(pair.finding, verdict)
        return verdict

    def _settle(self, name: str, outcome: Outcome) -> None:
        if settled := self.open.pop(name, None):
            reversals = sum(len(it.reversed) for it in settled)
            self._keep(name, Verdict(Experiment(outcome, reversals)))

    def _settle_all(self, names: Iterable[str], outcome: Outcome) -> None:
        for name in names:
            self._settle(name, outcome)


def _digests_only(plan: list[PlanRow]) -> list[PlanRow]:
    return [it for it in plan if it.action is Action.DIGEST]


def _includes(item: Planned, pair: RankPair) -> bool:
    same_rank = pair.rank == item.pair.rank
    return same_rank and any(map(Reversal([item]).covers, pair.instances.chosen))


def _problem(run: RunData) -> Outcome | None:
    if run.exit_code is None:
        return "timeout"
    if "unfinished" in run.invalid:
        return "unfinished"
    return "spoilt" if run.invalid else None


def _failure(run: RunData) -> str:
    if not run.failed:
        return "it failed with a wait after every GPU call, and not in the other order"
    how = f"exited with {run.exit_code}" if run.exit_code else "lost a rank"
    return f"it {how} in the other order, and not with a wait after every GPU call"
