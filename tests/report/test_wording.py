"""What users read names the call first, and needs no manual."""

import pytest
from launch import ROOT
from report.screens import screen, section
from results.made_up import file, header, result

from coherence.report import words
from coherence.report.changes import headers
from coherence.report.changes.sections import other_differences
from coherence.report.matrix import Matrix
from coherence.results.columns import Column
from coherence.results.read import read
from coherence.results.schema import ConflictResult, Tally

KERNEL, READ = "kernel(stream1, write=buf0)", "host_read(buf0)"
FIX = "Call hipStreamSynchronize(stream1) before step 2."


def row(verdict, *steps, delay="stream", **fields):
    conflict = ConflictResult(first=1, second=len(steps), text="", ordered=False, delay=delay)
    setup = ["buf0: 64 bytes of pinned memory"]
    return result("a", verdict, steps=list(steps), conflicts=[conflict], setup=setup, **fields)


def ucx(version):
    return read(ROOT / f"reports/ucx/ucx-{version}.jsonl")


def test_a_race_that_needs_the_delay_does_not_read_as_harmless():
    (entry, *_) = section(
        Matrix([file(row("exposed", KERNEL, READ, advice=FIX))]), "answers"
    ).entries
    assert "GPU was delayed" in entry.text and "ordinary tests will miss it" in entry.text


def test_a_rate_says_what_was_delayed_and_never_rounds_to_all():
    steps = "MPI_Irecv(buf0, request0)", READ
    made = row("exposed", *steps, delay="peer", gated=Tally(1000, 999), natural=Tally(100, 3))
    assert words.how_often([made]) == (
        "wrong in 99% of the trials in which the other rank was delayed, "
        "and in 3% of ordinary trials"
    )


def test_a_finding_gives_the_pattern_and_then_the_ids():
    found = Matrix([ucx("1.17.0"), ucx("1.18.1")]).findings[0]
    assert found.sentence.startswith("cudaMemset")
    assert found.sentence.endswith("exposed up to UCX 1.17.0, masked from UCX 1.18.1")
    assert found.subjects[0] == "memset_then with observer=copy and sync=none"


def test_the_summary_names_its_baseline_and_the_fix_for_what_got_worse():
    matrix = Matrix([ucx("1.17.0")], baseline=Column.of(ucx("1.18.1")))
    subject, headline, *_, decision = screen(matrix).splitlines()
    assert "UCX 1.18.1" in subject and "3 tests changed for the worse" in headline
    assert headline.startswith("Not accepted") and decision.startswith("Not accepted")
    assert "cudaStreamWaitEvent(stream1, event)" in section(matrix, "new").brief[0].text


@pytest.mark.parametrize(
    ("old", "new", "when"),
    [
        ("5.2.3", "6.3.3", "between ROCm 5.2.3 and ROCm 6.3.3"),
        ("6.3", "6.4", "between ROCm 6.3 and ROCm 6.4"),
        ("6.3.2", "6.3.3", "in ROCm 6.3.3"),
    ],
)
def test_a_change_is_laid_at_a_release_only_if_none_lies_between(old, new, when):
    runs = [file(result("a", v), run=header(n)) for n, v in ((old, "masked"), (new, "exposed"))]
    assert Matrix(runs).findings[0].steps[0].when == when


def test_a_downgrade_is_not_told_as_a_series():
    old, new = ucx("1.18.1"), ucx("1.17.0")
    assert "up to" not in Matrix([new], baseline=Column.of(old)).findings[0].sentence


def test_what_else_differs_is_said_once():
    def run(version, mpi, a, b):
        return file(result("a", a), result("b", b), run=header(version, components={"MPI": mpi}))

    matrix = Matrix([run("6.2", "8", "masked", "pass"), run("6.4", "9", "exposed", "hung")])
    assert len(matrix.findings) == 2
    assert other_differences(matrix) == ["Also different from ROCm 6.2 to ROCm 6.4: MPI 8 -> 9."]


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (["CUDA 13.0, UCX 1.15", "CUDA 13.0, UCX 1.16"], ("CUDA 13.0, UCX", ["1.15", "1.16"])),
        (["ROCm 6.2", "ROCm 6.2, XNACK=1"], ("ROCm", ["6.2", "6.2, XNACK=1"])),
        (["ROCm 6.2"], ("", ["ROCm 6.2"])),
        ([], ("", [])),
    ],
)
def test_a_shared_prefix_leaves_each_column_a_name(names, split):
    assert headers.shared_prefix(names) == split
