"""The real hip-python and hiprtc, over a libamdhip64 that has the simulator behind it."""

import pytest
from launch import ROOT, python

from coherence.gpu.sim.node import Node

# Each hip-python that we claim, and a runtime of before and of after ROCm 6 changed the ABI.
PAIRINGS = [("6.2", "5.2"), ("7.2", "7.1"), ("newest", "7.1")]


def test_the_stand_in_has_each_call_of_the_simulator(rocm):
    exported = rocm.llvm("nm", "-Dj", rocm.built("7.1") / "lib/libamdhip64.so").split()
    calls = {f"hip{name}" for name in vars(Node) if name[0].isupper()}
    assert calls - set(exported) == {"hipKeepPool"}  # two calls of HIP's


@pytest.mark.parametrize(("wheel", "headers"), PAIRINGS)
def test_the_hip_back_end_conforms(rocm, wheel, headers):
    words = "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/conformance", "--backend", "hip"
    ran = python(*words, env=rocm.stand_in(wheel, headers), cwd=ROOT)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "skipped" not in ran.stdout
