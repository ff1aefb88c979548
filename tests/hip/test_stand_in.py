"""The real hip-python and hiprtc, over a libamdhip64 that has the simulator behind it."""

import re

import pytest
from launch import ROOT, python

from coherence.gpu.native import WITH_OUTPUT, Native
from coherence.gpu.sim.node import Node

# Each hip-python that we claim, and a runtime of before and of after ROCm 6 changed the ABI.
PAIRINGS = [("6.2", "5.2"), ("7.2", "7.1"), ("newest", "7.1")]
CALL_BACK = """
import contextlib, sys, threading
from coherence.gpu import load

gpu, threads = load("hip"), []
stream = gpu.queue("nonblocking")
with gpu.releasing_gil() if sys.argv[1] == "calling back" else contextlib.nullcontext():
    launch = gpu.host_function(stream, lambda: threads.append(threading.get_ident()))
    wait = gpu.bind("StreamSynchronize", stream.handle)
gpu.check("the launch", launch())
gpu.check("the wait", wait())
assert len(threads) == 1 and threading.get_ident() not in threads
"""


def test_the_stand_in_has_each_call_of_the_simulator(rocm):
    exported = rocm.llvm("nm", "-Dj", rocm.built("7.1") / "lib/libamdhip64.so").split()
    calls = {f"hip{name}" for name in dir(Node) if name[0].isupper()}
    assert calls - set(exported) == {"hipKeepPool"}  # two calls of HIP's


def test_ctypes_knows_which_calls_have_an_output():
    source = (ROOT / "tests/hip/stand_in/amdhip64.cpp").read_text()
    first = set(re.findall(r"^FETCH\((\w+), \([\w*]+ out\b", source, re.M)) - set(dir(Native))
    assert set(WITH_OUTPUT) == first | {"RuntimeGetVersion"}


@pytest.mark.parametrize(("how", "deadlocks"), [("calling back", False), ("as usual", True)])
def test_a_wait_for_a_host_function_must_drop_the_gil(rocm, how, deadlocks):
    env = rocm.stand_in("7.2") | {"COHERENCE_SIM_QUIRKS": "lazy"}  # so that the wait runs it
    ran = python("-c", CALL_BACK, how, env=env)
    assert ("deadlock" in ran.stderr, ran.returncode != 0) == (deadlocks, deadlocks), ran.stderr


@pytest.mark.parametrize(("wheel", "headers"), PAIRINGS)
def test_the_hip_back_end_conforms(rocm, wheel, headers):
    words = "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/conformance", "--backend", "hip"
    if headers == "5.2":  # which has none
        words += "-k", "not host_function"
    ran = python(*words, env=rocm.stand_in(wheel, headers), cwd=ROOT)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skipped" not in ran.stdout
