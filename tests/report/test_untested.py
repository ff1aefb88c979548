"""What a report says was not tested."""

import re

import pytest
from launch import ROOT
from report.screens import screen, section
from results.made_up import call, file, header, result, save

from coherence.cli import main
from coherence.report.coverage import untested
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.read import read
from coherence.runner.job.choice import built_in

NEW = ["shapes", "graphs", "host-functions", "mpi-calls", "queues", "rccl", "running-kernels"]
NO_RCCL = "librccl.so was not found"


def run_without(*families, more=(), version="6.2.4"):
    kept = [name for name in untested.FAMILIES if name not in ("calls", *families)]
    rows = [result(f"of_{name}", "pass", family=name) for name in kept]
    return file(call("waits"), *rows, *more, run=header(version))


def family_lines(*files):
    return [line for line in Matrix(files).omissions if "Families of tests" in line]


@pytest.fixture
def write(capfd, tmp_path):
    def write(form, made):
        if form in FORMATS:
            return FORMATS[form](Matrix([made]))
        if form == "run":
            return screen(Matrix([made]))
        path = save(tmp_path / "run.jsonl", made)
        assert main(["report", str(path), "--out", str(tmp_path / "run.html")]) == 0
        return "".join(capfd.readouterr())

    return write


@pytest.mark.parametrize("form", ["run", "report", "html", "markdown", "json", "junit"])
def test_each_form_names_what_the_kit_and_the_run_left_out(write, form):
    text = write(form, run_without("rccl", "running-kernels"))
    for left_out in ("OpenMP offload", "different roles", "partitioned MPI"):
        assert left_out in text
    assert ("MPI_Barrier" in text) == (form in FORMATS)
    assert "did not run: rccl, running-kernels." in text


@pytest.mark.parametrize("form", ["run", "report", "markdown"])
def test_skips_are_counted_by_cause(write, form):
    rows = [
        result("fine", "skipped", reason="no fine memory"),
        result("peer", "skipped", {"size": 8}, reason="no second GPU"),
        result("peer", "skipped", {"size": 64}, reason="no second GPU"),
        result("peer", "skipped", id="peer~fix", twin_of="peer", reason="no second GPU"),
    ]
    text = write(form, run_without(more=rows))
    assert re.search(r"4 tests: no second GPU \(3\); no fine memory \(1\)", text)


def test_a_run_of_every_family_names_none():
    assert family_lines(run_without()) == []


@pytest.mark.parametrize("family", ["fuzz", "halo", "calls.py", ""])
def test_own_cases_and_random_programs_are_not_asked_for_families(family):
    assert family_lines(file(result("a", "pass", family=family))) == []


def test_a_skipped_family_is_named_even_if_its_cause_is_too_rare_for_the_screen(write):
    common = [result(f"case_{n}", "skipped", reason=f"cause {n // 2}") for n in range(20)]
    rccl = result("sum", "skipped", family="rccl", reason=NO_RCCL)
    made = run_without("rccl", more=[*common, rccl])
    text = write("run", made)
    assert NO_RCCL not in text and NO_RCCL in write("markdown", made)
    assert "Families of tests that were all skipped: rccl." in text


def test_a_column_does_not_borrow_the_families_of_another():
    (line,) = family_lines(run_without("graphs", version="6.2"), run_without(version="6.4"))
    assert line.startswith("ROCm 6.2: Families of tests that did not run: graphs.")


def test_the_steps_of_one_job_count_together():
    assert family_lines(run_without("graphs"), run_without("rccl")) == []


def test_a_row_that_two_columns_skip_counts_once():
    def run(version, reason):
        return file(result("a", "skipped", reason=reason), run=header(version))

    matrix = Matrix([run("6.2", "old"), run("6.3", "old"), run("6.4", "new")])
    found = section(matrix, "untested")
    assert [entry.text for entry in found.entries if entry.tests] == [
        "Skipped: old (1, in ROCm 6.2; ROCm 6.3)",
        "Skipped: new (1, in ROCm 6.4)",
    ]
    assert "Skipped, 1 test:" in screen(matrix)


def test_results_of_an_older_release_claim_none_of_the_newer_families():
    (line,) = family_lines(read(ROOT / "tests/results/samples/schema-1.jsonl"))
    assert [name for name in (*NEW, "persistent", "vectors") if name not in line] == []
    assert "memset" not in line


def test_the_families_are_those_of_the_catalogue():
    shipped = {variant.family for variant in built_in()}
    assert set(untested.FAMILIES) == shipped
