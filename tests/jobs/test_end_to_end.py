"""The kit itself, on the simulator, under real Slurm, Lmod and ReFrame."""

import json
import sys
from pathlib import Path

import pytest
from launch import coherence, lines, results

from coherence.jobscript.profile import JOBS

CASES = Path(__file__).with_name("cases.py")
FAULT = "stream-sync-returns-early"
SYNCED = """
from coherence import case

@case()
def synced(p):
    buf, stream = p.alloc("device", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.sync(stream)
    p.host_read(buf)
"""


def verdicts(path):
    found = results(path)
    return [found[id]["verdict"] for id in ("lone_memset", "memset_then_send[size=64]")]


@pytest.fixture
def synced(tmp_path):
    (tmp_path / "synced.py").write_text(SYNCED)
    return tmp_path / "synced.py"


def test_the_template_gives_a_finished_result_from_8_ranks(slurm, tmp_path):
    options = "--backend", "sim", "--suite", "smoke", "--trials", 1
    code, log = slurm.job(JOBS / "run.sbatch", *options, cwd=tmp_path)
    assert code == 0, log
    (path,) = (tmp_path / "reports").glob("*.jsonl")
    run, *_, end = lines(path)
    assert (run["ranks"], run["simulated"], end["type"]) == (8, True, "end")
    assert {"exposed", "pass"} <= {line["verdict"] for line in results(path).values()}
    assert path.with_suffix(".html").exists()


def test_the_template_fails_on_a_violation(slurm, synced, tmp_path):
    options = "--backend", "sim", "--cases", synced, "--quirk", FAULT, "--trials", 1
    code, log = slurm.job(JOBS / "run.sbatch", *options, cwd=tmp_path)
    assert code == 1, log


def test_a_sweep_outlives_a_crash_a_hang_and_a_missing_module(slurm, script, modules, tmp_path):
    (tmp_path / "site.toml").write_text('base = "slurm"\ngpus = 2\nmodules = ["stack/{version}"]')
    env = modules(
        {
            "stack/1": {"COHERENCE_SIM_QUIRKS": "blocking-memset"},
            "stack/2": {"COHERENCE_SIM_ACCIDENT": "segfault@40"},
            "stack/4": {"COHERENCE_SIM_ACCIDENT": "hang@40"},
        }
    )
    path = script(
        *("--site", tmp_path / "site.toml", "--backend", "sim", "--rocm", "1,2,3,4"),
        *("--", "--cases", CASES, "--trials", 2, "--timeout", 5),
    )
    out = tmp_path / "out"
    code, log = slurm.job(path, out, cwd=tmp_path, env=env)
    assert code == 1, log  # from 1 to 2, the memset stopped waiting
    for step in "jsonl", "all-gpus.jsonl":
        assert verdicts(out / f"sim-1.{step}") == ["pass", "masked"]
        assert verdicts(out / f"sim-2.{step}") == ["crashed", "exposed"]
        assert verdicts(out / f"sim-4.{step}") == ["hung", "exposed"]
    assert all(lines(file)[-1]["type"] == "end" for file in out.glob("*.jsonl"))
    assert [file.name for file in out.glob("*.failed")] == ["sim-3.failed"]
    page = (out / "matrix.html").read_text()
    assert "the module stack/3 did not load" in page
    assert "<h1><span>Not accepted: " in page
    assert page.rstrip().endswith("</html>")
    assert len(json.loads(coherence("report", out, "--format", "json").stdout)["columns"]) == 3


def test_a_clean_sweep_on_two_nodes_has_a_column_for_each_setting(slurm, script, tmp_path):
    (tmp_path / "site.toml").write_text('base = "slurm"\ngpus = 2\nmodules = []')
    path = script(
        *("--site", tmp_path / "site.toml", "--backend", "sim", "--nodes", 2),
        *("--sweep", "HSA_XNACK=0,1", "--", "--cases", CASES, "--trials", 1),
    )
    code, log = slurm.job(path, "out", cwd=tmp_path)
    assert code == 0, log
    runs = [lines(file, "run")[0] for file in (tmp_path / "out").glob("*.jsonl")]
    assert sorted((run["nodes"], run["ranks"], run["peers"]) for run in runs) == (
        [(2, 4, "network")] * 2 + [(2, 4, "node")] * 4
    )
    report = json.loads(coherence("report", tmp_path / "out", "--format", "json").stdout)
    assert [column["name"].split(", ")[-1] for column in report["columns"]] == [
        "HSA_XNACK=0",
        "HSA_XNACK=1",
    ]


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ("", "1/1 test case(s) from 1 check(s) (0 failure(s)"),
        (f"--quirk {FAULT}", "coherence ended with status 1"),
        ("--quirk no-such-quirk", "coherence ended with status 2"),
    ],
)
def test_the_reframe_check(options, says, reframe, synced):
    done = reframe(
        f"python={sys.executable}", "backend=sim", f"run_options=--cases {synced} {options}"
    )
    assert says in done.stdout, done.stdout + done.stderr
    assert done.returncode == bool(options)
