"""Prints a batch script that runs the tests on several versions of ROCm, resumes
after crashes and hangs, and ends with one report. The job's exit code is that
of `coherence report --status`.

Examples:
  # Test two ROCm versions, each with its Cray programming environment (CPE).
  coherence jobs --site lumi --account project_123 \\
      --rocm 25.03:6.3.4,25.09:6.4.4 > sweep.sh
  # Test one version with two values of a variable, in the full suite.
  coherence jobs --site slurm --rocm 6.4.1 --sweep HSA_XNACK=0,1 \\
      -- --suite full > sweep.sh
"""

import os
import re
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from coherence.cli import KNOWN_HELP, Parser, options, run
from coherence.errors import InputError
from coherence.gpu.sim import quirks
from coherence.jobscript import profile, script, sweep
from coherence.results.collect import read_baselines
from coherence.results.known_file import read_known
from coherence.runner.job.choice import built_in, chosen

SET_BY_THE_SCRIPT = ("out", "resume", "peers", "label", "expect_rocm")
OPTIONS_OF_JOBS = ("backend", "require", "baseline", "known")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--site",
        required=True,
        help=f"one of {', '.join(profile.sites())}, or the path of your own site profile",
    )
    add("--account", help="the project to charge (default: the one that you give to sbatch)")
    add(
        "--rocm",
        "--cuda",
        action="extend",
        nargs="+",
        default=[],
        metavar="VERSIONS",
        help="the versions to test, each alone or after its CPE, as in 6.2.4,25.09:6.4.1 "
        "(default: the site's default modules)",
    )
    add(
        "--sweep",
        action="append",
        default=[],
        metavar="NAME=A,B",
        help="test each version with each of these values of an environment variable; the value "
        "`unset` removes the variable (repeatable)",
    )
    add(
        "--module",
        action="append",
        default=[],
        metavar="NAME=V,V",
        help="test each version with each of these versions of another module, as in "
        "cray-mpich=8.1.31,9.0.1 (repeatable)",
    )
    add(
        "--partition",
        "--queue",
        metavar="NAME",
        help="the partition or queue (default: the site profile's)",
    )
    add(
        "--nodes",
        type=_count,
        default=1,
        metavar="N",
        help="with 2 or more nodes, the tests also run across the network (default: 1)",
    )
    add(
        "--time",
        type=_seconds,
        help="the job's time limit, as minutes, M:S or H:M:S; set it here and not on sbatch "
        "(default: 20 minutes for each configuration, or 40 on several nodes)",
    )
    add(
        "--launches",
        type=_count,
        default=41,
        metavar="N",
        help="start each run at most N times; a test that always crashes or hangs takes two "
        "more starts (default: 41)",
    )
    add(
        "--python",
        default=sys.executable,
        metavar="PATH",
        help="the Python that has the kit on the compute nodes (default: this one)",
    )
    add(
        "--backend",
        choices=get_args(profile.Backend),
        help="the GPU runtime; sim is the simulator (default: the site profile's)",
    )
    add(
        "--require",
        type=_requirements,
        metavar="NAME,...",
        help="what a node must have: any of host-access, device-mpi and multi-gpu, or none "
        "(default: as in the site profile)",
    )
    add(
        "--baseline",
        metavar="FILE_OR_DIR",
        help="compare each version with these accepted results (default: with the version "
        "before it)",
    )
    add("--known", metavar="FILE.toml", help=KNOWN_HELP)
    add("run_options", nargs="*", metavar="-- OPTION", help="more options for `coherence run`")


def main(args: Namespace) -> int:
    words = _words(args)
    site = profile.load(args.site)
    site = replace(
        site,
        backend=args.backend or site.backend,
        require=site.require if args.require is None else args.require,
    )
    pairs = sweep.parse_pairs(args.rocm)
    variables, modules = sweep.parse_variables(args.sweep), sweep.parse_modules(args.module)
    job = script.Job(
        profile=site,
        configurations=sweep.configurations(site.backend, pairs, variables, modules),
        command=shlex.join(["coherence", "jobs", *words]),
        python=os.path.expanduser(args.python),
        account=args.account,
        partition=args.partition,
        nodes=args.nodes,
        seconds=args.time,
        launches=args.launches,
        baseline=args.baseline and os.path.abspath(args.baseline),
        known=args.known and os.path.abspath(args.known),
        run_options=args.run_options,
        own_selection=_check_run_options(args.run_options, site.backend),
    )
    if args.baseline:
        _check_baseline(Path(args.baseline), site.backend)
    if args.known:
        read_known(Path(args.known))  # refuses a bad one
    sys.stdout.buffer.write(script.render(job).encode(errors="surrogateescape"))  # in any locale
    for warning in sweep.cray_warnings(pairs, site.backend) if site.cray else ():
        print(f"coherence: warning: {warning}", file=sys.stderr)
    return 0


def _check_baseline(path: Path, backend: str) -> None:
    """Refuses a bad baseline now, and not at the end of the job."""
    simulated = read_baselines(path)[0].run.simulated
    if simulated != (backend == "sim"):
        what = "simulated, and this job is not" if simulated else "real, and this job is simulated"
        cure = "add --backend sim" if simulated else "leave it out"
        raise InputError(f"the baseline {path} is {what}. Name another, or {cure}.")


def _words(args: Namespace) -> list[str]:
    """The arguments again, for the script's header."""
    parser = ArgumentParser()
    configure(parser)
    words = []
    for key, value in vars(args).items():
        if key in ("main", "run_options") or value == parser.get_default(key):
            continue
        if key == "rocm":
            value = " ".join(" ".join(value).split())
        elif key == "require":
            value = ",".join(value) or "none"
        elif key == "time":
            value = f"{value // 60}:{value % 60:02}"
        words += [f"--{key}={item}" for item in (value if isinstance(value, list) else [value])]
    words += ["--", *args.run_options] if args.run_options else []
    for word in words:
        if profile.CONTROL.search(word):
            raise InputError(f"{word!r} has a line break or another control character.")
    return words


def _check_run_options(words: list[str], backend: str) -> bool:
    """Finds a mistake now, not after the wait in the queue. True if the options choose tests."""
    if not words:
        return False
    parser = Parser(prog="coherence run")
    run.configure(parser)
    # With every option already there as None, argparse fills in no default.
    blank = Namespace(**dict.fromkeys(vars(parser.parse_args([]))))
    given = {k for k, value in vars(parser.parse_args(words, blank)).items() if value is not None}
    for key in sorted(given):
        option = f"--{key.replace('_', '-')}"
        if key in SET_BY_THE_SCRIPT:
            raise InputError(f"the script sets {option} for each run. Leave it out.")
        if key in OPTIONS_OF_JOBS:
            raise InputError(f"{option} is an option of `coherence jobs`. Put it before the `--`.")
    args = parser.parse_args(words)
    run.check(args)
    if not args.gates:
        raise InputError("with --no-gates a broken runtime would be accepted. Leave it out.")
    if args.quirk:
        quirks.chosen(args.quirk)  # refuses an unknown name
        if backend != "sim":
            raise InputError("quirks belong to the simulator. Put --backend sim before the `--`.")
    if given.isdisjoint(("cases", "fuzz")):  # a file of cases need not exist on this machine
        selection = options.selection(args)
        chosen(selection, built_in(selection))
    return not given.isdisjoint(("k", "cases", "family", "fuzz"))


def _count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,5}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999")
    return int(text)


def _seconds(text: str) -> int:
    if re.fullmatch(r"[0-9]{1,5}(:[0-5][0-9]){0,2}", text) and text.strip("0:"):
        parts = text.split(":") if ":" in text else [text, "0"]
        return sum(int(part) * 60**place for place, part in enumerate(reversed(parts)))
    raise ArgumentTypeError(f"{text!r} is not a time such as 90 or 1:30:00")


def _requirements(text: str) -> list[str]:
    return [] if text.strip() == "none" else options.requirements(text)
