"""Flags that several commands share."""

import argparse
from difflib import get_close_matches
from math import isfinite
from pathlib import Path

from coherence.errors import InputError
from coherence.gpu import BACKENDS
from coherence.oracle import APIS
from coherence.oracle.plan import Entry, plan
from coherence.program import Variant
from coherence.program.cases import SUITES
from coherence.program.loading import Selection, catalogue, from_files, known_since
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
    add("--backend", choices=BACKENDS, help="default: hip, else cuda; never sim")
    add("--quirk", action="append", default=[], metavar="NAME", help="change the simulator")
    add(
        "--require",
        type=requirements,
        action="extend",
        default=[],
        metavar="NAME,...",
        help=f"refuse a machine without these: {', '.join(REQUIREMENTS)}",
    )
    add("--expect-rocm", metavar="V", help="refuse any other ROCm version")
    add(
        "--device-mpi",
        choices=DEVICE_MPI,
        default="auto",
        help="where MPI takes device pointers: p2p is in sends and receives; auto asks it",
    )


def add_cases(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument(
        "--cases",
        type=Path,
        action="append",
        default=[],
        metavar="FILE.py",
        help="your own cases, in place of the catalogue",
    )


def add_selection(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what to run")
    add_cases(group)
    for flag, metavar, text in (
        ("-k", "PATTERN", "keep the ids that contain this text"),
        (
            "--exclude",
            "PATTERN",
            "drop the ids that contain this text, and all use of a memory kind",
        ),
        ("--family", "NAME", "keep this family"),
    ):
        group.add_argument(flag, action="append", default=[], metavar=metavar, help=text)
    group.add_argument("--suite", choices=SUITES, default="default", help="how deep to go")
    group.add_argument("--dangerous", action="store_true", help="add what can take a node down")


def selection(args: argparse.Namespace) -> Selection:
    return Selection(
        args.k, args.exclude, args.family, args.suite, args.dangerous, getattr(args, "api", "hip")
    )


def add_api(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--api", choices=APIS, default="hip", help="whose calls and promises")


def variants(args: argparse.Namespace) -> list[Variant]:
    return from_files(args.cases) if args.cases else catalogue()


def since(args: argparse.Namespace, case: str) -> str:
    """A user's case may have the name of one of the catalogue's."""
    return "" if args.cases else known_since(case)


def matching(args: argparse.Namespace) -> list[Entry]:
    """The row called `args.id`; or else every variant of the case of that name."""
    name = args.id.partition("~")[0]
    every = from_files(args.cases) if args.cases else built_in([name])
    chosen = [v for v in every if v.id == name] or [v for v in every if v.case == name]
    if not chosen:
        close = get_close_matches(name, [variant.id for variant in every], n=1)
        hint = f"Did you mean {close[0]}?" if close else "`coherence list` shows the ids."
        raise InputError(f"no variant is called {name!r}. {hint}")
    entries = plan(chosen, args.api)
    if name == args.id:
        return [entry for entry in entries if not entry.twin_of]
    if twins := [entry for entry in entries if entry.id == args.id]:
        return twins
    known = ", ".join(entry.id for entry in entries if entry.twin_of) or "none"
    others = [api for api in APIS if any(entry.id == args.id for entry in plan(chosen, api))]
    hint = f". It is one under --api {others[0]}." if others else ""
    raise InputError(
        f"no twin (the same steps with a synchronization added or removed) is called {args.id!r}; "
        f"those of {name} are: {known}{hint}"
    )


def find(args: argparse.Namespace) -> Entry:
    first, *others = matching(args)
    if others:
        raise InputError(f"{args.id} has {len(others) + 1} variants; name one, such as {first.id}")
    return first
