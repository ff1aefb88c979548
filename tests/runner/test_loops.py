"""Loops on real ranks: their verdicts, and faults that strike some turns alone."""

import pytest
from runner.running import HERE, keep, run

from coherence.runner.job.loop import time_limit

CASES = HERE / "loops.py"
CORRECT = "exchange[turns=9,forgotten=None]"
WITH_A_PATCH = """
import sys
from coherence.cli import main
from coherence.gpu.sim.node import Node
from coherence.runner.execute.bound import BoundProgram
{}
sys.exit(main(sys.argv[1:]))
"""
# One stream synchronization of each trial does not wait.
ONE_WAIT_FAILS = """
trial, wait, calls = BoundProgram.trial, Node.StreamSynchronize, []
def counting(*arguments):
    calls.clear()
    return trial(*arguments)
def faulty(node, stream):
    calls.append(stream)
    if len(calls) != {}:
        wait(node, stream)
BoundProgram.trial, Node.StreamSynchronize = counting, faulty
"""
TELLS_OF_LATE_BINDING = """
from coherence.runner.execute.binder import Binder
from coherence.runner.execute.buffers import Buffers
bind, refill, reuse, running = Binder.bind, Buffers.refill, Buffers.reuse, []
def refilling(data, stop):
    running.clear()
    refill(data, stop)
    running.append(data)
def binding(binder, index):
    if binder.data in running and binder.data.reused:
        print("bound in a trial that counts", file=sys.stderr)
    return bind(binder, index)
Binder.bind, Buffers.refill = binding, refilling
"""


def patched(tmp_path, patch, *words):
    through = "-c", WITH_A_PATCH.format(patch)
    return run(tmp_path / "r.jsonl", *words, cases=CASES, ranks=2, through=through)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    return run(tmp_path_factory.mktemp("loops") / "r.jsonl", cases=CASES, ranks=2)


def test_the_verdicts(ran):
    assert ran.code == 0, ran.said
    assert {name: verdict for name, verdict in ran.verdicts.items() if "~" not in name} == {
        "never_awaited[turns=2]": "exposed",
        "never_awaited[turns=12]": "exposed",
        "small_sends[turns=2]": "pass",
        "small_sends[turns=12]": "pass",
        "only_a_small_send": "inconclusive",
        CORRECT: "pass",
        "exchange[turns=9,forgotten=4]": "exposed",
        "clearing[turns=130]": "pass",
        "scratch[turns=6]": "pass",
        "residual[turns=8,waits=True]": "pass",
        "residual[turns=8,waits=False]": "exposed",
        "products[turns=4,locked=True]": "pass",
        "products[turns=4,locked=False]": "exposed",
        "half_proven": "inconclusive",
        "two_buffers[unpack=kernel,waits=False]": "exposed",
        "two_buffers[unpack=kernel,waits=True]": "pass",
        "two_buffers[unpack=copy,waits=False]": "exposed",
        "two_buffers[unpack=copy,waits=True]": "pass",
    }
    assert {verdict for name, verdict in ran.verdicts.items() if name.endswith("~fix")} == {"pass"}


def test_a_race_whose_evidence_the_next_turn_erases_is_forced_every_time(ran):
    for turns in (2, 12):
        row = ran.rows[f"never_awaited[turns={turns}]"]
        assert row["gated"]["wrong"] == row["gated"]["trials"] > 0
        assert row["evidence"]["where"] == "field"


def test_evidence_that_a_step_in_between_erases_is_checked_before_that_step(ran, tmp_path):
    row = ran.rows["two_buffers[unpack=kernel,waits=False]"]
    assert row["gated"]["wrong"] == row["gated"]["trials"] > 0 == row["natural"]["wrong"]
    correct = "two_buffers[unpack=kernel,waits=True]"
    row = patched(tmp_path, ONE_WAIT_FAILS.format(1), *keep(correct)).rows[correct]
    assert row["verdict"] == "violation"
    assert "a stream synchronization waits" in row["reason"]


def test_a_send_that_is_copied_at_once_is_listed(ran):
    assert "step 3 (MPI_Isend) is copied at once" in ran.rows["small_sends[turns=12]"]["reason"]


def test_an_inconclusive_says_how_many_orderings_were_proven(ran):
    assert ran.rows["half_proven"]["reason"].startswith("1 of 2 synchronizations")


def test_a_loop_is_gated_in_its_first_a_middle_and_its_last_turn(ran):
    packs = [c for c in ran.rows[CORRECT]["conflicts"] if "(MPI_Send) reads it" in c["text"]]
    assert [(c["first"], c["gated"]["trials"] > 0) for c in packs] == [
        (2, True),
        (30, True),
        (58, True),
    ]
    assert packs[0]["text"].endswith("(in iterations 1 to 9 of 9)")


@pytest.mark.parametrize("wait", [1, 9, 17])
def test_a_wait_that_fails_in_one_of_those_turns_alone_is_a_violation(tmp_path, wait):
    row = patched(tmp_path, ONE_WAIT_FAILS.format(wait), *keep(CORRECT)).rows[CORRECT]
    assert row["verdict"] == "violation"
    assert "a stream synchronization waits" in row["reason"]


def test_steps_are_bound_before_the_trial_also_where_a_buffer_is_freed(tmp_path):
    ran = patched(tmp_path, TELLS_OF_LATE_BINDING, *keep("scratch"))
    assert ran.verdicts["scratch[turns=6]"] == "pass"
    assert "bound in a trial" not in ran.said


def test_a_long_program_has_a_longer_time_limit():
    assert [time_limit(120, steps) for steps in (0, 500, 501, 5000)] == [120, 120, 240, 1200]
