"""Audits plain reproducers, and holds the findings against the oracle's answers.

    python benchmarks/audit_reach.py FOLDER --target cuda           # on an NVIDIA GPU
    python benchmarks/audit_reach.py FOLDER --target stand-in       # with no GPU

$LAUNCHER starts ranks (default: mpiexec -n). Programs that are built already are kept.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path

from corpus import build, corpus, fits_one_nvidia_gpu

from coherence.audit.recorder.build import recorder
from coherence.audit.replay.pairs import BROKEN
from coherence.program import Buffer
from coherence.program.effects import MPI_TRANSFERS, Op
from coherence.program.handles import Handle, Module

KERNELS = {Op.KERNEL, Op.PUBLISH, Op.CONSUME}
# The recorder sees neither what these touch, nor what they order.
UNSEEN = {Op.HOST_FUNCTION, Op.IPC_READ, Op.POLL_FLAG}


def allows_race(program, conflict):
    """Whether docs/audit.md lets this pair be more than `possible`."""
    listing = program.listing
    steps = [listing.steps[index] for index in conflict.pair]
    ops = [{effect.op for effect in step.effects} for step in steps]
    kernels = [bool(each & KERNELS) for each in ops]
    between = listing.steps[conflict.first : conflict.second + 1]
    # A sample cannot tell a kernel's writes from those of an open receive or collective.
    accesses = [it for effect in steps[0].effects for it in effect.accesses]
    received = conflict.accesses[0]._replace(mode="write") in accesses
    rule = program.analysis.disputed(conflict)
    return not (
        conflict.finished
        or (rule and rule.name not in BROKEN)
        or not isinstance(conflict.place, Buffer)
        or any(step.thread for step in between)
        or all(kernels)
        or any(it and a.mode == "read" for it, a in zip(kernels, conflict.accesses, strict=True))
        or any(effect.op in UNSEEN for step in between for effect in step.effects)
        or (ops[0] | ops[1]) & {Op.PUBLISH, Op.CONSUME}
        or (kernels[1] and ops[0] & MPI_TRANSFERS and received)
    )


def is_step(side, program, index):
    """A watchpoint gives one frame, which may be a helper's. A graph may be named as a whole."""
    if side["call"] == "CPU":
        return program.listing.steps[index].verb in ("host_read", "host_write")
    launches = (at for at, steps in program.listing.kernels.items() if index == steps[-1])
    lines = {program.step_lines[at] for at in (index, program.listing.issuer(index), *launches)}
    return any(frame["line"] in lines for frame in side["stack"])


def names(finding, program, conflict):
    sides = finding["earlier"], finding["later"]
    return any(
        all(map(is_step, sides, [program] * 2, pair)) for pair in permutations(conflict.pair)
    )


def is_unseen(program, conflict):
    """A host function's own loads and stores, another rank's reads, and a module's code."""
    effects = (effect for at in conflict.pair for effect in program.listing.steps[at].effects)
    return isinstance(conflict.place, Module | Handle) or any(it.op in UNSEEN for it in effects)


def judge(program, findings):
    races = [it for it in findings if it["certainty"] == "race"]
    if program.analysis.ordered:
        return "ordered", "false race" if races else "possible" if findings else "right"
    conflicts = [it for it in program.analysis.every if it.racy]
    if any(allows_race(program, it) for it in conflicts):
        group, found = "racy, may be a race", races
    else:
        group, found = "racy, possible at most", findings
    if any(names(it, program, conflict) for it in found for conflict in conflicts):
        return group, "right"
    if all(is_unseen(program, it) for it in conflicts):
        return group, "missed, cannot be seen"
    return group, "other lines" if found else "only possible" if findings else "missed"


def audit(program, folder, target):
    executable = folder / program.name
    if not executable.exists() and not build(program, folder, target):
        return "left out", "the target lacks a call"
    out = folder / f"{program.name}.audit"
    launcher = shlex.split(os.environ.get("LAUNCHER", "mpiexec -n"))
    command = [*launcher, "2", executable] if program.ranks > 1 else [executable]
    words = sys.executable, "-m", "coherence", "audit", "--out", out, "--", "timeout", "60"
    done = subprocess.run([*words, *command], stdin=subprocess.DEVNULL, capture_output=True)
    (folder / f"{program.name}.txt").write_bytes(done.stdout + done.stderr)
    if not (out / "findings.json").exists():
        return "left out", "no GPU call"
    result = json.loads((out / "findings.json").read_text())
    if result["exit_code"] == 3:
        return "left out", "it cannot run here"
    return judge(program, result["findings"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--target", choices=("cuda", "hip", "stand-in"), required=True)
    parser.add_argument("--api", choices=("cuda", "hip"), default="hip", help="of the stand-in")
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    api = args.api if args.target == "stand-in" else args.target
    keep = fits_one_nvidia_gpu if api == "cuda" else lambda program: True
    programs, counts = corpus(args.count, args.seed, api, keep), Counter()
    recorder()
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(lambda it: audit(it, args.folder.resolve(), args.target), programs)
        for program, (group, outcome) in zip(programs, outcomes, strict=True):
            counts[group, outcome] += 1
            if outcome != "right":
                print(f"{group}: {outcome}: {program.name} {program.id}", flush=True)
    print(f"\n{api.upper()}, " + ("on the stand-in" if args.target == "stand-in" else "on a GPU"))
    for (group, outcome), number in sorted(counts.items()):
        print(f"{group:24} {outcome:24} {number:4}")
    return int(bool(counts["ordered", "false race"]))


if __name__ == "__main__":
    sys.exit(main())
