"""Whether standard output ends on a terminal.

Under mpiexec a rank's own descriptor does not tell: Open MPI gives it a pty even when the job
writes to a log, and MPICH gives it a pipe even on a terminal. The launcher's own output does.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

LAUNCHERS = ("mpiexec", "mpirun", "prterun", "orterun")
RELAYS = ("hydra_pmi_proxy", "prted", "orted")


def columns() -> int | None:
    """The terminal's width, or None for a log."""
    with suppress(OSError):
        mine = os.fstat(1)
        if os.isatty(1) and os.isatty(2):
            return _width(1)
        for process in _ancestors() if stat.S_ISFIFO(mine.st_mode) or os.isatty(1) else ():
            name = (process / "comm").read_text()
            if name.startswith(LAUNCHERS):
                return _width_of(process / "fd/1")
            if not name.startswith(RELAYS) and not os.path.samestat(
                mine, os.stat(process / "fd/1")
            ):
                break  # it has sent our output elsewhere
    # Open MPI's pty, with the launcher out of sight on another node, may well feed a log.
    return _width(1) if os.isatty(1) and "OMPI_COMM_WORLD_RANK" not in os.environ else None


def _ancestors() -> Iterator[Path]:
    pid = os.getppid()
    while pid:
        yield (process := Path(f"/proc/{pid}"))
        pid = int((process / "stat").read_text().rpartition(")")[2].split()[1])


def _width_of(output: Path) -> int | None:
    if not output.is_char_device():
        return None
    descriptor = os.open(output, os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK)
    try:
        return _width(descriptor) if os.isatty(descriptor) else None
    finally:
        os.close(descriptor)


def _width(descriptor: int) -> int:
    return os.get_terminal_size(descriptor).columns or 80
