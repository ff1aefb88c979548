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

from coherence.cli import KNOWN_HELP
from coherence.errors import InputError
from coherence.report.formats.terminal import difference
from coherence.report.matrix import Matrix
from coherence.report.summary import Summary
from coherence.report.words import plain
from coherence.results.collect import collect, read_baselines, unsearched
from coherence.results.known_file import read_known


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("old", type=Path, metavar="OLD", help="the accepted results: a file or a folder")
    add("new", type=Path, metavar="NEW", help="the results to judge: a file or a folder")
    add("--known", type=Path, metavar="FILE.toml", help=KNOWN_HELP)


def main(args: argparse.Namespace) -> int:
    known = read_known(args.known)
    files, gaps = collect([args.new])
    baselines = read_baselines(args.old, files)
    if not files:
        raise InputError(f"{args.new} holds no results: {gaps[0].name}: {gaps[0].why}")
    for note in unsearched([args.new]):
        print(plain(note), file=sys.stderr)
    matrix = Matrix(files, gaps, baselines, known)
    if not matrix.candidates[1:] and not matrix.comparisons:
        raise InputError(matrix.acceptances[0].sentence)
    difference(Summary(matrix), Console())
    return matrix.status
