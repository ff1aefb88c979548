"""Writes the plan of one run for each rank. recorder/cpp/plan.h reads the file."""

import struct
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple


class Action(IntEnum):
    HOLD = 0  # delay the stream before this call
    OVERTAKE = 1  # this call must finish before the delay ends
    READ_LATE = 2  # an open send: read its buffer again when the delayed work is done
    OPEN = 3  # end the delay after this call
    DIGEST = 4  # take a digest of memory after this call
    COMPARE = 5  # compare memory before and after this call
    DIGEST_ALLOCATION = 6  # include this site's allocations in the digests
    SUCCEED = 7  # after this call, a test of that receive, stream or event may succeed


class CallId(NamedTuple):
    """Identifies a call in every run: it is the nth call of its thread from one site."""

    thread: int
    site: str  # the site's key
    nth: int


class PlanRow(NamedTuple):
    call: CallId
    action: Action
    number: int = 0  # the reversal, or for SUCCEED the receive, stream or event


def write(folder: Path, rank: int, rows: Iterable[PlanRow]) -> None:
    words = [(it.thread, int(it.site, 16), it.nth, *rest) for it, *rest in dict.fromkeys(rows)]
    (folder / f"plan-{rank}").write_bytes(b"".join(struct.pack("<5Q", *it) for it in words))
