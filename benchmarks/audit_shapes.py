"""Audits the racy and the correct shapes of one program, and confirms what stays open.

    python benchmarks/audit_shapes.py PROGRAM --racy NAME... --correct NAME...

`PROGRAM NAME` runs a shape, and `PROGRAM NAME fixed` a racy one with its wait. $LAUNCHER starts
ranks (default: mpiexec -n). tests/audit/programs/shapes.cpp is such a program.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from coherence.audit.recorder.build import recorder

# The exit codes of the audit and, after a 5, of --confirm.
RIGHT = {"racy": ([1], [5, 1]), "fixed": ([0],), "correct": ([0], [5, 0])}


def audit(command):
    """Gives the exit codes, and how many runs --confirm made."""
    with tempfile.TemporaryDirectory() as folder:

        def run(*options):
            words = sys.executable, "-m", "coherence", "audit", *options, "--", *command
            return subprocess.run(
                words, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
            )

        if (code := run("--out", "audit").returncode) != 5:
            return [code], 0
        confirmed = run("--confirm", "audit", "--overwrite")
        return [code, confirmed.returncode], len(re.findall(r"^Run \d", confirmed.stderr, re.M))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program", type=Path)
    parser.add_argument("--racy", nargs="*", default=[])
    parser.add_argument("--correct", nargs="*", default=[])
    parser.add_argument("--ranks", default="2")
    parser.add_argument("--jobs", type=int, default=1)
    args = parser.parse_args()
    launcher = shlex.split(os.environ.get("LAUNCHER", "mpiexec -n"))
    forms = [(name, form) for name in args.racy for form in ("racy", "fixed")]
    forms += [(name, "correct") for name in args.correct]
    start = [*launcher, args.ranks, args.program.resolve()]
    commands = ([*start, name, *["fixed"] * (form == "fixed")] for name, form in forms)
    recorder()
    wrong = 0
    with ThreadPoolExecutor(args.jobs) as pool:
        for (name, form), (codes, runs) in zip(forms, pool.map(audit, commands), strict=True):
            wrong += codes not in RIGHT[form]
            said = ", then ".join(map(str, codes)) + (f" in {runs} runs" if runs else "")
            print(f"{name:28} {form:8} exit {said}{'' if codes in RIGHT[form] else '  WRONG'}")
    print(f"\n{len(forms) - wrong} of {len(forms)} are right.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
