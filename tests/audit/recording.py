"""Runs a program under the recorder, without the analysis."""

import os
import subprocess
from pathlib import Path

from coherence.audit.trace.read import records

PROGRAMS = Path(__file__).with_name("programs")


def recorded(recorder_env, folder, *command, env=None, preload=""):
    """Its output, and the records of all its traces. It runs in `folder`."""
    library = max(Path(recorder_env["XDG_CACHE_HOME"]).glob("*/*.so"), key=os.path.getmtime)
    (traces := folder / "traces").mkdir()
    variables = {
        "LD_PRELOAD": f"{library} {preload}",
        "COHERENCE_AUDIT_TRACES": str(traces),
        "COHERENCE_AUDIT_RANKS": "0-0",
        "COHERENCE_AUDIT_TRACE_BYTES": str(1 << 26),
    }
    environment = os.environ | variables | (env or {})
    ran = subprocess.run(
        command, env=environment, cwd=folder, capture_output=True, text=True, timeout=60
    )
    assert (ran.returncode, ran.stderr) == (0, "")
    return ran.stdout, [it for path in sorted(traces.glob("*.trace")) for it in records(path)]
