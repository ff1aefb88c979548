"""The conformance suite names HIP's known bugs, and excuses nothing else."""

import pytest
from launch import ROOT, python

BUGS = "-p", "bugs_of_hip_6"


def conformance(rocm, headers, *words, quirks=""):
    """The stand-in has the version of the headers that it was built with."""
    return python(
        *("-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/conformance", "--backend", "hip"),
        *("-k", "2d_memset or latest_record", *words),
        env=rocm.stand_in("newest", headers) | {"COHERENCE_SIM_QUIRKS": quirks},
        cwd=ROOT,
    )


def test_the_bugs_are_named_before_hip_7(rocm):
    ran = conformance(rocm, "5.2", *BUGS)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "4 xfailed: before HIP 7.0, a 2D memset fills only the first row" in ran.stdout
    assert "1 xfailed: before HIP 7.0, a wait for an IPC event returns at once" in ran.stdout


@pytest.mark.parametrize(
    ("headers", "words", "quirks", "failed"),
    [("7.1", BUGS, "", 5), ("5.2", (), "memset-2d-ignores-pitch", 8)],
    ids=["the same bugs in HIP 7", "another bug before HIP 7"],
)
def test_any_other_failure_stands(rocm, headers, words, quirks, failed):
    ran = conformance(rocm, headers, *words, quirks=quirks)
    assert ran.returncode == 1 and f"\n{failed} failed" in ran.stdout, ran.stdout + ran.stderr
    assert "xfailed" not in ran.stdout
