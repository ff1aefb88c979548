"""Runs an unmodified application, and finds GPU, MPI and CPU accesses to the same
memory that nothing synchronizes. It gives both source lines and the fix.

It exits with 0 if it finds nothing, 1 for a race, 2 for bad input, 3 if it saw
no GPU call, 4 if it missed part of the run, and 5 for a possible race.

Examples:
  # Audit a run. The launcher is part of the command.
  coherence audit --out audit -- srun -n 8 ./app input.dat
  # Prove or clear the possible races that it found.
  coherence audit --confirm audit -- srun -n 8 ./app input.dat
  # Make the races that it found happen in every run.
  coherence audit --force audit -- srun -n 8 ./app input.dat
"""

import argparse
import re
import shlex
import sys
import time
from dataclasses import replace
from pathlib import Path

import msgspec

from coherence.audit import launch, status
from coherence.audit.analysis import analyse
from coherence.audit.confirm.planner import Planner
from coherence.audit.confirm.session import DEFAULT_RUNS, Session
from coherence.audit.findings import Audit
from coherence.audit.folder import Folder, with_checksum
from coherence.audit.force import force
from coherence.audit.output import cases, page, terminal
from coherence.audit.output.next_step import Paths
from coherence.audit.replay.rank import Replay
from coherence.audit.write_known import write_known
from coherence.cli import KNOWN_HELP, options
from coherence.errors import INTERRUPTED, Exit, InputError
from coherence.report import output
from coherence.report.decision.new_entries import check_writable, read_before_writing
from coherence.results.known import Known
from coherence.site.launcher import launcher_rank, launcher_size

DEFAULTS = launch.Settings()
LAST_RANK = 2**31 - 1


def configure(parser: argparse.ArgumentParser) -> None:
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "--out",
        type=Path,
        metavar="DIR",
        help="the folder for traces and findings, which all nodes must share; an earlier audit "
        "there is replaced (default: audit)",
    )
    mode(
        "--traces",
        type=Path,
        metavar="DIR",
        help="analyse the traces of the audit in DIR again, without running the application",
    )
    mode(
        "--force",
        type=Path,
        metavar="DIR",
        help="run COMMAND with delays that make the races of the audit in DIR happen; exit with "
        "1 if the application then fails",
    )
    mode(
        "--confirm",
        type=Path,
        metavar="DIR",
        help="prove or clear the possible races of the audit in DIR, by running COMMAND with "
        "the two calls of each in both orders",
    )
    add(
        "--runs",
        type=options.count,
        metavar="N",
        help=f"let --confirm run the application at most N times (default: {DEFAULT_RUNS})",
    )
    add(
        "--overwrite",
        action="store_true",
        help="let --confirm overwrite the application's output files, perhaps with wrong results",
    )
    add(
        "--api",
        choices=("hip", "cuda"),
        help="judge by this vendor's ordering rules (default: those of the application's runtime)",
    )
    add(
        "--ranks",
        type=_ranks,
        metavar="LIST",
        help="the ranks to record, such as 0-7,512 or all (default: 0-63)",
    )
    add(
        "--source",
        type=Path,
        action="append",
        default=[],
        metavar="DIR",
        help="name only lines of the source files under DIR, and not those of a framework; repeat "
        "it for more folders (default: the project that the working directory is in)",
    )
    add(
        "--trace-limit",
        type=options.count,
        default=DEFAULTS.trace_mb,
        metavar="MB",
        help="stop recording a rank when its trace reaches this size (default: %(default)s)",
    )
    add(
        "--watch-limit",
        type=options.count,
        default=DEFAULTS.watch_mb,
        metavar="MB",
        help="measure a kernel's writes in at most this much memory; each rank needs three times "
        "as much pinned memory (default: %(default)s)",
    )
    add(
        "--known",
        type=Path,
        metavar="FILE.toml",
        help=KNOWN_HELP,
    )
    add(
        "--write-known",
        type=Path,
        metavar="FILE.toml",
        help="add an entry to this file of known faults for each possible race, and for each part "
        "of the run that was missed; you then fill in the reasons",
    )
    add(
        "command",
        nargs=argparse.REMAINDER,
        metavar="-- COMMAND",
        help="the application's command line, with its launcher",
    )


def main(args: argparse.Namespace) -> int:
    try:
        return _audit(args)
    except OSError as error:
        if error.filename is None:
            raise
        path = error.filename2 or error.filename  # a copy's target
        raise InputError(f"cannot use {path}: {error.strerror}. Choose another folder.") from None


def _audit(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    _check(args, command)
    known = read_before_writing(args.known, args.write_known)  # before the application runs
    settings = launch.Settings(args.ranks, args.trace_limit, args.watch_limit, sources=args.source)
    if args.force:
        forced = force(command, Folder.existing(args.force), settings)
        _say(terminal.forced(forced))
        return Exit.VIOLATION if forced.exit_code or forced.rank_failed else Exit.OK
    if args.confirm:
        return _confirm(args, command, known, settings)
    source = Folder.existing(args.traces) if args.traces else Folder(args.out or Path("audit"))
    if args.traces and not source.trace_files() and not source.run.exists():
        raise InputError(f"{args.traces} holds no trace. Name the --out folder of an audit.")
    folder = Folder(args.out or source.path)
    with folder.claimed() as check_claim:
        if args.write_known:  # here, since the file may be in the new folder
            check_writable(args.write_known)
        if command:
            launch.record(command, folder, settings, check_claim)
        analysis = analyse(source, args.api, Replay, args.source)
        audit, remarks = analysis.judged(known)
        check_claim()
        if args.source and folder.path == source.path:
            folder.save_run(analysis.run)  # so that --confirm makes the same findings
        return _conclude(audit, remarks, Paths(folder, args.known, args.write_known))


def _confirm(
    args: argparse.Namespace, command: list[str], known: Known, settings: launch.Settings
) -> int:
    folder = Folder.existing(args.confirm)
    contract = folder.read_findings().contract
    with folder.claimed() as check_claim:
        if args.write_known:
            check_writable(args.write_known)
        analysis = analyse(folder, contract, Planner, args.source)
        if args.source:
            folder.save_run(analysis.run)
        audit, _ = analysis.judged(known)
        # A finding that was already tried is repeated only if no other is left.
        wanted = status.to_confirm(audit) or status.open_findings(audit, "possible")
        wanted += (it for it in status.open_findings(audit, "possible") if not it.experiment)
        session = Session(analysis, folder, {it.id for it in wanted})
        settings = replace(settings, ranks=analysis.run.ranks)
        whole = session.confirm(command, settings, args.runs or DEFAULT_RUNS, args.overwrite)
        check_claim()
        code = _conclude(*analysis.judged(known), Paths(folder, args.known, args.write_known))
    return code if whole else INTERRUPTED


def _conclude(audit: Audit, remarks: list[str], paths: Paths) -> Exit:
    """Saves the files, and prints. The caller has claimed the folder."""
    try:
        remarks += _save(audit, paths)
        if paths.write_known:
            remarks.append(write_known(audit, paths.write_known))
    finally:  # a full disk must not hide what was found
        _say(terminal.text(audit, paths, remarks))
    return status.exit_code(audit)


def _save(audit: Audit, paths: Paths) -> list[str]:
    """Returns a remark if the cases are not in their usual file."""
    folder = paths.folder
    path = folder.cases_to_write()
    output.save(folder.findings, msgspec.json.format(msgspec.json.encode(audit)).decode() + "\n")
    output.save(folder.page, page.page(audit, paths, path.name))
    output.save(path, with_checksum(cases.cases(audit)))
    if path == folder.cases:
        return []
    return [f"{folder.cases} may hold your edits, so the new cases are in {path}."]


def _check(args: argparse.Namespace, command: list[str]) -> None:
    if args.traces and (command or args.ranks):
        raise InputError(
            "--traces analyses what was recorded, and takes no COMMAND and no --ranks."
        )
    if args.force and (args.out or args.api or args.write_known):
        raise InputError("--force writes no findings, and takes no --out, --api or --write-known.")
    if args.confirm and (args.out or args.api or args.ranks):
        raise InputError(
            "--confirm continues an earlier audit, and takes no --out, --api or --ranks."
        )
    if not args.confirm and (args.runs or args.overwrite):
        raise InputError("--runs and --overwrite belong to --confirm DIR.")
    if args.runs == 1:
        raise InputError("--confirm compares two orders, so --runs must be 2 or more.")
    if args.force and args.known:
        raise InputError("--force takes its exit code from the application, and takes no --known.")
    if args.force and args.source:
        raise InputError("--force delays the findings that are stored, and takes no --source.")
    for source in args.source if command else ():
        if not source.is_dir():
            raise InputError(
                f"--source {source} is not a folder. If it exists only where the application was "
                "built, audit without it, and then give it with --traces."
            )
    if not args.traces and not command:
        raise InputError("name the command to run, as in `coherence audit -- srun -n 8 ./app`.")
    if launcher_size() > 1:
        if launcher_rank():
            time.sleep(2)  # a launcher may kill rank 0 as soon as another rank has left
            sys.exit(Exit.BAD_INPUT)
        line = f"coherence audit -- srun -n {launcher_size()} {shlex.join(command) or './app'}"
        raise InputError(
            f"the audit was started under a launcher. Put the launcher inside it: {line}"
        )
    if command:
        launch.check_program(command[0])


def _ranks(text: str) -> list[tuple[int, int]]:
    found = []
    for part in (f"0-{LAST_RANK}" if text == "all" else text).split(","):
        given = re.fullmatch(r"\s*(\d{1,10})(?:-(\d{1,10}))?\s*", part)
        found.append(range(int(given[1]), int(given[2] or given[1]) + 1) if given else range(0))
    if not all(found):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ranks, such as 0-7,512 or all")
    return [(it.start, it.stop) for it in found]


def _say(text: str) -> None:
    sys.stdout.buffer.write(output.encode(f"\n{text}\n"))
    sys.stdout.flush()
