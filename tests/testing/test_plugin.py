"""`pytest FILE.py --coherence-backend NAME`, as a user runs it."""

import tomllib
from xml.etree import ElementTree

import pytest
from launch import ROOT, python
from runner.running import CASES

from coherence.testing.plugin import Plugin

SIM = "--coherence-backend", "sim", "--coherence-trials", "1"
FAULT = "--coherence-quirk", "stream-sync-returns-early"
MIXED = """
import sys
from unittest.mock import Mock

from coherence import case
from runner.cases import cursed, memset_send, second_gpu, synced_read

alias, anything = synced_read, Mock()

@case()
def unproven(p):
    p.host_write(p.alloc("pinned", 64))
    p.control(synced_read)  # it has no race, so it cannot go wrong

@case.dangerous()
def test_risky(p):
    p.memset(p.alloc("device", 52))

def test_mpi_is_not_started_here():
    assert "mpi4py.MPI" not in sys.modules
"""


def pytest_in(folder, *words, ranks=None, env=None):
    plugins = "-p", "pytest_coherence", "-p", "no:cacheprovider", "--assert=plain"
    plugins += ("-p", "pytest_mpi") if ranks else ()
    env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONPATH": str(ROOT / "tests")} | (env or {})
    return python("-m", "pytest", "-q", *plugins, *words, cwd=folder, ranks=ranks, env=env)


def outcomes(folder):
    """By test: pass, or the kind of its ending and the message."""
    return {
        test.get("name"): " ".join(f"{e.get('type', e.tag)} {e.get('message')}" for e in test)
        or "pass"
        for test in ElementTree.parse(folder / "out.xml").iter("testcase")
    }


def test_each_verdict_has_its_outcome_and_a_crash_ends_one_test(tmp_path):
    (tmp_path / "mine.py").write_text(MIXED)
    words = "mine.py", *SIM, "--coherence-quirk", "one-gpu", "--junitxml", "out.xml"
    done = pytest_in(tmp_path, *words, env={"COHERENCE_SIM_ACCIDENT": "segfault@52"})
    assert done.returncode == 1 and "Simulated" in done.stdout and "Traceback" not in done.stdout
    found = outcomes(tmp_path)
    starts = {
        "cursed": "failure Failed: cursed: crashed (simulated)",
        "memset_send": "pytest.xfail exposed: ",
        "second_gpu": "pytest.skip second_gpu: ",
        "synced_read": "pass",
        "unproven": "failure Failed: unproven: inconclusive",
        "test_risky": "pytest.skip test_risky: it can take a node down",
        "test_mpi_is_not_started_here": "pass",
    }
    assert {name: text[: len(starts[name])] for name, text in found.items()} == starts
    assert "GPU" in found["second_gpu"] and "Fix: Call hip" in found["memset_send"]


def test_on_two_ranks_a_violation_fails_on_both(tmp_path):
    words = CASES, *SIM, *FAULT, "--with-mpi", "-k", "synced_read or second_gpu or unnamed_kind"
    done = pytest_in(tmp_path, *words, "-c", "/dev/null", "--noconftest", "-rN", ranks=2)
    assert done.returncode == 1 and ", 2 ranks" in done.stdout
    assert done.stdout.count("synced_read: violation (simulated): ") == 2
    assert "broken: " not in done.stdout and "hipStreamSynchronize returned before" in done.stdout
    # The racy one fails through its fix, which has the broken wait.
    assert done.stdout.count("in second_gpu~fix, which the kit derived from it") == 2
    assert done.stdout.count("2 failed, 1 passed") == 2


def test_without_its_option_it_loads_nothing(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\ndef test_it():\n    assert not {'coherence', 'mpi4py'} & set(sys.modules)\n"
    )
    assert pytest_in(tmp_path).returncode == 0
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    (module,) = project["project"]["entry-points"]["pytest11"].values()
    assert module in project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def test_a_mistake_in_a_file_gets_its_line_and_no_traceback(tmp_path):
    head = "from coherence import case\n@case({})\ndef a(p):\n    p.{}('device', 64)\n"
    (tmp_path / "step.py").write_text(head.format("", "aloc"))
    (tmp_path / "axis.py").write_text(head.format("size=64", "alloc"))
    (tmp_path / "twice.py").write_text(head.format("", "alloc") * 2)
    done = pytest_in(tmp_path, "step.py", "axis.py", "twice.py", *SIM)
    assert done.returncode == 2 and "\nE  " not in done.stdout
    for says in "step.py:4: ", "Did you mean p.alloc?", "write size=[64]", "a is defined twice":
        assert says in done.stdout


class Config:
    def __init__(self, **given):
        usual = {"backend": "sim", "suite": "default", "dangerous": False, "trials": None}
        usual |= {"timeout": 9, "quirk": [], "require": [], "device_mpi": "auto"}
        vars(self).update({f"coherence_{key}": value for key, value in usual.items()} | given)
        self.option, self.getoption = self, vars(self).get


@pytest.mark.parametrize(
    ("given", "ranks", "says"),
    [
        ({"coherence_backend": "rocm"}, 1, "choose from hip, cuda, sim"),
        ({"coherence_require": ["device-mpi,gpu"]}, 1, "'gpu' is no requirement"),
        ({}, 2, "Add --with-mpi"),
        ({"with_mpi": True, "numprocesses": 2}, 2, "Leave out -n"),
    ],
)
def test_bad_options_are_usage_errors(monkeypatch, given, ranks, says):
    monkeypatch.setenv("PMI_SIZE", str(ranks))
    with pytest.raises(pytest.UsageError, match=says):
        Plugin(Config(**given))


IN_CLASSES = """
from coherence import case

class Halo:
    @staticmethod
    @case()
    def below(p):
        p.send(p.alloc("device", 64))

class TestHalo:
    @case()
    @staticmethod
    def test_above(p):
        p.send(p.alloc("device", 128))

    def test_ordinary(self):
        pass
"""


def test_cases_in_classes_run_and_a_run_of_none_fails(tmp_path):
    (tmp_path / "mine.py").write_text(IN_CLASSES)
    done = pytest_in(tmp_path, "mine.py", *SIM)
    assert (done.returncode, "2 ran, 0 skipped" in done.stdout) == (0, True), done.stdout
    done = pytest_in(tmp_path, "mine.py", *SIM, "--coherence-device-mpi", "none", "-rs")
    assert (done.returncode, "0 ran, 2 skipped" in done.stdout) == (1, True), done.stdout
    assert "--coherence-device-mpi" in done.stdout
    assert pytest_in(tmp_path, "mine.py", *SIM, "-k", "ordinary").returncode == 1
    assert pytest_in(tmp_path, "mine.py", *SIM, "--collect-only").returncode == 0
