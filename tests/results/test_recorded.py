"""The results in reports/ open, and hold what its README says of them."""

import lzma
import re
from collections import Counter

import msgspec
import pytest
from launch import ROOT, coherence

from coherence.audit.findings import Audit
from coherence.report import words
from coherence.report.coverage import selection
from coherence.results.bugs import bugs
from coherence.results.columns import columns
from coherence.results.read import read

REPORTS = ROOT / "reports"
RECORDED = sorted(REPORTS.glob("*/*.jsonl*"))


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.stem)
def test_each_opens_whole(path):
    file, stored = read(path), path.read_bytes()
    assert len(file.lines) == (lzma.decompress(stored) if path.suffix == ".xz" else stored).count(
        b"\n"
    )
    assert file.finished


def test_the_readme_counts_the_verdicts():
    table = re.findall(r"^\| `(\w+)` \| ([\d,]+) \|", (REPORTS / "README.md").read_text(), re.M)
    file = read(REPORTS / "h200/2-ranks.jsonl.xz")
    assert not file.run.simulated
    assert Counter(row.verdict for row in file.results) == Counter(
        {v: int(n.replace(",", "")) for v, n in table}
    )


def test_the_readme_counts_each_violation_of_the_emulated_runs_under_a_known_bug():
    row = r"^\| `(hip-[\w-]+)` \| (\d+) \| (\d+) \| (\d+) \|"
    table = re.findall(row, (REPORTS / "README.md").read_text(), re.M)
    releases = columns([read(path) for path in REPORTS.glob("rocm/*.jsonl.xz")])
    assert len(releases) == 3
    for place, column in enumerate(releases):
        found = {bug.vendor and bug.vendor.id: len(bug.keys) for bug in bugs(column)}
        assert found == {name: int(n[place]) for name, *n in table if n[place] != "0"}
        assert column.run.emulated and words.title(column).startswith("emulated ROCm")
    assert len(selection.briefly(releases).split()) < 60


def test_the_report_finds_the_change_in_ucx():
    done = coherence("report", REPORTS / "ucx", "--format", "markdown", "--status")
    assert done.returncode == 0
    assert "exposed up to UCX 1.17.0, masked from UCX 1.18.1" in done.stdout


@pytest.mark.parametrize(
    "bug", ["correct", "memset", "memset-cpu", "copy", "free", "unpack", "descriptor"]
)
def test_each_stored_audit_names_the_lines_that_the_halo_code_marks(bug):
    audit = msgspec.json.decode((REPORTS / f"audit/{bug}.json").read_bytes(), type=Audit)
    source = (ROOT / "docs/examples/halo_app.cpp").read_text().splitlines()
    marked = [
        n for n, line in enumerate(source, 1) if re.search(f"// {bug}: (earlier|later)", line)
    ]
    assert audit.runtime == "real"
    races = (it for it in audit.findings if it.certainty == "race")
    assert [side.line for it in races for side in (it.earlier, it.later)] == marked
