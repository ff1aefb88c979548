"""The kit's trials against its own C++ reproducers, by turns on one GPU.

python benchmarks/speed.py --api cuda
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from coherence import gpu
from coherence.export import Subject, reproducer
from coherence.oracle import analyse, schedule
from coherence.program.loading import from_files
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.measure.trials import Budget, Trials
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks
from coherence.site.launcher import start_mpi

FIRST_WRONG = "kernel_then_copy[size=64,sync=False]"


def build(variant, api, folder):
    source = reproducer(Subject(variant.id, variant.listing, variant.doc, ""), api)
    home = folder / variant.listing.hash
    home.mkdir()
    (home / "repro.cpp").write_text(source)
    subprocess.run(
        re.findall(r"^// Build: (.*)", source, re.M)[-1], shell=True, cwd=home, check=True
    )
    return home / "repro"


def native(binary, trials):
    done = subprocess.run([binary, "0", str(trials)], capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def natural(context, listing, count):
    """Trials a second, and the share that were wrong."""
    bound = BoundProgram(context, listing)
    Trials(bound, [], Budget.of("default"), ordered=False).natural(10)
    trials = Trials(bound, [], Budget.of("default"), ordered=False)
    seconds = trials.natural(count)
    bound.owner.close()
    return count / seconds, trials.seen.natural.wrong / count


def first_wrong(context, listing):
    """Seconds from the first trial of the default suite's schedule to its first wrong value."""
    targets = schedule.targets(analyse(listing, context.gpu.api), ranks=1, controls=[])
    bound = BoundProgram(context, listing, targets=targets)
    trials = Trials(bound, targets, Budget.of("default"), ordered=False)
    trial, seen = bound.trial, []

    def timed(*arguments):
        if wrong := trial(*arguments):
            seen.append(time.perf_counter())
        return wrong

    bound.trial = timed
    start = time.perf_counter()
    trials.run(proven={})
    bound.owner.close()
    return seen[0] - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api", choices=["hip", "cuda"], required=True)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    variants = from_files([Path(__file__).with_name("races.py")])
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        binaries = list(pool.map(partial(build, api=args.api, folder=Path(folder)), variants))
        # Both sides on one core: cores differ in their distance from the GPU.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        context = RankContext(gpu.load(args.api), Ranks(start_mpi()))
        print(f"{context.name}; medians of {args.rounds} rounds")
        print(f"{'':44}{'kit/s':>8}{'C++/s':>8}{'ratio':>7}{'kit wrong':>11}{'C++ wrong':>11}")
        for variant, binary in zip(variants, binaries, strict=True):
            count, rounds = 4000 if variant.values["size"] == 64 else 600, []
            for _ in range(args.rounds):
                theirs = native(binary, count)
                rate = theirs["natural_wrong"] / theirs["natural_trials"]
                rounds.append(
                    (*natural(context, variant.listing, count), theirs["natural_per_second"], rate)
                )
            ours, our_wrong, speed, wrong = map(median, zip(*rounds, strict=True))
            figures = f"{ours:8.0f}{speed:8.0f}{ours / speed:7.2f}{our_wrong:11.2%}{wrong:11.2%}"
            print(f"{variant.id:44}{figures}", flush=True)
            if variant.id == FIRST_WRONG:
                report_first_wrong(context, variant.listing, binary)


def report_first_wrong(context, listing, binary, rounds=15, count=20_000):
    ours = median(first_wrong(context, listing) for _ in range(rounds))
    runs = [native(binary, count) for _ in range(rounds)]
    # A loop that saw nothing gives its whole time, which understates the ratio.
    times = [
        run["first_wrong_seconds"] if run["natural_wrong"] else count / run["natural_per_second"]
        for run in runs
    ]
    blind = sum(not run["natural_wrong"] for run in runs)
    print(
        f"  first wrong value: kit {1e3 * ours:.2f} ms, C++ {1e3 * median(times):.2f} ms "
        f"({median(times) / ours:.0f}x; C++ saw none in {blind} of {rounds} runs of {count})"
    )


if __name__ == "__main__":
    main()
