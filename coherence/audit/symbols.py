"""Turns addresses into functions, files and lines, and caches them beside the traces."""

import os
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from coherence.audit.call_names import DRIVER, PUBLIC, is_library
from coherence.audit.findings import GENERATED, Frame
from coherence.audit.folder import read_or
from coherence.audit.replay.report import text
from coherence.audit.tail_calls import Callee, MachineCode
from coherence.audit.trace.records import Module, Site

TOOLS = ("llvm-addr2line", "addr2line")  # an old binutils cannot read ROCm's DWARF 5
Line = tuple[str, str | None, int | None]  # function, file and line
LineTable = dict[str, dict[int, list[Line]]]  # by module and offset; inlined functions come first
A_LIBRARY = "a library"  # a callee that may have left no frame, as cufftExecZ2Z does
Address = tuple[Module, int, Callee | None]
NO_MODULE = Module(0, GENERATED.encode(), 0, 0)


def addresses_of(site: Site, modules: Mapping[int, Module]) -> Iterator[Address]:
    for n, (module, offset) in enumerate(site.frames):
        inner, within = site.frames[n - 1] if n else (module, site.call)
        called = modules.get(inner) if inner != module and DRIVER.match(site.call) else None
        if called and is_library(text(called.path)):
            inner, within = module, A_LIBRARY
        if module in modules:
            yield modules[module], offset, within if inner == module else None
        elif offset and not module:
            yield NO_MODULE, offset, None


class Symbols:
    def __init__(self, cache: Path, wanted: Iterable[Address]) -> None:
        self._table = read_or(cache, LineTable, {})
        missing: dict[Module, set[tuple[int, Callee | None]]] = defaultdict(set)
        for module, offset, callee in wanted:
            if offset not in self._table.get(_key(module, callee), ()):
                missing[module].add((offset, callee))
        for module, calls in missing.items():
            self._add(module, calls)
        if missing:
            with suppress(OSError):  # the folder may belong to another user
                cache.write_bytes(msgspec.json.encode(self._table))

    def frames(self, module: Module, offset: int, callee: Callee | None) -> list[Frame]:
        known = (self._table.get(_key(module, it), {}).get(offset) for it in (callee, None))
        lines = next(filter(None, known), [("", None, None)])
        return [Frame(*line, text(module.path), offset) for line in lines]

    def _add(self, module: Module, calls: set[tuple[int, Callee | None]]) -> None:
        """Looks up each call, and prepends the frames of the tail calls that followed it."""
        found = _look_up(module, sorted({offset for offset, _ in calls}))
        jumps: dict[tuple[int, Callee | None], list[int]] = {}
        names: dict[int, str] = {}
        if any(file for lines in found.values() for _, file, _ in lines):
            with open(module.path, "rb") as file:
                code = MachineCode(file)
                jumps = {(at, callee): code.jumps(at, callee) for at, callee in calls if callee}
                names = {at: code.called(at) for at, callee in calls if callee == A_LIBRARY}
        of_jumps = _look_up(module, sorted({at for each in jumps.values() for at in each}))
        for offset, callee in (call for call in calls if call[0] in found):
            inner = (
                line for at in jumps.get((offset, callee), ()) for line in of_jumps.get(at, ())
            )
            lines = [*(line for line in inner if line[1]), *found[offset]]
            if callee == A_LIBRARY and PUBLIC.fullmatch(name := names.get(offset, "")):
                lines.insert(0, (name, None, None))
            self._table.setdefault(_key(module, callee), {})[offset] = lines


def _key(module: Module, callee: Callee | None) -> str:
    name = f"{text(module.path)} {module.size} {module.changed}"
    return f"{name} {callee}" if callee else name


def _look_up(module: Module, offsets: list[int]) -> dict[int, list[Line]]:
    """Returns nothing if the file has been rebuilt since the run, as its lines would be wrong."""
    tool = next(filter(None, map(shutil.which, TOOLS)), None)
    try:
        file = os.stat(module.path)
    except (OSError, ValueError):
        return {}
    rebuilt = (file.st_size, int(file.st_mtime)) != (module.size, module.changed)
    if rebuilt or not offsets or not tool:
        return {}
    done = subprocess.run(
        [tool, "-a", "-f", "-i", "-C", "-e", module.path],
        input="".join(f"{offset:#x}\n" for offset in offsets).encode(),
        capture_output=True,
    )
    blocks = re.split(r"^0x[0-9a-f]+\n", text(done.stdout), flags=re.MULTILINE)[1:]
    return dict(zip(offsets, map(_lines, blocks), strict=False))


def _lines(block: str) -> list[Line]:
    output = block.split("\n")
    found: list[Line] = []
    for function, place in zip(output[::2], output[1::2], strict=False):
        name = "" if function == "??" else function
        where = re.fullmatch(r"(.+):([1-9]\d*)( \(discriminator \d+\))?", place)
        file, line = (os.path.normpath(where[1]), int(where[2])) if where else (None, None)
        found.append((name, file, line))
    return found
