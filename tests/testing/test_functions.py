"""`coherence.testing.explain` and `run`."""

import re
from pathlib import Path

import pytest
from launch import ROOT
from runner.cases import synced_read

from coherence.errors import InputError, NotReady
from coherence.program.cases import case_tests
from coherence.results.read import RunFile
from coherence.results.schema import End, Fault, Interrupted, Result, Run, Stalled
from coherence.testing import explain, run
from coherence.testing.outcomes import judged


def test_the_manuals_example_runs(monkeypatch, capsys):
    page = (ROOT / "docs/write-a-test.md").read_text()
    example = re.findall(r"```python\n(.*?)```", page, re.S)[-1]
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    exec(example, {})
    out = capsys.readouterr().out
    assert "halo_exchange[wait=none]: exposed (simulated)" in out
    assert "Call hipStreamSynchronize" in out


def test_a_case_of_the_catalogue_goes_by_its_name():
    (found,) = explain("error_survives", {"cleared": False}, api="cuda")
    assert not found.ordered and "Known since: ROCm 7.0" in str(found)


def test_a_machine_that_is_not_ready_raises():
    with pytest.raises(NotReady, match="multi-gpu"):
        run(synced_read, backend="sim", quirks=["one-gpu"], require=["multi-gpu"])


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"case": print}, "put @case"),
        ({"case": "memset_then_red"}, "Did you mean memset_then_read?"),
        ({"axes": {"wait": "none"}}, "synced_read"),
        ({"backend": "hip", "quirks": ["lazy"]}, "belong to the simulator"),
        ({"quirks": "lazy"}, "a list of names"),
        ({"trials": 0}, "1 or more"),
        ({"timeout": float("nan")}, "above 0"),
    ],
)
def test_bad_arguments(arguments, says):
    with pytest.raises(InputError, match=says):
        run(**{"case": synced_read, "backend": "sim"} | arguments)


@pytest.mark.parametrize(
    ("before", "changed", "ending", "verdict"),
    [
        ([], {}, "", "pass"),
        ([Fault(id="other", rank=0, text="abort")], {}, "", "pass"),
        ([Fault(id="synced_read", rank=0, text="abort")], {}, "", "crashed"),
        ([Fault(rank=0, text="abort at start-up")], {}, "", "crashed"),
        ([Stalled("synced_read", 1)], {}, "", "hung"),
        ([Interrupted("synced_read")], {}, "", "crashed"),
        ([], {}, "it died as it exited", "crashed"),
        ([], {"hash": "of another rank's file"}, "", "error"),
        ([], {"verdict": "inconclusive"}, "", "inconclusive"),
    ],
)
def test_only_a_clean_pass_passes(before, changed, ending, verdict):
    (variant,) = case_tests(synced_read, "")
    row = {"id": variant.id, "case": "", "hash": variant.listing.hash, "verdict": "pass"} | changed
    header = Run(backend="sim", simulated=True, ranks=1, label="", planned=1)
    file = RunFile.of(Path(), header, [*before, Result(ordered=True, **row), End()])
    result = judged(variant, file, ending)
    assert (result.verdict, bool(result)) == (verdict, verdict == "pass")


def test_a_racy_case_is_false():
    assert all(explain(synced_read)) and not any(explain("error_survives", {"cleared": False}))
