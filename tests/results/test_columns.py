import itertools

import pytest
from results.made_up import file, header, result, simulated

from coherence.results.columns import columns
from coherence.results.compare import stack_differences
from coherence.results.schema import Component


def names(*runs):
    return [column.name for column in columns([file(run=run) for run in runs])]


def test_versions_stand_in_true_order():
    versions = ["5.7.1", "6.4", "6.4.1", "6.10.0rc1", "6.10.0", "10.0"]
    assert names(*map(header, reversed(versions))) == [f"ROCm {one}" for one in versions]


def test_namesakes_are_named_and_ordered_by_what_differs():
    runs = [
        header("13.0", "CUDA", {"UCX": ucx, "MPI": "5.0"}, {"UCX_HOME": ucx})
        for ucx in ("1.22.0", "1.9.0", "1.15.0")
    ]
    assert names(*runs) == [f"CUDA 13.0, UCX {ucx}" for ucx in ("1.9.0", "1.15.0", "1.22.0")]
    assert names(header(environment={"HSA_XNACK": "1"}), header()) == [
        "ROCm 6.2.4, HSA_XNACK unset",
        "ROCm 6.2.4, HSA_XNACK=1",
    ]
    assert names(simulated(quirks=["lazy"]), simulated()) == [
        "simulator, no quirk",
        "simulator, quirk lazy",
    ]


def test_labels_without_numbers_stand_in_order_of_time():
    after, before = (
        header(label="after", started="2026-02"),
        header(label="before", started="2026-01"),
    )
    assert names(after, before) == ["before", "after"]


def test_the_steps_of_a_job_make_one_column():
    one = header(environment={"ROCR_VISIBLE_DEVICES": "0", "SLURM_JOB_ID": "1"})
    other = header(environment={"LD_LIBRARY_PATH": "/lib"}, peers="network", ranks=2, job="2")
    one.stack.components["HIP"] = Component("6.2", "/a")
    other.stack.components["HIP"] = Component("6.2", "/b")
    assert stack_differences(one, other) == []
    (column,) = columns([file(result("a", "pass"), run=run) for run in (one, other)])
    assert [key.peers for key in column.rows] == ["node", "network"]


@pytest.mark.parametrize(
    "verdicts",
    [
        ("violation", "pass", "crashed"),
        ("pass", "skipped"),
        ("exposed", "masked"),
        ("hung", "pass"),
    ],
)
def test_the_worse_verdict_wins_in_any_order(verdicts):
    for order in itertools.permutations(verdicts):
        (column,) = columns([file(result("a", verdict)) for verdict in order])
        assert [row.verdict for row in column.rows.values()] == [verdicts[0]]


def test_differences_in_words():
    old = header("6.2.4", components={"UCX": "1.15.0", "GTL": "8"})
    new = header("6.3.1", components={"UCX": "1.16.0"}, environment={"HSA_XNACK": "1"}, gates=False)
    assert stack_differences(old, new) == [
        "ROCm 6.2.4 -> ROCm 6.3.1",
        "GTL 8 -> no GTL",
        "UCX 1.15.0 -> 1.16.0",
        "HSA_XNACK unset -> HSA_XNACK=1",
        "delays on -> off",
    ]


def test_a_rocm_of_unknown_release_stands_by_its_hip_and_says_so():
    unknown = header(None, components={"HIP": "7.0.51831"}, label="HIP 7.0.51831")
    assert names(unknown, header("6.4.1")) == ["ROCm 6.4.1", "HIP 7.0.51831"]
    assert stack_differences(unknown, header("7.1"))[0] == "ROCm of unknown release -> ROCm 7.1"


def test_modules_in_one_folder_are_told_apart():
    old, new = header(), header()
    old.stack.modules, new.stack.modules = ["amd/gtl/1", "amd/mpi/8"], ["amd/gtl/2", "amd/mpi/8"]
    assert stack_differences(old, new) == ["module amd/gtl 1 -> 2"]
