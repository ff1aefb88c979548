from runner.running import HERE, keep, run

from coherence.oracle import Conflict
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.trials import Measurement
from coherence.runner.measure.verdicts import Outcome, RankVerdict

CASES = HERE / "near_misses.py"
WITH_A_PATCH = """
import sys, time
from coherence.cli import main
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.status import Failure
{}
sys.exit(main(sys.argv[1:]))
"""
NO_IPC_EVENTS = """
def refuse(node, handle):
    raise Failure(1)
Node.IpcOpenEventHandle = refuse
"""
# While a gate spins, a copy stalls for 30 ms: long enough to outlast any shorter gate.
A_STALL = """
import coherence.gpu.sim.kernels as kernels
copy, gate, lengths = Node.Memcpy, kernels.Kernels.gate, []
def timed(self, flags, ticks):
    lengths.append(ticks / kernels.TICKS_PER_SECOND)
    return gate(self, flags, ticks)
def stalled(node, *arguments):
    if node.schedule.pending:
        end = time.monotonic() + 0.03
        if lengths[-1] < 0.03:
            node.schedule.wait(node.schedule.pending)
        time.sleep(max(0, end - time.monotonic()))
    copy(node, *arguments)
Node.Memcpy, kernels.Kernels.gate = stalled, timed
"""
ONE_IN_TWENTY = """
from itertools import count
from coherence.runner.execute.bound import BoundProgram
trial, wrongs = BoundProgram.trial, count(1)
def rarely(bound, *calls):
    wrong = trial(bound, *calls)
    return wrong if wrong and next(wrongs) % 20 == 0 else []
BoundProgram.trial = rarely
"""
# Passes each trial of one kind of gate through the `spoil` that follows it.
SPOILED = """
from coherence.runner.execute.gates import {0} as Gate
trial = Gate.trial
Gate.trial = lambda gate: spoil(gate, trial(gate))
"""
THREAD_GATES, STREAM_GATES = map(SPOILED.format, ("ThreadGate", "StreamGate"))
# As on a busy node: each thread gate has run out, the first time, before the other thread starts.
A_LATE_THREAD = f"""{THREAD_GATES}
tried = set()
def spoil(gate, wrong):
    key = gate.bound.listing.hash, gate.conflict.pair
    gate.entered &= key in tried
    tried.add(key)
    return wrong
"""
# The gate between the descriptor's two writes holds nothing back; the other gates work.
A_DEAD_GATE = f"""{THREAD_GATES}
from coherence.program import steps
def spoil(gate, wrong):
    writes = all(isinstance(gate.steps[n], steps.SetBias) for n in gate.conflict.pair)
    return [] if writes else wrong
"""
# Each control gives wrong data, but only ever after its gate has run out.
NEVER_HELD = f"""{STREAM_GATES}
def spoil(gate, wrong):
    gate.held = False
    return wrong
"""
# As a large message between ranks that share a GPU: wrong, and slow enough to look like a wait.
A_SLOW_CALL = f"""{STREAM_GATES}
from coherence.runner.measure.forcing import CONVINCING_WAIT
def spoil(gate, wrong):
    if gate.conflict.racy and gate.seconds < 2 * max(4 * gate.slack, CONVINCING_WAIT):
        gate.held, gate.waited = False, gate.conflict.second
    return wrong
"""
TELLS_OF_EACH_MEASUREMENT = """
from coherence.runner.measure.judge import Judge
measure = Judge.measure
def told(judge, listing, *rest, **options):
    print("measured", listing.hash, file=sys.stderr)
    return measure(judge, listing, *rest, **options)
Judge.measure = told
"""
LOCKED = "descriptor_across_threads[sharing=locked,gpus=1,observer=cpu]"
UNLOCKED = f"{LOCKED}~control3"


def near(tmp_path, *words, patch=None, cases=CASES, **options):
    through = ("-c", WITH_A_PATCH.format(patch)) if patch else ("-m", "coherence")
    return run(tmp_path / "run.jsonl", *words, cases=cases, through=through, **options)


def test_every_synchronization_that_matters_is_gated(tmp_path):
    chosen = keep("rewritten", "third_block", "names_an")
    ran = near(tmp_path, *chosen, "--quirk", "stream-sync-returns-early", ranks=3)
    for name in ("rewritten", "third_block", "names_an_ordered_control~control"):
        assert ran.verdicts[name] == "violation"
        assert "a stream synchronization waits" in ran.rows[name]["reason"]
    assert ran.verdicts["names_an_ordered_control"] == "inconclusive"


def test_each_rank_is_the_root_of_a_gated_trial(tmp_path):
    ran = near(
        tmp_path, *keep("at_the_root"), "--quirk", "sync-early-on-one-rank", ranks=3, trials=1
    )
    rows = [row for row in ran.rows.values() if row["ordered"]]
    assert [(row["verdict"], row["saw"]) for row in rows] == [("violation", [2])] * 3


def test_no_pass_or_masked_without_proof(tmp_path):
    ran = near(tmp_path, *keep("guards_a_free", "half_masked"), "--quirk", "blocking-memset")
    assert ran.verdicts["guards_a_free"] == "inconclusive"
    assert ran.verdicts["half_masked"] == "unseen"
    assert ran.rows["half_masked"]["bound"] > 0


def test_a_stall_of_fixed_length_is_not_a_wait(tmp_path):
    assert near(tmp_path, *keep("stalled"), patch=A_STALL).verdicts["stalled"] == "exposed"


def test_a_runtime_without_ipc_events_skips_them(tmp_path):
    row = near(tmp_path, *keep("ipc_event"), patch=NO_IPC_EVENTS, ranks=2).rows["ipc_event"]
    assert row["verdict"] == "skipped" and "IpcOpenEventHandle failed" in row["reason"]


def test_a_pass_on_a_rare_control_takes_trials_enough_to_see_that_race(tmp_path):
    rows = near(tmp_path, *keep("error_survives"), patch=ONE_IN_TWENTY, cases=None).rows
    control, row = rows["error_survives[cleared=False]"], rows["error_survives[cleared=True]"]
    assert control["natural"] == {"trials": 20, "wrong": 1}
    assert (row["verdict"], row["natural"]) == ("pass", {"trials": 60, "wrong": 0})


def test_one_missed_gate_does_not_cost_a_pass(tmp_path):
    row = near(tmp_path, *keep(LOCKED), patch=A_LATE_THREAD, cases=None).rows[LOCKED]
    assert row["verdict"] == "pass", row["reason"]
    assert all(each["gated"]["trials"] for each in row["conflicts"] if each["discarded"])
    assert any(each["discarded"] for each in row["conflicts"])


def test_a_control_shows_the_implied_race_that_a_pass_rests_on(tmp_path):
    rows = near(tmp_path, *keep(LOCKED), cases=None).rows
    gated = {(c["first"], c["second"]): c["gated"] for c in rows[UNLOCKED]["conflicts"]}
    assert gated[1, 4] == {"trials": 2, "wrong": 2}
    assert rows[LOCKED]["verdict"] == "pass"


def test_a_neighbouring_race_does_not_vouch_for_an_implied_one(tmp_path):
    verdicts = near(tmp_path, *keep(LOCKED), patch=A_DEAD_GATE, cases=None).verdicts
    assert (verdicts[UNLOCKED], verdicts[LOCKED]) == ("exposed", "inconclusive")


def test_a_pass_rests_on_the_measurement_that_its_control_s_row_stores(tmp_path):
    ran = near(tmp_path, *keep(LOCKED), patch=TELLS_OF_EACH_MEASUREMENT, cases=None)
    assert [ran.said.count(f"measured {row['hash']}") for row in ran.rows.values()] == [1] * 4


def test_wrong_data_behind_a_gate_that_did_not_hold_is_no_proof(tmp_path):
    verdicts = near(tmp_path, *keep("third_block"), patch=NEVER_HELD).verdicts
    assert verdicts == {"third_block~control": "exposed", "third_block": "inconclusive"}


def test_a_slow_call_that_gives_wrong_data_gets_a_longer_gate(tmp_path):
    assert near(tmp_path, *keep("third_block"), patch=A_SLOW_CALL).verdicts["third_block"] == "pass"


def test_a_race_that_was_not_gated_is_not_exposed_by_its_neighbour():
    gated, other = (Conflict(n, 2, (), "stream", None, 2, None, 2) for n in (0, 1))
    seen = Measurement(
        gated={gated.pair: GatedCounts(0.1, wrong_trials=1, proven=True)}, wrong_rounds=1
    )
    tried = Outcome(seen, RankVerdict("exposed"))
    assert tried.exposes(gated) and not tried.exposes(other)
