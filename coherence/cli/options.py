"""Flags that several commands share."""

import argparse
from difflib import get_close_matches
from math import isfinite
from pathlib import Path

from coherence.errors import InputError
from coherence.gpu import BACKENDS
from coherence.oracle import APIS
from coherence.oracle.plan import Entry, plan
from coherence.program.cases import SUITES
from coherence.program.loading import Selection, from_files
from coherence.runner.job import choice
from coherence.runner.job.choice import built_in
from coherence.runner.rank.capabilities import DEVICE_MPI, REQUIREMENTS


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def seconds(text: str) -> float:
    try:
        if isfinite(value := float(text)) and 0 < value < 1e8:
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")


def requirements(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    for name in names or [text]:
        if name not in REQUIREMENTS:
            raise argparse.ArgumentTypeError(f"{name!r} is not one of {', '.join(REQUIREMENTS)}")
    return names


def add_machine(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the machine").add_argument
    add(
        "--backend",
        choices=BACKENDS,
        help="the GPU runtime; sim is the simulator (default: hip if it loads, else cuda)",
    )
    add(
        "--quirk",
        action="append",
        default=[],
        metavar="NAME",
        help="give the simulator this behaviour or fault; `coherence list --quirks` has the names "
        "(repeatable)",
    )
    add(
        "--require",
        type=requirements,
        action="extend",
        default=[],
        metavar="NAME,...",
        help="exit with 3, and do not just skip tests, if the machine lacks one of these: "
        "host-access (the CPU can read device memory), device-mpi (MPI takes device pointers), "
        "multi-gpu (each rank sees two GPUs or more)",
    )
    add(
        "--expect-rocm",
        metavar="VERSION",
        help="exit with 3 unless this ROCm is loaded, such as 6.2.4, or 6.2 for any patch level",
    )
    add(
        "--device-mpi",
        choices=DEVICE_MPI,
        default="auto",
        help="which MPI calls may be given device pointers: none, p2p (sends and receives) or "
        "all; auto asks the MPI library (default: auto)",
    )


def add_cases(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--cases",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="use the cases in this file in place of the built-in ones (repeatable)",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("which tests")
    add_cases(group)
    for flag, metavar, text in (
        ("-k", "PATTERN", "keep only the tests whose id contains this text (repeatable)"),
        (
            "--exclude",
            "PATTERN",
            "drop the tests whose id contains this text; a memory kind, such as managed, drops "
            "every test that uses it (repeatable)",
        ),
        ("--family", "NAME", "keep only this family of cases, such as memset (repeatable)"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    group.add_argument(
        "--suite",
        choices=SUITES,
        default="default",
        help="each suite adds tests and trials to the one before it (default: default)",
    )
    group.add_argument(
        "--dangerous", action="store_true", help="add the tests that can crash the job or the node"
    )


def selection(args: argparse.Namespace) -> Selection:
    return Selection(
        args.k, args.exclude, args.family, args.suite, args.dangerous, getattr(args, "api", "hip")
    )


def add_api(parser: argparse.ArgumentParser, default: str = "hip") -> None:
    parser.add_argument(
        "--api",
        choices=APIS,
        default="hip",
        help=f"use this vendor's call names and ordering rules (default: {default})",
    )


def since(args: argparse.Namespace, case: str) -> str:
    """Empty for a user's own case, even if it has the name of a built-in one."""
    return "" if args.cases else choice.since(case)


def matching(args: argparse.Namespace) -> list[Entry]:
    """The test, control or fix with the id `args.id`, or every test of the case of that name."""
    name = args.id.partition("~")[0]
    every = from_files(args.cases) if args.cases else built_in(Selection(keep=[name]))
    chosen = [v for v in every if v.id == name] or [v for v in every if v.case == name]
    if not chosen:
        close = get_close_matches(name, [test.id for test in every], n=1)
        hint = f"Did you mean {close[0]}?" if close else "`coherence list` shows the ids."
        raise InputError(f"no test is called {name!r}. {hint}")
    entries = plan(chosen, args.api)
    if name == args.id:
        return [entry for entry in entries if not entry.twin_of]
    if derived := [entry for entry in entries if entry.id == args.id]:
        return derived
    known = ", ".join(entry.id for entry in entries if entry.twin_of) or "none"
    others = [api for api in APIS if any(entry.id == args.id for entry in plan(chosen, api))]
    hint = f". That id exists with --api {others[0]}." if others else ""
    raise InputError(f"no control or fix is called {args.id!r}; those of {name} are: {known}{hint}")
