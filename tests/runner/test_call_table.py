"""A stall on a busy machine changes no row of the call table, and hides no early return."""

import pytest
from runner.running import run

ROW = "call_memset[call=plain,memory=device,offset=0,size=64]"
WAITING = "--quirk", "blocking-memset"
MAIN = """
import sys
from coherence.cli import main
from coherence.runner.measure.judge import Judge
{}
Judge.measure, measure = disturbed, Judge.measure
sys.exit(main())
"""
# The stream looks busy after each wait of the first measurement, as it does on a loaded machine.
SLOW_QUERIES = """
from coherence.runner.execute.gates import StreamGate
StreamGate._soon_idle, soon_idle = lambda gate: False, StreamGate._soon_idle
def disturbed(judge, listing, targets, *more, **options):
    seen = measure(judge, listing, targets, *more, **options)
    if targets:
        StreamGate._soon_idle = soon_idle
    return seen
"""
# What each rank's measurements show, in turn; the last one repeats.
SCRIPTED = """
from coherence.runner.measure.forcing import GatedCounts
scripts = [each.split() for each in {!r}]
def disturbed(judge, listing, targets, *more, **options):
    seen = measure(judge, listing, targets, *more, **options)
    script = scripts[judge.ranks.world.rank]
    for target in targets:
        word = script.pop(0) if script[1:] else script[0]
        early, waits = int(word in ("early", "both")), word in ("wait", "both")
        seen.gated[target.conflict.pair] = GatedCounts(
            1, counted=early, wrong_trials=word == "wrong", waited=0 if waits else None
        )
    return seen
"""


def measured(out, patch, *words, **options):
    through = "-c", MAIN.format(patch)
    ran = run(out, "-k", ROW, *words, cases=None, trials=1, through=through, **options)
    (row,) = ran.lines("call")
    return ran, row


def test_a_wait_that_one_measurement_missed_is_no_change_for_the_worse(tmp_path):
    old = run(tmp_path / "old.jsonl", "-k", ROW, *WAITING, cases=None, trials=1)
    ran, row = measured(tmp_path / "new.jsonl", SLOW_QUERIES, *WAITING, "--baseline", old.out)
    assert (row["behaviour"], ran.code) == ("waits", 0), ran.said


@pytest.mark.parametrize(
    ("scripts", "behaviour"),
    [
        (["neither neither neither neither wait"], "waits"),
        (["neither early"], "returns early"),
        (["both early"], "returns early"),
        (["both wait"], "varies"),
        (["neither wrong wait"], "violation"),
        (["neither"], "skipped"),
        (["wait neither", "neither wait"], "waits"),
        (["early", "wait early"], "returns early"),
        (["early wait", "wait"], "varies"),
        (["wait", "early"], "varies"),
        (["wait", "neither"], "skipped"),
    ],
)
def test_an_unclear_call_is_measured_again(tmp_path, scripts, behaviour):
    _, row = measured(tmp_path / "run.jsonl", SCRIPTED.format(scripts), ranks=len(scripts))
    assert row["behaviour"] == behaviour
    assert ("neither a wait nor an early return" in row["reason"]) == (behaviour == "skipped")
    assert (row["early"] > 0) == (behaviour in ("varies", "returns early"))
