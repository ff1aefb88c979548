"""The main job, from the options to a finished results file."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from math import inf
from pathlib import Path

from msgspec.structs import replace
from rich.console import Console

from coherence import fuzz
from coherence.errors import Exit, Refusal
from coherence.gpu import Runtime
from coherence.oracle import analyse
from coherence.oracle.plan import Entry, fewer_collections, fingerprint, plan
from coherence.program import Listing
from coherence.results import fault_log
from coherence.results.baselines import nearest_baseline
from coherence.results.compare import check_baseline
from coherence.results.flags import launches
from coherence.results.schema import End, Fault, Interrupted, Resumed, Run, Stalled
from coherence.results.write import Journal
from coherence.runner.job import choice, hunt, startup
from coherence.runner.job.claim import Claim
from coherence.runner.job.faults import FaultRecorder
from coherence.runner.job.inputs import REPORTS, Inputs, Options
from coherence.runner.job.loop import Loop
from coherence.runner.job.progress import Meter, counted, say, tracked
from coherence.runner.job.resume import ResumeState, check_same, remove_if_torn
from coherence.runner.job.watchdog import Watchdog
from coherence.runner.measure.judge import Judge
from coherence.runner.measure.trials import Budget
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks, first_of
from coherence.site.launcher import launcher_rank

START_UP = 900.0  # seconds; thousands of nodes take minutes to meet
SHRINKING = 20.0  # seconds, after a suite: its job has a time limit, and shrinking is an extra


@dataclass(frozen=True)
class Job:
    """What all ranks have agreed to do."""

    needs: Capabilities
    entries: list[Entry]
    past: ResumeState
    journal: Journal | None  # on rank 0, if anything is left to write


class Session:
    """Every rank runs one. Only rank 0 has `inputs` and `path`, and only it prints."""

    def __init__(self, options: Options, console: Console) -> None:
        self.options, self.console = options, console
        self.inputs, self.path = Inputs(), Path()
        self.claim: Claim | None = None
        self.faults = FaultRecorder()

    def run(self, conclude: Callable[["Session"], Exit]) -> Exit:
        """`conclude` runs on rank 0, and gives the exit code of all."""
        with Watchdog() as self.watchdog:
            self._allow_start_up()
            ranks, runtime = self._meet()
            record = partial(self.faults.record, ranks)
            try:
                with ranks.abort_on_error(Refusal, record=record):
                    job = self._prepare(ranks, runtime)
                # Here a refusal, such as a full disk, is one rank's.
                with ranks.abort_on_error(record=record):
                    if not job.past.finished:
                        self._work(job)
            finally:
                self.faults.close()
                if self.claim:
                    self.claim.release()
            self._allow_start_up()
            with ranks.abort_on_error(Refusal):
                return ranks.from_leader(partial(conclude, self))

    def _meet(self) -> tuple[Ranks, Callable[[], Runtime]]:
        """Records a crash in hipInit or MPI_Init too, since a script that resumes would hide it."""
        options = self.options
        retried = options.out if options.resume else None
        if retried:
            self.faults.open(fault_log.beside(retried), launcher_rank(), create=True)
        try:
            return startup.meet(options.backend, options.quirks, options.peers, self._read_inputs)
        except Exception:
            self.faults.close()
            with suppress(Refusal):  # another rank is removing the empty log
                if retried and (claim := Claim.take(retried)):
                    claim.release()
            raise

    @property
    def _start_up_seconds(self) -> float:
        return max(START_UP, self.options.timeout)

    def _allow_start_up(self) -> None:
        seconds = self._start_up_seconds
        message = (
            f"coherence: no answer for {seconds:g} s outside any test; try `coherence doctor`."
        )
        self.watchdog.allow(seconds, "" if launcher_rank() else message)

    def _read_inputs(self) -> None:
        self.inputs = Inputs.read(self.options)

    def _claim_and_read(self) -> None:
        options = self.options
        self.claim = Claim.take(options.out) if options.out else None
        self._read_inputs()
        if self.claim:
            self.claim.settle(self.inputs.earlier, options.resume)

    def _record_faults(self, ranks: Ranks) -> None:
        if log := ranks.from_leader(lambda: self.claim.log if self.claim else None):
            self.faults.open(log, ranks.world.rank)

    def _fault_warnings(self, ranks: Ranks) -> list[str]:
        """Collective. Returns the warnings for rank 0 to print."""
        warnings = []
        mine = None if self.faults.reaches_rank_0() else f"rank {ranks.world.rank} on {ranks.host}"
        if who := first_of(ranks.world, mine):
            warnings.append(
                f"{who} cannot write {self.path}{fault_log.SUFFIX}, so its crash would look like a "
                "time limit. Put --out in a folder of your own that all nodes share."
            )
        if self.claim and (fault := self.claim.before_the_file):
            warnings.append(
                f"an earlier launch crashed at start-up ({fault.text}), which counts against this "
                "run. If you have fixed its cause, start again with another --out."
            )
        return warnings

    def _prepare(self, ranks: Ranks, runtime: Callable[[], Runtime]) -> Job:
        """Checks the input, then the machine. No results are written until both are sound."""
        with suppress(Refusal):  # bad input is told first
            selection = dataclasses.replace(self.options.selection, api=runtime().api)
            self.options = dataclasses.replace(self.options, selection=selection)
        options = self.options
        ranks.from_leader(self._claim_and_read)
        self._record_faults(ranks)
        self._allow_start_up()
        self.faults.expect_progress(self._start_up_seconds)
        ranks.check_peers()
        gpu = ranks.together(runtime)
        stack, warnings = startup.inspect(ranks, gpu, options.expect_rocm, options.device_mpi)
        context = RankContext(gpu, ranks, images=ranks.from_leader(self._loads_modules))
        needs = Capabilities(
            context, options.device_mpi, options.selection.dangerous, options.flag_prefix
        )
        needs.require(options.require)

        entries = self._plan(needs)
        run = replace(
            startup.header(needs, stack, options.label),
            suite=options.selection.suite,
            flags=options.recorded(),
            gates=options.gates,
            catalogue=fingerprint(entries),
            planned=len(entries),
            excluded=ranks.from_leader(lambda: self.inputs.excluded),
        )
        journal = ranks.together(lambda: self._open(run) if ranks.leader else None)
        self.faults.expect_progress(None)
        self._record_faults(ranks)  # without --out, the log has a name only now
        past = ranks.from_leader(lambda: ResumeState.of(self.inputs.earlier))
        if not past.finished:
            warnings += self._fault_warnings(ranks)
        if ranks.leader:
            self._introduce(run, warnings, past)
        return Job(needs, entries, past, journal)

    def _loads_modules(self) -> bool:
        listings = [each for v in self.inputs.tests for each in (v.listing, *v.controls)]
        listings += [entry.listing for entry in self.options.entries or ()]
        return any(listing.calling("load_module") for listing in listings)

    @fewer_collections()
    def _plan(self, needs: Capabilities) -> list[Entry]:
        options, api, tests = self.options, needs.gpu.api, self.inputs.tests

        def runnable(listing: Listing) -> bool:
            return needs.missing(analyse(listing, api)) is None

        if options.fuzz is not None:  # drawn on every rank: asking what can run is collective
            places = choice.places(options.selection, options.fuzz, options.seed)
            shown = tracked(self.console, "Drawing", places) if needs.ranks.leader else places
            tests = choice.drawn(options.selection, shown, runnable)
        patterns, track = options.selection.keep, partial(tracked, self.console, "Planning")
        return needs.ranks.from_leader(
            lambda: options.entries or plan(choice.with_derived(patterns, tests, [api]), api, track)
        )

    def _open(self, run: Run) -> Journal | None:
        if self.inputs.baselines:
            check_baseline(run, nearest_baseline(run, self.inputs.baselines).run)
        if earlier := self.inputs.earlier:
            check_same(earlier, run)
            self.path, flags, run = earlier.path, run.flags, earlier.run
            if earlier.finished:
                return None
            journal = Journal.reopen(earlier)
            if not isinstance(earlier.lines[-1], Fault | Stalled):
                journal.write(Interrupted(earlier.in_flight or ""))
            if flags and [flags] != launches(earlier)[-1:]:
                journal.write(Resumed(flags))
        else:
            self.path = self.options.out or hunt.beside(REPORTS / _file_name(run), ".jsonl")
            if self.options.resume:
                remove_if_torn(self.path)
            journal = Journal.create(self.path, run)
        self.claim = self.claim or Claim.take(self.path)
        if self.claim:
            self.claim.begin(journal, run)
        return journal

    def warn(self, warning: str) -> None:
        say(self.console, f"warning: {warning}")

    def _introduce(self, run: Run, warnings: list[str], past: ResumeState) -> None:
        for warning in warnings:
            self.warn(warning)
        unreal = "emulated" if run.emulated else "simulated"
        where = unreal if run.simulated else run.placements[0].gpu
        ranks, tests = counted(run.ranks, "rank"), counted(run.planned, "test")
        resumed = f", {len(past.done)} of them done before" if past.done else ""
        say(self.console, f"{run.label} ({where}), {ranks}: {tests}{resumed}, into {self.path}")

    def _work(self, job: Job) -> None:
        options, start = self.options, time.perf_counter()
        budget = Budget.of(options.selection.suite, options.trials, options.gates)
        judge = Judge(job.needs.context, job.needs, budget)
        loop = Loop(judge, job.past, self.watchdog, options.timeout, job.journal)
        meter = Meter(self.console, len(job.past.done), len(job.entries)) if job.journal else None
        try:
            loop.run(job.entries, meter)
        finally:
            if meter:
                meter.close()
        self._allow_start_up()  # the last test's limit would write behind the end line
        loop.write(End(finished=startup.now(), seconds=round(time.perf_counter() - start, 3)))
        if job.journal:
            job.journal.close()
        drawn = (entry for entry in job.entries if entry.family in hunt.FAMILIES)
        violations = [entry for entry in drawn if loop.verdicts[entry.id] == "violation"]
        if violations and not (options.cases or options.entries):
            self._shrink(judge, violations)

    def _shrink(self, judge: Judge, violations: list[Entry]) -> None:
        judge.reached = None
        alive = partial(self.watchdog.allow, self.options.timeout)
        seconds = inf if self.options.fuzz else SHRINKING
        found = hunt.shrunk(judge, violations, alive, seconds)
        if judge.ranks.leader:
            path = hunt.beside(self.path, ".py")
            path.write_text(fuzz.case_file(found, f"Shrunk from violations in {self.path.name}."))
            say(self.console, f"Shrunk to a case file: --cases {path}")


def _file_name(run: Run) -> str:
    version = run.stack.version or ("simulated" if run.simulated else "unknown")
    emulated = "-emulated" if run.emulated else ""
    return f"{run.backend}-{version}{emulated}-{datetime.now(UTC):%Y%m%dT%H%M%S}.jsonl"
