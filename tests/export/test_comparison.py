"""The benchmark's comparison of the kit with a reproducer must be able to fail."""

import runpy

import pytest
from launch import ROOT

agreement = runpy.run_path(str(ROOT / "benchmarks/reproducers.py"))["agreement"]


@pytest.mark.parametrize(
    ("verdict", "code", "gated", "ran_out", "natural", "outcome"),
    [
        ("exposed", 1, 5, 0, 0, "same"),
        ("exposed", 0, 0, 0, 0, "DIFFERENT"),
        ("pass", 0, 0, 5, 0, "same"),
        ("pass", 1, 0, 5, 1, "DIFFERENT"),
        ("masked", 0, 0, 5, 0, "same"),
        ("masked", 0, 0, 0, 0, "DIFFERENT"),
        ("unseen", 1, 0, 0, 1, "rare"),
        ("unseen", 1, 1, 0, 0, "DIFFERENT"),
        ("unseen", 1, 0, 0, 100, "DIFFERENT"),
        ("skipped", 0, 0, 0, 0, "DIFFERENT"),
        ("error", 0, 0, 0, 0, "DIFFERENT"),
    ],
)
def test_outcomes(verdict, code, gated, ran_out, natural, outcome):
    kit = {
        "verdict": verdict,
        "gated": {"trials": 5, "wrong": 5 * (verdict == "exposed")},
        "natural": {"trials": 50, "wrong": 0},
    }
    counts = {"gated_trials": 5, "gated_wrong": gated, "gated_ran_out": ran_out}
    counts |= {"gated_discarded": 0, "natural_trials": 200, "natural_wrong": natural}
    assert agreement(kit, code, counts) == outcome


def test_a_reproducer_that_gave_no_counts_agrees_only_with_a_skip():
    assert agreement({"verdict": "skipped"}, 3, None) == "same"
    assert agreement({"verdict": "exposed"}, 1, None) == "DIFFERENT"


def test_discarded_trials_show_a_wait():
    counts = {"gated_trials": 0, "gated_ran_out": 0, "gated_discarded": 5}
    assert agreement({"verdict": "masked"}, 0, counts) == "same"
