"""The command line.

Each command is a module with `configure(parser)` and `main(args)`. Its docstring is its `--help`.
"""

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

HELP = """Tests whether the CPU, the GPU and MPI see each other's data in the right order,
and finds missing synchronization in applications.
`coherence COMMAND --help` describes one command.

Examples:
  # Try the kit on a simulated GPU.
  mpiexec -n 2 coherence run --backend sim --suite smoke
  # Test a GPU node, with one rank for each GPU.
  srun -n 8 coherence run
  # Find missing synchronization in your own application.
  coherence audit -- srun -n 8 ./app input.dat
"""
COMMANDS = {
    "run": "run the tests on this machine",
    "audit": "find missing synchronization in an unmodified application",
    "list": "list or search the tests",
    "explain": "show a test's steps, its races and its fix",
    "export": "write a test as a standalone C++ program",
    "doctor": "check that this job is set up correctly",
    "jobs": "write a batch script that tests several versions",
    "report": "make a report from results files",
    "diff": "compare new results with accepted ones",
}
KNOWN_HELP = "a file of known faults, which are still shown but do not change the exit code"
UNDER_A_LAUNCHER = ("run", "doctor")
OUTPUT_ERRORS = (errno.EPIPE, errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}\nSee `{self.prog} --help`.")

    def describe(self, text: str) -> None:
        """Shows the text above the flags and its examples below them, with their line breaks."""
        self.description, heading, examples = text.partition("Examples:")
        self.epilog = heading + examples
        self.formatter_class = argparse.RawDescriptionHelpFormatter


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else [*argv]  # `list` can be our module here
    chosen = words[0] if words else ""
    try:
        args = parser_for(chosen).parse_args(words)
        code = int(args.main(args))
        sys.stdout.flush()  # a full disk must show here, and not as Python ends
        return code
    except (Refusal, CaseError) as error:
        say_once(f"coherence: {error}", launched=chosen in UNDER_A_LAUNCHER)
        return int(error.code if isinstance(error, Refusal) else InputError.code)
    except MemoryError:
        print("coherence: out of memory. Run this on a node with more.", file=sys.stderr)
        return int(Exit.NOT_READY)
    except Exception as error:  # left alone it would exit 1, which means a violation
        if isinstance(error, OSError) and error.errno in OUTPUT_ERRORS:
            return _output_failed(error)
        return _internal_error(error)
    except KeyboardInterrupt:
        return INTERRUPTED


def parser_for(chosen: str) -> Parser:
    parser = Parser(prog="coherence")
    parser.describe(HELP)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name == chosen:  # the others stay unimported: `report` must work without MPI
            module = import_module(f"coherence.cli.{name}")
            command.describe(module.__doc__ or summary)
            module.configure(command)
            command.set_defaults(main=module.main)
    return parser


def _output_failed(error: OSError) -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if error.errno == errno.EPIPE:
        return 141
    cause = f"cannot write the output: {error.strerror}"
    print(f"coherence: {cause}. Free some space, or write elsewhere.", file=sys.stderr)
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
