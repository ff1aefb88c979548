"""From a folder of traces to an audit, with one process for each core."""

import multiprocessing
import os
import time
from concurrent.futures import FIRST_EXCEPTION, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Literal

from rich.console import Console
from rich.progress import Progress

from coherence import __version__
from coherence.audit import silence
from coherence.audit.findings import Audit
from coherence.audit.folder import Folder, Run, read_or
from coherence.audit.merge import Merger, addresses
from coherence.audit.replay.rank import replay
from coherence.audit.replay.report import RankReport
from coherence.audit.symbols import Symbols
from coherence.errors import NotReady

MOST_WORKERS = 16  # a login node is shared
QUIET = 30.0  # seconds that a batch log may go without a line
_bytes_read: "Synchronized[int]"


def analyse(folder: Folder, contract: Literal["hip", "cuda"] | None = None) -> Audit:
    try:
        reports = replay_all(folder.trace_files(), contract)
    except BrokenProcessPool:
        raise NotReady(
            "a process of the analysis was killed, perhaps for lack of memory.",
            fix=f"On a compute node, run: coherence audit --traces {folder.path}",
        ) from None
    return summarize(reports, read_or(folder.run, Run, Run()), folder, contract)


def summarize(
    reports: list[RankReport], run: Run, folder: Folder, contract: Literal["hip", "cuda"] | None
) -> Audit:
    silence.refuse(reports, run)
    reports.sort(key=lambda it: it.start.rank if it.start else 0)
    starts = [it.start for it in reports if it.start and it.runtime_calls]
    merger = Merger(reports, Symbols(folder.symbols, addresses(reports)), starts[0].api)
    return Audit(
        version=__version__,
        command=run.command,
        exit_code=run.exit_code,
        api=starts[0].api,
        contract=contract or starts[0].api,
        runtime=next((it.runtime for it in starts if it.runtime != "real"), "real"),
        coverage=merger.coverage(),
        findings=merger.findings(),
    )


def replay_all(paths: list[Path], contract: str | None) -> list[RankReport]:
    if not paths:
        return []
    context = multiprocessing.get_context("fork")
    done = context.Value("q", 0)
    workers = min(len(paths), len(os.sched_getaffinity(0)), MOST_WORKERS)
    total = sum(path.stat().st_size for path in paths if path.exists()) or 1
    console, said = Console(stderr=True), time.monotonic()
    with ProcessPoolExecutor(workers, context, _share, (done,)) as pool:
        jobs = [pool.submit(replay, path, contract, _count) for path in paths]
        try:
            with Progress(
                console=console, transient=True, disable=not console.is_interactive
            ) as bar:
                task = bar.add_task(f"Analysing {len(paths)} traces", total=total)
                while wait(jobs, 0.2, FIRST_EXCEPTION).not_done:
                    for job in jobs:
                        if job.done():
                            job.result()
                    bar.update(task, completed=done.value)
                    if bar.disable and time.monotonic() - said > QUIET:
                        console.print(f"Analysing the traces: {done.value / total:.0%}")
                        said = time.monotonic()
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.kill()
            raise
        return [job.result() for job in jobs]


def _share(counter: "Synchronized[int]") -> None:
    global _bytes_read
    _bytes_read = counter


def _count(size: int) -> None:
    with _bytes_read.get_lock():
        _bytes_read.value += size
