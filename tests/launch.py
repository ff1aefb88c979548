"""Runs the kit as a user would, alone or on real MPI ranks."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
MPIEXEC = Path(sys.executable).with_name("mpiexec")
# Ranks outnumber cores here; without it MPICH spins through its time slices.
ENV = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "100",
}


def python(*words, ranks=None, env=None, cwd=None, timeout=300):
    launcher = [] if ranks is None else [MPIEXEC if MPIEXEC.exists() else "mpiexec", "-n", ranks]
    return subprocess.run(
        [str(word) for word in (*launcher, sys.executable, *words)],
        env=os.environ | ENV | (env or {}),
        cwd=cwd,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def coherence(*words, **options):
    return python("-m", "coherence", *words, **options)


def lines(path, kind=None):
    every = [json.loads(line) for line in Path(path).read_text().splitlines()]
    return [line for line in every if kind in (None, line["type"])]


def results(path):
    return {line["id"]: line for line in lines(path, "result")}
