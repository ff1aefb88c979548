"""The main job, from the options to a finished results file."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from rich.console import Console

from coherence import fuzz
from coherence.errors import Exit, InputError, Refusal
from coherence.oracle import analyse
from coherence.program import Variant, steps
from coherence.program.loading import Selection, call_table, catalogue, from_files
from coherence.results.read import NeverStarted, RunFile, read
from coherence.results.schema import End, Run
from coherence.results.write import Journal, check_writable
from coherence.runner import hunt, startup
from coherence.runner.judge import Judge
from coherence.runner.loop import Loop
from coherence.runner.measure import Budget
from coherence.runner.needs import Needs
from coherence.runner.plan import Entry, fingerprint, plan
from coherence.runner.progress import Meter
from coherence.runner.ranks import Ranks
from coherence.runner.resume import Past, check_same
from coherence.runner.rig import Rig
from coherence.runner.watchdog import Watchdog
from coherence.site.launcher import launcher_rank

START_UP = 900.0  # seconds; thousands of nodes take minutes to meet
REPORTS = Path("reports")


@dataclass(frozen=True)
class Options:
    selection: Selection
    cases: list[Path]
    backend: str | None
    quirks: list[str]
    trials: int | None
    gates: bool
    label: str | None
    out: Path | None
    resume: bool
    timeout: float
    baseline: Path | None
    peers: str
    require: list[str]
    expect_rocm: str | None
    device_mpi: str
    fuzz: int | None
    seed: int


class Session:
    """After `run`, rank 0 has `path`, and `baseline` if there is one."""

    def __init__(self, options: Options, console: Console) -> None:
        self.options, self.console = options, console
        self.variants: list[Variant] = []
        self.baseline: RunFile | None = None
        self.earlier: RunFile | None = None
        self.path = Path()

    def run(self, conclude: Callable[["Session"], Exit]) -> Exit:
        """`conclude` runs on rank 0, and gives the exit code of all."""
        options = self.options
        with Watchdog() as self.watchdog:
            self._allow_start_up()
            ranks, runtime = startup.meet(
                options.backend, options.quirks, options.peers, self._read_input
            )
            with ranks.abort_on_error(Refusal):
                ranks.from_leader(self._read_input)
                ranks.check_peers()
                gpu = ranks.together(runtime)
                stack, warnings = startup.inspect(
                    ranks, gpu, options.expect_rocm, options.device_mpi
                )
                images = ranks.from_leader(
                    lambda: any(v.listing.has(steps.LoadModule) for v in self.variants)
                )
                needs = Needs(
                    Rig(gpu, ranks, images), options.device_mpi, options.selection.dangerous
                )
                needs.require(options.require)
                entries = self._plan(ranks, needs)
                run = startup.header(needs, stack, options.label)
                run = replace(run, suite=options.selection.suite, gates=options.gates)
                run = replace(run, catalogue=fingerprint(entries), planned=len(entries))
                journal = ranks.together(lambda: self._open(run) if ranks.leader else None)
                past = ranks.from_leader(lambda: Past.of(self.earlier) if self.earlier else Past())
            with ranks.abort_on_error():
                if ranks.leader:
                    self._introduce(run, warnings, past)
                if not ranks.from_leader(lambda: bool(self.earlier and self.earlier.finished)):
                    self._work(needs, entries, past, journal)
                self._allow_start_up()
            with ranks.abort_on_error(Refusal):
                return ranks.from_leader(partial(conclude, self))

    def _allow_start_up(self) -> None:
        seconds = max(START_UP, self.options.timeout)
        message = (
            f"coherence: no answer for {seconds:g} s outside any variant; try `coherence doctor`."
        )
        self.watchdog.allow(seconds, "" if launcher_rank() else message)

    def _read_input(self) -> None:
        options = self.options
        if options.fuzz is None:
            every = from_files(options.cases) if options.cases else catalogue() + call_table()
            self.variants = options.selection.apply(every)
            for variant in every if options.cases else self.variants:
                variant.listing  # noqa: B018 (building it finds its mistakes)
        else:
            options.selection.apply(
                fuzz.variants(options.fuzz, options.seed, options.selection.exclude)
            )
        if options.baseline:
            self.baseline = read(options.baseline)
        if options.resume and options.out is None:
            raise InputError("--resume needs the results file to go on with, as --out FILE.jsonl")
        if options.resume and options.out and options.out.exists():
            try:
                self.earlier = read(options.out)
            except NeverStarted:  # it died before its first line was whole, so nothing is lost
                options.out.unlink()
        if not self.earlier:
            check_writable(options.out or REPORTS / "new results")

    def _plan(self, ranks: Ranks, needs: Needs) -> list[Entry]:
        options, api = self.options, needs.gpu.api
        if options.fuzz is not None:
            drawn = fuzz.variants(
                options.fuzz,
                options.seed,
                options.selection.exclude,
                runnable=lambda listing: needs.missing(analyse(listing, api)) is None,
            )
            self.variants = options.selection.apply(drawn)
            for variant in self.variants:
                variant.listing  # noqa: B018 (on every rank: asking what can run is collective)
        return ranks.from_leader(lambda: plan(self.variants, api))

    def _open(self, run: Run) -> Journal | None:
        if self.earlier:
            check_same(self.earlier, run)
            self.path = self.earlier.path
            return None if self.earlier.finished else Journal.reopen(self.earlier)
        version = run.stack.version or ("simulated" if run.simulated else "unknown")
        stem = f"{run.backend}-{version}-{datetime.now(UTC):%Y%m%dT%H%M%S}"
        self.path = self.options.out or hunt.beside(REPORTS / f"{stem}.jsonl", ".jsonl")
        return Journal.create(self.path, run)

    def _introduce(self, run: Run, warnings: list[str], past: Past) -> None:
        say = partial(
            self.console.print, markup=False, highlight=False, soft_wrap=True, emoji=False
        )
        for warning in warnings:
            say(f"warning: {warning}")
        resumed = f", {len(past.done)} of them done before" if past.done else ""
        where = "simulated" if run.simulated else run.placements[0].gpu
        ranks = f"{run.ranks} rank{'s' * (run.ranks > 1)}"
        say(f"{run.label} ({where}), {ranks}: {run.planned} rows{resumed}, into {self.path}")

    def _work(
        self, needs: Needs, entries: list[Entry], past: Past, journal: Journal | None
    ) -> None:
        options, start = self.options, time.perf_counter()
        budget = Budget.of(options.selection.suite, options.trials, options.gates)
        judge = Judge(needs.rig, needs, budget)
        loop = Loop(judge, past, self.watchdog, options.timeout, journal)
        meter = Meter(self.console, len(past.done), len(entries)) if journal else None
        try:
            loop.run(entries, meter)
        finally:
            if meter:
                meter.close()
        loop.write(End(finished=startup.now(), seconds=round(time.perf_counter() - start, 3)))
        violations = [entry for entry in entries if loop.verdicts[entry.id] == "violation"]
        if options.fuzz is not None and violations:
            judge.reached = None
            found = hunt.shrunk(judge, violations, partial(self.watchdog.allow, options.timeout))
            if journal:
                path = hunt.beside(self.path, ".py")
                path.write_text(
                    fuzz.case_file(found, f"Shrunk from violations in {self.path.name}.")
                )
                self.console.print(
                    f"Shrunk to a case file: --cases {path}", markup=False, soft_wrap=True
                )
        if journal:
            journal.close()
