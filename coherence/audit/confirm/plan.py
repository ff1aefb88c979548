"""What each rank's recorder is to do in one run. recorder/cpp/plan.h reads the file."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple


class Action(IntEnum):
    HOLD = 0  # close a gate in front of the call
    OVERTAKE = 1  # the call must be done before the gate opens
    READ_LATE = 2  # it is an open send: read its buffer again once the held work is done
    OPEN = 3  # the gate, after the call
    DIGEST = 4  # the memory, after the call
    COMPARE = 5  # the memory before and after the call
    DIGEST_ALLOCATION = 6  # that memory includes what this site allocates
    SUCCEED = 7  # after the call, a test of this receive, stream or event may succeed


class CallId(NamedTuple):
    """A call as each run knows it: the nth of its thread from one site."""

    thread: int
    site: str  # its key
    nth: int


class Row(NamedTuple):
    call: CallId
    action: Action
    number: int = 0  # of the reversal, or of what may succeed


def write(folder: Path, rank: int, rows: Iterable[Row]) -> None:
    words = [(it.thread, int(it.site, 16), it.nth, *rest) for it, *rest in dict.fromkeys(rows)]
    (folder / f"plan-{rank}").write_bytes(b"".join(struct.pack("<5Q", *it) for it in words))
