"""Runs the application with a plan, and limits the number of runs and the time of each."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from coherence.audit import launch
from coherence.audit.confirm import plan
from coherence.audit.confirm.observed import RankData, RunData
from coherence.audit.confirm.plan import Action, CallId, PlanRow
from coherence.audit.folder import Folder
from coherence.audit.trace.read import records
from coherence.audit.trace.records import Allocate, Launch, Start


class NoRunsLeft(Exception):
    pass


class Runs:
    def __init__(
        self,
        command: list[str],
        folder: Folder,
        settings: launch.Settings,
        most: int,
        check_claim: Callable[[], None],
    ) -> None:
        self.command, self.folder, self.settings = command, folder, settings
        self.most, self.made, self.check_claim = most, 0, check_claim
        self.allocations: dict[int, set[str]] = {}  # by rank: the sites to take digests of
        self.polls: dict[int, list[PlanRow]] = {}
        self._input = None
        with suppress(OSError):  # if stdin is a file, each run must read it from the same offset
            self._input = os.lseek(0, 0, os.SEEK_CUR)

    def run(self, purpose: str, rows: Mapping[int, Iterable[PlanRow]], limit: float) -> RunData:
        if self.made == self.most:
            raise NoRunsLeft
        self.made += 1
        print(f"Run {self.made} of at most {self.most}: {purpose}.", file=sys.stderr, flush=True)
        holds = self._write_plans(rows)
        if self._input is not None:
            os.lseek(0, self._input, os.SEEK_SET)
        log = self.folder.path / f"run-{self.made}.log"
        experiment = launch.PlannedRun(self.folder.path, limit, log)
        settings = replace(self.settings, experiment=experiment)
        run = launch.record(self.command, self.folder, settings, self.check_claim)
        ranks = {number: RankData() for number in self.allocations}
        for path in self.folder.trace_files():
            if (number := _rank_of(path)) in ranks:
                ranks[number].read(path, holds[number])
        return RunData(run.exit_code, run.seconds or 0, ranks)

    def _write_plans(self, rows: Mapping[int, Iterable[PlanRow]]) -> dict[int, dict[CallId, int]]:
        holds: dict[int, dict[CallId, int]] = defaultdict(dict)
        for old in self.folder.path.glob("plan-*"):
            old.unlink()
        for rank, sites in self.allocations.items():
            given = list(rows.get(rank, ()))
            holds[rank] = {it.call: it.number for it in given if it.action is Action.HOLD}
            given += self.polls[rank]
            given += (PlanRow(CallId(0, site, 0), Action.DIGEST_ALLOCATION) for site in sites)
            plan.write(self.folder.path, rank, given)
        return holds


def _rank_of(path: Path) -> int:
    """Returns -1 for a process that does not use the GPU."""
    rank = -1
    for record in records(path):
        if isinstance(record, Start):
            rank = record.rank
        elif isinstance(record, Allocate | Launch):
            return rank
    return -1
