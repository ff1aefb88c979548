"""`coherence list`: the variants by family, or the simulator's quirks."""

import argparse
import json
from itertools import groupby

from coherence.cli import options
from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.oracle import analyse
from coherence.program.loading import CALLS
from coherence.runner.job.choice import built_in, chosen
from coherence.runner.job.progress import counted


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_api(parser)
    parser.add_argument("--quirks", action="store_true", help="the simulator's quirks instead")
    parser.add_argument("--json", action="store_true")


def main(args: argparse.Namespace) -> int:
    if args.quirks:
        _quirks(args.json)
        return 0
    calls = (args.k or CALLS in args.family) and not args.cases
    offered = built_in(args.k) if calls else options.variants(args)
    variants = chosen(options.selection(args), offered)
    rows = [
        {
            **{key: getattr(v, key) for key in ("id", "case", "family", "doc", "source", "params")},
            "suite": v.suite(args.api),
            "hash": v.listing.hash,
            "ordered": analyse(v.listing, args.api).ordered,
        }
        for v in variants
    ]
    if args.json:
        print(json.dumps(rows, indent=2))
        return 0
    for family, members in groupby(rows, lambda row: row["family"]):
        print(f"Family {family}")
        for (doc, source, _), kin in groupby(members, lambda r: (r["doc"], r["source"], r["case"])):
            print(f"\n  {doc}" + (f"\n  Source: {source}" if source else ""))
            for row in kin:
                print(f"    {'ordered' if row['ordered'] else 'racy   '} {row['id']}")
        print()
    print(counted(len(rows), "variant"))
    if not (calls or args.cases or args.family):
        print(f"`--family {CALLS}` shows the table of which calls wait, which `run` includes.")
    return 0


def _quirks(as_json: bool) -> None:
    rows = [{"name": n, "faulty": n in FAULTY, "doc": doc} for n, doc in (LEGAL | FAULTY).items()]
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        print(f"{'faulty' if row['faulty'] else 'legal':6}  {row['name']:30}  {row['doc']}")
