"""Failures that end a command with a message and an exit code, never with a traceback."""

from enum import IntEnum

TRACEBACK = "COHERENCE_TRACEBACK"  # set it to see where an internal error happened
INTERRUPTED = 130  # the exit code after Ctrl-C


class Exit(IntEnum):
    OK = 0
    VIOLATION = 1
    BAD_INPUT = 2
    NOT_READY = 3
    INCOMPLETE = 4
    UNDECIDED = 5


class Refusal(Exception):
    """The message names the cause and the fix."""

    code: Exit


class InputError(Refusal):
    """Bad arguments or input files."""

    code = Exit.BAD_INPUT


class NotReady(Refusal):
    """The machine or the job is not set up for what was asked."""

    code = Exit.NOT_READY

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause}\n{fix}" if fix else cause)
        self.cause, self.fix = cause, fix
