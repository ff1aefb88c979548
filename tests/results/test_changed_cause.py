"""A baseline's violation excuses the same bug in that test, and no other."""

import json
import re

import pytest
from launch import coherence
from results.made_up import file, header, result
from runner.running import run

from coherence.facts import Cause, Rule
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.columns import Column

TEST = "ragged"
CASES = """
from coherence import case

@case()
def ragged(p):
    p.memset(buf := p.alloc("device", 4099), stream := p.stream("nonblocking"))
    p.sync(stream)
    p.host_read(buf)
"""


@pytest.mark.parametrize(
    ("quirk", "code"), [("stream-sync-returns-early", 0), ("memset-drops-tail", 1)]
)
def test_a_violation_with_another_cause_is_worse(tmp_path, quirk, code):
    (cases := tmp_path / "cases.py").write_text(CASES)
    old, new = (
        run(tmp_path / f"{name}.jsonl", "--quirk", each, cases=cases)
        for name, each in (("old", "stream-sync-returns-early"), ("new", quirk))
    )
    assert old.verdicts[TEST] == new.verdicts[TEST] == "violation"
    assert coherence("diff", old.out, new.out).returncode == code
    assert coherence("report", new.out, "--baseline", old.out, "--status").returncode == code


@pytest.mark.parametrize(("cause", "new"), [("x", False), ("y", True)])
def test_a_new_cause_is_not_put_down_to_the_baseline(cause, new):
    def with_cause(version, name):
        causes = [Cause("rule", (Rule(name, name, "documented", ""),), "call")]
        rows = result("a", "violation", causes=causes), result("b", "pass")
        return file(*rows, run=header(version))

    matrix = Matrix([with_cause("6.4", cause)], baseline=Column.of(with_cause("6.2", "x")))
    report = json.loads(FORMATS["json"](matrix))
    assert (report["status"], report["bugs"][0]["new"], len(report["findings"])) == (new,) * 3
    assert len(matrix.comparisons[0].carried_over) == (not new)
    for name in ("markdown", "junit", "json"):
        assert bool(re.search(r"baseline has [^.]*too", FORMATS[name](matrix))) != new
    assert ("not new" in FORMATS["notice"](matrix)) != new
