"""Turns addresses into functions, files and lines, and keeps them for an analysis elsewhere."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec

from coherence.audit.findings import Frame
from coherence.audit.folder import read_or
from coherence.audit.replay.report import text
from coherence.audit.trace.records import Module

TOOLS = ("llvm-addr2line", "addr2line")  # an old binutils cannot read ROCm's DWARF 5
Line = tuple[str, str | None, int | None]  # function, file and line
Table = dict[str, dict[int, list[Line]]]  # by module and offset; inlined functions come first


class Symbols:
    def __init__(self, cache: Path, wanted: Iterable[tuple[Module, int]]) -> None:
        self._table = read_or(cache, Table, {})
        missing: dict[Module, set[int]] = defaultdict(set)
        for module, offset in wanted:
            if offset not in self._table.get(_key(module), ()):
                missing[module].add(offset)
        for module, offsets in missing.items():
            if found := _look_up(module, sorted(offsets)):
                self._table.setdefault(_key(module), {}).update(found)
        if missing:
            with suppress(OSError):  # traces may be another user's
                cache.write_bytes(msgspec.json.encode(self._table))

    def frames(self, module: Module, offset: int) -> list[Frame]:
        lines = self._table.get(_key(module), {}).get(offset) or [("", None, None)]
        return [Frame(*line, text(module.path), offset) for line in lines]


def _key(module: Module) -> str:
    return f"{text(module.path)} {module.size} {module.changed}"


def _look_up(module: Module, offsets: list[int]) -> dict[int, list[Line]]:
    """Nothing if the file has been rebuilt since, for its lines would be wrong."""
    tool = next(filter(None, map(shutil.which, TOOLS)), None)
    try:
        file = os.stat(module.path)
    except (OSError, ValueError):
        return {}
    if not tool or (file.st_size, int(file.st_mtime)) != (module.size, module.changed):
        return {}
    done = subprocess.run(
        [tool, "-a", "-f", "-i", "-C", "-e", module.path],
        input="".join(f"{offset:#x}\n" for offset in offsets).encode(),
        capture_output=True,
    )
    blocks = re.split(r"^0x[0-9a-f]+\n", text(done.stdout), flags=re.MULTILINE)[1:]
    return {
        offset: _lines(block.split("\n")) for offset, block in zip(offsets, blocks, strict=False)
    }


def _lines(said: list[str]) -> list[Line]:
    found: list[Line] = []
    for function, place in zip(said[::2], said[1::2], strict=False):
        name = "" if function == "??" else function
        where = re.fullmatch(r"(.+):([1-9]\d*)( \(discriminator \d+\))?", place)
        found.append(
            (name, os.path.normpath(where[1]), int(where[2])) if where else (name, None, None)
        )
    return found
