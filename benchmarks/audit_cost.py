"""What the audit costs: a launch that is not sampled, and the analysis of a long trace.

    python benchmarks/audit_cost.py LAUNCH_LOOP HALO_APP

Build the two from benchmarks/launch_loop.cpp and docs/examples/halo_app.cpp. Each runs on
one rank. The analysis is timed in CPU seconds, in a process of its own.
"""

import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from coherence.audit.replay.rank import replay

RUNS = 5
STEPS = 3_000, 30_000


def output(*words):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True).stdout


def audited(folder, *words):
    return output(sys.executable, "-m", "coherence", "audit", "--out", folder, "--", *words)


def launch_time(said):
    return float(re.search(r"([\d.]+) us a launch", said)[1])


def analysis(trace):
    start = time.process_time()
    calls = replay(trace).calls
    return calls, time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(loop, halo):
    with tempfile.TemporaryDirectory() as folder:
        pairs = [
            (launch_time(output(loop)), launch_time(audited(folder, loop))) for _ in range(RUNS)
        ]
        plain, recorded = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"a launch: {plain:.2f} us, {recorded:.2f} us under the audit: {recorded - plain:+.2f}"
        )
        for steps in STEPS:
            audited(folder, halo, "--pinned", "--steps", steps)
            (trace,) = Path(folder).glob("traces/*.trace")
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                calls, seconds, kilobytes = pool.submit(analysis, trace).result()
            print(
                f"{calls:,} calls, {trace.stat().st_size / calls:.1f} bytes each: "
                f"{calls / seconds:,.0f} calls a second, {kilobytes / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main(*(Path(word).resolve() for word in sys.argv[1:]))
