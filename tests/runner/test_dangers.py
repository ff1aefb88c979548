"""No default test is likely to end the job, and a skip for that reason counts as neutral."""

import json

import pytest
from launch import coherence
from runner.running import keep, run

from coherence import Program
from coherence.oracle import analyse
from coherence.oracle.plan import plan
from coherence.program.loading import Selection, catalogue
from coherence.runner.rank.dangers import Dangers

WITH_A_PATCH = """
import sys
from coherence.cli import main
from coherence.gpu.sim.node import Node
from coherence.site import mpi
{}
sys.exit(main())
"""
HIP_7 = "Node.RuntimeGetVersion = lambda node: 70051831"
CRAY = """
from coherence.runner.rank import dangers
class Cray:
    version, is_cray = lambda: "Cray MPICH {}", lambda: True
dangers.mpi = Cray
"""
POOL = "freed_under_isend"
SIXTY = "many_in_flight[buffers=60,slices=1,size=16388]"


def patched(out, patch, *words, **options):
    through = "-c", WITH_A_PATCH.format(patch)
    return run(out, *words, cases=None, trials=1, through=through, **options)


@pytest.mark.parametrize(
    ("version", "cases"),
    [(60342134, set()), (70051831, {"ipc_event_recorded_again"})],
)
def test_no_default_row_is_held_back_on_hip_6_3_and_only_one_on_hip_7(version, cases):
    recent = Dangers(hip=version, most_messages=None)
    entries = plan(Selection().apply(catalogue()), "hip")
    held_back = {entry.case for entry in entries if recent.of(analyse(entry.listing, "hip"))}
    assert held_back == cases


def test_hip_6_4_launches_no_graph_with_branches_unless_asked(tmp_path):
    patch, chosen = HIP_7.replace("70051831", "60443484"), keep("side_branch", "graph_copies_to")
    old = patched(tmp_path / "old.jsonl", "", *chosen, *(others := keep("kernel_then[")))
    ran = patched(tmp_path / "r.jsonl", patch, *chosen, *others, "--baseline", old.out)
    assert "--dangerous" in ran.rows["side_branch_ends_last[then=stream]"]["reason"]
    # Its control has a branch, which is no reason to refuse the upgrade.
    assert ran.verdicts["graph_copies_to_host[size=64,sync=stream]"] == "inconclusive"
    assert ran.code == 0, ran.said
    asked = patched(tmp_path / "asked.jsonl", patch, "--dangerous", *chosen)
    assert "skipped" not in asked.verdicts.values()


def test_hip_6_4_shows_its_ignored_wait_for_an_ipc_event(tmp_path):
    words = "--quirk", "ipc-event-ignored", "-k", "ipc_event_recorded_again"
    ran = patched(tmp_path / "r.jsonl", HIP_7.replace("70051831", "60443484"), *words, ranks=2)
    assert (ran.code, ran.verdicts["ipc_event_recorded_again[records=40]"]) == (1, "violation")


def test_hip_7_withdraws_pool_memory_from_mpi_unless_asked(tmp_path):
    chosen = keep(POOL, "overwritten_under_irecv", "memset_then_read")
    old = patched(tmp_path / "6.jsonl", "", *chosen)
    new = patched(tmp_path / "7.jsonl", HIP_7, *chosen, "--baseline", old.out)
    asked = patched(tmp_path / "asked.jsonl", HIP_7, "--suite", "full", "--dangerous", *chosen)
    pooled = [row for row in new.rows.values() if row["case"] == POOL]
    assert [(row["verdict"], "--dangerous" in row["reason"]) for row in pooled] == [
        ("skipped", True)
    ] * 2
    assert new.code == 0, new.said
    assert asked.verdicts.items() >= old.verdicts.items() and "skipped" not in old.verdicts.values()


def test_forgetting_dangerous_is_still_a_change_for_the_worse(tmp_path):
    cases = tmp_path / "frees.py"
    cases.write_text(
        "from coherence import case\n@case()\ndef early(p):\n"
        "    p.kernel(p.stream('nonblocking'), read=(buf := p.alloc('registered', 64)))\n"
        "    p.free(buf)\n"
    )
    old = run(tmp_path / "old.jsonl", "--dangerous", cases=cases)
    assert run(tmp_path / "new.jsonl", "--baseline", old.out, cases=cases).code == 1


@pytest.mark.parametrize(
    ("version", "cache", "verdict"),
    [("8.1.32.110", "", "skipped"), ("8.1.32.110", "1000", "pass"), ("9.0.1.498", "", "pass")],
)
def test_an_older_cray_mpich_gets_no_more_messages_than_it_survives(
    tmp_path, version, cache, verdict
):
    env = {"MPICH_GPU_IPC_CACHE_MAX_SIZE": cache}
    ran = patched(tmp_path / "r.jsonl", CRAY.format(version), "-k", SIXTY, env=env)
    assert ran.verdicts[SIXTY] == verdict


def test_the_form_that_faults_a_cray_s_gpu_is_there_on_request():
    def large(*words):
        rows = json.loads(coherence("list", "--json", "-k", "many_in_flight", *words).stdout)
        shapes = [(int(row["params"]["buffers"]), int(row["params"]["size"])) for row in rows]
        return [(count, size) for count, size in shapes if count >= 100 and size >= 2_000_000]

    assert large("--dangerous") and not large("--suite", "full")


@pytest.mark.parametrize(
    ("order", "dangerous"),
    [
        ("wait free reuse", False),
        ("free reuse wait", False),
        ("free wait reuse", True),
        ("free wait", True),
        ("free barrier reuse wait", True),
    ],
)
def test_mpi_must_not_progress_a_request_on_freed_memory(order, dangerous):
    p = Program()
    buf, stream = p.alloc("pool", 64), p.stream("nonblocking")
    request = p.irecv(buf)
    calls = {
        "wait": lambda: p.wait(request),
        "free": lambda: p.free(buf, stream),
        "reuse": lambda: p.reuse(buf, stream),
        "barrier": p.barrier,
    }
    for call in order.split():
        calls[call]()
    assert bool(Dangers(hip=0, most_messages=None).of(analyse(p.build(), "cuda"))) == dangerous


@pytest.mark.parametrize(("switch", "verdict"), [("0", "skipped"), ("1", "pass")])
def test_cray_mpich_gets_managed_memory_only_if_told_to_take_it(tmp_path, switch, verdict):
    cases = tmp_path / "managed.py"
    cases.write_text(
        "from coherence import case\n@case()\ndef sent(p):\n    p.send(p.alloc('managed', 64))\n"
    )
    patch = (
        "from coherence.runner.rank import capabilities; from types import SimpleNamespace\n"
        "capabilities.mpi = SimpleNamespace(**vars(mpi) | {'is_cray': lambda: True})"
    )
    env = {"MPICH_GPU_SUPPORT_ENABLED": "1", "MPICH_GPU_MANAGED_MEMORY_SUPPORT_ENABLED": switch}
    through = "-c", WITH_A_PATCH.format(patch)
    ran = run(tmp_path / "r.jsonl", cases=cases, through=through, env=env)
    assert ran.verdicts == {"sent": verdict}
