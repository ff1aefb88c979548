"""Builds the stand-in runtime, and programs that run over it."""

import fcntl
import os
import re
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pytest
from tools import need

STAND_IN = Path(__file__).parent
LIBRARIES = {
    "hip": ("hipblaslt", "rccl", "amdhip64"),
    "cuda": ("cublasLt", "nccl", "cudart"),
    "driver": (":libcuda.so.1",),
}
COMPILER_MACROS = {"hip": "-D__HIP__", "cuda": "-D__NVCC__", "driver": "-DSTAND_IN_CUDA"}


def run(*words, env=None, cwd=None, timeout=120):
    return subprocess.run(
        [str(word) for word in words],
        env=os.environ | (env or {}),
        cwd=cwd,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def check(*words, **options):
    ran = run(*words, **options)
    assert ran.returncode == 0, ran.stdout + ran.stderr


@contextmanager
def shared_folder(folders, name):
    """One folder for all of xdist's workers, which take turns in it."""
    base = folders.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield folder


def for_gxx(source):
    """The text without what only a GPU compiler reads. Each line keeps its file and number."""
    text = re.sub(r"(\w+)<<<(.*?)>>>", r"stand_in::chevrons(\1, \2)", source.read_text())
    text = re.sub(r'asm .*globaltimer.*"=l"\((\w+)\)\)', r"\1 = stand_in::nanoseconds()", text)
    return f'#line 1 "{source.absolute()}"\n{text}'


@dataclass(frozen=True)
class Mpi:
    cc: str
    cxx: str
    fortran: str | None
    mpiexec: str
    settings: dict[str, str] = field(compare=False)

    @property
    def env(self):
        """The variables of a user who has loaded this MPI."""
        path = os.pathsep.join([str(Path(self.cc).parent), os.environ["PATH"]])
        return {"PATH": path, "MPICC": self.cc, "MPICXX": self.cxx} | self.settings

    def launcher(self, ranks=2):
        return [self.mpiexec, "-n", str(ranks)]

    def run(self, *words, ranks=2, env=None, **options):
        return run(*self.launcher(ranks), *words, env=self.env | (env or {}), **options)


class StandIn:
    """Builds the libraries of an API, and each program, once and on first use."""

    include = STAND_IN / "include"

    def __init__(self, folders, mpi):
        self.folders, self.mpi = folders, mpi
        self.lib = cache(self._lib)
        self.compile = cache(self._compile)

    def env(self, api="hip"):
        """For ctypes. A compiled program finds the libraries by itself."""
        paths = self.lib(api), os.environ.get("LD_LIBRARY_PATH")
        return {"LD_LIBRARY_PATH": os.pathsep.join(str(path) for path in paths if path)}

    def _lib(self, api):
        with shared_folder(self.folders, f"stand-in-{api}") as folder:
            check(need("make"), "-C", STAND_IN, f"OUT={folder}", f"CXX={need('g++')}", api)
        return folder

    def _compile(self, source, *flags, api="hip", mpi=None):
        """A C++ or Fortran file becomes a program with debug information. It may use chevrons."""
        source, mpi, lib = Path(source), mpi or self.mpi, self.lib(api)
        out = self.folders.mktemp("program") / source.stem
        if source.suffix.lower() == ".f90":
            compiler = [mpi.fortran or pytest.fail("this MPI has no Fortran: use system_mpich")]
        else:
            compiler = [
                mpi.cxx,
                "-std=c++17",
                "-pthread",
                f"-I{self.include}",
                COMPILER_MACROS[api],
            ]
            if b"<<<" in source.read_bytes():
                compiler.append(f"-iquote{source.absolute().parent}")
                out.with_suffix(".cpp").write_text(for_gxx(source))
                source = out.with_suffix(".cpp")
        links = f"-L{lib}", f"-Wl,-rpath,{lib},--as-needed", *(f"-l{it}" for it in LIBRARIES[api])
        check(*compiler, "-g", *flags, source, *links, "-o", out, env=mpi.env, cwd=out.parent)
        return out
