"""What the verdicts turn on, and the evidence that comes with them."""

import re

import pytest
from runner.running import HERE, assert_refused, keep, run

MEMSETS = "memset_send", "memset_reduce", "erased_sum"
ALLOCATIONS = """
import sys
from coherence.cli import main
from coherence.gpu import Runtime

def alloc(self, memory, *more, real=Runtime.alloc):
    print("allocates", memory)
    return real(self, memory, *more)

Runtime.alloc = alloc
sys.exit(main())
"""


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    out = tmp_path_factory.mktemp("usual") / "r.jsonl"
    ran = run(out, *keep(*MEMSETS, "synced_read"), "--require", "host-access,multi-gpu", ranks=3)
    assert ran.code == 0, ran.said
    return ran


def test_a_stale_message_names_its_sender(usual):
    row = usual.rows["memset_send"]
    evidence = row["evidence"]
    assert evidence["text"] == ("bytes 0-63 hold the old contents on rank 2; hipMemset had not run")
    assert evidence["rank"] == 0 and "MPI_Send" in evidence["where"]
    assert re.fullmatch(r"0x(..)\1\1\1", evidence["expected"])
    assert evidence["found"] != evidence["expected"]
    assert row["made"] == row["saw"] == [0, 1, 2]


def test_a_stale_sum_names_those_who_gave_to_it_and_shows_on_the_root_alone(usual):
    row = usual.rows["memset_reduce"]
    assert row["evidence"]["text"] == (
        "bytes 0-39 hold a sum with the old contents of buf0 from ranks 0, 1, 2; "
        "hipMemset had not run"
    )
    assert row["gated"] == {"trials": 3, "wrong": 3}  # each rank is the root once
    assert row["made"] == row["saw"] == [0, 1, 2]


def test_a_late_memset_is_seen_to_erase_the_sum(usual):
    text = usual.rows["erased_sum"]["evidence"]["text"]
    assert text.startswith("bytes 0-39 hold what hipMemset wrote on rank 0; ")
    assert text.endswith("it ran late, and erased a newer value")


def test_a_pass_rests_on_an_exposed_control(usual):
    passed = [row for row in usual.rows.values() if row["verdict"] == "pass"]
    assert len(passed) == 4
    for row in passed:
        assert [usual.verdicts[name] for name in row["controls"]] == ["exposed"]
        assert row["gated"]["trials"] and not row["gated"]["wrong"] and not row["evidence"]


def test_a_memset_that_waits_masks_the_race_and_its_fix_proves_nothing(tmp_path):
    ran = run(tmp_path / "r.jsonl", *keep(*MEMSETS), "--quirk", "blocking-memset", ranks=2)
    assert ran.code == 0
    for name in MEMSETS:
        assert (ran.verdicts[name], ran.rows[name]["waited_in"]) == ("masked", "hipMemset")
        assert ran.verdicts[f"{name}~fix"] == "inconclusive"


def test_without_gates_the_races_go_unseen(tmp_path):
    ran = run(tmp_path / "r.jsonl", *keep(*MEMSETS), "--no-gates", ranks=2)
    assert ran.code == 0 and set(ran.verdicts.values()) == {"unseen", "inconclusive"}
    for row in map(ran.rows.get, MEMSETS):
        assert (row["verdict"], row["reason"]) == ("unseen", "nothing was delayed (--no-gates)")
        assert row["bound"] == pytest.approx(3 / row["natural"]["trials"])


def test_a_fault_on_one_rank_is_laid_at_that_rank(tmp_path):
    ran = run(tmp_path / "r.jsonl", "-k", "synced", "--quirk", "sync-early-on-one-rank", ranks=3)
    row = ran.rows["synced_read"]
    assert (ran.code, row["verdict"], row["made"], row["saw"]) == (1, "violation", [2], [2])
    assert {key: share["ranks"] for key, share in row["shares"].items()} == {
        "pass": 2,
        "violation": 1,
    }


def test_a_violation_fails_the_run_unless_the_baseline_has_it_too(tmp_path, usual):
    def broken(name, *words):
        quirk = "--quirk", "stream-sync-returns-early"
        return run(tmp_path / name, *keep(*MEMSETS, "synced_read"), *quirk, *words, ranks=2)

    first = broken("first.jsonl")
    assert (first.code, first.verdicts["synced_read"]) == (1, "violation")
    assert first.rows["synced_read"]["causes"][0]["rules"][0]["grade"] == "documented"
    assert broken("known.jsonl", "--baseline", first.out).code == 0
    assert broken("new.jsonl", "--baseline", usual.out).code == 1


def test_masked_turning_exposed_is_a_change_for_the_worse(tmp_path):
    old = run(tmp_path / "old.jsonl", "-k", "memset_send", "--quirk", "blocking-memset")
    new = run(tmp_path / "new.jsonl", "-k", "memset_send", "--baseline", old.out)
    assert (old.code, new.code) == (0, 1)
    assert "violation" not in new.verdicts.values()


def test_a_real_baseline_is_refused_before_a_simulated_run(tmp_path, usual):
    real = tmp_path / "real.jsonl"
    real.write_text(usual.out.read_text().replace('"simulated":true', '"simulated":false'))
    ran = run(tmp_path / "r.jsonl", "--baseline", real, ranks=2)
    assert_refused(ran.done, 2, "is simulated and")
    assert list(tmp_path.iterdir()) == [real]


def test_what_the_machine_lacks_is_skipped_with_the_reason(tmp_path):
    lacking = "--quirk", "one-gpu", "--quirk", "no-host-access", "--device-mpi", "p2p"
    chosen = keep("device_load", "second_gpu", "memset_reduce", "memset_send")
    ran = run(tmp_path / "r.jsonl", *chosen, *lacking, ranks=2)
    skips = {name: row["reason"] for name, row in ran.rows.items() if row["verdict"] == "skipped"}
    reasons = {
        "device_load": "the CPU cannot read device memory here",
        "second_gpu": "it needs 2 GPUs in a rank, and a rank sees 1",
        "memset_reduce": "this MPI takes device pointers in sends and receives alone "
        "(--device-mpi p2p)",
    }
    assert skips == {name + twin: why for name, why in reasons.items() for twin in ("", "~fix")}
    assert (ran.code, ran.verdicts["memset_send"]) == (0, "exposed")
    assert "the CPU cannot read device memory" in ran.said
    (first,) = ran.lines("run")
    assert first["capabilities"] == {"host-access": False, "device-mpi": True, "multi-gpu": False}


@pytest.mark.parametrize(
    ("ranks", "readable", "skipped"), [(1, False, True), (1, True, False), (2, False, False)]
)
def test_a_lone_rank_sends_nothing_from_the_host_to_memory_that_it_cannot_write(
    tmp_path, ranks, readable, skipped
):
    quirk = () if readable else ("--quirk", "no-host-access")
    ran = run(tmp_path / "r.jsonl", *quirk, cases=HERE / "mixed_ends.py", ranks=ranks)
    skips = {name: row["reason"] for name, row in ran.rows.items() if row["verdict"] == "skipped"}
    why = "a message from host to device memory needs a second rank here"
    upward = [f"message[call={call},source=pinned]" for call in ("send", "recv", "sendrecv")]
    assert skips == (dict.fromkeys(upward, why) if skipped else {})
    assert list(ran.verdicts.values()).count("pass") == 6 - len(skips)


def test_a_run_of_skips_alone_is_not_ready(tmp_path):
    ran = run(tmp_path / "r.jsonl", "-k", "memset_send", "--device-mpi", "none")
    assert (ran.code, set(ran.verdicts.values())) == (3, {"skipped"})


def test_require_names_all_that_is_missing(tmp_path):
    words = "--quirk", "one-gpu", "--device-mpi", "none"
    needed = "--require", "host-access, device-mpi", "--require", "multi-gpu"
    ran = run(tmp_path / "r.jsonl", *words, *needed, ranks=2)
    assert_refused(ran.done, 3, "--require is not met", "device-mpi: ", "multi-gpu: ")
    assert "host-access" not in ran.said and not list(tmp_path.iterdir())


def test_a_derived_control_stops_once_it_is_proven_and_a_written_race_goes_on(tmp_path):
    race = "kernel_then[memory=device,observer=cpu,sync=none]"
    correct = "many_streams[streams=12,sync=stream]"
    rows = run(tmp_path / "r.jsonl", *keep(race, correct), cases=None, trials=3).rows
    assert (rows[race]["gated"]["wrong"], rows[race]["natural"]["trials"]) == (3, 30)
    assert (rows[correct]["verdict"], rows[correct]["natural"]["trials"]) == ("pass", 30)
    controls = [rows[name] for name in rows[correct]["controls"]]
    assert [(row["gated"]["wrong"], row["natural"]["trials"]) for row in controls] == [(3, 3)] * 12


@pytest.fixture(scope="module")
def on_two_queues(tmp_path_factory):
    out = tmp_path_factory.mktemp("queues") / "r.jsonl"
    return run(out, "--quirk", "shared-queues", cases=HERE / "many_streams.py").rows


def test_the_streams_of_a_conflict_get_different_queues(on_two_queues):
    racy = [row for row in on_two_queues.values() if row["case"] == "across_streams"]
    racy = [row for row in racy if not row["ordered"]]
    assert [row["verdict"] for row in racy] == ["exposed"] * 8
    assert [on_two_queues[row["fix"]]["verdict"] for row in racy] == ["pass"] * 8


def test_a_shared_queue_costs_the_proof_of_its_own_conflict_and_no_other(on_two_queues):
    correct = on_two_queues["three_pairs"]
    assert correct["verdict"] == "inconclusive"
    assert correct["reason"].startswith("2 of 3 ") and "share a hardware queue" in correct["reason"]
    controls = [on_two_queues[name]["verdict"] for name in correct["controls"]]
    assert sorted(controls) == ["exposed", "exposed", "unseen"]


def test_an_excluded_memory_kind_is_never_allocated(tmp_path):
    chosen, watched = keep("unnamed", "synced_read"), ("-c", ALLOCATIONS)
    assert "allocates managed" in run(tmp_path / "with.jsonl", *chosen, through=watched).said
    ran = run(tmp_path / "without.jsonl", *chosen, "--exclude", "managed", through=watched)
    assert set(re.findall(r"allocates (\w+)", ran.said)) == {"pinned", "pageable", "device"}
    assert set(ran.rows) == {"synced_read", "synced_read~control"}


def test_the_call_table_runs_before_mpi_has_seen_a_buffer(tmp_path):
    words = "--suite", "smoke", "--family", "memset", "--family", "calls"
    ran = run(tmp_path / "r.jsonl", *words, cases=None, trials=1)
    kinds = [line["type"] for line in ran.lines() if line["type"] in ("call", "result")]
    assert ran.code == 0 and set(kinds) == {"call", "result"} and kinds == sorted(kinds)
