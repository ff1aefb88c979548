"""The commands that need neither MPI nor a GPU."""

import json
import re

import pytest
from launch import coherence
from runner.running import CASES

from coherence.cli import main
from coherence.gpu.sim.quirks import FAULTY, LEGAL

OURS = "--cases", str(CASES)


@pytest.fixture
def said(capsys):
    def command(*words, code=0):
        assert main(words) == code
        out, err = capsys.readouterr()
        assert not (out if code else err)
        return err if code else json.loads(out) if "--json" in words else out

    return command


@pytest.mark.parametrize("command", ["list", "explain"])
def test_they_work_without_an_mpi_library(command):
    done = coherence(command, *OURS, env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"})
    assert (done.returncode, done.stderr) == (0, "") and "memset_send" in done.stdout


def test_list_in_words(said):
    assert said("list", *OURS, "-k", "memset_send") == (
        "Family cases\n\n"
        "  A [bold]marked-up[/bold] word.\n"
        "  Source: a report\n"
        "    racy    memset_send\n\n"
        "racy: the code lacks a synchronization or misuses the API, so it can go wrong. "
        "ordered: correct code.\n"
        "1 test\n"
    )


def test_list_and_explain_agree_on_the_catalogue(said):
    def facts(command):
        return [(r["id"], r["case"], r["ordered"], r["hash"]) for r in said(command, "--json")]

    listed = facts("list")
    assert listed == facts("explain") and len({name for name, *_ in listed}) == len(listed) > 300


def test_each_suite_holds_the_one_before(said):
    smoke, default, full = (
        {row["id"] for row in said("list", "--json", "--family", "memset", "--suite", suite)}
        for suite in ("smoke", "default", "full")
    )
    assert set() < smoke < default < full


def test_list_shows_the_call_table_as_a_family(said):
    cases = {row["case"] for row in said("list", "--json", "--family", "calls")}
    assert cases == {"call_memset", "call_memcpy", "call_free"}


def test_list_leaves_out_all_use_of_an_excluded_kind(said):
    every, rest = (
        {row["id"] for row in said("list", "--json", *OURS, *more)}
        for more in ((), ("--exclude", "managed"))
    )
    assert every - rest == {"unnamed_kind", "unnamed_far_end"}


def test_list_shows_each_quirk(said):
    rows = said("list", "--quirks", "--json")
    assert {row["name"] for row in rows if row["faulty"]} == set(FAULTY)
    assert {row["name"] for row in rows if not row["faulty"]} == set(LEGAL)
    words = [line.split()[:2] for line in said("list", "--quirks").splitlines()]
    assert ["legal", "lazy"] in words and ["faulty", "stream-sync-returns-early"] in words


def test_explain_gives_the_steps_the_race_and_the_fix(said):
    lines = said("explain", "memset_send", *OURS).splitlines()
    assert lines[0] == "memset_send: racy (this code lacks a synchronization, so it can go wrong)"
    assert lines[3:6] == [
        "  buf0: 64 bytes of device memory",
        "  1. hipMemset(buf0)  (cases.py:15)",
        "  2. MPI_Send(buf0)  (cases.py:16)",
    ]
    assert lines[6].startswith("Race: ") and "read either way" in lines[6]
    assert lines[6].endswith("At cases.py:15, then cases.py:16.")
    assert lines[7].startswith("Fix: ") and "Synchronize" in lines[9] and len(lines) == 11


def test_explain_names_the_rule_and_the_control_of_an_ordered_program(said):
    (facts,) = said("explain", "synced_read", *OURS, "--json", "--api", "cuda")
    assert (facts["ordered"], facts["races"], facts["fix"]) == (True, [], None)
    assert facts["steps"][1].startswith("cudaStreamSynchronize(")
    assert "(documented: " in facts["orderings"][0]
    (control,) = said("explain", *facts["controls"], *OURS, "--json", "--api", "cuda")
    assert not control["ordered"] and control["steps"] == facts["steps"][::2]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "memset_sned", *OURS], "Did you mean memset_send?"),
        (["explain", "memset_send~control", *OURS], "those of memset_send are: memset_send~fix"),
        (["explain", "--api", "opencl"], "invalid choice: 'opencl'"),
        (["explain", "--cases", "gone.py"], "cannot read the case file gone.py"),
        (["list", "-k", "no_such_case"], "matches nothing"),
        (["lsit"], "invalid choice: 'lsit'"),
        ([], "See `coherence --help`"),
    ],
)
def test_mistakes_get_a_hint(said, words, message):
    assert message in said(*words, code=2)


def test_a_race_in_a_loop_is_told_once_with_its_lines_and_turns(said):
    lines = said("explain", "double_buffered_halo[mistake=early_unpack]").splitlines()
    (race,) = (line for line in lines if line.startswith("Race: "))
    assert re.fullmatch(
        r"Race: step 1 \(MPI_Irecv\) writes arrived0, and step 5 \(kernel\) reads it; "
        r"nothing orders them. At loops.py:\d+, then loops.py:\d+; in iterations 1 to 40 of 40.",
        race,
    )
    assert len(lines) < 100  # for 280 steps, and as many in its fix
