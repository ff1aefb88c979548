"""The stand-in runtime, and the example application over it."""

import ctypes
import os
import re
import shutil
import subprocess
import threading
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import pytest
from launch import ROOT, python
from tools import missing, need

HALO = ROOT / "docs/examples/halo_app.cpp"
PROGRAMS = Path(__file__).with_name("programs")
# The stream of each bug's earlier call.
STREAMS = {"memset": "interior", "memset-cpu": "output", "copy": "interior", "free": "logging"}
NOT_READY = 600


def gxx(*words, text):
    command = need("g++"), "-std=gnu++17", "-xc++", *words, "-"
    ran = subprocess.run(command, input=text, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def hip(stand_in):
    return ctypes.CDLL(str(stand_in.lib("hip") / "libamdhip64.so"))


@pytest.fixture(scope="module")
def delayed_halo(stand_in, tmp_path_factory):
    """With 20 ms in front of the earlier call of the bug that DELAY names."""
    text = HALO.read_text()
    for bug, stream in STREAMS.items():
        text, count = re.subn(
            rf"(?m)^.*// {bug}: earlier$", rf'delay("{bug}", {stream});\g<0>', text
        )
        assert count == text.count(f"// {bug}: later\n") == 1
    delay = """
        void delay(std::string bug, hipStream_t stream) {
          auto nap = [](void*) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
          const char* wanted = getenv("DELAY");
          if (wanted && bug == wanted) OK(hipLaunchHostFunc(stream, nap, nullptr));
        }
    """
    source = tmp_path_factory.mktemp("halo") / HALO.name
    source.write_text(text.replace("struct Solver {", delay + "struct Solver {"))
    return stand_in.compile(source, "-DWITH_BLASLT", "-Wall", "-Wextra", "-Werror")


def test_it_says_that_it_is_no_gpu(hip):
    assert hip.coherence_stand_in() == 1


def test_a_misspelt_fault_stops_the_program(stand_in):
    load = "import ctypes; ctypes.CDLL('libamdhip64.so')"
    ran = python("-c", load, env=stand_in.env() | {"STAND_IN_FAULTS": "one-gpu lazy-cpu"})
    assert ran.returncode and ran.stderr.endswith(" lazy-cpu\n")


def test_a_held_stream_holds_neither_the_host_nor_another_stream(hip):
    held, other, memory = c_void_p(), c_void_p(), c_void_p()
    assert hip.hipStreamCreate(byref(held)) == hip.hipStreamCreate(byref(other)) == 0
    assert hip.hipMalloc(byref(memory), c_size_t(2)) == 0
    opened = threading.Event()
    gate = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: opened.wait(10))
    assert hip.hipLaunchHostFunc(held, gate, None) == 0
    assert hip.hipMemsetAsync(memory, 1, c_size_t(2), held) == 0
    assert hip.hipMemsetAsync(memory, 2, c_size_t(1), other) == 0
    assert hip.hipStreamSynchronize(other) == 0
    assert (hip.hipStreamQuery(held), ctypes.string_at(memory, 2)) == (NOT_READY, b"\2\0")
    opened.set()
    assert (hip.hipStreamSynchronize(held), ctypes.string_at(memory, 2)) == (0, b"\1\1")


@pytest.mark.parametrize("words", [(), ("--pinned",)])
def test_the_halo_application_is_right_without_a_bug(mpich, delayed_halo, words):
    ran = mpich.run(delayed_halo, "--steps", 5, *words)
    assert (ran.returncode, ran.stdout) == (0, "5 steps on 2 ranks: right\n"), ran.stderr


@pytest.mark.parametrize("bug", STREAMS)
def test_a_delay_shows_its_bug_and_does_no_harm_without_it(mpich, delayed_halo, bug):
    def status(*words):
        return mpich.run(delayed_halo, *words, ranks=1, env={"DELAY": bug}).returncode

    assert (status("--steps", 3), status("--bug", bug)) == (0, 1)


def test_the_fortran_program_is_right_on_open_mpi(stand_in, open_mpi):
    program = stand_in.compile(PROGRAMS / "reduce.F90", "-DUSE_MPI_F08", mpi=open_mpi)
    ran = open_mpi.run(program, "correct")
    assert (ran.returncode, ran.stdout) == (0, "right\n"), ran.stderr


def test_the_python_program_is_right(stand_in):
    ran = python(PROGRAMS / "reduce.py", "correct", ranks=2, env=stand_in.env())
    assert (ran.returncode, ran.stdout) == (0, "right\n"), ran.stderr


def vendors_header(api):
    """Its name, and the compiler's flags that find it."""
    if api == "hip":
        root = os.environ.get("COHERENCE_TEST_ROCM") or missing('ROCm: eval "$(bash .ci/rocm)"')
        return "hip/hip_runtime_api.h", ["-D__HIP_PLATFORM_AMD__", f"-I{root}/headers/include"]
    nvcc = shutil.which("nvcc") or pytest.skip("needs nvcc")
    said = subprocess.run([nvcc, "--dryrun", "-c", "any.cu"], capture_output=True, text=True)
    return "cuda_runtime_api.h", re.findall(r'"(-I[^"]+)"', said.stderr)[:1]


@pytest.mark.parametrize("api", ["hip", "cuda"])
def test_the_declarations_agree_with_the_vendors(stand_in, api):
    header, flags = vendors_header(api)
    which = "-DSTAND_IN_CUDA" if api == "cuda" else "-USTAND_IN_CUDA"
    ours = gxx("-E", "-P", which, f"-I{stand_in.include}", text='#include "stand_in/functions.h"')
    types, start, declarations = ours.partition("namespace stand_in {")
    constants = re.findall(rf"(?<!using )\b({api}\w+) = (\w+)", types)
    functions = re.findall(rf"\b({api}\w+)\(", declarations)
    structs = re.findall(rf"struct ({api}\w+) \{{(.*?)\}};", types, re.DOTALL)
    assert len(constants) > 40 and len(functions) > 70 and len(structs) == 3

    # Two declarations of one C function must have one type, in whichever namespaces they are.
    lines = [f"#include <{header}>", "#include <cstddef>"]
    lines += [f"namespace real {{ using ::{name}; }}" for name in functions]
    lines += [f"static_assert({name} == {value});" for name, value in constants]
    for name, body in structs:
        lines.append(f"struct our_{name} {{{body}}};")
        lines.append(f"static_assert(sizeof(our_{name}) == sizeof({name}));")
        for field in re.findall(r"(\w+)(?:\[\d+\])?[,;]", body):
            lines.append(
                f"static_assert(offsetof(our_{name}, {field}) == offsetof({name}, {field}));"
            )
    gxx("-fsyntax-only", "-Werror", *flags, text="\n".join([*lines, start, declarations]))


def test_the_library_exports_all_that_is_declared(stand_in, hip):
    ours = gxx("-E", "-P", f"-I{stand_in.include}", text='#include "stand_in/functions.h"')
    assert [name for name in re.findall(r"\b(hip\w+)\(", ours) if not hasattr(hip, name)] == []
