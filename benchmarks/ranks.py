"""How the benchmarks start ranks. LAUNCHER may name another command, less its `-n N`."""

import os
import shlex
import sys
from pathlib import Path


def launch(ranks: int) -> list[str]:
    beside = Path(sys.executable).with_name("mpiexec")
    default = [str(beside) if beside.exists() else "mpiexec"]
    os.environ.setdefault("MPIR_CVAR_ENABLE_HEAVY_YIELD", "1")  # ranks may outnumber cores
    launcher = shlex.split(os.environ.get("LAUNCHER", "")) or default
    return [*launcher, "-n", str(ranks), sys.executable]
