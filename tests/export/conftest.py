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

from coherence.export import Subject, reproducer
from coherence.program.loading import from_files

HERE = Path(__file__).parent


class Outcome(NamedTuple):
    code: int
    counts: dict
    errors: str  # both streams


@pytest.fixture(scope="session")
def variants():
    return {variant.id: variant for variant in from_files([HERE / "every_step.py"])}


@pytest.fixture(scope="session")
def run(variants, tmp_path_factory):
    includes, parts, mains = {}, [], []
    for n, variant in enumerate(variants.values()):
        source = reproducer(Subject(variant.id, variant.listing), "hip")
        source = re.sub(r"(\w+)<<<(.*?)>>>", r"mock::launch(\1, \2)", source)
        outer = re.compile(r"^#(?:include .*|define \w+)\n", re.M)
        includes |= dict.fromkeys(outer.findall(source))
        # In the unnamed namespace, a helper that nothing calls is a warning.
        parts.append(f"namespace n{n} {{ namespace {{\n{outer.sub('', source)}}} }}\n")
        mains.append(f"n{n}::main")
    choose = f"int (*mains[])(int, char**) = {{{', '.join(mains)}}};\n"
    choose += "int main(int n, char** v) { _exit(mains[atoi(v[1])](n - 1, v + 1)); }\n"
    program = tmp_path_factory.mktemp("mock") / "all"
    program.with_suffix(".cpp").write_text("".join([*includes, *parts, choose]))
    strict = "-Wall", "-Werror", "-Wno-unknown-pragmas"  # the kernels have `#pragma unroll`
    options = "-std=c++17", *strict, "-pthread", f"-I{HERE / 'mock'}", "-o", program
    subprocess.run([need("mpicxx"), *options, program.with_suffix(".cpp")], check=True)

    def run(name, *arguments, mock="", ranks=2):
        launcher = [need("mpiexec"), "-n", ranks] * variants[name].listing.uses_mpi
        words = [*launcher, program, list(variants).index(name), *(arguments or (4, 6, 40))]
        done = subprocess.run(
            [str(word) for word in words],
            env=os.environ | ENV | {"MOCK": mock},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )
        said = done.stderr + done.stdout
        last = re.findall(r"^\{.*\}\n\Z", done.stdout, re.M)
        return Outcome(done.returncode, json.loads(last[0]) if last else {}, said)

    return run
