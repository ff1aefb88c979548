"""Reads one trace as a stream of records. A truncated trace is read as far as it goes.

`rank-RANK.HOST.PID.trace` begins with the line `coherence-trace FORMAT`. Frames follow:

- A head of 4 bytes, little-endian. With bit 31 clear, it is the body's length. With it set, bits
  16 to 24 are the length, and bits 0 to 15 a slot that keeps the record. A length of 0 repeats
  that slot's record.
- 4 bytes with the CRC-32 of all heads and bodies so far.
- The body: a MessagePack array, as in records.py.

A trace with no `end` record was cut short, and may end in zeros. A wrong checksum with more data
behind it is damage.
"""

import re
import struct
import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from coherence.audit.trace.records import (
    FORMAT,
    HEADER,
    MAGIC,
    End,
    Failed,
    Pending,
    Ran,
    Record,
    Start,
)
from coherence.errors import InputError

CHUNK = 1 << 20
LONGEST_RECORD = 1 << 26
REPEATABLE = 1 << 31
_FRAME = struct.Struct("<II")
_RECORDS = msgspec.msgpack.Decoder(Record)


def records(path: Path, progress: Callable[[int], None] = lambda size: None) -> Iterator[Record]:
    """A Start comes first. An End comes last, unless the trace was cut short."""
    try:
        with path.open("rb") as file:
            if _has_header(path, file):
                yield from _as_created(_in_order(path, _frames(path, file, progress)))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def rank_failed(seen: Collection[type]) -> bool:
    """Whether a trace with these types of record shows a nonzero exit, an abort or a crash."""
    return Failed in seen or (Start in seen and End not in seen)


def _damaged(path: Path, cause: str) -> InputError:
    fix = "Copy it again, or move it away to analyse the others."
    return InputError(f"{path} is damaged: {cause}. {fix}")


def _has_header(path: Path, file: BinaryIO) -> bool:
    line = file.readline(len(HEADER) + 8)
    version = re.fullmatch(re.escape(MAGIC) + rb"([1-9]\d*)\n", line)
    if version and int(version[1]) <= FORMAT:  # each format only adds to the one before
        return True
    if MAGIC.startswith(line.rstrip(b"0123456789\0")) and _only_zeros(file):
        return False
    if version:
        raise InputError(
            f"{path} has trace format {int(version[1])}, and this version of coherence reads up "
            f"to {FORMAT}. Upgrade coherence."
        )
    raise _damaged(path, "it does not begin as a trace does")


def _in_order(path: Path, found: Iterator[Record]) -> Iterator[Record]:
    first = next(found, None)
    if first is None:
        return
    if not isinstance(first, Start):
        raise _damaged(path, "its first record does not name its rank")
    yield first
    for record in found:
        yield record
        if type(record) is End and next(found, None) is not None:
            raise _damaged(path, "it goes on after its end")


def _as_created(found: Iterator[Record]) -> Iterator[Record]:
    """Moves each target task that ran late to where it was created."""
    held: deque[Record] = deque()
    ran: dict[int, Record | None] = {}
    for record in found:
        if type(record) is Ran:
            ran[record.ticket] = next(found, None)
        elif held or type(record) is Pending:
            held.append(record)
        else:
            yield record
        while held and not (type(first := held[0]) is Pending and first.ticket not in ran):
            record = held.popleft()
            if task := ran.pop(record.ticket) if type(record) is Pending else record:
                yield task
    # The process ended before some task had run.
    yield from filter(None, (ran.get(it.ticket) if type(it) is Pending else it for it in held))


def _frames(path: Path, file: BinaryIO, progress: Callable[[int], None]) -> Iterator[Record]:
    slots: dict[int, Record] = {}
    data, at, crc, needed = b"", 0, 0, 8
    while more := file.read(max(CHUNK, needed)):
        progress(len(more))
        data, at = data[at:] + more, 0
        offset = file.tell() - len(data)
        while at + (needed := 8) <= len(data):
            head, expected = _FRAME.unpack_from(data, at)
            size = head >> 16 & 0x1FF if head & REPEATABLE else head
            if size > LONGEST_RECORD:
                raise _damaged(path, f"the record at byte {offset + at:,} is too long")
            if at + (needed := 8 + size) > len(data):
                break
            body = data[at + 8 : at + needed]
            crc = zlib.crc32(body, zlib.crc32(data[at : at + 4], crc))
            if crc != expected:
                # A killed process can leave half a record at the end, followed by zeros.
                if not data[at + needed :].strip(b"\0") and _only_zeros(file):
                    return
                raise _damaged(path, f"the record at byte {offset + at:,} has a wrong checksum")
            try:
                record = _RECORDS.decode(body) if size else slots[head & 0xFFFF]
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, KeyError):
                raise _damaged(path, f"it has a record that format {FORMAT} lacks") from None
            if size and head & REPEATABLE:
                slots[head & 0xFFFF] = record
            at += needed
            yield record


def _only_zeros(file: BinaryIO) -> bool:
    return not any(chunk.strip(b"\0") for chunk in iter(lambda: file.read(CHUNK), b""))
