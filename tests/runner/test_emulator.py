"""AMD's emulator runs the real runtime, and still says nothing of a GPU."""

import subprocess

import pytest
from launch import coherence
from runner.running import run
from tools import need

# The back end takes itself for real, as HIP does on the emulator.
AS_IF_REAL = """
import sys
from coherence.cli import main
from coherence.gpu.sim import Sim
from coherence.results.schema import Stack
from coherence.runner.job import startup
Sim.simulated = False
startup.inspect = lambda *_: (Stack(runtime="ROCm", version="6.3.3"), [])
sys.exit(main())
"""


@pytest.fixture(scope="module")
def emulator(tmp_path_factory):
    library = tmp_path_factory.mktemp("emulator") / "librocjitsu_kmd.so"
    subprocess.run([need("g++"), "-shared", "-xc++", "/dev/null", "-o", library], check=True)
    return {"LD_PRELOAD": str(library)}


def test_its_results_never_pass_for_hardware(tmp_path, emulator):
    def ran(name, *words, env=None):
        return run(tmp_path / name, "-k", "synced", *words, through=("-c", AS_IF_REAL), env=env)

    real, emulated = ran("real.jsonl"), ran("emulated.jsonl", env=emulator)
    named = ran("named.jsonl", "--label", "nightly", env=emulator)
    headers = [each.lines("run")[0] for each in (real, emulated, named)]
    assert [(header["label"], header["simulated"]) for header in headers] == [
        ("ROCm 6.3.3", False),
        ("emulated ROCm 6.3.3", True),
        ("emulated nightly", True),
    ]
    assert "Emulated: " in emulated.said
    assert coherence("diff", real.out, emulated.out).returncode == 2


def test_the_doctor_says_so(emulator):
    assert "on AMD's emulator" in coherence("doctor", "--backend", "sim", env=emulator).stdout
