"""How the benchmarks start ranks. LAUNCHER may name another command, less its `-n N`."""

import os
import shlex
import sys
from pathlib import Path


def launch(ranks: int) -> list[str]:
    beside = Path(sys.executable).with_name("mpiexec")
    default = [str(beside) if beside.exists() else "mpiexec"]
    # Ranks may outnumber cores, so MPICH's idle ones must sleep.
    os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE", "1")
    os.environ.setdefault("MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT", "100")
    launcher = shlex.split(os.environ.get("LAUNCHER", "")) or default
    return [*launcher, "-n", str(ranks), sys.executable]
