"""From a folder of traces to an audit."""

import errno
import shlex
from typing import Literal

from coherence import __version__
from coherence.audit import gaps, silence
from coherence.audit.findings import Audit
from coherence.audit.folder import Folder, Run, read_or
from coherence.audit.merge import Merger, addresses
from coherence.audit.redact import redacted
from coherence.audit.replay.report import RankReport
from coherence.audit.symbols import Symbols
from coherence.audit.workers import replay_all
from coherence.errors import NotReady


def analyse(folder: Folder, contract: Literal["hip", "cuda"] | None = None) -> Audit:
    run = read_or(folder.run, Run, Run())
    try:
        return summarize(replay_all(folder.trace_files(), contract), run, folder, contract)
    except (EOFError, MemoryError, OSError) as error:
        if isinstance(error, OSError) and error.errno != errno.ENOMEM:
            raise
        raise NotReady(
            "the analysis ran out of memory, or one of its processes was killed.",
            fix="The traces are kept. Where there is more memory, as on a compute node, run: "
            f"coherence audit --traces {shlex.quote(str(folder.path))}",
        ) from None


def summarize(
    reports: list[RankReport], run: Run, folder: Folder, contract: Literal["hip", "cuda"] | None
) -> Audit:
    silence.refuse(reports, run)
    reports.sort(key=lambda it: (it.rank, it.path))
    starts = [it.start for it in reports if it.start and it.runtime_calls]
    api = starts[0].api or "hip"
    merger = Merger(reports, Symbols(folder.symbols, addresses(reports)), api)
    findings = merger.findings()
    return Audit(
        version=__version__,
        command=redacted(run.command),
        exit_code=run.exit_code,
        api=api,
        contract=contract or api,
        runtime=next((it.runtime for it in starts if it.runtime != "real"), "real"),
        coverage=merger.coverage(),
        findings=findings,
        gaps=gaps.find(reports, run, findings),
    )
