"""Prints a test as a standalone C++ program, to send to a vendor. The program's
first lines say how to build and run it. Exporting needs no GPU and no MPI.

Examples:
  # Export a test, with the versions and the wrong value that a run recorded.
  coherence export --results run.jsonl \\
      'memset_then_read[memory=device,offset=0,sync=none]' > repro.cpp
  # Export the shortest form of the same test with its fix.
  coherence export --plain \\
      'memset_then_read[memory=device,offset=0,sync=none]~fix' > fixed.cpp
"""

import argparse
import sys
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from coherence.cli import options
from coherence.errors import InputError
from coherence.export import Subject, plain_reproducer, reproducer
from coherence.export.observed import machine, observed
from coherence.oracle import APIS
from coherence.results.read import RunFile, read
from coherence.results.rows import Row


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a test's id, as `coherence list` and reports show it; ID~fix is the test with its fix"
    parser.add_argument("id", metavar="ID", help=about)
    parser.add_argument(
        "--plain",
        action="store_true",
        help="write a short program that runs the steps once, with no delay, and checks the result",
    )
    parser.add_argument(
        "--results",
        type=Path,
        metavar="FILE.jsonl",
        help="add that run's versions, failure rate and first wrong value to the opening comment",
    )
    options.add_cases(parser)
    options.add_api(parser, "that of --results, else hip")
    parser.set_defaults(api=None)


def main(args: argparse.Namespace) -> int:
    if args.results:
        subject = _as_it_ran(args)
    else:
        args.api = args.api or "hip"
        subject = _subject(args)
    text = plain_reproducer(subject, args.api).text if args.plain else reproducer(subject, args.api)
    sys.stdout.buffer.write(text.encode())  # UTF-8 in any locale
    sys.stdout.flush()
    return 0


def _subject(args: argparse.Namespace) -> Subject:
    entry, *others = options.matching(args)
    if others:
        raise InputError(f"{args.id} has {len(others) + 1} tests; name one, such as {entry.id}")
    since = options.since(args, entry.case) if args.api == "hip" else ""  # all are of ROCm
    return Subject(entry.id, entry.listing, entry.doc, entry.source, entry.relied_on, since)


def _as_it_ran(args: argparse.Namespace) -> Subject:
    """Results hold a program's hash and not the program, so it is built again and compared."""
    if args.results.is_dir():
        raise InputError(f"{args.results} is a folder. Name one of its .jsonl files.")
    file = read(args.results)
    run, rows = file.run, _rows(file, args.id)
    if run.api not in APIS:
        raise InputError(f"{file.path} is of the API {run.api!r}. Upgrade coherence-kit.")
    if args.api not in (None, run.api):
        raise InputError(f"{file.path} is of a run with {run.api.upper()}. Leave out --api.")
    args.api = run.api
    remedy = (
        "Give --cases the file as it was in that run."
        if args.cases
        else f"If it is a case of your own, add --cases FILE.py; else use coherence {run.kit}."
    )
    try:
        subject = _subject(args)
    except InputError as error:
        raise InputError(
            f"{error}\n{file.path} has a result for that test, but not its code. {remedy}"
        ) from None
    for row in rows:
        if row.hash == subject.listing.hash:
            return replace(subject, observed=observed(file, row), machine=machine(run))
    raise InputError(f"{args.id} had other steps when {file.path} was written. {remedy}")


def _rows(file: RunFile, name: str) -> list[Row]:
    if rows := [row for row in file.rows if row.id == name]:
        return rows
    ids = [row.id for row in file.rows]
    close = [each for each in ids if each.startswith(f"{name}[")] or get_close_matches(name, ids, 1)
    hint = f"Did you mean {close[0]}?" if close else "`coherence report` shows its ids."
    raise InputError(f"{file.path} has no result for {name!r}. {hint}")
