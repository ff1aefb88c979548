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

from coherence.cli import KNOWN_HELP
from coherence.errors import Exit, InputError
from coherence.report import output, words
from coherence.report.decision.new_entries import check_writable, read_before_writing
from coherence.report.decision.write_known import write_known
from coherence.report.formats.notice import BLANK
from coherence.report.matrix import Matrix
from coherence.results.anonymize import Anonymizer
from coherence.results.collect import collect, read_baselines, unsearched
from coherence.results.columns import columns

MOST_EPISODES = 5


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
        "without --out, markdown on a terminal and html elsewhere)",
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
        chosen = args.format or ("markdown" if sys.stdout.isatty() else "html")
    gc.disable()  # results hold no cycles, and searching millions of them doubles the time
    try:
        matrix = _matrix(args, show_baselines=chosen not in output.FOR_PROGRAMS)
        text = output.FORMATS[chosen](matrix)
    finally:
        gc.enable()

    told = [f"Missing: {gap.name}: {gap.why}" for gap in matrix.gaps]
    told += unsearched(args.paths)
    if matrix.baselines and all(map(matrix.is_baseline, matrix.candidates)):
        told.append(words.OWN_BASELINE)
    known = [use.sentence for use in matrix.known_faults]
    if args.out:
        output.save(args.out, text)
        told += [*matrix.caveats, *matrix.faults, *known]
        told += [odd.sentence for odd in matrix.odd_hosts if odd.broken]
        told += words.indented([one.sentence for one in matrix.episodes], MOST_EPISODES)
        told += [matrix.headline, f"Wrote {args.out}"]
    elif args.write_known and not args.format:
        told += known  # the entries are what was asked for
    else:
        told += known
        sys.stdout.buffer.write(output.encode(text))
        sys.stdout.flush()
    if chosen == "notice":
        told.append(f"Before you send the notice, replace each place that says {BLANK}.")
    if args.write_known:
        told.append(write_known(matrix, args.write_known))
    if args.status:
        told += matrix.decisions
    for line in told:
        print(words.plain(line), file=sys.stderr)
    return matrix.status if args.status else Exit.OK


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
