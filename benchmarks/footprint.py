"""A rank's host memory above a bare runtime with MPI, and what a run leaves on the GPU.

python benchmarks/footprint.py --backend cuda --exclude managed
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
from collections import Counter

from ranks import launch

TAKES = {
    "memory": ("Malloc", "MallocAsync", "MallocManaged", "ExtMallocWithFlags", "HostMalloc"),
    "streams": ("StreamCreateWithFlags",),
    "events": ("EventCreateWithFlags", "IpcOpenEventHandle"),
    "modules": ("ModuleLoadData",),
}
GIVES = {
    "memory": ("Free", "FreeAsync", "HostFree"),
    "streams": ("StreamDestroy",),
    "events": ("EventDestroy",),
    "modules": ("ModuleUnload",),
}
MARK = "footprint "


def bare(backend):
    from mpi4py import MPI

    if backend == "cuda":
        from cuda.bindings import runtime

        runtime.cudaFree(0)
    elif backend == "hip":
        from hip import hip

        hip.hipFree(0)
    MPI.COMM_WORLD.Barrier()
    return {}


def counted_run(flags):
    """What is still held at the end: the kit's stock and stream pool, and any leak."""
    from coherence import cli, gpu

    calls, load = Counter(), gpu.load

    def counting_load(*arguments):
        runtime = load(*arguments)
        lookup = runtime.function

        def function(name):
            def count(*inputs):
                result = lookup(name)(*inputs)
                calls[name] += not result[0]
                return result

            watched = any(name in names for names in (*TAKES.values(), *GIVES.values()))
            return count if watched else lookup(name)

        runtime.function = function
        return runtime

    gpu.load = counting_load
    if (code := cli.main(["run", *flags])) > 1:  # a violation does not spoil the measurement
        sys.exit(code)
    return {k: sum(calls[n] for n in TAKES[k]) - sum(calls[n] for n in GIVES[k]) for k in TAKES}


def on_two_ranks(*words):
    done = subprocess.run([*launch(2), __file__, *words], capture_output=True, text=True)
    lines = [line.partition(MARK)[2] for line in done.stdout.splitlines() if MARK in line]
    if len(lines) != 2:
        sys.exit(done.stdout[-2000:] + done.stderr[-2000:])
    return sorted(map(json.loads, lines), key=lambda each: each["rank"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", required=True)
    parser.add_argument("--child", choices=["bare", "kit"], help=argparse.SUPPRESS)
    args, flags = parser.parse_known_args()
    flags += ["--backend", args.backend]
    if args.child:
        held = bare(args.backend) if args.child == "bare" else counted_run(flags)
        rank = sys.modules["mpi4py.MPI"].COMM_WORLD.rank
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        sys.stdout.write(f"{MARK}{json.dumps({'rank': rank, 'peak': peak, 'held': held})}\n")
        return
    base = max(each["peak"] for each in on_two_ranks("--child", "bare", *flags))
    print(f"bare runtime with MPI: {base:.0f} MB")
    with tempfile.TemporaryDirectory() as folder:
        for trials in ("1", "10"):
            more = "--trials", trials, "--out", f"{folder}/{trials}.jsonl"
            ranks = on_two_ranks("--child", "kit", *flags, *more)
            above = " and ".join(f"{each['peak'] - base:.0f}" for each in ranks)
            print(
                f"--trials {trials}: ranks 0 and 1 are {above} MB above; held: {ranks[1]['held']}"
            )


if __name__ == "__main__":
    main()
