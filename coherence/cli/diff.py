"""Compares new results with accepted ones, and prints what changed and whether the
new results are accepted. It exits with 0 if they are, with 1 if a test got
worse, and with 2, 3 or 4 if they cannot be judged.

Examples:
  # Judge a new ROCm against the one in production.
  coherence diff rocm-6.2.4.jsonl rocm-6.4.1.jsonl
  # Judge a folder of results, apart from the faults that you know.
  coherence diff accepted reports/sweep-1234 --known known.toml
"""

import argparse
import sys
from pathlib import Path

from rich.console import Console
from rich.text import Text

from coherence.cli import KNOWN_HELP
from coherence.errors import Exit, InputError
from coherence.report.decision import acceptance, known_faults
from coherence.report.formats.terminal import difference
from coherence.report.words import OWN_BASELINE, plain
from coherence.results.baselines import Baselines
from coherence.results.collect import Gap, collect, read_baselines, unsearched
from coherence.results.columns import Column, columns
from coherence.results.compare import compare
from coherence.results.known_file import read_known
from coherence.results.status import column_code, worst


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=Path, metavar="OLD", help="the accepted results: a file or a folder")
    add("new", type=Path, metavar="NEW", help="the results to judge: a file or a folder")
    add("--known", type=Path, metavar="FILE.toml", help=KNOWN_HELP)


def main(args: argparse.Namespace) -> int:
    known = read_known(args.known)
    files, gaps = collect([args.new])
    baselines = read_baselines(args.old, files)
    stacks = columns(files, known=known)
    if not stacks:
        raise InputError(f"{args.new} holds no results: {gaps[0].name}: {gaps[0].why}")
    for note in unsearched([args.new]):
        print(plain(note), file=sys.stderr)
    console = Console()
    if all(any(old.holds(file) for old in baselines) for file in files):
        _say(console, OWN_BASELINE, "yellow")
    for use in known_faults.uses(known, stacks):
        _say(console, use.sentence, "" if use.state == "accepted" else "yellow")
    if len(stacks) == 1:
        codes = [_judge(stacks[0], Baselines(baselines), gaps, console)]
    else:
        codes = _judge_each(stacks, Baselines(baselines), gaps, console)
    return worst([*codes, *(gap.code for gap in gaps)])


def _judge(new: Column, baselines: Baselines, gaps: list[Gap], console: Console) -> Exit:
    choice = baselines.choice(new)
    comparison = compare(choice.baseline, new)
    if choice.why:
        _say(console, f"{new.name} is judged against {choice.why} of the baseline.")
    if choice.refused:
        _say(console, acceptance.passed_over(choice), "yellow")
    difference(comparison, gaps, console)
    return column_code(new, choice.baseline)


def _judge_each(
    stacks: list[Column], baselines: Baselines, gaps: list[Gap], console: Console
) -> list[Exit]:
    codes = []
    for new in stacks:
        try:
            codes.append(_judge(new, baselines, [], console))
        except InputError as error:
            _say(console, f"{new.name} was not compared: {error}")
            codes.append(acceptance.not_compared(new, error).code)
        console.print()
    # Many read the last line alone, which must not be one stack's "Accepted."
    refused = [new.name for new, code in zip(stacks, codes, strict=True) if code]
    refused += [f"{gap.name} is missing ({gap.why})" for gap in gaps]
    total = f"Not accepted: {'; '.join(refused)}." if refused else ""
    _say(console, total or f"Accepted: all {len(stacks)} stacks.")
    return codes


def _say(console: Console, text: str, style: str = "bold") -> None:
    printable = plain(text).encode(console.encoding, "replace").decode(console.encoding)
    console.print(Text(printable, style), soft_wrap=True)
