"""Audits plain reproducers, and holds the findings against the oracle's answers.

    python benchmarks/audit_reach.py FOLDER --target cuda           # on an NVIDIA GPU
    python benchmarks/audit_reach.py FOLDER --target stand-in       # with no GPU

$LAUNCHER starts ranks (default: mpiexec -n). Programs that are built already are kept. It lists
the programs that need a look, and exits with 1 after a miss or a false race.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import permutations
from pathlib import Path

from corpus import build, corpus, fits_one_nvidia_gpu

from coherence.audit.recorder.build import recorder
from coherence.audit.replay.pairs import BROKEN_RULES
from coherence.errors import Exit
from coherence.oracle import Analysis
from coherence.oracle.contract import Contract
from coherence.oracle.disputes import DisputingEngine
from coherence.program.effects import Op
from coherence.program.handles import Handle, Module

RACE = "racy", "a race at the right lines"
POSSIBLE = "racy", "only possible, at the right lines"
OTHER_LINES = "racy", "open, but at other lines"
RACY_GAP = "racy", "exit 4, with no open finding"
NOTES = "racy", "exit 0: all its races are notes"
LIMIT = "racy", "exit 0: in a stated limit"
MISS = "racy", "exit 0: missed"
CLEAN = "ordered", "exit 0"
UNDECIDED = "ordered", "exit 5"
ORDERED_GAP = "ordered", "exit 4"
FALSE_RACE = "ordered", "a false race"
ROWS = RACE, POSSIBLE, OTHER_LINES, RACY_GAP, NOTES, LIMIT, MISS
ROWS += CLEAN, UNDECIDED, ORDERED_GAP, FALSE_RACE
UNLISTED = RACE, POSSIBLE, NOTES, LIMIT, CLEAN


@cache
def kept_rules(api):
    """The contract, and what known runtimes keep beyond it."""
    rules = DisputingEngine(api).generous.rules.values()
    return Contract([it for it in rules if it.grade != "disputed" or it.name not in BROKEN_RULES])


def is_step(side, program, index):
    """A watchpoint gives one frame, which may be a helper's. A graph may be named as a whole."""
    side = side["host_function"] or side
    if side["call"] == "CPU":
        return program.listing.steps[index].verb in ("host_read", "host_write")
    launches = (at for at, steps in program.listing.kernels.items() if index == steps[-1])
    lines = {program.step_lines[at] for at in (index, program.listing.issuer(index), *launches)}
    return any(frame["line"] in lines for frame in side["stack"])


def names(finding, program, conflict):
    earlier, later = ([finding[it], *finding[f"other_{it}"]] for it in ("earlier", "later"))
    return any(
        any(is_step(it, program, first) for it in earlier)
        and any(is_step(it, program, second) for it in later)
        for first, second in permutations(conflict.pair)
    )


def in_a_limit(program, conflict):
    """Another rank's reads, a host function's own, a handle's workspace, and a module's code."""
    ops = {effect.op for at in conflict.pair for effect in program.listing.steps[at].effects}
    return isinstance(conflict.place, Module | Handle) or bool(
        ops & {Op.IPC_READ, Op.HOST_FUNCTION}
    )


def judge(program, code, findings):
    if program.analysis.ordered:
        by_code = {Exit.OK: CLEAN, Exit.VIOLATION: FALSE_RACE, Exit.UNDECIDED: UNDECIDED}
        return by_code.get(code, ORDERED_GAP)
    if code == Exit.OK:
        kept = Analysis(program.listing, program.api, kept_rules(program.api))
        if not (left := [it for it in kept.every if it.racy]):
            return NOTES
        return LIMIT if all(in_a_limit(program, it) for it in left) else MISS
    conflicts = [it for it in program.analysis.every if it.racy]
    for certainty, row in (("race", RACE), ("possible", POSSIBLE)):
        found = (it for it in findings if it["certainty"] == certainty)
        if any(names(it, program, conflict) for it in found for conflict in conflicts):
            return row
    is_open = any(it["certainty"] in ("race", "possible") for it in findings)
    return OTHER_LINES if is_open else RACY_GAP


def audit(program, folder, target):
    executable = folder / program.name
    if not executable.exists() and not build(program, folder, target):
        return "left out", "the target lacks a call"
    out = folder / f"{program.name}.audit"
    launcher = shlex.split(os.environ.get("LAUNCHER", "mpiexec -n"))
    command = [*launcher, "2", executable] if program.ranks > 1 else [executable]
    words = sys.executable, "-m", "coherence", "audit", "--out", out, "--", "timeout", "60"
    (out / "findings.json").unlink(missing_ok=True)
    done = subprocess.run([*words, *command], stdin=subprocess.DEVNULL, capture_output=True)
    (folder / f"{program.name}.txt").write_bytes(done.stdout + done.stderr)
    if not (out / "findings.json").exists():
        return (
            "left out",
            "no GPU call" if done.returncode == Exit.NOT_READY else "the audit failed",
        )
    result = json.loads((out / "findings.json").read_text())
    if result["exit_code"] == 3:
        return "left out", "it cannot run here"
    code, findings = done.returncode, result["findings"]
    lost_its_race = [it["id"] for it in result["gaps"]] == ["exit-code:1"]
    if code == Exit.INCOMPLETE and lost_its_race and not program.analysis.ordered:
        # That it computed wrong data is chance, and must not hide a miss.
        is_open = any(it["certainty"] == "possible" for it in findings)
        code = Exit.UNDECIDED if is_open else Exit.OK
    return judge(program, code, findings)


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
    programs, counts = corpus(args.count, args.seed, api, keep), Counter(dict.fromkeys(ROWS, 0))
    recorder()
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(lambda it: audit(it, args.folder.resolve(), args.target), programs)
        for program, (group, outcome) in zip(programs, outcomes, strict=True):
            counts[group, outcome] += 1
            if (group, outcome) not in UNLISTED:
                print(f"{group}: {outcome}: {program.name} {program.id}", flush=True)
    print(f"\n{api.upper()}, " + ("on the stand-in" if args.target == "stand-in" else "on a GPU"))
    for (group, outcome), number in counts.items():
        print(f"{group:9} {outcome:34} {number:4}")
    return int(bool(counts[FALSE_RACE] or counts[MISS]))


if __name__ == "__main__":
    sys.exit(main())
