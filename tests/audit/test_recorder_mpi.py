"""The bytes of each family of MPI calls, from a real program on MPICH and on Open MPI."""

import re
from pathlib import Path

import msgspec
import pytest
from audit.tracing import each_pair

from coherence.audit.analysis import analyse
from coherence.audit.folder import Folder

PROGRAM = Path(__file__).with_name("programs") / "mpi_calls.cpp"
LINES = dict(enumerate(PROGRAM.read_text().splitlines(), 1))
CASES = [
    pytest.param(number, found[2], id=found[1])
    for number, line in LINES.items()
    if (found := re.search(r";  // ([\w-]+): (.*)", line))
]


@pytest.fixture(scope="module", params=["mpich", "open_mpi"])
def ran(request, audit, stand_in):
    mpi = request.getfixturevalue(request.param)
    ran = audit(*mpi.launcher(), stand_in.compile(PROGRAM, mpi=mpi), env=mpi.env)
    assert ran.found and ran.found["exit_code"] == 0, ran.output
    return ran


@pytest.fixture(scope="module")
def pairs(ran):
    """One wait orders both buffers of a call, so a finding gives the bytes of only one."""
    return msgspec.to_builtins(each_pair(analyse(Folder(ran.folder))))


def sides(finding):
    """The memset, and the other call."""
    return sorted((finding["earlier"], finding["later"]), key=lambda it: it["action"] != "memset")


def lines_of(side):
    return [it["line"] for it in side["stack"] if it["file"] == str(PROGRAM)]


def described(finding):
    memory, (_, other) = finding["memory"], sides(finding)
    buffer = re.search(r"&(\w)", LINES[memory["allocation"]["line"]])[1]
    doubts = "".join(f" ({doubt})" for doubt in finding["doubts"])
    return f"{other['mode']}s {buffer}{memory['offset'] // 4}+{memory['size'] // 4}{doubts}"


@pytest.mark.parametrize(("line", "expected"), CASES)
def test_a_racy_call_is_found_with_its_bytes(pairs, line, expected):
    own = [it for it in pairs if line in lines_of(sides(it)[0])]
    by_rank = [
        ", ".join(sorted(described(it) for it in own if rank in it["ranks"])) or "nothing"
        for rank in (0, 1)
    ]
    assert by_rank == (expected.split(" | ") if "|" in expected else [expected, expected])
    for finding in own:
        _, other = sides(finding)
        assert f"{other['call']}(" in LINES[other["line"]]


def test_nothing_else_is_found(ran, pairs):
    marked = {case.values[0] for case in CASES}
    for finding in pairs:
        memset, _ = sides(finding)
        assert marked.intersection(lines_of(memset)), finding
        assert "racy_forms" in str(memset["stack"]), finding
    assert ran.found["coverage"]["not_modelled"] == {}


def test_each_pair_is_in_one_finding(ran, pairs):
    named = [name for it in ran.found["findings"] for name in it["pairs"]]
    assert sorted(named) == sorted(it["id"] for it in pairs)
    assert len(ran.found["findings"]) < len(pairs)
