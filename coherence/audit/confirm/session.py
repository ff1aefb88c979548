"""Runs one --confirm, from an audit's traces to its stored verdicts."""

import os
import signal
import stat
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

import msgspec

from coherence.audit import launch
from coherence.audit.analysis import Analysis
from coherence.audit.confirm.observed import Difference
from coherence.audit.confirm.pairs import RankPair
from coherence.audit.confirm.runs import Runs
from coherence.audit.confirm.search import SPARE_SECONDS, OriginalRun, Search
from coherence.audit.findings import Experiment, Outcome, Verdict
from coherence.audit.folder import Folder
from coherence.audit.output import names
from coherence.audit.redact import stored_command
from coherence.audit.replay.report import RankReport
from coherence.errors import InputError
from coherence.report import output
from coherence.report.words import count, plain, some

DEFAULT_RUNS = 12
MAX_SLOWDOWN = 10  # the most that a run may slow down when every GPU call is synchronized
DIGEST_BYTES_A_SECOND = 1e8  # a low estimate, for the time limit
UNKNOWN_SECONDS = 60  # for an audit that did not store its run time
MAX_FILES = 5


class Session:
    """`analysis` must come from the `Planner`."""

    def __init__(self, analysis: Analysis, folder: Folder, wanted: Collection[str]) -> None:
        self.analysis, self.folder = analysis, folder
        self.open: list[RankPair] = []
        self.untestable: dict[str, Outcome] = {}
        self.races: list[RankPair] = []
        self.unstable = {key for report in analysis.reports for key in _unstable(report)}
        traces = Counter(it.rank for it in analysis.reports if it.runtime_calls)
        self.ranks = [rank for rank, number in traces.items() if number == 1]
        for name in analysis.groups:
            self._classify(name, list(self._rank_pairs(name)), name in wanted)

    def confirm(
        self, command: list[str], settings: launch.Settings, most_runs: int, overwrite: bool
    ) -> bool:
        """Returns False if it was interrupted. The verdicts reached so far are kept either way."""
        if self.open and not overwrite:
            self._refuse_to_overwrite()
        for name in self.untestable.keys() - {it.finding for it in self.open}:
            self._settle(name, Verdict(Experiment(self.untestable[name])))
        if not self.open:
            _say("No open finding can be tested, so the application is not run.")
            return True
        folder = Folder(self.folder.path / "confirm")
        _say(
            f"To test {count(len({it.finding for it in self.open}), 'possible race')}, the "
            f"application runs up to {count(most_runs, 'time')}. Some of these runs may compute "
            f"wrong results on purpose. Its output goes to {folder.path}/run-N.log."
        )
        # The job has its own session, so it gets no signal unless this process passes it on.
        endings = signal.SIGTERM, signal.SIGHUP
        handlers = {it: signal.getsignal(it) for it in endings}
        for it in (it for it in endings if handlers[it] is not signal.SIG_IGN):
            signal.signal(it, signal.default_int_handler)
        try:
            with folder.claimed() as check_claim:
                for old in folder.path.glob("run-*.log"):
                    old.unlink()
                self._search(Runs(command, folder, settings, most_runs, check_claim))
        except KeyboardInterrupt:
            _say("Stopped. The verdicts so far are kept. Run --confirm again to test the rest.")
            return False
        finally:
            for it, handler in handlers.items():
                signal.signal(it, handler)
        return True

    def _search(self, runs: Runs) -> None:
        reachable = {key for it in self.open for key in it.instances.allocations} | self.unstable
        runs.allocations = {rank: reachable - {""} for rank in self.ranks}
        runs.polls = {it.rank: it.polls for it in self.analysis.reports if it.runtime_calls}
        run, reports = self.analysis.run, self.analysis.reports
        digests = Counter(it.rank for it in self.open for _ in set(it.baseline_rows()))
        size = max(it.allocated_bytes for it in reports) * 2 * max(digests.values())
        limit = SPARE_SECONDS + MAX_SLOWDOWN * (run.seconds or UNKNOWN_SECONDS)
        search = Search(self.open, self.races, self.unstable, runs, self._describe, self._settle)
        failed = bool(run.exit_code) or any(it.failed for it in reports)
        builds = {it.build for each in reports for it in each.modules.values()}
        audited = OriginalRun(failed, stored_command(runs.command) == run.command, builds)
        search.search(limit + size / DIGEST_BYTES_A_SECOND, audited)

    def _rank_pairs(self, name: str) -> Iterator[RankPair]:
        for stacks in self.analysis.groups[name]:
            for at, pair in stacks.as_certain:
                report = self.analysis.reports[at]
                yield RankPair(name, stacks.id, report.rank, pair, report.instances[pair])

    def _classify(self, name: str, pairs: list[RankPair], wanted: bool) -> None:
        verdict = self.analysis.verdicts.get(name)
        testable = [it for it in pairs if not self._untestable(it)]
        if wanted and (why := next(filter(None, map(self._untestable, pairs)), None)):
            self.untestable[name] = why
        if wanted and testable:  # these pairs can prove the finding, even if they cannot clear it
            self.open += testable
            return
        if not verdict or verdict.certainty != "cleared":
            racy = (it for it in pairs if it.calls.certainty != "note")
            self.races += (it for it in racy if "atomics" not in it.calls.doubts)

    def _untestable(self, pair: RankPair) -> Outcome | None:
        can_hold = pair.instances.complete and pair.instances.chosen and pair.rank in self.ranks
        return pair.calls.untestable or (None if can_hold else "no-experiment")

    def _settle(self, name: str, verdict: Verdict) -> None:
        if verdict.certainty == "cleared" and name in self.untestable:
            verdict = Verdict(Experiment(self.untestable[name]))
        self.analysis.verdicts[name] = verdict
        output.save(self.folder.verdicts, msgspec.json.encode(self.analysis.verdicts).decode())

    def _refuse_to_overwrite(self) -> None:
        """Runs with wrong results must not replace a good checkpoint."""
        if self.analysis.run.seconds is None:
            raise InputError(
                "this audit did not record which files the application writes: it was interrupted, "
                "or is from an older release. Audit again, or add --overwrite."
            )
        opened = self.folder.opened_for_writing()
        written = {path for path, before in opened.items() if _was_written(path, before)}
        if written:
            raise InputError(
                plain(f"the command wrote {some(sorted(written), MAX_FILES)}. ")
                + "--confirm would write the same files again, perhaps with wrong results. "
                "Move what you need to a safe place, and add --overwrite."
            )

    def _describe(self, difference: Difference) -> str:
        where, rank, size = difference.digest.where, difference.rank, difference.digest.block_size
        call = f"call {where.call.nth:,} of {self._place(rank, where.call.site)}"
        start = f"on rank {rank}"
        if where.kind == "memory":
            return (
                f"{start}, after {call}, the memory from {self._place(rank, where.allocation)} "
                f"differs within {size:,} bytes of offset {difference.block * size:,}"
            )
        if where.kind == "overwritten":
            return f"{start}, the GPU wrote into the message of {call}"
        return f"{start}, {call} {'read' if where.kind == 'sent' else 'received'} other bytes"

    def _place(self, rank: int, key: str) -> str:
        for at, report in enumerate(self.analysis.reports):
            for site in report.sites.values() if report.rank == rank else ():
                if site.key == key:
                    place = self.analysis.merger.place(at, site.number)
                    return f"{site.call} at {names.where(place)}"
        return "a line that the audit did not reach"


def _unstable(report: RankReport) -> Iterator[str]:
    yield from report.exposed
    for pair in report.pairs:
        if "atomics" in pair.doubts and pair.memory:
            yield report.site(pair.allocation).key


def _was_written(path: str, before: int) -> bool:
    """Checks the file's time, since Fortran also opens its input files for writing."""
    with suppress(OSError, ValueError):
        now = os.stat(path)
        return stat.S_ISREG(now.st_mode) and now.st_mtime_ns != before
    return False


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)
