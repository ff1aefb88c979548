"""Tiny shared libraries that answer as the vendors' do, and a look at a process that loads them."""

import json
import subprocess
from pathlib import Path

import pytest
from launch import python
from tools import need

PROBE = Path(__file__).with_name("probe.py")


@pytest.fixture
def library(tmp_path):
    def build(name, source="", *links):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        stem, _, version = path.name.partition(".so.")
        soname = f"{stem}.so.{version.split('.')[0]}" if version else path.name
        flags = ["-shared", "-fPIC", f"-Wl,--no-as-needed,-soname,{soname}", "-o", path]
        command = [need("cc"), *flags, "-xc", "-", "-xnone", *links]
        subprocess.run(command, input=source, text=True, check=True)
        for link in {soname, f"{stem}.so"} - {path.name} if version else ():
            path.with_name(link).symlink_to(path.name)
        return path

    return build


@pytest.fixture
def hip(library):
    """A HIP runtime on a machine with no GPU."""

    def build(name, number):
        return library(
            name,
            f"int hipRuntimeGetVersion(int *v) {{ *v = {number}; return 0; }}"
            "int hipGetDeviceCount(int *n) { *n = 0; return 100; }"
            "int hipGetLastError(void) { return 0; }",
        )

    return build


@pytest.fixture
def banner(library):
    """Preloaded, it gives the real MPI another vendor's name."""

    def build(text, more=""):
        return library(
            "libbanner.so",
            "#include <string.h>\n"
            "int MPI_Get_library_version(char *s, int *n) {"
            f"*n = strlen(strcpy(s, {json.dumps(text)})); return 0; }}{more}",
        )

    return build


@pytest.fixture
def cray(banner):
    return banner("MPI VERSION    : CRAY MPICH version 8.1.31.9 (ANL base 3.4a2)\nMPI BUILD INFO")


@pytest.fixture
def probe():
    def run(*words, preload=(), env=None, ranks=None):
        env = {"LD_PRELOAD": ":".join(map(str, preload))} | (env or {})
        done = python(PROBE, *words, env=env, ranks=ranks)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run
