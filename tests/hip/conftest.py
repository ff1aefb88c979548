"""AMD's code, as .ci/rocm lays it out, and the stand-in libraries built against its headers."""

import os
import subprocess
from functools import cache
from pathlib import Path

import pytest
from launch import python
from tools import missing, need

STAND_IN = Path(__file__).with_name("stand_in")
HEADERS = {"5.2": "hipcc/usr/include", "7.1": "headers/include"}
RUNTIMES = {"5.2": "hipcc", "6.3": "runtime"}


class Rocm:
    def __init__(self, root, scratch):
        self.root, self.scratch = root, scratch
        self.libraries = root / "runtime/lib"
        self.built = cache(self._build)

    def run(self, *words, **options):
        ran = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def llvm(self, tool, *words):
        return self.run(self.root / f"runtime/env/bin/llvm-{tool}-19", *words)

    def cxx(self, headers, *words, **options):
        # HIP 7.1's folder comes last too, for hipblas-common.h.
        folders = [f"-isystem{self.root / HEADERS[each]}" for each in (headers, "7.1")]
        flags = "-std=gnu++17", "-D__HIP_PLATFORM_AMD__", "-Wall", "-Werror"
        return self.run(need("g++"), *flags, *folders, *words, **options)

    def real(self, wheel="newest", runtime="6.3"):
        return self._environment(wheel, self.root / RUNTIMES[runtime])

    def stand_in(self, wheel="newest", headers="7.1"):
        return self._environment(wheel, self.built(headers))

    def _environment(self, wheel, prefix):
        paths = self.root / f"hip-python-{wheel}", STAND_IN, os.environ.get("PYTHONPATH")
        return {
            "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
            "ROCM_PATH": str(prefix),
            "LD_LIBRARY_PATH": str(prefix / "lib"),
        }

    def _build(self, headers):
        lib = self.scratch / headers / "lib"
        lib.mkdir(parents=True)
        for name, wheel in ("hipblaslt", "newest"), ("rccl", "7.2"):
            declared = python(STAND_IN / "declarations.py", name, env=self.real(wheel))
            assert declared.returncode == 0, declared.stderr
            (lib / f"{name}.h").write_text(declared.stdout)
        shared = "-shared", "-fPIC", "-Wmissing-declarations", f"-I{lib}", f"-L{lib}"
        for name, *links in ["amdhip64"], ["hipblaslt", "-lamdhip64"], ["rccl", "-lamdhip64"]:
            self.cxx(
                headers, *shared, STAND_IN / f"{name}.cpp", *links, "-o", lib / f"lib{name}.so"
            )
        # The real compiler. It looks for its own libraries beside the name that it is opened by.
        for path in self.libraries.glob("lib*.so*"):
            if not path.name.startswith("libamdhip64"):
                (lib / path.name).symlink_to(path)
        return lib.parent


@pytest.fixture(scope="session")
def rocm(tmp_path_factory):
    root = os.environ.get("COHERENCE_TEST_ROCM") or missing('ROCm: eval "$(bash .ci/rocm)"')
    return Rocm(Path(root), tmp_path_factory.mktemp("stand-in"))
