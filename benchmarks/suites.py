"""Whole runs on 2 ranks: how long they take, and whether their verdicts repeat.

python benchmarks/suites.py FOLDER [--runs 10] [--busy 3] -- --backend cuda --exclude managed
"""

import argparse
import os
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

from ranks import launch

from coherence.results.read import read


def timed_run(out, flags, busy):
    spin = [sys.executable, "-c", "while True: pass"]
    spinners = [subprocess.Popen(spin) for _ in range(os.cpu_count() * busy)]
    start = time.perf_counter()
    try:
        command = [*launch(2), "-m", "coherence.run", *flags, "--out", out]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    finally:
        for spinner in spinners:
            spinner.kill()
    if done.returncode:
        print(f"exit {done.returncode}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--busy", type=int, default=3, help="how many with all cores busy")
    parser.add_argument("flags", nargs="*", help="for `coherence run`, after --")
    args = parser.parse_intermixed_args()
    verdicts, trials, wrong = defaultdict(Counter), 0, 0
    for n in range(args.runs):
        out, busy = args.folder / f"run{n}.jsonl", n >= args.runs - args.busy
        print(
            f"run {n}{', cores busy' * busy}: {timed_run(out, args.flags, busy):.1f} s", flush=True
        )
        file = read(out)
        for call in file.calls:
            verdicts[call.id][call.behaviour] += 1
        for row in file.results:
            verdicts[row.id][row.verdict] += 1
            if row.verdict == "exposed":
                trials, wrong = trials + row.gated.trials, wrong + row.gated.wrong
    print(f"gated trials of exposed rows: {wrong} of {trials} wrong")
    varying = {name: seen for name, seen in verdicts.items() if len(seen) > 1}
    print(f"{len(varying)} of {len(verdicts)} rows varied")
    for name, seen in varying.items():
        print(f"  {name}: {dict(seen)}")


if __name__ == "__main__":
    main()
