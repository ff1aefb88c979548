"""The calls that applications make, on real ranks: verdicts, skips, limits and evidence."""

import json

import pytest
from launch import coherence
from runner.running import HERE, keep, run

PATCHED = "import sys; from coherence.cli import main; {}; sys.exit(main(sys.argv[1:]))"


def patched(change):
    return "-c", PATCHED.format(change)


@pytest.mark.parametrize(("ranks", "quirks"), [(3, []), (2, ["--quirk", "lazy"])])
def test_each_program_gets_the_verdict_in_its_name(tmp_path, ranks, quirks):
    ran = run(tmp_path / "r.jsonl", *quirks, cases=HERE / "applications.py", ranks=ranks)
    assert ran.code == 0, ran.said
    named = {
        "passes": "pass",
        "exposed": "exposed",
        "unseen": "unseen",
        "inconclusive": "inconclusive",
    }
    written = {name: verdict for name, verdict in ran.verdicts.items() if "~" not in name}
    assert written == {name: named[name.partition("_")[0]] for name in written}
    fixes = [ran.rows[name]["fix"] for name, verdict in written.items() if verdict == "exposed"]
    assert {ran.verdicts[name] for name in fixes} == {"pass"}


@pytest.mark.parametrize(("api", "suite"), [("hip", "full"), ("cuda", "default")])
def test_unproven_rules_stay_out_of_the_default_suite_on_hip(api, suite):
    def families(*words):
        listed = json.loads(coherence("list", "--api", api, "--json", *words).stdout)
        return {row["family"] for row in listed} & {"rccl", "running-kernels"}

    assert families("--suite", suite) == {"rccl", "running-kernels"}
    assert bool(families()) == (api == "cuda")


def test_a_missing_rccl_is_a_skip_that_names_it(tmp_path):
    lacking = patched(
        "from pathlib import Path; from coherence.gpu import sim, libraries; "
        "sim.Sim.rccl = lambda *_: libraries.amd_library('rccl', Path('/nowhere'))"
    )
    ran = run(
        tmp_path / "r.jsonl", *keep("bucket_of_two_streams"), cases=None, through=lacking, ranks=2
    )
    assert set(ran.verdicts.values()) == {"skipped"}
    assert all("librccl.so" in row["reason"] for row in ran.rows.values())


def test_bindings_too_old_for_host_functions_give_a_skip(tmp_path):
    old = patched(
        "from coherence.gpu import sim, GpuError; from unittest.mock import Mock; "
        "sim.Sim.without_gil = Mock(side_effect=GpuError('these bindings are too old'))"
    )
    ran = run(tmp_path / "r.jsonl", *keep("host_function_in_a_graph"), cases=None, through=old)
    assert {(row["verdict"], row["reason"]) for row in ran.rows.values()} == {
        ("skipped", "these bindings are too old")
    }


def test_a_running_kernel_is_no_loop():
    name = "cpu_sets_flag[memory=pinned,fence=True,cached=True,writer=cpu]"
    assert " turn" not in coherence("explain", name).stdout


def test_a_kernel_that_gives_up_is_neither_a_pass_nor_a_violation(tmp_path):
    """The CPU's store waits for the device, so the kernel reads without the flag."""
    stalling = patched(
        "from coherence.runner.execute import running; running.TIME_LIMIT = 0.01; "
        "from coherence.runner.execute.buffers import Buffers as B; fill = B.host_fill; "
        "B.host_fill = lambda self, *a: "
        "lambda: (self.gpu.call('DeviceSynchronize'), fill(self, *a)())[1]"
    )
    name = "cpu_sets_flag[memory=pinned,fence=True,cached=True,writer=cpu]"
    ran = run(tmp_path / "r.jsonl", *keep(name), cases=None, through=stalling)
    assert ran.verdicts[name] == "inconclusive"
    assert "reached its limit" in ran.rows[name]["reason"]


def test_misplaced_data_is_told_where_it_belongs(tmp_path):
    swapping = patched(
        "import numpy as np; from coherence.gpu.sim.memory import Memory as M; store = M.store; "
        "M.store = lambda self, gpu, at, data: "
        "store(self, gpu, at, np.roll(data, len(data) // 2) if len(data) == 4099 else data)"
    )
    name = "memcpy[setting=alone,source=device,target=device,shape=ragged]"
    ran = run(tmp_path / "r.jsonl", *keep(name), cases=None, through=swapping)
    text = ran.rows[name]["evidence"]["text"]
    start = int(text.split()[1].partition("-")[0])
    assert ran.verdicts[name] == "violation"
    assert f"hold what belongs at {start + 2050:,}" in text


OPEN_MPI_CRASHES = """
from coherence import case

@case(call=["alltoallv", "ialltoall"], of=["pinned", "device"], to=["pinned", "device"])
def mixed(p, call, of, to):
    if request := getattr(p, call)(p.alloc(of, 256), p.alloc(to, 256)):
        p.wait(request)
"""


def test_calls_that_crash_open_mpi_are_skipped(tmp_path):
    (cases := tmp_path / "mixed.py").write_text(OPEN_MPI_CRASHES)
    open_mpi = patched("from coherence.site import mpi; mpi.version = lambda: 'Open MPI 5.0.11'")
    ran = run(tmp_path / "r.jsonl", "--quirk", "no-host-access", cases=cases, through=open_mpi)
    assert {name for name, verdict in ran.verdicts.items() if verdict == "pass"} == {
        "mixed[call=alltoallv,of=pinned,to=pinned]",
        "mixed[call=alltoallv,of=device,to=pinned]",
        "mixed[call=alltoallv,of=device,to=device]",
        "mixed[call=ialltoall,of=pinned,to=pinned]",
    }
    assert set(ran.verdicts.values()) == {"pass", "skipped"}


def test_a_refused_capture_is_an_error_of_its_test_and_ends_no_job(tmp_path):
    refusing = patched(
        "from coherence.gpu.sim.node import Node; "
        "Node.GraphInstantiateWithFlags = lambda node, *_: node.get(-1)"
    )
    graph, other = "first_launch_of_a_graph", "kernel_on_each_stream[stream=null,sync=stream]"
    ran = run(tmp_path / "r.jsonl", *keep(graph, other), cases=None, through=refusing)
    failed = {row["verdict"] for row in ran.rows.values() if row["case"] == graph}
    assert (ran.code, failed, ran.verdicts[other]) == (4, {"error"}, "pass")
