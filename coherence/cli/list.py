"""Lists the tests by family, and says whether each is correct code (ordered) or
lacks a synchronization (racy). It needs no GPU and no MPI.

Examples:
  # List the memset tests.
  coherence list --family memset
  # Find the cases about a call, or about an issue in a vendor's tracker.
  coherence list --search hipMemset reduction
  coherence list --search 3869
"""

import argparse
import json
import shlex
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from coherence.cli import options
from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.oracle import APIS, analyse
from coherence.program import Listing, Test
from coherence.program.loading import CALLS, GENERATED, from_files
from coherence.runner.job.choice import built_in, chosen, without_call_table
from coherence.runner.job.progress import counted
from coherence.search import Query

FOUND_SHOWN = 4  # tests of each case
LEGEND = (
    "racy: the code lacks a synchronization or misuses the API, so it can go wrong. "
    "ordered: correct code."
)


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_api(parser)
    parser.add_argument(
        "--search",
        action="extend",
        nargs="+",
        metavar="TEXT",
        help="show the cases, of any suite, that match all these words: a call, an error's "
        "name, an issue's number or URL, or other words",
    )
    parser.add_argument(
        "--quirks",
        action="store_true",
        help="list the behaviours and faults that --quirk can give the simulator",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in place of text")
    parser.set_defaults(suite=None)  # a search looks in all suites, unless one is named


def main(args: argparse.Namespace) -> int:
    query = Query(" ".join(args.search)) if args.search else None
    if args.quirks:
        _quirks(args.json, query)
        return 0
    calls = (args.k or query or CALLS in args.family) and not args.cases
    selection = replace(options.selection(args), suite=args.suite or "default")
    of_the_kit = built_in if calls else without_call_table
    offered = from_files(args.cases) if args.cases else of_the_kit(selection)
    if query and not args.suite:
        selection = replace(selection, suite="full", dangerous=True)
    variants = chosen(selection, offered)
    if query:
        variants = _found(query, variants, args)
    if args.json:
        print(json.dumps([_as_json(variant, args) for variant in variants], indent=2))
    elif query:
        _print_found(variants, args)
    else:
        _print_families(variants, args)
        if not (calls or args.cases or args.family):
            print(f"`--family {CALLS}` shows the table of which calls wait, which `run` includes.")
    return 0


def _found(query: Query, variants: Sequence[Test], args: argparse.Namespace) -> list[Test]:
    """Cases that are about the words come before those that merely make the call."""
    about = {
        v.id: " ".join([v.id, v.family, v.doc, v.source, options.since(args, v.case)])
        for v in variants
    }
    texts = {v.id: f"{about[v.id]} {_calls(v.listing)}" for v in variants}
    found = [variant for variant in variants if query.matches(texts[variant.id])]
    if not found:
        raise query.refusal(texts.values())
    first = {variant.case for variant in found if query.matches(about[variant.id])}
    return sorted(found, key=lambda variant: (variant.case not in first, variant.family == CALLS))


def _calls(listing: Listing) -> str:
    """Its buffers and steps, under each vendor's names."""
    return " ".join([*listing.setup(), *(step for api in APIS for step in listing.describe(api))])


def _as_json(variant: Test, args: argparse.Namespace) -> dict[str, Any]:
    keys = "id", "case", "family", "doc", "source", "params"
    return {
        **{key: getattr(variant, key) for key in keys},
        "known_since": options.since(args, variant.case),
        "suite": variant.suite(args.api),
        "hash": variant.listing.hash,
        "ordered": analyse(variant.listing, args.api).ordered,
    }


def _print_families(variants: Sequence[Test], args: argparse.Namespace) -> None:
    for family, members in groupby(variants, lambda variant: variant.family):
        print(f"Family {family}")
        for _, group in groupby(members, lambda variant: variant.case):
            tests = list(group)
            print()
            _print_about(tests[0], args)
            brief = family.startswith(GENERATED) and not (args.k or args.family or args.cases)
            for variant in tests[:FOUND_SHOWN] if brief else tests:
                print(_line(variant, args.api))
            if brief and tests[FOUND_SHOWN:]:
                print(f"    and {len(tests) - FOUND_SHOWN} more, which `--family {family}` shows")
        print()
    print(LEGEND)
    print(counted(len(variants), "test"))


def _print_found(variants: Sequence[Test], args: argparse.Namespace) -> None:
    cases = [list(group) for _, group in groupby(variants, lambda variant: variant.case)]
    for tests in cases:
        print(f"{tests[0].case}, of the family {tests[0].family}")
        _print_about(tests[0], args)
        for variant in tests[:FOUND_SHOWN]:
            warning = "  (can crash the job or the node)" if variant.depth == "dangerous" else ""
            print(_line(variant, args.api) + warning)
        if tests[FOUND_SHOWN:]:
            print(f"    and {len(tests) - FOUND_SHOWN} more")
        print()
    print(LEGEND)
    print(f"{counted(len(cases), 'case')}, {counted(len(variants), 'test')}")
    words = ["coherence", "explain", variants[0].id, *(f"--cases={path}" for path in args.cases)]
    words += [] if args.api == "hip" else ["--api", args.api]
    print(f"For the steps and the fix: {shlex.join(words)}")


def _print_about(variant: Test, args: argparse.Namespace) -> None:
    print(f"  {variant.doc or variant.case}")
    if variant.source:
        print(f"  Source: {variant.source}")
    if since := options.since(args, variant.case):
        print(f"  Known since: {since}")


def _line(variant: Test, api: str) -> str:
    return f"    {'ordered' if analyse(variant.listing, api).ordered else 'racy   '} {variant.id}"


def _quirks(as_json: bool, query: Query | None) -> None:
    docs = LEGAL | FAULTY
    if query:
        docs = {name: doc for name, doc in docs.items() if query.matches(f"{name} {doc}")}
        if not docs:
            raise query.refusal(f"{name} {doc}" for name, doc in (LEGAL | FAULTY).items())
    rows = [{"name": name, "faulty": name in FAULTY, "doc": doc} for name, doc in docs.items()]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        print(f"{'faulty' if row['faulty'] else 'legal':6}  {row['name']:30}  {row['doc']}")
