"""Runs tests: in a child process, or on all ranks of the caller's MPI job."""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from coherence.errors import Exit, NotReady
from coherence.oracle.plan import plan
from coherence.program import Test
from coherence.program.cases import SUITES
from coherence.program.loading import Selection
from coherence.results.read import NeverStarted, RunFile, read
from coherence.runner.job.inputs import Options
from coherence.runner.job.resume import ATTEMPTS
from coherence.runner.job.session import Session
from coherence.site.launcher import start_mpi
from coherence.testing.outcomes import VariantResult, judged

# With these, the child would try to join the job that started its parent.
OF_A_LAUNCHER = re.compile(r"(PMIX?|OMPI_COMM_WORLD)_(?!MCA_).*")
LOG_LINES = 20


def results(tests: Sequence[Test], options: Options, mpi: bool) -> list[VariantResult]:
    """One for each test. With `mpi` it is collective, and all ranks get the same."""
    api = "cuda" if options.backend == "cuda" else "hip"
    skips = {test.id: _left_out(test.suite(api), options.selection) for test in tests}
    found = {name: VariantResult(name, "skipped", why) for name, why in skips.items()}
    if wanted := [test for test in tests if not skips[test.id]]:
        with TemporaryDirectory(prefix="coherence-") as name:
            out = Path(name, "results.jsonl")
            # Only a child process can be started again.
            options = replace(options, entries=plan(wanted, api), out=out, resume=not mpi)
            file, ending = (_here(options), "") if mpi else _in_child(options, Path(name))
        found |= {test.id: judged(test, file, ending) for test in wanted}
    return list(found.values())


def _left_out(suite: str, selection: Selection) -> str:
    """Why the run skips a test of that suite. Empty if it does not."""
    if suite == "dangerous":
        return "" if selection.dangerous else "it can take a node down, so it runs only on request"
    if SUITES.index(suite) > SUITES.index(selection.suite):
        return f"it is of the {suite} suite, and this is the {selection.suite} suite"
    return ""


def _here(options: Options) -> RunFile:
    files: list[RunFile] = []

    def conclude(session: Session) -> Exit:
        files.append(read(session.path))
        return Exit.OK

    Session(options, Console(stderr=True, force_interactive=False)).run(conclude)
    file: RunFile = start_mpi().bcast(files)[0]
    return file


def _in_child(options: Options, folder: Path) -> tuple[RunFile, str]:
    """The results; and how the last launch ended, if badly."""
    assert options.out and options.entries
    (folder / "options").write_bytes(pickle.dumps(options))
    lines = 0
    for _ in range(ATTEMPTS * len(options.entries) + 1):
        ending = _launch(folder)
        if (folder / "refusal").exists():
            raise pickle.loads((folder / "refusal").read_bytes())
        try:
            if not options.out.exists():
                raise NeverStarted
            file = read(options.out)
        except NeverStarted:
            fix = "`coherence doctor` checks the GPU and MPI."
            raise NotReady(f"the run did not start: {ending}", fix) from None
        if file.finished or len(file.lines) == lines:
            break
        lines = len(file.lines)
    return file, ending


def _launch(folder: Path) -> str:
    warnings = folder / "warnings"
    warnings.write_text("")
    done = subprocess.run(
        [sys.executable, "-m", "coherence.testing.child", folder],
        env={key: value for key, value in os.environ.items() if not OF_A_LAUNCHER.fullmatch(key)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    sys.stderr.write(warnings.read_text())
    if not done.returncode:
        return ""
    log = done.stdout.splitlines()[-LOG_LINES:]
    return "\n".join([f"its process ended with status {done.returncode}.", *log])
