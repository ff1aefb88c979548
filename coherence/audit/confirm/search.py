"""Decides which runs to make, and what their differences prove."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from coherence.audit.confirm import trials
from coherence.audit.confirm.observed import Difference, Noise, Observed
from coherence.audit.confirm.plan import Action, Row
from coherence.audit.confirm.result import Result
from coherence.audit.confirm.runs import NoRunsLeft, Runs
from coherence.audit.confirm.schedule import Item, Reversal, Schedule, items_of, rows, schedule
from coherence.audit.confirm.trials import Trial
from coherence.audit.findings import Experiment, Outcome, Verdict
from coherence.report.words import count

MOST_TURNS = 4
SPARE_SECONDS = 20
GATE_SECONDS = 1  # as in recorder/cpp/experiment.h


class Audited(NamedTuple):
    """The audit's own run. Another command or another build can prove a race, but clear none."""

    failed: bool
    same_command: bool
    builds: set[tuple[bytes, int, int]]  # each module's path, size and time


class Search:
    """`races` are the trials of findings that are proven, or that stay open. `unstable` are the
    allocations whose data may rightly depend on the order: by atomics, or by others' writes."""

    def __init__(
        self,
        open_trials: list[Trial],
        races: list[Trial],
        unstable: set[str],
        runs: Runs,
        describe: Callable[[Difference], str],
        settle: Callable[[str, Verdict], None],
    ) -> None:
        self.open: dict[str, list[Trial]] = defaultdict(list)
        for trial in open_trials:
            self.open[trial.finding].append(trial)
        self.races, self.unstable, self.runs = races, unstable, runs
        self.describe, self._keep = describe, settle
        self.noise = Noise()
        self.unexplained: set[str] = set()  # findings that were reversed at a stray difference
        self._in_order: dict[int, list[Row]] = defaultdict(list)
        self._to_blame: dict[str, tuple[Verdict, list[list[Item]]]] = {}
        pairs = list(dict.fromkeys(it.stacks for it in open_trials))
        offsets = {name: at for at, name in enumerate(pairs)}
        for trial in open_trials:
            trial.add_own_gates(offsets[trial.stacks])
            self._in_order[trial.rank] += trial.baseline_rows()
            if any(it.how == "receive" and not it.sends_first for it in trial.instances.chosen):
                self._take_turns(trial)
            else:
                trial.todo = list(trial.instances.chosen)

    def search(self, limit: float, audited: Audited) -> None:
        """`limit` is for the first run, in seconds."""
        self.baseline = self.runs.run("each GPU call is finished at once", self._in_order, limit)
        if problem := _problem(self.baseline):
            self._settle_all(list(self.open), problem)
        self.no_clearing = self._cannot_clear(audited)
        self._settle_strays()
        for trial in (it for each in self.open.values() for it in each):
            self.unstable |= trial.shared_writes(self.baseline)
        with suppress(NoRunsLeft):
            while planned := schedule(self._due()):
                self._round(planned)
            self._find_pairs()
        self._conclude(list(self.open))

    def _cannot_clear(self, audited: Audited) -> Outcome | None:
        paths = {path for path, _, _ in audited.builds}
        builds = {it for rank in self.baseline.ranks.values() for it in rank.builds}
        if not audited.same_command or any(it[0] in paths for it in builds - audited.builds):
            return "other-program"
        return "other-calls" if self.baseline.failed and not audited.failed else None

    def _settle_strays(self) -> None:
        """After a rebuild, or with another input, the planned calls do not come."""
        for name, each in list(self.open.items()):
            calls = ((it, self.baseline.ranks[it.rank].calls) for it in each)
            if any(made[it.instances.chosen[0].hold.call.site] == 0 for it, made in calls):
                self._settle(name, self.no_clearing or "other-calls")

    def _due(self) -> list[Item]:
        return [Item(it, each) for all_ in self.open.values() for it in all_ for each in it.todo]

    def _round(self, planned: Schedule) -> None:
        result = self._reverse(planned)
        if result.differs:  # the control comes after it, so that a clock is seen to be noise
            control = {rank: _digests_only(each) for rank, each in self._in_order.items()}
            again = self.runs.run("the first order again", control, self._limit({}))
            self.noise.learn(again, self.baseline)
            result = self._compare(planned, result.run)
        if result.differs:
            self._narrow(result)
        else:
            self._credit(result)
        finished = (name for name, each in self.open.items() if not any(it.todo for it in each))
        self._conclude([name for name in finished if name not in self.unexplained])

    def _reverse(self, planned: Schedule) -> Result:
        names = {item.trial.finding for item in items_of(planned)}
        purpose = f"the other order, for {count(len(names), 'possible race')}"
        plans = {rank: rows(reversals) for rank, reversals in planned.items()}
        return self._compare(planned, self.runs.run(purpose, plans, self._limit(planned)))

    def _limit(self, planned: Schedule) -> float:
        gates = max(map(len, planned.values()), default=0)
        return SPARE_SECONDS + 3 * self.baseline.seconds + GATE_SECONDS * gates

    def _compare(self, planned: Schedule, run: Observed) -> Result:
        noise, whole = self.noise, not _problem(run)
        return Result(
            planned,
            run,
            [it for it in run.differences(self.baseline) if it.source not in noise.sources],
            whole and run.failed != self.baseline.failed and not noise.failure,
            whole and bool(run.other_calls(self.baseline) - noise.calls),
        )

    # No difference

    def _credit(self, result: Result) -> None:
        items = items_of(result.planned)
        if problem := _problem(result.run):
            self._settle_all({item.trial.finding for item in items}, problem)
            return
        for rank, reversals in result.planned.items():
            for number, reversal in enumerate(reversals):
                for trial, it in reversal.items:
                    run, baseline = result.run.ranks[rank], self.baseline.ranks[rank]
                    overtook = (it.other.call, number, it.how) in run.overtook
                    if overtook and run.repeats(it) and baseline.repeats(it):
                        trial.reversed.append(it)
        tried = {item.instance for item in items}
        for trial in dict.fromkeys(item.trial for item in items):
            trial.todo = [it for it in trial.todo if it not in tried]
            if not trial.reversed and not trial.turn:
                trial.todo = []  # the rest would only wait as long
            if trial.reversed and trial.bytes_are_known:
                self._prove(trial, "reversed", len(trial.reversed), "")
        for each in self.open.values():
            for trial in each:
                self._take_turns(trial)

    def _take_turns(self, trial: Trial) -> None:
        """If each rank waits for a message at its gate, none comes. So one rank at a time does."""
        ranks, chosen = sorted(self.runs.allocations), trial.instances.chosen
        if all(it.how != "receive" for it in chosen):
            return
        if not trial.turn and 2 * len(trial.reversed) >= len(chosen):
            return
        while not trial.todo and trial.turn < min(len(ranks), MOST_TURNS):
            trial.turn += 1
            done = set(trial.reversed)
            trial.todo = [
                it
                for it in chosen
                if ranks[(it.exchange + trial.turn) % len(ranks)] == trial.rank and it not in done
            ]

    def _conclude(self, names: Iterable[str]) -> None:
        for name in names:
            outcome = trials.outcome(self.open[name], self.baseline, self.noise)
            if outcome == "same" and (name in self.unexplained or self.noise.failure):
                outcome = "noise"
            if outcome in ("same", "not-reversed") and self.no_clearing:
                outcome = self.no_clearing
            self._settle(name, outcome)

    # A difference

    def _narrow(self, result: Result) -> None:
        """Runs each suspect alone, until one gives that difference again."""
        suspects = list(dict.fromkeys(it.trial.finding for it in result.suspects()))
        if no_proof := self._no_proof(result):
            self._settle_all(suspects, no_proof)
            return
        self.unexplained.update(suspects)
        planned = items_of(result.planned)
        for name in self._innermost_first(suspects, planned):
            items = [it for it in planned if it.trial.finding == name]
            items = items or [it for it in self._due() if it.trial.finding == name]
            if name not in self.open or not items:
                continue
            alone = self._reverse(schedule(items))
            if alone.differs and name not in suspects:  # it has not differed before
                suspects.append(name)
                self.unexplained.add(name)
                result, alone = alone, self._reverse(alone.planned)
            if alone.differs:
                self._judge(name, result, alone)
                self.unexplained.difference_update(suspects)
                return
            self._credit(alone)

    def _innermost_first(self, suspects: list[str], planned: list[Item]) -> list[str]:
        """A suspect's reversal may include an open finding that is the real cause."""
        latest = {it.trial.finding: it for it in planned if it.trial.finding in suspects}
        inside = {
            name: [
                other
                for other, each in self.open.items()
                if other != name and any(_includes(item, trial) for trial in each)
            ]
            for name, item in latest.items()
        }
        all_ = dict.fromkeys([*suspects, *(other for each in inside.values() for other in each)])
        return sorted(all_, key=lambda name: len(inside.get(name, ())))

    def _no_proof(self, result: Result) -> Outcome | None:
        firsts = result.firsts
        if any(it.digest.where.allocation in self.unstable for it in firsts):
            return "unstable"
        if result.failure:
            return None
        if not firsts or not all(it.same_calls for it in firsts):
            return "other-calls"
        return None if any(it.digest.reversal >= 0 for it in firsts) else "noise"

    def _judge(self, name: str, result: Result, alone: Result) -> None:
        again = {it.source for it in result.differences} & {it.source for it in alone.differences}
        by_data = bool(again) and all(it.same_calls for it in alone.firsts)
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
            verdict = self._prove(suspects[0].trial, outcome, alone.reversals, evidence)
            pairs = dict.fromkeys(it.trial.stacks for it in suspects)
            items = items_of(alone.planned)
            each = [[it for it in items if it.trial.stacks == pair] for pair in pairs]
            self._to_blame[name] = verdict, each

    def _find_pairs(self) -> None:
        """Runs that are left tell which of a race's pairs it is."""
        for name, (verdict, pairs) in self._to_blame.items():
            for items in pairs if pairs[1:] else ():
                tight = (Item(trial, it.with_own_gate()) for trial, it in items)
                if self._reverse(schedule(tight)).differs:
                    self._keep(name, replace(verdict, pair=items[0].trial.stacks))
                    break

    # Verdicts

    def _prove(self, trial: Trial, outcome: Outcome, reversals: int, evidence: str) -> Verdict:
        verdict = Verdict(Experiment(outcome, reversals, evidence), trial.stacks)
        if proven := self.open.pop(trial.finding, None):
            self.races += [it for it in proven if it.stacks == trial.stacks]
            self._keep(trial.finding, verdict)
        return verdict

    def _settle(self, name: str, outcome: Outcome) -> None:
        if settled := self.open.pop(name, None):
            reversals = sum(len(it.reversed) for it in settled)
            self._keep(name, Verdict(Experiment(outcome, reversals)))

    def _settle_all(self, names: Iterable[str], outcome: Outcome) -> None:
        for name in names:
            self._settle(name, outcome)


def _digests_only(plan: list[Row]) -> list[Row]:
    return [it for it in plan if it.action is Action.DIGEST]


def _includes(item: Item, trial: Trial) -> bool:
    same_rank = trial.rank == item.trial.rank
    return same_rank and any(map(Reversal([item]).covers, trial.instances.chosen))


def _problem(run: Observed) -> Outcome | None:
    if run.exit_code is None:
        return "timeout"
    if "unfinished" in run.spoilt:
        return "unfinished"
    return "spoilt" if run.spoilt else None


def _failure(run: Observed) -> str:
    if not run.failed:
        return "it failed when each GPU call was finished at once, and not in the other order"
    how = f"exited with {run.exit_code}" if run.exit_code else "lost a rank"
    return f"it {how} in the other order, and not when each GPU call was finished at once"
