"""Ends a rank that has stopped answering, even inside a C call that holds the GIL.

No Python can run then, so POSIX timers call libc from threads of their own: `system` to leave
word of the hang, and `_exit` to end the process with the kit's own exit code.
"""

import ctypes
import os
import shlex
from ctypes import c_int, c_long, c_void_p
from pathlib import Path
from typing import Self

from coherence.errors import Exit

CLOCK_MONOTONIC, SIGEV_THREAD = 1, 2
GRACE = 2.0  # for rank 0 to write its line before a launcher ends it


class SigEvent(ctypes.Structure):
    _fields_ = (
        ("argument", c_void_p),
        ("signal", c_int),
        ("notify", c_int),
        ("function", c_void_p),
        ("rest", c_void_p * 5),
    )


class Timer:
    def __init__(self, function: str, argument: int) -> None:
        self.library, self.handle = ctypes.CDLL("librt.so.1", use_errno=True), c_void_p()
        address = ctypes.cast(getattr(ctypes.CDLL(None), function), c_void_p)
        event = SigEvent(argument, 0, SIGEV_THREAD, address)
        if self.library.timer_create(
            CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(self.handle)
        ):
            raise OSError(ctypes.get_errno(), "cannot create the watchdog's timer")

    def set(self, seconds: float) -> None:
        """Zero stops it."""
        due = (c_long * 4)(0, 0, int(seconds), int(seconds % 1 * 1e9))
        self.library.timer_settime(self.handle, 0, due, None)


class Watchdog:
    def __init__(self) -> None:
        self._command = ctypes.create_string_buffer(1 << 16)
        self._tell = Timer("system", ctypes.addressof(self._command))
        self._end = Timer("_exit", Exit.INCOMPLETE)

    def allow(
        self, seconds: float, message: str = "", record: tuple[Path, str] | None = None
    ) -> None:
        """When the time is up: appends a line to a file, prints the message, and exits."""
        self._tell.set(0)
        commands = [f"printf '%s\\n' {shlex.quote(message)} >&2"] if message else []
        if record:
            path, line = (shlex.quote(str(part)) for part in record)
            commands.insert(0, f"printf '%s\\n' {line} >> {path}")
        command = os.fsencode("; ".join(commands))
        if 0 < len(command) < len(self._command):
            self._command.value = command
            self._tell.set(seconds)
        self._end.set(seconds + GRACE)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._tell.set(0)
        self._end.set(0)
