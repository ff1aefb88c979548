"""coherence jobs: a job script for a version sweep."""

import os
import re
import shlex
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from coherence.cli import Parser, options, run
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
    add("--site", required=True, help=f"{', '.join(profile.sites())}, or a profile's path")
    add("--account", help="the project to charge")
    add(
        "--rocm",
        "--cuda",
        action="extend",
        nargs="+",
        default=[],
        metavar="V",
        help="versions or CPE:version pairs, as in 6.2.4,25.09:6.4.1 (default: the site's own)",
    )
    add("--sweep", action="append", default=[], metavar="NAME=A,B", help="sweep a variable too")
    add(
        "--module",
        action="append",
        default=[],
        metavar="NAME=V,V",
        help="sweep a module too, as in cray-mpich=8.1.31,9.0.1",
    )
    add("--partition", "--queue", metavar="NAME", help="in place of the profile's")
    add("--nodes", type=_count, default=1, help="2 or more adds a step across the network")
    add("--time", type=_seconds, help="the job's limit: minutes, M:S or H:M:S")
    add("--launches", type=_count, default=41, help="at most this many for a step (default: 41)")
    add("--python", default=sys.executable, help="the Python with the kit (default: this one)")
    add("--backend", choices=get_args(profile.Backend), help="in place of the profile's")
    add("--require", type=_capabilities, help="in place of the profile's: a list, or `none`")
    add("--baseline", metavar="FILE_OR_DIR", help="accepted results: fail if a row gets worse")
    add("--known", metavar="FILE.toml", help="accepted faults, which do not fail the job")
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
        cells=sweep.cells(site.backend, pairs, variables, modules),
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
    """Else a bad one would be found only when the job has spent its time."""
    simulated = read_baselines(path)[0].run.simulated
    if simulated != (backend == "sim"):
        what = "simulated, and this job is not" if simulated else "real, and this job is simulated"
        raise InputError(f"the baseline {path} is {what}. Name another, or leave it out.")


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
    """Finds a mistake now, not after the wait in the queue. True if the options choose rows."""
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
            raise InputError(f"the script decides {option} for each step. Leave it out.")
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
        chosen(options.selection(args), built_in(args.k))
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


def _capabilities(text: str) -> list[str]:
    known = get_args(profile.Capability)
    words = text.replace(",", " ").split()
    if words != ["none"] and not (words and set(words) <= set(known)):
        raise ArgumentTypeError(f"{text!r} is neither `none` nor a list of {', '.join(known)}")
    return [word for word in words if word != "none"]
