"""`coherence run`: the main job."""

import argparse
from pathlib import Path

from rich.console import Console

from coherence.cli import options
from coherence.errors import Exit, InputError
from coherence.program.cases import MAX_VARIANTS
from coherence.report import html, terminal
from coherence.results.read import read
from coherence.results.status import exit_code
from coherence.runner.hunt import beside
from coherence.runner.session import Options, Session


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_selection(parser)
    options.add_machine(parser)
    add = parser.add_argument_group("how to run it").add_argument
    add("--trials", type=options.count, metavar="N", help="N gated and 10 N natural trials")
    add("--no-gates", dest="gates", action="store_false", help="natural trials alone")
    add("--peers", choices=("node", "network"), default="node", help="where neighbours are")
    add("--timeout", type=options.seconds, default=120.0, metavar="SECONDS", help="for a variant")
    add("--fuzz", type=options.count, metavar="N", help="run N random programs instead")
    add("--seed", type=int, metavar="S", help="which random programs (default: 0)")
    add = parser.add_argument_group("the results").add_argument
    add(
        "--out", type=Path, metavar="FILE.jsonl", help="default: reports/BACKEND-VERSION-TIME.jsonl"
    )
    add("--label", metavar="TEXT", help="the column's name; default: from what is loaded")
    add("--resume", action="store_true", help="go on with --out after a crash or a time limit")
    add("--baseline", type=Path, metavar="FILE", help="exit 1 on a change for the worse")


def main(args: argparse.Namespace) -> int:
    if args.fuzz and args.cases:
        raise InputError("--fuzz and --cases each replace the catalogue; choose one")
    if args.fuzz and args.fuzz > MAX_VARIANTS:
        raise InputError(f"--fuzz takes at most {MAX_VARIANTS:,}; run again with another --seed")
    if args.seed is not None and not args.fuzz:
        raise InputError("--seed chooses random programs; add --fuzz N")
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
    )
    return Session(chosen, Console()).run(conclude)


def conclude(session: Session) -> Exit:
    file, console = read(session.path), session.console
    console.print()
    terminal.summary(file, console, session.baseline)
    # A resumed run replaces its own page, and no run replaces another's.
    page = session.path.with_suffix(".html")
    if page == session.path or (page.exists() and not session.earlier):
        page = beside(session.path, ".html")
    try:
        page.write_text(html.render([*filter(None, [session.baseline]), file]), encoding="utf-8")
        told = f"Page: {page}"
    except OSError as error:  # the results are safe, and the exit code is theirs
        told = f"Cannot write {page}: {error.strerror}. `coherence report` can make it later."
    console.print(
        f"\nResults: {session.path}\n{told}", markup=False, highlight=False, soft_wrap=True
    )
    return exit_code(file, session.baseline)
