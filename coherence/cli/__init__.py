"""The command line. Each command is a module with `configure(parser)` and `main(args)`."""

import argparse
import errno
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from coherence import __version__
from coherence.errors import INTERRUPTED, TRACEBACK, Exit, InputError, Refusal
from coherence.program import CaseError
from coherence.site.launcher import say_once

COMMANDS = {
    "run": "force each race on this machine, and report",
    "audit": "find the missing synchronization in an unmodified application",
    "list": "show the variants, or the simulator's quirks",
    "explain": "show a variant's steps, its races and its fix",
    "export": "write a variant as a C++ reproducer",
    "doctor": "check that this job is set up right",
    "jobs": "write a job script for a version sweep",
    "report": "make the version matrix from results",
    "diff": "say what changed between two runs",
}
UNDER_A_LAUNCHER = ("run", "doctor")
OUTPUT_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else [*argv]  # `list` can be our module here
    chosen = words[0] if words else ""
    try:
        args = _parser(chosen).parse_args(words)
        code = int(args.main(args))
        sys.stdout.flush()  # a full disk must show here, and not as Python ends
        return code
    except (Refusal, CaseError) as error:
        say_once(f"coherence: {error}", launched=chosen in UNDER_A_LAUNCHER)
        return int(error.code if isinstance(error, Refusal) else InputError.code)
    except MemoryError:
        print("coherence: out of memory. Run this where there is more.", file=sys.stderr)
        return int(Exit.NOT_READY)
    except Exception as error:  # left alone it would exit 1, which means a violation
        if isinstance(error, OSError) and error.errno in OUTPUT_ERRORS:
            return _output_failed(error)
        return _internal_error(error)
    except KeyboardInterrupt:
        return INTERRUPTED


def _parser(chosen: str) -> Parser:
    parser = Parser(prog="coherence", description="Forces CPU, GPU and MPI races.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name == chosen:  # the others stay unimported: `report` must work without MPI
            module = import_module(f"coherence.cli.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def _output_failed(error: OSError) -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if error.errno == errno.EPIPE:
        return 141
    print(f"coherence: cannot write the output: {error.strerror}. Make room.", file=sys.stderr)
    return int(InputError.code)


def _internal_error(error: Exception) -> int:
    if os.environ.get(TRACEBACK):
        traceback.print_exc()
    print(
        f"coherence: internal error: {type(error).__name__}: {error}\n"
        f"This says nothing about your results. Report it with the output of {TRACEBACK}=1.",
        file=sys.stderr,
    )
    return int(Exit.INCOMPLETE)
