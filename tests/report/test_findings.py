import pytest
from report.screens import screen
from results.made_up import call, file, header, result, simulated

from coherence.report import words
from coherence.report.changes.sections import unchanged
from coherence.report.matrix import Matrix
from coherence.report.page.page_data import sweeps
from coherence.results.columns import Column
from coherence.results.schema import Share, Tally


def sentences(*files):
    return [found.sentence for found in Matrix(files).findings]


def test_a_call_that_changed_at_one_offset():
    def run(version, early):
        at_zero = [call(early, size=size) for size in (64, 4096)]
        rest = [call("waits", offset=4), call("waits", memory="pinned")]
        return file(*at_zero, *rest, run=header(version, components={"MPI": version[:3]}))

    (found,) = Matrix(
        [
            run("5.10.0", "returns early"),
            run("5.2.0", "waits"),
            run("5.4.0", "returns early"),
            run("5.3.3", "waits"),
        ]
    ).findings
    assert found.sentence == (
        "hipMemset on device memory at offset 0: waits up to 5.3.3, returns early from 5.4.0"
    )
    assert (found.kind, len(found.rows), found.steps[0].new) == ("worse", 2, "ROCm 5.4.0")
    assert "MPI 5.3 -> 5.4" in found.steps[0].differences


def test_rows_that_changed_alike_are_named_by_the_axes_that_set_them_apart():
    def run(ucx, limit):
        rows = [
            result("send", "exposed" if size < limit else "masked", {"memory": kind, "size": size})
            for kind in ("device", "pinned")
            for size in (64, 1024, 2**20)
        ]
        return file(*rows, run=header("13.0", "CUDA", {"UCX": ucx}))

    assert sentences(run("1.15.0", 0), run("1.16.0", 2048), run("1.17.0", 0)) == [
        "send with size=64 B or 1 KiB: "
        "masked up to UCX 1.15.0, exposed in UCX 1.16.0, "
        "masked from UCX 1.17.0"
    ]


def test_a_sweep_over_two_axes_is_told_along_the_one_that_matters():
    files = [
        file(
            result("by_flush", "exposed" if flush == "1" else "masked"),
            result("by_version", "exposed" if version == "6.4" else "masked"),
            run=header(version, environment={"AMD_OPT_FLUSH": flush}),
        )
        for version in ("6.2", "6.4")
        for flush in "01"
    ]
    assert sorted(sentences(*files)) == [
        "by_flush: masked with AMD_OPT_FLUSH=0; exposed with AMD_OPT_FLUSH=1",
        "by_version: masked up to 6.2, exposed from 6.4",
    ]
    assert {step.kind for found in Matrix(files).findings for step in found.steps} == {"worse"}


def test_a_column_that_lacks_a_row_does_not_hide_its_change():
    files = [
        file(result("a", "masked"), run=header("6.1")),
        file(run=header("6.2"), finished=False),
        file(result("a", "exposed"), run=header("6.3")),
    ]
    assert sentences(*files) == ["a: masked up to 6.1, exposed from 6.3"]


def test_what_cannot_be_compared_is_not_called_unchanged():
    old = file(result("a", "masked"))
    for other in (
        file(result("a", "exposed"), run=simulated()),
        file(result("a", "exposed"), run=header("13.0", "CUDA")),
        file(result("a", "exposed", hash="1"), run=header("6.3")),
    ):
        matrix = Matrix([old, other])
        assert matrix.findings == []
        assert unchanged(matrix).startswith("Nothing was compared")


def test_the_minority_of_hosts_is_named():
    shares = {"pass": Share(24, ["n1", "n2", "n3"]), "violation": Share(8, ["n4"])}
    (line,) = Matrix([file(result("a", "violation", shares=shares))]).dissenters
    assert "n4: violation in 1 test" in line
    assert "8 of 32 ranks" in line
    assert "n1" not in line


def test_a_plot_needs_four_sizes_and_some_wrong_data():
    def sweep(case, sizes, verdict):
        return [result(case, verdict, {"size": size}, natural=Tally(9, 0)) for size in sizes]

    four = (4096, 64, 2**20, 8)
    rows = sweep("a", four, "exposed") + sweep("b", four[:3], "exposed") + sweep("c", four, "pass")
    (found,) = sweeps(Matrix([file(*rows)]))
    assert found["name"] == "a"
    assert [label for _, label, _ in found["points"]] == ["8 B", "64 B", "4 KiB", "1 MiB"]


def test_a_rocm_of_unknown_release_is_still_a_version():
    unknown = header(None, components={"HIP": "5.3.22061"}, label="HIP 5.3.22061")
    assert sentences(file(call("returns early")), file(call("waits"), run=unknown)) == [
        "hipMemset on device memory at offset 0: "
        "waits up to HIP 5.3.22061, returns early from ROCm 6.2.4"
    ]


@pytest.mark.parametrize(
    ("hit", "gated", "natural", "named"),
    [(40, 0, 41, False), (1, 0, 1, False), (1, 0, 5, True), (8, 0, 90, True), (1, 1, 0, True)],
)
def test_a_rare_race_on_a_large_job_blames_no_host(hit, gated, natural, named):
    def shares(few, many):
        return {few: Share(hit, ["odd"]), many: Share(75_264 - hit, ["n1"])}

    tallies = {"gated": Tally(10**5, gated), "natural": Tally(10**7, natural)}
    control = result("a", "exposed", shares=shares("exposed", "unseen"), **tallies)
    synced = result("b", "inconclusive", shares=shares("pass", "inconclusive"), controls=["a"])
    assert len(Matrix([file(control, synced)]).dissenters) == 2 * named


def test_a_full_list_of_hosts_says_that_it_may_be_cut():
    hosts = [f"n{number}" for number in range(16)]
    shares = {"pass": Share(8000, ["a"]), "violation": Share(800, hosts)}
    (line,) = Matrix([file(result("a", "violation", shares=shares))]).dissenters
    assert "and perhaps more" in line


@pytest.mark.parametrize(
    ("was", "now", "status"),
    [("pass", "skipped", 1), ("exposed", "skipped", 1), ("hung", "pass", 0)],
)
def test_a_baseline_on_the_same_stack_keeps_its_own_column(was, now, status):
    old, new = (file(result("good", "pass"), result("a", verdict)) for verdict in (was, now))
    matrix = Matrix([new, old], baseline=Column.of(old))
    assert [column.name for column in matrix.columns] == ["baseline ROCm 6.2.4", "ROCm 6.2.4"]
    assert [(one.column, one.accepted) for one in matrix.acceptances] == [
        ("ROCm 6.2.4", not status)
    ]
    assert matrix.status == status


def test_a_column_in_which_nothing_passed_says_so():
    assert "No test of correct code passed" in screen(Matrix([file(result("a", "inconclusive"))]))


def test_a_size_just_past_a_threshold_is_named_by_it():
    assert list(map(words.size, (132, 1028, 1500, 2**20 + 4))) == [
        "132 B",
        "1 KiB + 4 B",
        "1500 B",
        "1 MiB + 4 B",
    ]


def test_a_cause_stands_before_its_consequences():
    def run(version, racy, synced):
        rows = [result(case, synced, controls=["a"]) for case in "bc"]
        return file(*rows, result("a", racy, waited_in="MPI_Send"), run=header(version))

    first, _ = Matrix(
        [run("6.2", "exposed", "pass"), run("6.4", "masked", "inconclusive")]
    ).findings
    assert first.steps[0].why == "MPI_Send now waits, which nothing promises"
