"""Shows a test's steps, each race in it and the fix, or the rules that make it
correct. It needs no GPU and no MPI.

Examples:
  # Explain one test. Quote its id, because of the brackets.
  coherence explain 'memset_then_read[memory=device,offset=0,sync=none]'
  # In CI, fail if one of your own cases lacks a synchronization.
  coherence explain --cases halo.py --check
"""

import argparse
import json
import sys

from coherence.cli import options
from coherence.errors import Exit
from coherence.explanation import explanation, facts
from coherence.oracle import analyse
from coherence.oracle.plan import Entry, plan
from coherence.program.loading import Selection, from_files
from coherence.runner.job.choice import without_call_table


def configure(parser: argparse.ArgumentParser) -> None:
    about = "a test's id, or a case's name (default: the default suite, or all of --cases)"
    parser.add_argument("id", nargs="?", metavar="ID", help=about)
    options.add_cases(parser)
    options.add_api(parser)
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit with 1 if any of the tests lacks a synchronization",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")


def main(args: argparse.Namespace) -> int:
    entries = _all(args) if args.id is None else options.matching(args)
    asked = [(entry, args.api, options.since(args, entry.case)) for entry in entries]
    if args.json:
        print(json.dumps([facts(*each) for each in asked], indent=2))
    else:
        print("\n\n".join(explanation(*each).text for each in asked))
    return _check(entries, args.api) if args.check else Exit.OK


def _all(args: argparse.Namespace) -> list[Entry]:
    if args.cases:
        variants = from_files(args.cases)
    else:
        variants = Selection(api=args.api).apply(without_call_table())
    planned = {entry.id: entry for entry in plan(variants, args.api)}
    return [planned[variant.id] for variant in variants]


def _check(entries: list[Entry], api: str) -> Exit:
    racy = [entry.id for entry in entries if not analyse(entry.listing, api).ordered]
    if not racy:
        return Exit.OK
    sys.stdout.flush()  # so that this comes last in a log
    heading = f"coherence: {len(racy)} of {len(entries)} can give wrong data as written:"
    print(heading, *racy, sep="\n  ", file=sys.stderr)
    return Exit.VIOLATION
