"""The walk through docs/upgrade.md, with the page's own commands on its two simulated versions."""

import re
import shlex
import tomllib

from launch import ROOT, coherence

from coherence.cli import main
from coherence.results.vendor_bugs import vendor_bugs

PAGE = (ROOT / "docs/upgrade.md").read_text().replace("\\\n", "")


def command(*flags):
    """The page's first `coherence report` with these flags."""
    found = (shlex.split(line) for line in re.findall(r"^coherence (report .*)", PAGE, re.M))
    return next(words for words in found if set(flags) <= set(words))


def test_from_the_decision_to_the_notice(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for line in re.findall(r"^mpiexec -n 2 coherence (.*)", PAGE, re.M):
        *words, out = shlex.split(line)
        coherence(*words, tmp_path / out, ranks=2)
    assert main(command("--status")) == 1
    summary = "".join(capsys.readouterr())
    example = PAGE.split("\n```\nNot accepted")[1].partition("```")[0]
    assert [it for it in re.findall(r"^\w.*?:", example, re.M) if f"\n{it}" not in summary] == []

    assert main(command("--write-known")) == 0
    assert main(command("--known", "--status")) == 2
    known = tmp_path / "known.toml"
    known.write_text(known.read_text().replace('reason = ""', 'reason = "reported"'))
    assert main(command("--known", "--status")) == 0

    assert main(command("notice")) == 0
    assert (tmp_path / "notice.md").read_text().count("FILL IN") == 3

    known.write_text(PAGE.split("```toml")[1].partition("```")[0])
    assert len(tomllib.loads(known.read_text())["known"]) == 3
    assert main(command("--known", "--status")) == 1  # it leaves out two of the races


def test_the_hazards_list_every_known_vendor_bug():
    listed = re.findall(r"^\| `(\w+-[\w-]+)` \|", (ROOT / "docs/hazards.md").read_text(), re.M)
    assert listed == list(vendor_bugs())
