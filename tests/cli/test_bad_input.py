"""One message, from one of several ranks, and nothing created or overwritten."""

import os
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from launch import coherence
from runner.running import CASES, RUN, assert_refused, snapshot

from coherence.cli import main
from coherence.errors import NotReady

NO_MPI = {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}
FILES = {
    "old.jsonl": "last week's results\n",
    "notes.txt": "no end of line",
    "broken.py": "def (:\n",
    "empty.py": "",
    "mistake.py": "from coherence import case\n@case()\ndef a(p):\n    p.alloc('device', 0)\n",
    "raises.py": "import nothing_of_that_name\n",
}
# One of each way to be refused goes through several ranks; the rest share those ways.
ON_RANKS = {
    "--backend rocm": "invalid choice: 'rocm'",
    "--quirk lazzy": "did you mean lazy?",
    "-k no_such_case": "-k 'no_such_case' matches nothing",
    "--cases gone.py": "cannot read the case file gone.py",
    "--cases mistake.py": "mistake.py:4",
    "--out old.jsonl": "old.jsonl exists",
    "--out old.jsonl/new.jsonl": "is not a folder",
    "--resume --out old.jsonl": "not a results file",
}
ALONE = {
    "--peers far": "invalid choice: 'far'",
    "--suite huge": "invalid choice: 'huge'",
    "--trials 0": "'0' is not a whole number",
    "--timeout nan": "'nan' is not a number of seconds",
    "--require gpus": "'gpus' is not one of host-access",
    "--colour": "unrecognized arguments: --colour",
    "--fuzz 1 --fuzz-steps all": "arguments: --fuzz-steps",
    "--seed 1": "add --fuzz N",
    "--fuzz 1 --cases empty.py": "choose one",
    "--backend hip --quirk lazy": "add --backend sim",
    "--family nothing": "unknown family 'nothing'",
    "--exclude no_such_case": "--exclude 'no_such_case' matches nothing",
    f"--cases {CASES} -k unnamed --exclude managed": "managed memory",
    "--cases broken.py": "broken.py:1: not valid Python",
    "--cases empty.py": "has no case",
    "--cases raises.py": "raises.py:1: ModuleNotFoundError",
    "--out .": "it is a folder",
    "--out new.json": "must end in .jsonl",
    "--resume --out old.jsonl --baseline ./old.jsonl": "its own --baseline",
    "--resume": "--resume needs",
    "--resume --out notes.txt": "notes.txt",
    "--baseline gone.jsonl": "Cannot read gone.jsonl",
    "--baseline old.jsonl": "not a results file",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    before = snapshot(tmp_path)
    yield tmp_path
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("words", ON_RANKS)
def test_bad_input_is_told_once(folder, words):
    done = coherence("run", "--backend", "sim", *words.split(), ranks=2, cwd=folder)
    assert_refused(done, 2, ON_RANKS[words])


@pytest.mark.parametrize("words", ALONE, ids=lambda words: words.replace(str(CASES), "cases.py"))
def test_bad_input_is_told_before_the_machine_is_asked(folder, words, monkeypatch, capsys):
    monkeypatch.chdir(folder)
    monkeypatch.setattr("coherence.runner.job.startup.start_mpi", not_ready)
    monkeypatch.setattr("coherence.site.launcher.start_mpi", not_ready)
    code = main(["run", "--backend", "sim", *words.split()])
    assert_refused(subprocess.CompletedProcess(words, code, *capsys.readouterr()), 2, ALONE[words])


def not_ready():
    raise NotReady("no MPI")


@pytest.mark.skipif(
    Path("/dev/kfd").exists() or Path("/dev/nvidiactl").exists(), reason="this machine has a GPU"
)
def test_without_a_gpu_the_simulator_is_offered_and_not_used(folder):
    done = coherence("run", ranks=2, cwd=folder)
    assert_refused(done, 3, "no GPU could be used", "  hip: ", "  cuda: ", "--backend sim")
    assert "b'" not in done.stderr


def test_without_an_mpi_library_the_way_out_is_told(folder):
    done = coherence("run", "--backend", "sim", ranks=2, cwd=folder, env=NO_MPI)
    assert_refused(done, 3, "no MPI library could be loaded", "pip install mpich")


def test_eight_worlds_of_one_are_caught(folder):
    def task(rank):
        env = os.environ | {"SLURM_PROCID": str(rank), "SLURM_STEP_NUM_TASKS": "8"}
        pipes = dict.fromkeys(("stdout", "stderr"), subprocess.PIPE)
        return subprocess.Popen([*RUN, "--cases", CASES], cwd=folder, env=env, text=True, **pipes)

    with ExitStack() as stack:
        tasks = [stack.enter_context(task(rank)) for rank in range(8)]
        said = map("".join, zip(*(each.communicate(timeout=300) for each in tasks), strict=True))
    assert {each.returncode for each in tasks} == {3}
    done = subprocess.CompletedProcess(RUN, 3, *said)
    assert_refused(done, 3, "started 8 tasks, but each is an MPI world of one", "--mpi=pmi2")
