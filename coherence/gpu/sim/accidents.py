"""Crashes and hangs on demand, for testing that a job survives them.

COHERENCE_SIM_ACCIDENT=KIND@SIZE makes the last rank fail at each memset of SIZE bytes.
"""

import ctypes
import os
import signal

from coherence.errors import InputError

VARIABLE = "COHERENCE_SIM_ACCIDENT"
KINDS = ("segfault", "hang", "exception", "failure", "fault")


def planned() -> tuple[str, int]:
    setting = os.environ.get(VARIABLE, "")
    kind, _, size = setting.partition("@")
    if setting and (kind not in KINDS or not size.isdecimal()):
        raise InputError(f"{VARIABLE} takes KIND@SIZE, with a kind of {', '.join(KINDS)}")
    return kind, int(size or -1)


def strike(kind: str) -> None:
    """Returns for the kinds `failure` and `fault`, which the caller reports as an error status."""
    if kind == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if kind == "exception":
        raise ArithmeticError("a simulated bug")
    while kind == "hang":
        ctypes.PyDLL(None).sleep(3600)  # with the GIL held, as in hip-python 7
