"""`coherence explain`: a program, each race in words, and the fix. Needs no GPU and no MPI."""

import argparse
import json
from typing import Any

from coherence.cli import options
from coherence.oracle import Conflict, analyse, fix
from coherence.oracle.contract import table
from coherence.oracle.plan import Entry, plan
from coherence.oracle.waits import waits_by
from coherence.program.loading import CALLS, Selection


def configure(parser: argparse.ArgumentParser) -> None:
    about = "any id of a results file, or a case; default: the default suite"
    parser.add_argument("id", nargs="?", metavar="ID", help=about)
    options.add_cases(parser)
    options.add_api(parser)
    parser.add_argument("--json", action="store_true")


def main(args: argparse.Namespace) -> int:
    if args.id is None:
        variants = options.variants(args)
        variants = variants if args.cases else Selection().apply(variants)
        planned = {entry.id: entry for entry in plan(variants, args.api)}
        entries = [planned[variant.id] for variant in variants]
    else:
        entries = options.matching(args)
    facts = [_facts(entry, args.api) for entry in entries]
    print(json.dumps(facts, indent=2) if args.json else "\n\n".join(map(_words, facts)))
    return 0


def _facts(entry: Entry, api: str) -> dict[str, Any]:
    analysis = analyse(entry.listing, api)
    mended = None if analysis.ordered else fix(analysis)
    return {
        **{key: getattr(entry, key) for key in ("id", "case", "family", "doc", "source")},
        "api": api,
        "hash": entry.listing.hash,
        "ordered": analysis.ordered,
        "setup": entry.listing.setup(),
        "steps": entry.listing.describe(api),
        "races": [*map(_race, analysis.races), *(m.text + "." for m in analysis.misuses)],
        "orderings": [
            f"{c.text}: {c.rule.text} ({c.rule.grade}: {c.rule.source})."
            for c in analysis.conflicts
            if c.rule
        ],
        "question": _question(entry, api) if entry.family == CALLS else None,
        "controls": list(dict.fromkeys(proof.id for proof in entry.proofs if proof.id)),
        "fix": mended and {"advice": mended.advice, "steps": mended.listing.describe(api)},
    }


def _question(entry: Entry, api: str) -> str:
    (step,) = entry.listing.steps
    asked = "This row is of the call table: does the call return while earlier work is held back?"
    rule = waits_by(step, table(api, disputed=True))
    if rule is None:
        return f"{asked} It may."
    lead = (
        "The docs can be read either way on whether" if rule.grade == "disputed" else "It must not:"
    )
    return f"{asked} {lead} {rule.text} ({rule.grade}: {rule.source})."


def _race(race: Conflict) -> str:
    why = (
        "it has finished, but nothing makes it visible" if race.finished else "nothing orders them"
    )
    words = f"{race.text}; {why}."
    if rule := race.disputed:
        words += f" The docs can be read either way on whether {rule.text} ({rule.source})."
    return words


def _words(facts: dict[str, Any]) -> str:
    def numbered(steps: list[str]) -> list[str]:
        return [f"  {number}. {step}" for number, step in enumerate(steps, 1)]

    lines = [f"{facts['id']}: {'ordered' if facts['ordered'] else 'racy'}", facts["doc"]]
    lines += [f"Source: {facts['source']}"] * bool(facts["source"])
    lines += [f"  {line}" for line in facts["setup"]] + numbered(facts["steps"])
    lines.append(facts["question"])
    lines += [f"Race: {race}" for race in facts["races"]]
    lines += [f"Ordered: {ordering}" for ordering in facts["orderings"]]
    lines += [f"Control: {name}" for name in facts["controls"]]
    if facts["fix"]:
        lines += [f"Fix: {facts['fix']['advice']}", *numbered(facts["fix"]["steps"])]
    return "\n".join(filter(None, lines))
