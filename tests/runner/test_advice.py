"""No output recommends a fix that the same run shows failing, and one bug hides no other test."""

import pytest
from results.made_up import file, header, result, save
from runner.running import keep, run

from coherence.cli import main
from coherence.program.loading import Selection, catalogue
from coherence.results.schema import ConflictResult

FORMATS = ["html", "markdown", "notice", "csv", "junit", "json"]
CASES = """
from coherence import case

@case()
def rows(p):
    p.memset((buf := p.alloc("pinned", 64)).strided(16, 32), p.stream("nonblocking"))
    p.host_read(buf)

@case()
def kernel(p):
    p.kernel(p.stream("null"), write=(buf := p.alloc("pinned", 64)))
    p.host_read(buf)
"""
FAILING = "Call hipStreamSynchronize(stream1)"
NO_FIX = "The usual fix fails here"


def test_a_run_neither_stores_nor_prints_a_fix_that_failed(tmp_path):
    (cases := tmp_path / "cases.py").write_text(CASES)
    ran = run(tmp_path / "r.jsonl", "--quirk", "memset-2d-ignores-pitch", cases=cases)
    assert (ran.verdicts["rows"], ran.verdicts["rows~fix"]) == ("exposed", "violation")
    assert FAILING not in ran.out.read_text() and ran.rows["rows"]["fix"] == "rows~fix"
    assert "edits" not in ran.rows["rows"] and ran.rows["kernel"]["edits"][0]["stream"] == "0"
    said = " ".join(ran.said.split())
    assert FAILING not in said
    assert NO_FIX in said


def stored(name, verdict, fixed):
    """A racy row and its fix, as an earlier release wrote them."""
    steps = ["hipMemset2DAsync(buf0, stream1)", "host_read(buf0)"]
    race = ConflictResult(first=1, second=2, text="", ordered=False)
    about = {"conflicts": [race], "fix": f"{name}~fix", "advice": f"{FAILING} before step 2."}
    mended = [steps[0], "hipStreamSynchronize(stream1)", steps[1]]
    twin = result(name, fixed, id=f"{name}~fix", twin_of=name, steps=mended)
    return result(name, verdict, steps=steps, **about), twin


def outputs(tmp_path, capfd, *runs):
    """Of those runs after a version that masked their races."""
    names = dict.fromkeys(row.case for rows in runs for row in rows)
    masked = [row for name in names for row in stored(name, "masked", "pass")]
    for row in masked:
        row.advice = ""
    old = str(save(tmp_path / "old.jsonl", file(*masked, run=header("6.2.4"))))
    new = [
        str(save(tmp_path / f"{n}.jsonl", file(*rows, run=header("6.3.3"))))
        for n, rows in enumerate(runs)
    ]
    commands = {"diff": ["diff", old, new[-1]]}
    for name in FORMATS:
        commands[name] = ["report", old, *new, "--format", name]
        commands[f"{name} with a baseline"] = ["report", *new, "--baseline", old, "--format", name]
    said = {}
    for name, words in commands.items():
        assert main(words) in (0, 1, 4)
        said[name] = " ".join(capfd.readouterr().out.split())
    return said


def recommending(said):
    marks = FAILING, "missing: hipStreamSynchronize"
    return {name for name, text in said.items() if any(mark in text for mark in marks)}


def test_a_fix_that_works_is_recommended(tmp_path, capfd):
    said = outputs(tmp_path, capfd, stored("a", "exposed", "pass"))
    assert recommending(said) >= {"diff", "html", "markdown", "notice", "json"}


@pytest.mark.parametrize("fixed", ["violation", "hung"])
def test_no_report_of_a_stored_file_recommends_a_fix_that_failed(tmp_path, capfd, fixed):
    said = outputs(tmp_path, capfd, stored("a", "exposed", fixed))
    assert recommending(said) == set()
    assert all(NO_FIX in said[name] for name in ("diff", "html", "markdown", "notice"))


def test_a_fix_that_failed_on_one_node_is_not_recommended_for_the_version(tmp_path, capfd):
    runs = stored("a", "exposed", "pass"), stored("a", "exposed", "violation")
    assert recommending(outputs(tmp_path, capfd, *runs)) == set()


def test_a_pattern_does_not_get_a_fix_that_failed_in_one_of_its_rows(tmp_path, capfd):
    rows = *stored("a", "exposed", "pass"), *stored("b", "exposed", "violation")
    said = outputs(tmp_path, capfd, rows)
    assert f"Fix: {FAILING}" not in said["html with a baseline"]
    assert f"Fix: {NO_FIX}" in said["html with a baseline"]


def test_hip_s_bug_in_2d_memsets_of_pinned_memory_fails_no_test_that_is_about_a_wait(tmp_path):
    chosen = [
        variant.id
        for variant in Selection().apply(catalogue())
        if any("Memset2D" in step for step in variant.listing.describe("hip"))
    ]
    quirks = "pinned-memset-2d-fills-one-row", "waits-as-real-hip", "no-host-access"
    flags = [word for quirk in quirks for word in ("--quirk", quirk)]
    ran = run(tmp_path / "r.jsonl", *flags, *keep(*chosen), cases=None, trials=1)
    assert "pass" in ran.verdicts.values() and "violation" not in ran.verdicts.values()


def test_each_wait_is_tested_for_each_memset_where_the_cpu_fills_pinned_memory(tmp_path):
    flags = "--quirk", "waits-as-real-hip", "--quirk", "no-host-access"
    ran = run(tmp_path / "r.jsonl", *flags, "-k", "each_wait_on_device", cases=None, trials=1)
    rows = [row for row in ran.rows.values() if not row["twin_of"]]
    assert {row["params"]["producer"] for row in rows} == {"memset", "zero", "memset_2d"}
    assert {(row["params"]["sync"], row["verdict"]) for row in rows} == {
        ("none", "exposed"),
        *((sync, "pass") for sync in ("stream", "device", "event", "wait_event")),
        *((sync, "pass") for sync in ("poll_event", "poll_stream")),
    }
