"""Analyses a folder of traces."""

import errno
import shlex
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

from coherence import __version__
from coherence.audit import gaps, no_calls
from coherence.audit.findings import Audit, Verdict
from coherence.audit.folder import Folder, Run, read_or
from coherence.audit.known import mark_known
from coherence.audit.merge import Merger
from coherence.audit.places import Places
from coherence.audit.redact import redacted
from coherence.audit.replay.rank import Replay, replay
from coherence.audit.replay.report import RankReport
from coherence.audit.sources import spellings
from coherence.audit.workers import replay_all
from coherence.errors import NotReady
from coherence.results.known import Known

Contract = Literal["hip", "cuda"] | None


class Analysis:
    """All ranks' pairs, grouped into findings."""

    def __init__(
        self, reports: list[RankReport], run: Run, folder: Folder, contract: Contract
    ) -> None:
        no_calls.require_gpu_calls(reports, run)
        self.reports = sorted(reports, key=lambda it: (it.rank, it.path))
        self.run, self.contract = run, contract
        self._starts = [it.start for it in self.reports if it.start and it.runtime_calls]
        apis = (it.api for it in self._starts if it.api)
        self.api: Literal["hip", "cuda"] = next(apis, "hip")
        self.places = Places(self.reports, run, folder)
        self.merger = Merger(self.reports, self.places, self.api)
        self.groups = self.merger.groups()
        self.verdicts = read_or(folder.verdicts, dict[str, Verdict], {})

    def judged(self, known: Known) -> tuple[Audit, list[str]]:
        """The audit with its known faults marked, and a remark for each unused entry.

        Entries for a race's own pairs must not also accept a possible race in the same group."""
        audit = self.audit()
        remarks = mark_known(audit, known)
        for it in audit.findings:
            by_pairs = it.accepted and not known.entry_for_finding(it.id, it.certainty)
            if by_pairs and len(self.groups[it.id]) > len(it.pairs):
                self.merger.split_off_possible(self.groups, it.id)
                return self.judged(known)
        return audit, remarks

    def audit(self) -> Audit:
        coverage = self.merger.coverage()
        offload = {it for report in self.reports for it in report.offload}
        runtime = next((it.runtime for it in self._starts if it.runtime != "real"), None)
        on_host = offload and not any(it.on_gpu for it in offload)
        models = {it.api for it in self._starts if it.api} | {it.model for it in offload}
        return Audit(
            version=__version__,
            command=redacted(self.run.command),
            exit_code=self.run.exit_code,
            api=self.api,
            models=sorted(models),
            contract=self.contract or self.api,
            runtime=runtime or ("host" if on_host else "real"),
            coverage=coverage,
            findings=self.merger.findings(self.groups, self.verdicts),
            gaps=gaps.find(self.reports, self.run, coverage),
        )


def analyse(
    folder: Folder,
    contract: Contract = None,
    player: type[Replay] = Replay,
    sources: Sequence[Path] = (),
) -> Analysis:
    """`sources` replaces the folders of --source that are stored with the run."""
    run = read_or(folder.run, Run, Run())
    run.sources = spellings(sources) or run.sources
    play = partial(replay, contract=contract, player=player)
    try:
        analysis = Analysis(replay_all(folder.trace_files(), play), run, folder, contract)
        # Only the source tells that these kernels have no dependences, and so must be judged again.
        if no_depend := frozenset(key for key, _ in analysis.merger.with_depend(False)):
            play = partial(play, no_depend=no_depend)
            analysis = Analysis(replay_all(folder.trace_files(), play), run, folder, contract)
    except (EOFError, MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise NotReady(
            "the analysis ran out of memory, or one of its processes was killed.",
            fix="The traces are kept. Where there is more memory, as on a compute node, run: "
            f"coherence audit --traces {shlex.quote(str(folder.path))}",
        ) from None
    analysis.places.sources.require(sources, shlex.quote(str(folder.path)))
    return analysis
