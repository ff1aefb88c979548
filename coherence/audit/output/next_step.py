"""What to do next, with the commands for it."""

import shlex
from pathlib import Path
from typing import NamedTuple

from coherence.audit import status
from coherence.audit.findings import Audit
from coherence.audit.folder import Folder
from coherence.audit.redact import HIDDEN
from coherence.errors import Exit
from coherence.report.words import count


class Paths(NamedTuple):
    """The audit's paths, as the user typed them."""

    folder: Folder = Folder(Path("DIR"))
    known: Path | None = None
    write_known: Path | None = None


UNNAMED = Paths()


def command(audit: Audit, *options: str | Path) -> str:
    """A shell command. It says COMMAND if the stored command is redacted or not printable."""
    stored = shlex.join(audit.command)
    exact = stored and HIDDEN not in stored and stored.isprintable()
    return f"coherence audit {shlex.join(map(str, options))} -- {stored if exact else 'COMMAND'}"


def with_known(audit: Audit, paths: Paths, *options: str | Path) -> str:
    """Repeats --known, without which the next command would reopen the accepted findings."""
    return command(audit, *options, *(("--known", paths.known) if paths.known else ()))


def write_known(audit: Audit, paths: Paths) -> str:
    """This command needs no new run, and keeps the verdicts of --confirm."""
    file = paths.write_known or paths.known or "known.toml"
    words = ["--traces", paths.folder.path, "--write-known", file]
    words += ["--api", audit.contract] if audit.contract != audit.api else []
    words += ["--known", paths.known] if paths.known else []
    return f"coherence audit {shlex.join(map(str, words))}"


def last_line(audit: Audit, paths: Paths) -> str:
    match status.exit_code(audit):
        case Exit.VIOLATION:
            races = _the(len(status.open_findings(audit, "race")), "race")
            return f"Next: fix {races}, and audit again."
        case Exit.INCOMPLETE:
            gaps = _the(len(status.open_gaps(audit)), "gap")
            if test := _test(audit, paths):  # a race may be why the application failed
                return f"Next: close {gaps} or use --known, and {test}"
            return f"Next: close {gaps} and audit again, or check by hand. {_accept(audit, paths)}"
        case Exit.UNDECIDED:
            if test := _test(audit, paths):
                return f"Next: {test}"
            possible = _the(len(status.open_findings(audit, "possible")), "possible race")
            return f"Next: check {possible} by hand, and fix what is wrong. {_accept(audit, paths)}"
    return f"Nothing is open, within the limits that {paths.folder.page} names."


def _test(audit: Audit, paths: Paths) -> str:
    if not (testable := status.to_confirm(audit)):
        return ""
    confirm = with_known(audit, paths, "--confirm", paths.folder.path)
    return f"test {count(len(testable), 'possible race')} with: {confirm}"


def _the(number: int, noun: str) -> str:
    return f"the open {noun}" if number == 1 else f"the {number:,} open {noun}s"


def _accept(audit: Audit, paths: Paths) -> str:
    if paths.write_known:
        name = shlex.quote(str(paths.write_known))
        other = paths.known not in (None, paths.write_known)  # --known takes one file
        then = f"move the entry to {paths.known}" if other else f"pass --known {name}"
        return f"To accept what is harmless, give its reason in {name}, and {then}."
    return (
        f"To accept what is harmless, run `{write_known(audit, paths)}`, fill in the reasons, and "
        "pass that file with --known."
    )
