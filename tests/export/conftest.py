"""Builds all the small cases into one program that runs on the CPU, over the stand-in runtime."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest
from stand_in.building import run as run_command

from coherence.export import Subject, plain_reproducer, reproducer
from coherence.program.loading import from_files

HERE = Path(__file__).parent


class Outcome(NamedTuple):
    code: int
    counts: dict
    errors: str  # both streams


@pytest.fixture(scope="session")
def variants():
    return {variant.id: variant for variant in from_files([HERE / "every_step.py"])}


def build(stand_in, sources, folder, arguments):
    """The program's first argument chooses a source; that one's main() is given `arguments`."""
    includes, parts, mains = {}, [], []
    for n, source in enumerate(sources):
        outer = re.compile(r"^#(?:include .*|define \w+)\n", re.M)
        includes |= dict.fromkeys(outer.findall(source))
        # In the unnamed namespace, a helper that nothing calls is a warning.
        parts.append(f"namespace n{n} {{ namespace {{\n{outer.sub('', source)}}} }}\n")
        mains.append(f"n{n}::main")
    choose = f"decltype(&n0::main) mains[] = {{{', '.join(mains)}}};\n"
    choose += "int main(int n, char** v) {\n"
    choose += f"  int code = mains[atoi(v[1])]({arguments});\n  fflush(stdout), _exit(code);\n}}\n"
    (folder / "all.cpp").write_text("".join([*includes, *parts, choose]))
    strict = "-Wall", "-Werror", "-Wno-unknown-pragmas"  # the kernels have `#pragma unroll`
    no_mpi_classes = "-DOMPI_SKIP_MPICXX=", "-DMPICH_SKIP_MPICXX="
    return stand_in.compile(folder / "all.cpp", "-g0", *strict, *no_mpi_classes)


def runner(mpi, variants, program, defaults):
    def run(name, *arguments, fault="", ranks=2):
        """`fault` is one of tests/stand_in/faults.h."""
        launcher = mpi.launcher(ranks) * variants[name].listing.uses_mpi
        words = [*launcher, program, list(variants).index(name), *(arguments or defaults)]
        # Under load MPICH's launcher kills a rank in about 1 of 1,000 runs, even of an empty main.
        for _ in range(2):
            done = run_command(*words, env=mpi.env | {"STAND_IN_FAULTS": f"unsafe-blas {fault}"})
            if done.returncode != 9 or "Killed (signal 9)" not in done.stdout + done.stderr:
                break
        said = done.stderr + done.stdout
        last = re.findall(r"^\{.*\}\n\Z", done.stdout, re.M)
        return Outcome(done.returncode, json.loads(last[0]) if last else {}, said)

    return run


@pytest.fixture(scope="session")
def run(stand_in, variants, tmp_path_factory):
    sources = (reproducer(Subject(v.id, v.listing), "hip") for v in variants.values())
    program = build(stand_in, sources, tmp_path_factory.mktemp("delayed"), "n - 1, v + 1")
    return runner(stand_in.mpi, variants, program, (4, 6, 40))


@pytest.fixture(scope="session")
def run_plain(stand_in, variants, tmp_path_factory):
    sources = (plain_reproducer(Subject(v.id, v.listing), "hip").text for v in variants.values())
    return runner(
        stand_in.mpi, variants, build(stand_in, sources, tmp_path_factory.mktemp("plain"), ""), ()
    )
