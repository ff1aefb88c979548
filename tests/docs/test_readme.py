"""The README's check of a node for ROCm/hip issue 3869 gives the answers that it explains."""

import re
import shlex

import pytest
from launch import ROOT, coherence, results

README = (ROOT / "README.md").read_text()
CHECK = shlex.split(re.search(r"srun -n 2 coherence (.*?)```", README, re.S)[1].replace("\\\n", ""))


def check(out, *quirks):
    flags = [f"--quirk={name}" for name in quirks]
    return coherence(*CHECK, "--backend", "sim", *flags, "--out", out, ranks=2)


@pytest.mark.parametrize(("quirks", "verdict"), [([], "exposed"), (["blocking-memset"], "masked")])
def test_both_forms_give_the_answer(tmp_path, quirks, verdict):
    done = check(tmp_path / "run.jsonl", *quirks)
    assert done.returncode == 0, done.stderr
    found = results(tmp_path / "run.jsonl")
    assert [found[name]["verdict"] for name in found if "~" not in name] == [verdict, verdict]
    answer = re.search(r"`([^`]* 2 exposed.)`", README)[1]
    assert f"\n{answer.replace('exposed', verdict)}" in done.stdout


def test_a_node_whose_cpu_cannot_read_device_memory_gives_no_answer(tmp_path):
    done = check(tmp_path / "run.jsonl", "no-host-access")
    assert done.returncode == 3
    assert re.search(r"^\| `(--require.*?)`", README, re.M)[1] in done.stderr
