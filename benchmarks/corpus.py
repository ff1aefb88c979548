"""Plain reproducers whose races the oracle knows, and how to build them.

for program in corpus(60, seed=1, api="hip"):
    executable = build(program, folder, "stand-in")    # run it on program.ranks ranks
"""

import os
import random
import re
import shlex
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import count as numbers
from itertools import islice, zip_longest
from pathlib import Path

from coherence import fuzz
from coherence.errors import InputError
from coherence.export import Subject, plain_reproducer
from coherence.export.commands import libraries
from coherence.fuzz.choosing import safe
from coherence.oracle import Analysis, analyse
from coherence.program import Listing, Test
from coherence.program.loading import Selection, catalogue

STAND_IN = Path(__file__).resolve().parents[1] / "tests/stand_in"
RUNTIME = {"hip": "amdhip64", "cuda": "cudart"}
COMMON = "-std=c++17", "-g", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"
FOR_STAND_IN = *COMMON, "-O0", "-pthread", f"-I{STAND_IN / 'include'}"
MAX_DRAWS = 50  # for each random program that is wanted
RUNTIME_HEADER = {"hip": "hip/hip_runtime.h", "cuda": "cuda_runtime.h"}
VENDORS = r"(?:hip|HIP|cu[A-Zbd]|CU|nccl|nvrtc|__|wall_clock|atomic|unsafeAtomic)\w*"
LACKS = re.compile(
    rf"'({VENDORS})' (?:was not declared|has not been declared|does not name a type)"
    rf"|undefined reference to `({VENDORS})'"
    r"|fatal error: '?([\w/]+\.h)(?:: No such file|' file not found)"
    r"|^lacks: (.*)"
)


@dataclass(frozen=True)
class Program:
    id: str
    family: str  # "fuzz" for a random one
    listing: Listing
    analysis: Analysis
    text: str
    step_lines: tuple[int, ...]  # by step index, counted from 1

    @property
    def api(self) -> str:
        return self.analysis.api

    @property
    def ranks(self) -> int:
        return 2 if self.listing.uses_mpi else 1

    @property
    def name(self) -> str:
        """Of its executable; the source adds `.cpp`, and the compiler's messages `.log`."""
        return f"{self.api}-{self.listing.hash}"


def fits_one_nvidia_gpu(program: Program) -> bool:
    """The others exit with 3 there."""
    needs = "need_cpu_access(", "need_pageable_access("
    return not any(program.listing.devices) and not any(need in program.text for need in needs)


def corpus(
    count: int, seed: int, api: str, keep: Callable[[Program], bool] = lambda _: True
) -> list[Program]:
    """By turns from the catalogue and random, two ordered and then two racy; no two are alike.

    Random programs make up for what the catalogue lacks. A longer corpus begins with the shorter.
    """
    seen: set[str] = set()

    def usable(variants: Iterable[Test], ordered: bool) -> Iterator[Program]:
        for variant in variants:
            program = _program(variant, api, ordered)
            if program and program.name not in seen and keep(program):
                seen.add(program.name)
                yield program

    families = defaultdict(list)
    suite = list(Selection(api=api).apply(catalogue()))
    random.Random(seed).shuffle(suite)
    for variant in suite:
        families[variant.family].append(variant)

    sources = []
    for ordered in (True, False):
        turns = zip_longest(*(usable(family, ordered) for family in families.values()))
        written = (program for turn in turns for program in turn if program)
        drawn = usable(islice(_random(seed), MAX_DRAWS * count), ordered)
        sources += [(written, drawn), (drawn, written)]

    programs = []
    for n in range(count):
        first, second = sources[n % len(sources)]
        if not (program := next(first, None) or next(second, None)):
            raise ValueError(f"only {n} of {count} programs were found; keep more of them")
        programs.append(program)
    return programs


def _random(seed: int) -> Iterator[Test]:
    return filter(None, (fuzz.named(f"fuzz[seed={seed},n={n}]") for n in numbers()))


def _program(variant: Test, api: str, ordered: bool) -> Program | None:
    listing = variant.listing
    if any(buffer.memory == "managed" for buffer in listing.all_buffers):
        return None
    analysis = analyse(listing, api)
    if analysis.ordered != ordered or analysis.misuses or not safe(listing):
        return None
    try:
        plain = plain_reproducer(Subject(variant.id, listing, variant.doc, variant.source), api)
    except InputError:  # CUDA lacks its memory or its events
        return None
    return Program(variant.id, variant.family, listing, analysis, plain.text, plain.step_lines)


def build(program: Program, folder: Path, target: str, flags: Sequence[str] = ()) -> Path | None:
    """None if the target lacks a call or a header, which `lacking` then names.

    The target is "stand-in", or the program's API for the vendor's compiler. `flags` come last.
    MPI is that of $MPICXX, or of `mpicxx`. Threads may build in one folder at once.
    """
    if target not in ("stand-in", program.api):
        raise ValueError(f"{program.id} is written for {program.api}, not for {target}")
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    executable = folder / program.name
    source, log = executable.with_suffix(".cpp"), executable.with_suffix(".log")
    if target == "stand-in" and program.listing.calling("load_module"):
        log.write_text("lacks: code objects")  # the stand-in's modules are source text
        return None
    if target == "stand-in":
        source.write_text(_for_gcc(program.text, program.api))
        command = _with_stand_in(program, source)
    else:
        source.write_text(program.text)
        command = _with_nvcc(program, source) if target == "cuda" else _with_hipcc(program, source)
    done = _run(*command, *flags, "-o", executable)
    log.write_text(done.stdout)
    if not done.returncode:
        return executable
    if lacking(program, folder):
        return None
    raise RuntimeError(f"{program.id} does not compile for {target}:\n{done.stdout}")


def lacking(program: Program, folder: Path) -> list[str]:
    """The names and headers that its last build in this folder did not find."""
    log = (folder / f"{program.name}.log").read_text()
    return sorted({"".join(groups) for groups in LACKS.findall(log)})


def _run(*words: str | Path) -> subprocess.CompletedProcess[str]:
    env = os.environ | {"LC_ALL": "C"}
    return subprocess.run(
        words, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def _output(*words: str | Path) -> str:
    done = _run(*words)
    if done.returncode:
        raise RuntimeError(f"{shlex.join(map(str, words))} failed:\n{done.stdout}")
    return done.stdout


def _mpicxx() -> str:
    return os.environ.get("MPICXX", "mpicxx")


def _mpi_flags(program: Program) -> list[str]:
    words = shlex.split(_output(_mpicxx(), "-show")) if program.listing.uses_mpi else []
    return [word for word in words if word.startswith(("-I", "-L", "-l", "-Wl,"))]


def _with_hipcc(program: Program, source: Path) -> list[str | Path]:
    links = [f"-l{name}" for name in (*libraries(program.listing, "hip"), "pthread")]
    return ["hipcc", "--offload-arch=gfx90a", *COMMON, source, *_mpi_flags(program), *links]


def _with_nvcc(program: Program, source: Path) -> list[str | Path]:
    steps = _output("nvcc", "--dryrun", "-x", "cu", "-c", source)
    toolkit = re.findall(r"^#\$ TOP=(.*)", steps, re.M)[0]  # nvcc itself may be a wrapper script
    links = [*_mpi_flags(program), f"-Wl,-rpath,{toolkit}/lib64:{toolkit}/lib", "-lpthread"]
    for name in libraries(program.listing, "cuda"):
        links += _from_a_wheel(name) or [f"-l{name}"]
    links = [re.sub(r"^-Wl,", "-Xlinker=", word) for word in links]
    return ["nvcc", "-x", "cu", "-arch=sm_90", "-cudart", "shared", *COMMON, source, *links]


def _from_a_wheel(name: str) -> list[str]:
    """NVIDIA's wheels have no unversioned names. The toolkit's own headers come first."""
    for path in sys.path:
        for library in Path(path).glob(f"nvidia/*/lib/lib{name}.so.*"):
            lib = library.parent
            headers = f"-Xcompiler=-idirafter,{lib.parent / 'include'}"
            return [headers, f"-Wl,{library},-rpath,{lib}"]
    return []


def _for_gcc(text: str, api: str) -> str:
    """Replaces the launches, and CUDA's clock. No line moves."""
    if api == "hip":  # the stand-in has no code objects, and this form brings its arguments' size
        text = re.sub(r"(\w+)<<<([^>]*)>>>\((?!\))", r"hipLaunchKernelGGL(\1, \2, ", text)
    text = re.sub(r"(\w+)<<<(.*?)>>>", r"stand_in::chevrons(\1, \2)", text)
    return re.sub(r"asm volatile\(.*globaltimer.*", "t = stand_in::nanoseconds();", text)


_setting_up = threading.Lock()


def _with_stand_in(program: Program, source: Path) -> list[str | Path]:
    with _setting_up:
        home = _stand_in(source.parent, program.api)
    names = *libraries(program.listing, program.api), RUNTIME[program.api]
    links = f"-L{home}", f"-Wl,-rpath,{home},--as-needed", *(f"-l{name}" for name in names)
    return [_mpicxx(), *FOR_STAND_IN, "-include", home / "prelude.h", source, *links]


@cache
def _stand_in(folder: Path, api: str) -> Path:
    """Builds its libraries and the precompiled header."""
    home = folder / f"stand-in-{api}"
    _output("make", "-C", STAND_IN, f"OUT={home}", api)
    prelude = home / "prelude.h"
    headers = RUNTIME_HEADER[api], "mpi.h", "cstdio", "cstdlib", "vector"
    prelude.write_text("".join(f"#include <{name}>\n" for name in headers))
    _output(_mpicxx(), *FOR_STAND_IN, "-x", "c++-header", "-c", prelude, "-o", f"{prelude}.gch")
    return home
