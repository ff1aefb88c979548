"""Works through the plan, leaving a line before and after each entry. Rank 0 alone writes."""

import gc
from collections.abc import Sequence
from math import ceil
from typing import Any

import msgspec

from coherence.oracle.plan import Entry
from coherence.program.loading import CALLS
from coherence.results.rows import BROKEN, outcome
from coherence.results.schema import AnyLine, CallResult, Reached, Result, Stalled, Start
from coherence.results.write import Journal
from coherence.runner.job.progress import Meter
from coherence.runner.job.resume import ResumeState
from coherence.runner.job.watchdog import Watchdog
from coherence.runner.measure import call_table
from coherence.runner.measure.judge import Judge

STEPS_PER_TIMEOUT = 500


def time_limit(timeout: float, steps: int) -> float:
    """A long loop takes long, and must not look like a hang."""
    return timeout * max(1, ceil(steps / STEPS_PER_TIMEOUT))


class Loop:
    def __init__(
        self,
        judge: Judge,
        past: ResumeState,
        watchdog: Watchdog,
        timeout: float,
        journal: Journal | None,
    ) -> None:
        self.judge, self.past, self.journal = judge, past, journal
        self.watchdog, self.timeout = watchdog, timeout
        self.verdicts: dict[str, str] = dict(past.done)

    def write(self, line: AnyLine) -> None:
        if self.journal:
            self.journal.write(line)

    def run(self, entries: Sequence[Entry], meter: Meter | None) -> None:
        for entry in entries:
            if entry.id not in self.verdicts:
                # What is left lasts, and walking through it again would stall a trial.
                gc.collect()
                gc.freeze()
                if meter:
                    meter.starting(entry.id)
                line = self._line(entry)
                self.write(line)
                self.verdicts[entry.id] = outcome(line)
                if meter:
                    meter.finished(entry.id, self.verdicts[entry.id])
            verdict: Any = self.verdicts[entry.id]
            if verdict in ("crashed", "hung"):
                self.judge.lost[entry.listing.hash] = verdict
        gc.unfreeze()
        if self.journal:
            self.journal.erase_advice({row for row, end in self.verdicts.items() if end in BROKEN})

    def _line(self, entry: Entry) -> Result | CallResult:
        judge, is_call = self.judge, entry.family == CALLS
        if fate := self.past.fate(entry.id):
            if is_call:
                return call_table.unmeasured(entry, judge.api, *fate)
            return judge.unmeasured(entry, *fate)
        self.write(Start(entry.id))
        self._watch(entry)
        judge.ranks.world.Barrier()  # nobody crashes before the start line is written
        self._watch(entry)  # anew, or after a slow write a peer's watchdog would beat rank 0's
        again = self.past.attempts[entry.id] > 0
        judge.reached = (lambda step: self.write(Reached(entry.id, step))) if again else None
        try:
            return call_table.measured(judge, entry) if is_call else judge.result(entry)
        except Exception as error:
            error.add_note(f"It happened in {entry.id}; --resume goes on from there.")
            raise

    def _watch(self, entry: Entry) -> None:
        name, seconds = entry.id, time_limit(self.timeout, len(entry.listing.steps))
        if not self.journal:
            self.watchdog.allow(seconds)
            return
        message = (
            f"coherence: no answer for {seconds:g} s in {name}. The results so far are kept: "
            f"go on with --resume --out {self.journal.path}, or allow more with --timeout."
        )
        stalled = msgspec.json.encode(Stalled(name, seconds)).decode()
        self.watchdog.allow(seconds, message, (self.journal.path.absolute(), stalled))
