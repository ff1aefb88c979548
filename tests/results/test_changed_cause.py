"""A baseline's violation excuses the same bug in that test, and no other."""

import pytest
from launch import coherence
from runner.running import run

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
