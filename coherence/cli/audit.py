"""`coherence audit`: finds missing synchronization in an unmodified application."""

import argparse
import re
import shlex
import sys
import time
from pathlib import Path

import msgspec

from coherence.audit import launch
from coherence.audit.analysis import analyse
from coherence.audit.findings import Audit, Finding, Gap, KnownEntry
from coherence.audit.folder import Folder, with_checksum
from coherence.audit.force import force
from coherence.audit.output import cases, page, terminal
from coherence.cli import options
from coherence.errors import Exit, InputError
from coherence.report import output
from coherence.report.known_faults import unmatched
from coherence.report.words import plain
from coherence.results.known import Known
from coherence.results.known_file import read_known
from coherence.site.launcher import launcher_rank, launcher_size

DEFAULTS = launch.Settings()
LAST_RANK = 2**31 - 1


def configure(parser: argparse.ArgumentParser) -> None:
    add, mode = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    add(
        "--out", type=Path, metavar="DIR", help="default: audit; an earlier audit there is replaced"
    )
    mode("--traces", type=Path, metavar="DIR", help="analyse the traces of an earlier audit again")
    mode(
        "--force",
        type=Path,
        metavar="DIR",
        help="run COMMAND with a delay in front of each earlier call in that audit's findings",
    )
    add("--api", choices=("hip", "cuda"), help="whose rules judge; default: the application's own")
    add("--ranks", type=_ranks, metavar="LIST", help="such as 0-7,512 or all; default: 0-63")
    add(
        "--trace-limit",
        type=options.count,
        default=DEFAULTS.trace_mb,
        metavar="MB",
        help="of each rank's trace; default: %(default)s",
    )
    add(
        "--watch-limit",
        type=options.count,
        default=DEFAULTS.watch_mb,
        metavar="MB",
        help="of the memory in which a kernel's writes are measured; default: %(default)s",
    )
    add(
        "--known",
        type=Path,
        metavar="FILE.toml",
        help="accepted findings and gaps: shown, but no failure",
    )
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="with its launcher")
    parser.epilog = "Example: coherence audit --out audit -- srun -n 8 ./app input.dat"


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
    known = read_known(args.known)  # before the application takes its time
    settings = launch.Settings(args.ranks, args.trace_limit, args.watch_limit)
    if args.force:
        forced = force(command, Folder.holding(args.force), settings)
        _say(terminal.forced(forced))
        return Exit.VIOLATION if forced.exit_code or forced.rank_failed else Exit.OK
    source = Folder.holding(args.traces) if args.traces else Folder(args.out or Path("audit"))
    if args.traces and not source.trace_files() and not source.run.exists():
        raise InputError(f"{args.traces} holds no trace. Name the --out folder of an audit.")
    folder = Folder(args.out or source.path)
    with folder.claimed() as check_claim:
        if command:
            launch.record(command, folder, settings, check_claim)
        audit = analyse(source, args.api)
        check_claim()
        remarks = _mark_known(audit, known)
        try:
            remarks += _save(audit, folder)
        finally:  # a full disk must not hide what was found
            _say("\n".join([terminal.text(audit, str(folder.page)), *remarks]))
    if any(finding.certainty == "race" and not finding.accepted for finding in audit.findings):
        return Exit.VIOLATION
    return Exit.OK if all(gap.accepted for gap in audit.gaps) else Exit.INCOMPLETE


def _save(audit: Audit, folder: Folder) -> list[str]:
    """Gives a line if the cases are not in their usual file."""
    path = folder.free_cases()
    output.save(folder.findings, msgspec.json.format(msgspec.json.encode(audit)).decode() + "\n")
    output.save(folder.page, page.page(audit, str(folder.path), path.name))
    output.save(path, with_checksum(cases.cases(audit)))
    if path == folder.cases:
        return []
    return [plain(f"{folder.cases} may hold your edits, so the new cases are in {path}.")]


def _mark_known(audit: Audit, known: Known) -> list[str]:
    """Gives a line for each entry that names no finding and no gap."""
    # An entry names a gap as it does a race: with no `verdict`.
    certainties = {it.id: it.certainty for it in audit.findings}
    certainties |= {gap.id: "race" for gap in audit.gaps}
    named: list[Finding | Gap] = [*audit.findings, *audit.gaps]
    used = set()
    for it in named:
        if entry := known.entry_for_finding(it.id, certainties[it.id]):
            until = entry.until.isoformat() if entry.until else None
            it.known = KnownEntry(entry.reason, entry.ticket, until, entry.expired)
            used.add(entry)
    lines = []
    for entry in known.entries:
        if entry in used:
            continue
        if entry.id not in certainties:
            why = "no finding has this id"
        elif entry.versions:
            why = "an audit records no version, so leave out `versions`"
        elif any(other.id == entry.id for other in used):
            why = "another entry names that finding"
        else:
            why = f'that finding needs verdict = "{certainties[entry.id]}"'
        lines.append(plain(unmatched(entry, why)))
    return lines


def _check(args: argparse.Namespace, command: list[str]) -> None:
    if args.traces and (command or args.ranks):
        raise InputError(
            "--traces analyses what was recorded, and takes no COMMAND and no --ranks."
        )
    if args.force and (args.out or args.api):
        raise InputError("--force writes no findings, and takes no --out and no --api.")
    if args.force and args.known:
        raise InputError("--force exits by the application's own result, and takes no --known.")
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
        raise argparse.ArgumentTypeError(f"{text!r} is no list of ranks, such as 0-7,512 or all")
    return [(it.start, it.stop) for it in found]


def _say(text: str) -> None:
    sys.stdout.buffer.write(output.encode(f"\n{text}\n"))
    sys.stdout.flush()
