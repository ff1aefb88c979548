"""Runs the application's command with the recorder preloaded."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from coherence.audit.folder import DEFAULT_RANKS, Folder, Run
from coherence.audit.projects import project_of_run
from coherence.audit.recorder.build import recorder
from coherence.audit.redact import stored_command
from coherence.audit.sources import spellings, stored_path
from coherence.errors import InputError, NotReady

MB = 2**20
GRACE_SECONDS = 10
SEPARATORS = re.compile(r"[\s:]")  # LD_PRELOAD splits at these, and has no quoting


class PlannedRun(NamedTuple):
    """A run of --confirm."""

    plans: Path
    limit: float  # seconds
    log: Path


@dataclass(frozen=True)
class Settings:
    ranks: list[tuple[int, int]] | None = None  # as in `Run`
    trace_mb: int = 256  # for each rank
    watch_mb: int = 8
    delayed_sites: Sequence[str] = ()
    experiment: PlannedRun | None = None
    sources: Sequence[Path] = ()


def check_program(name: str) -> None:
    if not shutil.which(name):
        here = Path(name)
        fix = "Give its path, or load its module."
        if here.is_file():
            fix = f"Write ./{here}." if os.access(here, os.X_OK) else f"Run `chmod +x {here}`."
        raise InputError(f"{name} is not a program that can be run. {fix}")


def record(
    command: list[str], folder: Folder, settings: Settings, check_claim: Callable[[], None]
) -> Run:
    library = recorder()
    folder.clear()
    run = Run(stored_command(command), ranks=settings.ranks, sources=spellings(settings.sources))
    with suppress(OSError):  # the working directory may have been deleted
        here = Path.cwd()
        run.directory = stored_path(here)
        run.project = stored_path(whole) if (whole := project_of_run(here)) else None
    ranks, experiment = settings.ranks or [DEFAULT_RANKS], settings.experiment
    folder.save_run(run)
    variables = {
        "LD_PRELOAD": f"{_preload_path(library, folder)} {os.getenv('LD_PRELOAD', '')}".strip(),
        "COHERENCE_AUDIT_TRACES": str(folder.traces.resolve()),
        "COHERENCE_AUDIT_RANKS": ",".join(f"{start}-{stop - 1}" for start, stop in ranks),
        "COHERENCE_AUDIT_TRACE_BYTES": str(settings.trace_mb * MB),
        "COHERENCE_AUDIT_WATCH_BYTES": str(settings.watch_mb * MB),
        "COHERENCE_AUDIT_DELAY": ",".join(settings.delayed_sites),
        "COHERENCE_AUDIT_PLANS": str(experiment.plans.resolve()) if experiment else "",
    }
    start = time.monotonic()
    if experiment:
        # With lazy loading, a kernel's first launch would block until the delay ends.
        environment = {"CUDA_MODULE_LOADING": "EAGER", **os.environ, **variables}
        run.exit_code = _wait_within(command, environment, experiment)
    else:
        run.exit_code = _wait_for(command, os.environ | variables)
    run.seconds = round(time.monotonic() - start, 3)
    check_claim()
    folder.save_run(run)
    return run


def _preload_path(library: Path, folder: Folder) -> Path:
    """Copies the recorder into the audit's folder, since compute nodes may not see the home."""
    copy = folder.traces.resolve() / folder.recorder.name
    if not SEPARATORS.search(str(copy)):
        copy.unlink(missing_ok=True)  # a job may still have the old one mapped
        return Path(shutil.copy(library, copy))
    if SEPARATORS.search(str(library)):
        raise NotReady(
            f"LD_PRELOAD cannot name a path with a space or a colon, as {copy} has.",
            fix="Choose an --out without them.",
        )
    return library


def _start(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, **options)
    except OSError as error:
        raise InputError(
            f"cannot start {command[0]}: {error.strerror}. A script needs a first line with #!."
        ) from None


def _wait_within(command: list[str], env: dict[str, str], experiment: PlannedRun) -> int | None:
    """Returns None at the time limit. Then, and on Ctrl-C, it kills all the command's processes."""
    with experiment.log.open("wb") as log:
        stdin = subprocess.DEVNULL if os.isatty(0) else None
        process = _start(
            command, env=env, stdin=stdin, stdout=log, stderr=log, start_new_session=True
        )
    try:
        return process.wait(experiment.limit)
    except subprocess.TimeoutExpired:
        return None
    finally:
        if process.returncode is None:
            _end(process)


def _end(process: subprocess.Popen[bytes]) -> None:
    """Gives the launcher time to end its ranks, and then kills what is left."""
    os.killpg(process.pid, signal.SIGTERM)
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        process.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _wait_for(command: list[str], environment: dict[str, str]) -> int:
    """SIGINT and SIGTERM end only the application, so that its traces are still analysed."""
    process = _start(command, env=environment)
    # A terminal sends Ctrl-C to the application too.
    interrupt = signal.signal(signal.SIGINT, lambda *_: None)
    terminate = signal.signal(signal.SIGTERM, lambda *_: process.terminate())
    try:
        return process.wait()
    finally:
        signal.signal(signal.SIGINT, interrupt)
        signal.signal(signal.SIGTERM, terminate)
