"""Runs the tests on this machine, and writes a results file and an HTML page.
Start it with your MPI launcher, with one rank for each GPU.
`python -m coherence.run` is the same command.

It exits with 0 if there is no violation, 1 if there is one, 2 for bad input,
3 if the job is not set up correctly, and 4 if the run is incomplete.

Examples:
  # Run the default suite on a GPU node.
  srun -n 8 python -m coherence.run
  # Run only the memset tests, and refuse a node that could not run them all.
  srun -n 8 coherence run --family memset --require host-access,device-mpi
  # Compare this run with results that you accepted earlier.
  srun -n 8 coherence run --baseline accepted.jsonl --out new.jsonl
  # Try the kit on a simulated GPU.
  mpiexec -n 2 coherence run --backend sim --suite smoke
"""

import argparse
import os
from pathlib import Path

from rich.console import Console

from coherence.cli import KNOWN_HELP, options
from coherence.errors import Exit, InputError
from coherence.program.cases import MAX_TESTS
from coherence.report.formats import terminal
from coherence.report.matrix import Matrix
from coherence.report.page import html
from coherence.report.summary import Summary
from coherence.results.read import read
from coherence.results.status import exit_code
from coherence.runner.job.hunt import beside
from coherence.runner.job.inputs import Options
from coherence.runner.job.progress import say
from coherence.runner.job.session import Session


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_machine(parser)
    add = parser.add_argument_group("how to run it").add_argument
    add(
        "--trials",
        type=options.count,
        metavar="N",
        help="run N delayed trials for each pair of steps that could race, and 10 times N "
        "ordinary trials (default: set by --suite)",
    )
    add(
        "--no-gates",
        dest="gates",
        action="store_false",
        help="run no delayed trials, to see what an ordinary test would find; such a run is "
        "never accepted",
    )
    add(
        "--peers",
        choices=("node", "network"),
        default="node",
        help="send messages between ranks of one node, or between nodes (default: node)",
    )
    add(
        "--timeout",
        type=options.seconds,
        default=120.0,
        metavar="SECONDS",
        help="end the job as hung if a test takes longer than this for each 500 of its steps "
        "(default: 120)",
    )
    add(
        "--fuzz",
        type=options.count,
        metavar="N",
        help="run N random programs in place of the built-in cases",
    )
    add("--seed", type=int, metavar="S", help="the random seed of --fuzz (default: 0)")
    add = parser.add_argument_group("the results").add_argument
    add(
        "--out",
        type=Path,
        metavar="FILE.jsonl",
        help="the results file, which must be new unless you give --resume; the page is written "
        "beside it (default: reports/BACKEND-VERSION-TIME.jsonl)",
    )
    add(
        "--label",
        metavar="TEXT",
        help="the name of this run in reports (default: the loaded runtime and its version)",
    )
    add(
        "--resume",
        action="store_true",
        help="continue the run in --out after a crash or a time limit; repeat the other flags",
    )
    add(
        "--baseline",
        type=Path,
        metavar="FILE_OR_DIR",
        help="compare with these accepted results, and exit with 1 only if a test got worse",
    )
    add("--known", type=Path, metavar="FILE.toml", help=KNOWN_HELP)


def check(args: argparse.Namespace) -> None:
    """Refuses flags that do not go together."""
    if args.fuzz and args.cases:
        raise InputError("--fuzz and --cases each replace the built-in cases; choose one")
    if args.fuzz and args.fuzz > MAX_TESTS:
        raise InputError(f"--fuzz takes at most {MAX_TESTS:,}; run again with another --seed")
    if args.seed is not None and not args.fuzz:
        raise InputError("--seed chooses random programs; add --fuzz N")
    if args.out and args.baseline and os.path.realpath(args.out) == os.path.realpath(args.baseline):
        raise InputError("a run cannot be its own --baseline; name an earlier run")


def main(args: argparse.Namespace) -> int:
    check(args)
    chosen = Options(
        selection=options.selection(args),
        cases=args.cases,
        backend=args.backend,
        quirks=args.quirk,
        trials=args.trials,
        gates=args.gates,
        label=args.label and args.label.encode(errors="replace").decode(),
        out=args.out,
        resume=args.resume,
        timeout=args.timeout,
        baseline=args.baseline,
        peers=args.peers,
        require=args.require,
        expect_rocm=args.expect_rocm,
        device_mpi=args.device_mpi,
        fuzz=args.fuzz,
        seed=args.seed or 0,
        known=args.known,
    )
    return Session(chosen, Console()).run(conclude)


def conclude(session: Session) -> Exit:
    file, console = read(session.path), session.console
    baselines, known = session.inputs.baselines, session.inputs.known
    console.print()
    matrix = Matrix([file], baseline=baselines, known=known)
    terminal.screen(Summary(matrix), console)
    page = _write_page(session.path, html.page(matrix))
    say(console, f"\nResults: {session.path}\n{page}")
    return matrix.status if baselines else exit_code(file, known)


def _write_page(results: Path, text: str) -> str:
    """Replaces no file, and makes no second copy when a finished run is resumed."""
    page, content = results.with_suffix(".html"), text.encode()
    try:
        if not page.is_file() or page.read_bytes() != content:
            page = beside(results, ".html")
            page.write_bytes(content)
    except OSError as error:  # the results are safe, and the exit code is theirs
        return f"Cannot write {page}: {error.strerror}. `coherence report` can make it later."
    return f"Page: {page}"
