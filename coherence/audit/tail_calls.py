"""Finds the calls that an optimizer made into jumps, which leave no frame on the stack."""

import re
import shutil
import struct
import subprocess
from bisect import bisect_right
from collections.abc import Iterator
from typing import BinaryIO

# What a frame called: an API function's name, or an offset in the frame's own module.
Callee = str | int

X86_64, PT_LOAD = 62, 1
CALL, CALL_LENGTH = 0xE8, 5
JUMPS = {0xE9: 5, 0xEB: 2}  # each opcode, with the length of its instruction
LONGEST_CHAIN = 3
SYMBOL = re.compile(r"^([0-9a-f]+) (?:([0-9a-f]+) )?[TtWw] ([^@\n]+)", re.MULTILINE)


class MachineCode:
    """A module's machine code. Without `nm`, or for another processor, it finds nothing."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._segments = file, list(_segments(file))
        self._names: dict[int, str] = {}  # by address, also of the linker's stubs
        self._bodies: dict[str, tuple[int, int]] = {}  # start and size
        if self._segments and (nm := shutil.which("nm")):
            words = nm, "--defined-only", "--synthetic", "--print-size", file.name
            output = subprocess.run(words, capture_output=True, text=True, errors="replace").stdout
            for start, size, name in SYMBOL.findall(output):
                self._names[int(start, 16)] = name
                if size:
                    self._bodies[name] = int(start, 16), int(size, 16)
        self._starts = sorted(self._names)

    def called(self, offset: int) -> str:
        """The function that the call which ends at `offset` names, or "" if that is not known."""
        target = self._target(offset)
        return self._names.get(target, "") if target else ""

    def jumps(self, offset: int, callee: Callee) -> list[int]:
        """The jumps between the call that ends at `offset` and `callee`, the innermost first."""
        if not (target := self._target(offset)):
            return []
        if isinstance(callee, str):
            wanted = rf"(__|P)?{re.escape(callee)}(_v2)?(_ptsz|_ptds|_spt|_c)?"
        else:
            name = self._names[self._starts[bisect_right(self._starts, callee) - 1]]
            wanted = re.escape(name.removesuffix(".cold"))
        chains = list(self._chains(target, wanted, LONGEST_CHAIN))
        return chains[0] if len(chains) == 1 else []  # with several, the path taken is unknown

    def _target(self, offset: int) -> int | None:
        code = self._read(offset + 1 - CALL_LENGTH, CALL_LENGTH)
        if not self._starts or len(code) < CALL_LENGTH or code[0] != CALL:
            return None
        return offset + 1 + _displacement(code)

    def _chains(self, address: int, wanted: str, left: int) -> Iterator[list[int]]:
        name = self._names.get(address, "")
        if re.fullmatch(wanted, name):
            yield []
        elif left and name in self._bodies:
            start, size = self._bodies[name]
            code = self._read(start, size)
            # These bytes also occur inside other instructions, but then rarely lead to a function.
            for at, end in ((at, at + JUMPS[it]) for at, it in enumerate(code) if it in JUMPS):
                target = start + end + _displacement(code[at:end])
                yield from (
                    [*chain, start + at] for chain in self._chains(target, wanted, left - 1)
                )

    def _read(self, address: int, size: int) -> bytes:
        for start, length, file_offset in self._segments:
            if 0 <= address - start < length:
                self._file.seek(file_offset + address - start)
                return self._file.read(size)
        return b""


def _displacement(instruction: bytes) -> int:
    return int.from_bytes(instruction[1:], "little", signed=True)


def _segments(file: BinaryIO) -> Iterator[tuple[int, int, int]]:
    """Yields each loaded segment's address, length and offset in the ELF file."""
    machine, table, size, count = struct.unpack("<18xH12xQ14xHH", file.read(58))
    for n in range(count if machine == X86_64 else 0):
        file.seek(table + n * size)
        kind, file_offset, address, length = struct.unpack("<I4xQQ8xQ", file.read(40))
        if kind == PT_LOAD:
            yield address, length, file_offset
