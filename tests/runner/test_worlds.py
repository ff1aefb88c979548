"""Worlds of several sizes, their groups, and who writes."""

import json
import os
import subprocess

import launch
import pytest
from runner.running import CASES, HERE, MPIEXEC, RUN, assert_refused, keep, run

from coherence.results.schema import CAP

TWO_NODES = {"MPIR_CVAR_NUM_CLIQUES": "2"}


@pytest.mark.parametrize("ranks", [None, 1, 2, 3, 8])
def test_each_world_exposes_the_race_and_passes_its_fix(tmp_path, ranks):
    ran = run(tmp_path / "r.jsonl", *keep("memset_send", "memset_reduce"), ranks=ranks)
    size = ranks or 1
    assert ran.code == 0, ran.said
    assert ran.verdicts == {
        "memset_send": "exposed",
        "memset_send~fix": "pass",
        "memset_reduce": "exposed",
        "memset_reduce~fix": "pass",
    }
    first, *middle, last = ran.lines()
    assert (first["type"], first["ranks"], first["simulated"]) == ("run", size, True)
    assert [line["type"] for line in middle] == ["start", "result"] * first["planned"]
    assert last["type"] == "end"
    assert ran.rows["memset_send"]["gated"] == {"trials": 2 * size, "wrong": 2 * size}
    roots = max(2, size)  # a trial counts on the root alone, and each rank has its turn
    assert ran.rows["memset_reduce"]["gated"] == {"trials": roots, "wrong": roots}
    assert ran.said.count("Results: ") == 1


def test_a_large_world_leaves_short_lines_and_only_rank_0_writes(tmp_path):
    apart = 'mkdir "$PMI_RANK" && cd "$PMI_RANK" && exec "$@" > said 2>&1'
    words = *RUN, "--cases", CASES, "-k", "memset_send", "--trials", "1", "--timeout", "600"
    done = subprocess.run(
        [MPIEXEC, "-n", "32", "sh", "-c", apart, "sh", *words],
        cwd=tmp_path,
        env=os.environ | launch.ENV,
        stdin=subprocess.DEVNULL,
        timeout=900,
    )
    assert done.returncode == 0, (tmp_path / "0/said").read_text()
    for rank in range(1, 32):
        assert [(p.name, p.stat().st_size) for p in (tmp_path / str(rank)).iterdir()] == [
            ("said", 0)
        ]
    (out,) = (tmp_path / "0/reports").glob("*.jsonl")
    (first,) = launch.lines(out, "run")
    assert (first["ranks"], len(first["placements"])) == (32, CAP)
    row = launch.results(out)["memset_send"]
    assert row["gated"] == {"trials": 32, "wrong": 32}
    assert row["shares"]["exposed"]["ranks"] == 32
    assert row["saw"] == row["made"] == list(range(CAP))
    assert "on rank 15;" in row["evidence"]["text"]  # rank 0's ring closes within its group
    assert len(json.dumps(row)) < 2500


def test_network_peers_need_a_second_node(tmp_path):
    ran = run(tmp_path / "r.jsonl", "--peers", "network", ranks=2)
    assert_refused(ran.done, 3, "--peers network needs two nodes", "srun -N 2")
    assert not list(tmp_path.iterdir())


def test_network_peers_are_on_different_nodes(tmp_path):
    senders = {}
    for peers in ("node", "network"):
        out = tmp_path / f"{peers}.jsonl"
        ran = run(out, "-k", "memset_send", "--peers", peers, ranks=2, env=TWO_NODES)
        assert ran.code == 0, ran.said
        assert [(line["nodes"], line["peers"]) for line in ran.lines("run")] == [(2, peers)]
        senders[peers] = "on rank 1;" in ran.rows["memset_send"]["evidence"]["text"]
    assert senders == {"node": False, "network": True}


def test_the_tests_that_need_several_ranks_pass():
    words = "-m", "mpi4py", "-m", "pytest", "-xq", "--with-mpi", "-p", "no:cacheprovider"
    done = launch.python(*words, HERE / "on_ranks.py", ranks=3, cwd=launch.ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == 3 and "skipped" not in done.stdout
