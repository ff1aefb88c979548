"""`coherence explain`: a program, each race in words, and the fix. Needs no GPU and no MPI."""

import argparse
import json
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

from coherence.cli import options
from coherence.oracle import Analysis, Conflict, analyse, fix, loops
from coherence.oracle.contract import contract
from coherence.oracle.plan import Entry, plan
from coherence.program import Listing
from coherence.program.loading import CALLS, Selection
from coherence.program.mistakes import Stack

SHOWN_TURNS = 3
LONG = 10  # steps; fewer are not worth folding


def configure(parser: argparse.ArgumentParser) -> None:
    about = "any id of a results file, or a case; default: the default suite"
    parser.add_argument("id", nargs="?", metavar="ID", help=about)
    options.add_cases(parser)
    options.add_api(parser)
    parser.add_argument("--json", action="store_true")


def main(args: argparse.Namespace) -> int:
    if args.id is None:
        variants = options.variants(args)
        variants = variants if args.cases else Selection(api=args.api).apply(variants)
        planned = {entry.id: entry for entry in plan(variants, args.api)}
        entries = [planned[variant.id] for variant in variants]
    else:
        entries = options.matching(args)
    if args.json:
        print(json.dumps([_facts(entry, args.api) for entry in entries], indent=2))
    else:
        print("\n\n".join(_words(entry, args.api) for entry in entries))
    return 0


def _facts(entry: Entry, api: str) -> dict[str, Any]:
    listing, analysis = entry.listing, analyse(entry.listing, api)
    mended = None if analysis.ordered else fix(analysis)
    return {
        **{key: getattr(entry, key) for key in ("id", "case", "family", "doc", "source")},
        "api": api,
        "hash": listing.hash,
        "ordered": analysis.ordered,
        "setup": listing.setup(),
        "steps": listing.describe(api),
        "lines": [step.where if step.stack else None for step in listing.steps],
        "races": _races(analysis),
        "orderings": _orderings(analysis),
        "question": _question(entry, api) if entry.family == CALLS else None,
        "controls": entry.controls,
        "fix": mended and {"advice": mended.advice, "steps": mended.listing.describe(api)},
    }


def _words(entry: Entry, api: str) -> str:
    analysis = analyse(entry.listing, api)
    lines = [f"{entry.id}: {'ordered' if analysis.ordered else 'racy'}", entry.doc]
    if entry.source:
        lines.append(f"Source: {entry.source}")
    lines += [f"  {line}" for line in _setup(entry.listing)]
    lines += _numbered(entry.listing, api)
    if entry.family == CALLS:
        lines.append(_question(entry, api))
    lines += [f"Race: {race}" for race in _races(analysis)]
    lines += [f"Ordered: {ordering}" for ordering in _orderings(analysis)]
    lines += [f"Control: {name}" for name in entry.controls]
    if not analysis.ordered:
        mended = fix(analysis)
        lines += [f"Fix: {mended.advice}", *_numbered(mended.listing, api)]
    return "\n".join(filter(None, lines))


def _setup(listing: Listing) -> list[str]:
    """A loop can make an event or a buffer in every turn."""
    lines = []
    for _, group in groupby(listing.setup(), lambda line: line.rpartition(": ")[2]):
        kin = list(group)
        more = f"... and {len(kin) - SHOWN_TURNS} more like it"
        lines += [*kin[:SHOWN_TURNS], more] if len(kin) > 2 * SHOWN_TURNS else kin
    return lines


def _numbered(listing: Listing, api: str) -> list[str]:
    """A loop's first turns stand for the later ones."""
    lines, numbers = [], range(len(listing.steps))
    for later, group in groupby(numbers, lambda i: i > listing.sites[i][:SHOWN_TURNS][-1]):
        indices = list(group)
        if later and len(indices) > LONG:
            lines.append(f"  {indices[0] + 1} to {indices[-1] + 1}. later turns of the same lines")
            continue
        for index in indices:
            step = listing.steps[index]
            added = "new, before " if step.key < 0 else ""
            place = f"  ({added}{_line(step.stack)})" if step.stack else ""
            lines.append(f"  {index + 1}. {step.describe(api)}{place}")
    return lines


def _line(stack: Stack) -> str:
    """With the line of the case itself, where a helper made the step."""
    places = [f"{Path(file).name}:{line}" for file, line in stack]
    return places[0] if len(places) == 1 else f"{places[0]} from {places[-1]}"


def _where(listing: Listing, group: Sequence[Conflict]) -> str:
    stacks = [listing.steps[index].stack for index in group[0].pair]
    if not all(stacks):
        return ""
    turns = loops.turns(listing, group)
    return f" At {_line(stacks[0])}, then {_line(stacks[1])}{turns and f'; in {turns}'}."


def _races(analysis: Analysis) -> list[str]:
    races = []
    for group in loops.by_lines(analysis.listing, analysis.races):
        race = group[0]
        why = (
            "it has finished, but nothing makes it visible"
            if race.finished
            else "nothing orders them"
        )
        words = f"{analysis.describe(race)}; {why}."
        if rule := analysis.disputed(race):
            words += f" The docs can be read either way on whether {rule.text} ({rule.source})."
        races.append(words + _where(analysis.listing, group))
    return races + [f"{misuse.text}." for misuse in analysis.misuses]


def _orderings(analysis: Analysis) -> list[str]:
    return [
        f"{analysis.describe(group[0])}: {rule.text} ({rule.grade}: {rule.source})."
        + _where(analysis.listing, group)
        for group in loops.by_lines(analysis.listing, analysis.conflicts)
        if (rule := group[0].rule)
    ]


def _question(entry: Entry, api: str) -> str:
    (step,) = entry.listing.steps
    asked = "This row is of the call table: does the call return while earlier work is held back?"
    rule = contract(api, disputed=True).waits_by(step.effect)
    if rule is None:
        return f"{asked} It may."
    lead = (
        "The docs can be read either way on whether" if rule.grade == "disputed" else "It must not:"
    )
    return f"{asked} {lead} {rule.text} ({rule.grade}: {rule.source})."
