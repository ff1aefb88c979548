from functools import cache

import pytest
from launch import ROOT
from results.made_up import call, file, header, result

from coherence.cli import main
from coherence.errors import Exit
from coherence.report.formats.markdown import markdown
from coherence.report.formats.notice import AUDIT, notice
from coherence.report.matrix import Matrix
from coherence.results.collect import Gap
from coherence.results.columns import Column
from coherence.results.read import read
from coherence.results.schema import ConflictResult

STEPS = ["hipMemset(buf0)", "MPI_Reduce(buf0, buf1)"]


@cache
def ucx(version):
    return read(ROOT / f"reports/ucx/ucx-{version}.jsonl")


def memset(version, verdict, mended="pass", steps=STEPS, **fields):
    conflict = ConflictResult(first=1, second=2, text="", ordered=False)
    advice = "Call hipStreamSynchronize(null) before step 2."
    racy = result("a", verdict, steps=steps, conflicts=[conflict], fix="a~fix", advice=advice)
    fixed = [steps[0], "hipStreamSynchronize(null)", steps[1]]
    twin = result("a", mended, id="a~fix", twin_of="a", steps=fixed)
    waits = call("waits" if verdict == "masked" else "returns early")
    return file(racy, twin, waits, run=header(version), **fields)


def test_a_new_hazard_has_three_lines_its_fix_and_the_audit():
    text = notice(Matrix([memset("5.3", "masked"), memset("5.4", "exposed")]))
    assert text.startswith("# ROCm 5.4")
    lines = text.split("```cpp\n")[1].split("\n```")[0].splitlines()
    assert lines == [
        "hipMemset(buf0, value, bytes);",
        "// missing: hipStreamSynchronize(0);",
        "MPI_Reduce(buf0, buf1, ...);",
    ]
    assert "**Fix:** Call hipStreamSynchronize(0) before MPI_Reduce." in text
    assert f"**Find it:** `{AUDIT}`" in text
    assert "hipMemset on device memory: it used to wait" in text


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ([memset("5.3", "exposed"), memset("5.4", "exposed")], "## Was already unsafe on ROCm 5.3"),
        ([memset("5.3", "skipped"), memset("5.4", "exposed")], "was not tested on ROCm 5.3"),
        ([memset("5.4", "exposed")], "no earlier run to compare with"),
        ([memset("5.4", "exposed", "violation")], "None is known here"),
        ([memset("5.4", "exposed", "violation")], "None in your code"),
        ([memset("5.4", "masked", finished=False)], "> Unfinished"),
        ([memset("5.4", "skipped", "skipped")], "Nothing was tested"),
        ([memset("5.4", "exposed", steps=["```", "\n```"])], "````cpp"),
        ([], "No run left results"),
    ],
)
def test_a_notice_claims_no_more_than_was_seen(files, said):
    text = notice(Matrix(files, [Gap("6.0", "no such module", Exit.NOT_READY)]))
    assert said in text
    assert "## Newly" not in text
    assert "**Missing:** 6.0" in text


def test_a_notice_from_recorded_runs():
    text = notice(Matrix([ucx("1.17.0")], baseline=Column.of(ucx("1.18.1"))))
    new = text.split("## Newly gives wrong data")[1].split("\n## ")[0]
    assert new.count("```cpp\ncudaMemset(") == new.count("**Fix:**") == 2
    assert "## Newly" not in notice(Matrix([ucx("1.17.0"), ucx("1.18.1")]))


def test_markdown_and_diff_give_the_fix(capfd):
    assert "Call cudaStreamSynchronize(stream1) before MPI_Send" in markdown(
        Matrix([ucx("1.17.0")])
    )
    assert main(["diff", str(ucx("1.18.1").path), str(ucx("1.17.0").path)]) == 1
    assert "Fix: Record an event" in capfd.readouterr().out
