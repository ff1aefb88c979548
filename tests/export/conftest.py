"""Builds all the small cases into one program that runs on the CPU, over the mock of HIP."""

import json
import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
from launch import ENV
from tools import need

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


def build(sources, folder, arguments):
    """The program's first argument chooses a source; that one's main() is given `arguments`."""
    includes, parts, mains = {}, [], []
    for n, source in enumerate(sources):
        source = re.sub(r"(\w+)<<<(.*?)>>>", r"mock::launch(\1, \2)", source)
        outer = re.compile(r"^#(?:include .*|define \w+)\n", re.M)
        includes |= dict.fromkeys(outer.findall(source))
        # In the unnamed namespace, a helper that nothing calls is a warning.
        parts.append(f"namespace n{n} {{ namespace {{\n{outer.sub('', source)}}} }}\n")
        mains.append(f"n{n}::main")
    choose = f"decltype(&n0::main) mains[] = {{{', '.join(mains)}}};\n"
    choose += "int main(int n, char** v) {\n"
    choose += f"  int code = mains[atoi(v[1])]({arguments});\n  fflush(stdout), _exit(code);\n}}\n"
    program = folder / "all"
    program.with_suffix(".cpp").write_text("".join([*includes, *parts, choose]))
    strict = "-Wall", "-Werror", "-Wno-unknown-pragmas"  # the kernels have `#pragma unroll`
    options = "-std=c++17", *strict, "-pthread", f"-I{HERE / 'mock'}", "-o", program
    options += "-DOMPI_SKIP_MPICXX=", "-DMPICH_SKIP_MPICXX="
    subprocess.run([need("mpicxx"), *options, program.with_suffix(".cpp")], check=True)
    return program


def runner(variants, program, defaults):
    def run(name, *arguments, mock="", ranks=2):
        launcher = [need("mpiexec"), "-n", ranks] * variants[name].listing.uses_mpi
        words = [*launcher, program, list(variants).index(name), *(arguments or defaults)]
        # Under load MPICH's launcher kills a rank in about 1 of 1,000 runs, even of an empty main.
        for _ in range(2):
            done = subprocess.run(
                [str(word) for word in words],
                env=os.environ | ENV | {"MOCK": mock},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                timeout=60,
            )
            if done.returncode != 9 or "Killed (signal 9)" not in done.stdout + done.stderr:
                break
        said = done.stderr + done.stdout
        last = re.findall(r"^\{.*\}\n\Z", done.stdout, re.M)
        return Outcome(done.returncode, json.loads(last[0]) if last else {}, said)

    return run


@pytest.fixture(scope="session")
def run(variants, tmp_path_factory):
    sources = (reproducer(Subject(v.id, v.listing), "hip") for v in variants.values())
    program = build(sources, tmp_path_factory.mktemp("mock"), "n - 1, v + 1")
    return runner(variants, program, (4, 6, 40))


@pytest.fixture(scope="session")
def run_plain(variants, tmp_path_factory):
    sources = (plain_reproducer(Subject(v.id, v.listing), "hip").text for v in variants.values())
    return runner(variants, build(sources, tmp_path_factory.mktemp("plain"), ""), ())
