"""Makes one report from results files, with a column for each software stack.
It needs no GPU and no MPI.

Examples:
  # Make the HTML page of a version sweep.
  coherence report reports/sweep-1234 --out matrix.html
  # Write a notice that tells your users what the upgrade changes.
  coherence report new --baseline accepted --format notice --out notice.md
  # Draft the known faults that cover a run, and then give each its reason.
  coherence report nightly/last.jsonl --write-known known.toml
  # In a nightly job, fail only on faults that are not known yet.
  coherence report nightly --history --known known.toml --status --out ci.xml
"""

import argparse
import gc
import sys
from pathlib import Path

from rich.console import Console

from coherence.cli import KNOWN_HELP
from coherence.errors import Exit, InputError
from coherence.report import output
from coherence.report.decision.new_entries import check_writable, read_before_writing
from coherence.report.decision.write_known import write_known
from coherence.report.formats import terminal
from coherence.report.formats.notice import BLANK
from coherence.report.matrix import Matrix
from coherence.report.summary import Summary
from coherence.results.anonymize import Anonymizer
from coherence.results.collect import collect, read_baselines, unsearched
from coherence.results.columns import columns


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "paths",
        nargs="+",
        type=Path,
        metavar="FILE_OR_DIR",
        help="results files, or folders of them",
    )
    add(
        "--format",
        choices=output.FORMATS,
        help="notice is a short text for a site's users (default: chosen by the suffix of --out; "
        "without --out, a summary on a terminal and html elsewhere)",
    )
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="write the report to this file (default: standard output)",
    )
    add(
        "--anonymize",
        action="store_true",
        help="replace the names of hosts, users and accounts, and paths, with placeholders",
    )
    add(
        "--status",
        action="store_true",
        help="exit with 0 only if the results are accepted, and print why; without this flag, "
        "any report that is written gives 0",
    )
    add(
        "--baseline",
        type=Path,
        metavar="FILE_OR_DIR",
        help="compare with these accepted results, of one software stack or several (default: "
        "compare each version with the one before it)",
    )
    add("--known", type=Path, metavar="FILE.toml", help=KNOWN_HELP)
    add(
        "--history",
        action="store_true",
        help="give each run its own column, in order of time, and show when tests broke and "
        "recovered",
    )
    add(
        "--write-known",
        type=Path,
        metavar="FILE.toml",
        help="add to this file the fewest known faults that cover these results; you then give "
        "each its reason",
    )


def main(args: argparse.Namespace) -> int:
    if args.write_known:
        if args.anonymize:
            raise InputError("--write-known needs the real ids. Run it without --anonymize.")
        check_writable(args.write_known)
    if args.out:
        output.protect_results(args.out)
        output.protect_known(args.out, args.known)
        output.protect_known(args.out, args.write_known)
        chosen = args.format or output.format_for(args.out)
    else:
        chosen = args.format or ("" if args.write_known or sys.stdout.isatty() else "html")
    gc.disable()  # results hold no cycles, and searching millions of them doubles the time
    try:
        matrix = _matrix(args, show_baselines=chosen not in output.FOR_PROGRAMS)
        text = output.FORMATS[chosen](matrix) if chosen else ""
    finally:
        gc.enable()

    if args.out:
        output.save(args.out, text)
    else:
        sys.stdout.buffer.write(output.encode(text))
        sys.stdout.flush()
    console = Console(stderr=True)
    _tell(Summary(matrix), args, console, on_screen=bool(args.out or not chosen))
    if chosen == "notice":
        terminal.say(console, f"Before you send the notice, replace each place that says {BLANK}.")
    if args.write_known:
        terminal.say(console, write_known(matrix, args.write_known))
    return matrix.status if args.status else Exit.OK


def _tell(summary: Summary, args: argparse.Namespace, console: Console, on_screen: bool) -> None:
    """Beside a report on standard output, only what its reader must not miss."""
    told = unsearched(args.paths)
    if on_screen:
        terminal.screen(summary, console)
    else:
        terminal.entries(console, summary.oversights)
        told += [use.sentence for use in summary.matrix.known_faults]
        told += [one.text for one in summary.decisions if args.status]
    told += summary.own_decisions if args.status else []
    if on_screen:
        told.append(f"Wrote {args.out}" if args.out else "For the details, add --out report.html.")
    for line in told:
        terminal.say(console, line)


def _matrix(args: argparse.Namespace, show_baselines: bool) -> Matrix:
    known = read_before_writing(args.known, args.write_known)
    files, gaps = collect(args.paths)
    baselines = read_baselines(args.baseline, files) if args.baseline else []
    if args.anonymize:
        accepted = [file for baseline in baselines for file in baseline.files]
        # Stand-ins are numbered as they are met, and must keep the order of the versions.
        files = [file for column in columns(files) for file in column.files]
        anonymizer = Anonymizer([*files, *accepted])
        files, gaps = list(map(anonymizer.file, files)), list(map(anonymizer.gap, gaps))
        baselines = columns(list(map(anonymizer.file, accepted)))
        known = anonymizer.known(known)
    return Matrix(
        files, gaps, baselines, known, history=args.history, show_baselines=show_baselines
    )
