"""Finds the calls that an optimizer made into jumps, which leave no frame on the stack."""

import re
import shutil
import struct
import subprocess
from bisect import bisect_right
from collections.abc import Iterator
from typing import BinaryIO

# What a frame is known to have called: an API's function, or code at an offset in its own module.
Callee = str | int

X86_64, LOADED = 62, 1
CALL, LENGTH = 0xE8, 5
JUMPS = {0xE9: 5, 0xEB: 2}  # an opcode, and its length with the distance behind it
LONGEST_CHAIN = 3
SYMBOL = re.compile(r"^([0-9a-f]+) (?:([0-9a-f]+) )?[TtWw] ([^@\n]+)", re.MULTILINE)


class Code:
    """A module's machine code. Without `nm`, or for another processor, it finds nothing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._segments = file, list(_segments(file))
        self._names: dict[int, str] = {}  # by address, also of the linker's stubs
        self._bodies: dict[str, tuple[int, int]] = {}  # start and size
        if self._segments and (nm := shutil.which("nm")):
            words = nm, "--defined-only", "--synthetic", "--print-size", file.name
            said = subprocess.run(words, capture_output=True, text=True, errors="replace").stdout
            for start, size, name in SYMBOL.findall(said):
                self._names[int(start, 16)] = name
                if size:
                    self._bodies[name] = int(start, 16), int(size, 16)
        self._starts = sorted(self._names)

    def jumps(self, offset: int, callee: Callee) -> list[int]:
        """Those between the call that ends at `offset` and `callee`, the innermost first."""
        code = self._read(offset + 1 - LENGTH, LENGTH)
        if not self._starts or len(code) < LENGTH or code[0] != CALL:
            return []
        if isinstance(callee, str):
            wanted = rf"(__|P)?{re.escape(callee)}(_ptsz|_ptds|_spt|_c|_v2)?"
        else:
            name = self._names[self._starts[bisect_right(self._starts, callee) - 1]]
            wanted = re.escape(name.removesuffix(".cold"))
        ways = list(self._ways(offset + 1 + _distance(code), wanted, LONGEST_CHAIN))
        return ways[0] if len(ways) == 1 else []  # of several, nothing tells which was taken

    def _ways(self, address: int, wanted: str, left: int) -> Iterator[list[int]]:
        name = self._names.get(address, "")
        if re.fullmatch(wanted, name):
            yield []
        elif left and name in self._bodies:
            start, size = self._bodies[name]
            code = self._read(start, size)
            # Other instructions hold these bytes too, but hardly ever with the way to a function.
            for at, end in ((at, at + JUMPS[it]) for at, it in enumerate(code) if it in JUMPS):
                target = start + end + _distance(code[at:end])
                yield from ([*way, start + at] for way in self._ways(target, wanted, left - 1))

    def _read(self, address: int, size: int) -> bytes:
        for start, length, place in self._segments:
            if 0 <= address - start < length:
                self._file.seek(place + address - start)
                return self._file.read(size)
        return b""


def _distance(instruction: bytes) -> int:
    return int.from_bytes(instruction[1:], "little", signed=True)


def _segments(file: BinaryIO) -> Iterator[tuple[int, int, int]]:
    """Each one's address, length and place in the ELF file."""
    machine, table, size, count = struct.unpack("<18xH12xQ14xHH", file.read(58))
    for n in range(count if machine == X86_64 else 0):
        file.seek(table + n * size)
        kind, place, address, length = struct.unpack("<I4xQQ8xQ", file.read(40))
        if kind == LOADED:
            yield address, length, place
