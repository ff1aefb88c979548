"""The exported C++, run for real on the CPU: over the stand-in runtime, on real MPI ranks."""

import re
from pathlib import Path

import pytest

from coherence.oracle import analyse
from coherence.program.loading import from_files

ALL = from_files([Path(__file__).with_name("every_step.py")])
ORDERED = [variant.id for variant in ALL if analyse(variant.listing, "hip").ordered]
PATIENT = 4, 6, 2000  # a lost race opens its gate at once, so a long limit costs nothing


@pytest.mark.parametrize("name", ORDERED)
def test_an_ordered_program_is_never_wrong(run, name):
    code, counts, errors = run(name, 2, 130 if "odd" in name else 6, 10)
    if "reuse" in name and code == 3:  # the stand-in's allocator need not give the address again
        assert "no trial counted" in errors
    else:
        assert code == 0, errors
    assert counts["gated_wrong"] == counts["natural_wrong"] == 0
    assert counts["first_wrong_seconds"] is None


@pytest.mark.parametrize(
    ("name", "trials"),
    [
        ("kernel_then_cpu[wait=none]", 4),
        ("memset_then_cpu", 4),
        ("managed", 4),
        ("kernel_then_send[memory=device]", 8),
        ("request_then_write[call=isend,early=True]", 8),
        ("request_then_write[call=irecv,early=True]", 8),
        ("collectives[synced=False]", 8),
        ("one_sided[synced=False]", 8),
        ("epochs[flush=fence,closed=False]", 8),
        ("epochs[flush=pscw,closed=False]", 8),
        ("matching[waited=False]", 8),
        ("ipc[event=False]", 8),
        ("shared_descriptor[locked=False]", 4),
        ("two_gpus[synced=False]", 8),
        ("time_steps[synced=False]", 24),
        ("stencil_of_atomics[synced=False]", 8),
        ("running_kernels[flag=False]", 8),
        ("forked_graph[fork=before_write]", 4),
        ("replayed_graph[synced=False]", 4),
        ("more_mpi[synced=False]", 24),
        ("persistent[early=True]", 24),
        ("rccl[synced=False]", 16),
        ("erased_evidence[synced=False]", 8),
    ],
)
def test_the_gate_makes_a_race_go_wrong_every_time(run, name, trials):
    code, counts, errors = run(name, *PATIENT)
    assert code == 1, errors
    assert (counts["gated_trials"], counts["gated_wrong"]) == (trials, trials)
    assert counts["gated_ran_out"] == 0
    assert counts["first_wrong_seconds"] > 0
    assert "first wrong value" in errors


def test_a_late_root_makes_an_early_read_of_a_sum_go_wrong(run):
    """The root may read too early as well, which counts if it does."""
    code, counts, errors = run("iallreduce_then_read[early=True]", *PATIENT)
    assert (code, counts["gated_discarded"]) == (1, 0), errors
    assert counts["gated_wrong"] == counts["gated_trials"] >= 4


def test_a_buffer_that_is_reused_too_soon_goes_wrong(run):
    code, counts, errors = run("pool_reuse[same_stream=False]", *PATIENT)
    assert (code, counts["gated_wrong"] >= 4) == (1, True), errors


@pytest.mark.parametrize(
    "name",
    ["modules[cache=address,name=0]", "modules[cache=address,name=1]", "last_error[clear=False]"],
)
def test_a_plain_mistake_needs_no_gate(run, name):
    code, counts, _ = run(name, 0, 5)
    assert (code, counts["natural_trials"], counts["natural_wrong"]) == (1, 5, 5)


def test_a_synchronization_waits_out_the_gate(run):
    code, counts, _ = run("kernel_then_cpu[wait=stream]", 3, 0, 300)
    assert (code, counts["gated_trials"], counts["gated_ran_out"]) == (0, 3, 3)


def test_a_broken_synchronization_is_caught(run):
    code, counts, _ = run("kernel_then_cpu[wait=stream]", *PATIENT, fault="early-sync")
    assert (code, counts["gated_wrong"]) == (1, 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("memset_then_cpu", {"fault": "no-gpu"}, "no GPU was found"),
        ("memset_then_cpu", {"fault": "hidden-memory"}, "the CPU cannot read"),
        ("kernel_then_send[memory=device]", {"fault": "hidden-memory"}, "GPU-aware"),
        ("kernel_then_send[memory=pinned]", {"ranks": 3}, "needs exactly 2 ranks"),
        ("two_gpus[synced=True]", {"fault": "one-gpu"}, "needs 2 GPUs"),
    ],
)
def test_a_machine_that_cannot_run_it_says_why(run, name, options, message):
    code, counts, errors = run(name, **options)
    assert (code, counts) == (3, {})
    assert message in errors


def test_no_trials_is_no_pass(run):
    assert run("kernel_then_cpu[wait=stream]", 0, 0).code == 3


@pytest.mark.parametrize("arguments", [["x"], ["-1"], ["1.5"], [""], [1, 1, 0], [1, 1, 1, 1]])
def test_bad_arguments_get_the_usage(run, arguments):
    code, _, errors = run("memset_then_cpu", *arguments)
    assert (code, errors[:6]) == (2, "usage:")


@pytest.mark.parametrize(
    ("name", "limit", "ran_out"),
    [
        ("lone_memset[memory=device]", 2000, 0),
        ("lone_memset[memory=pinned]", 200, 2),
        ("lone_free", 200, 2),
    ],
)
def test_the_gate_runs_out_in_front_of_a_lone_call_that_waits(run, name, limit, ran_out):
    code, counts, _ = run(name, 2, 0, limit)
    assert (code, counts["gated_ran_out"]) == (0, ran_out)


def test_only_the_root_counts_a_reduction(run):
    _, counts, _ = run("kernel_then_reduce", *PATIENT)
    assert (counts["gated_trials"], counts["gated_wrong"], counts["natural_trials"]) == (4, 4, 6)


def test_trials_that_an_earlier_call_waited_out_are_said_to_be_discarded(run):
    code, counts, said = run("memset_then_cpu", 3, 2, 20, fault="blocking-memset")
    assert (code, counts["gated_trials"], counts["gated_discarded"]) == (0, 0, 3)
    assert re.search(r"^conflict 1: 3 .*discarded", said, re.M)
    assert "0 of 0" not in said


def test_a_runtime_that_refuses_the_large_bar_question_still_runs(run):
    code, counts, errors = run("memset_then_cpu", *PATIENT, fault="rocm-5")
    assert (code, counts["gated_wrong"], counts["gated_discarded"]) == (1, 4, 0), errors


def test_a_gated_host_function_goes_wrong_every_time(run):
    code, counts, errors = run("host_functions[synced=False]", 2, 0, 200)
    assert (code, counts["gated_trials"], counts["gated_wrong"]) == (1, 2, 2), errors


def test_only_a_slow_host_function_shows_that_its_stream_does_not_wait(run):
    code, counts, errors = run(
        "host_functions[synced=True]", 1, 0, 300, fault="early-host-function"
    )
    assert (code, counts["gated_wrong"]) == (1, 1), errors


def test_a_gate_in_a_graph_shows_a_lost_edge(run):
    code, counts, errors = run("forked_graph[fork=after_write]", *PATIENT, fault="lost-edge")
    assert (code, counts["gated_trials"], counts["gated_wrong"]) == (1, 4, 4), errors


def test_a_later_launch_does_not_hide_that_the_gate_ran_out(run):
    code, counts, errors = run("replayed_graph[synced=True]", 1, 0, 100)
    assert code == 0, errors
    assert counts["gated_ran_out"] == counts["gated_trials"] > 1


@pytest.mark.parametrize("memory", ["pinned", "device"])
def test_the_right_write_in_the_wrong_row_is_wrong(run, memory):
    code, counts, errors = run(f"rows[to={memory}]", 0, 3, fault="swapped-rows")
    assert (code, counts["natural_wrong"]) == (1, 3)
    assert "buf1, from byte 243," in errors


def test_a_kernel_that_reaches_its_time_limit_proves_nothing(run):
    code, _, errors = run("slow_beside_a_kernel", fault="fast-clock")
    assert code == 3
    assert "time limit" in errors
    assert "wrong value" not in errors


def test_two_rccl_ranks_can_share_a_gpu(run):
    code, counts, errors = run("rccl[synced=True]", 0, 3, fault="one-gpu")
    assert (code, counts["natural_trials"]) == (0, 6), errors
