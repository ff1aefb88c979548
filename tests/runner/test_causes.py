"""A violation names a rule only if that rule was broken, and else the step that went wrong."""

import pytest
from launch import coherence, lines, python
from runner.causes import cause
from runner.running import HERE, keep, run

CASES = HERE / "suspects.py"
WAITS = """
from coherence import case

@case()
def irecv(p):
    p.wait(p.irecv(buf := p.alloc("pinned", 64)))
    p.host_read(buf)

@case()
def restarted(p):
    p.start(request := p.recv_init(buf := p.alloc("pinned", 64)))
    p.wait(request)
    p.host_read(buf)
"""


@pytest.mark.parametrize(
    ("fault", "every", "name", "step"),
    [
        ("short-send", 1, "sent", "step 3, MPI_Send"),
        ("short-send", 5, "sent", "step 3, MPI_Send"),
        ("lost-receive", 1, "received", "step 3, MPI_Recv"),
        ("lost-receive", 13, "received", "step 3, MPI_Recv"),
        ("lost-receive", 1, "passed_on", "step 3, MPI_Recv"),
        ("wrong-sum", 1, "summed", "step 3, MPI_Allreduce"),
    ],
)
def test_a_fault_in_mpi_is_traced_to_its_call(tmp_path, fault, every, name, step):
    through = HERE / "faulty_mpi.py", fault, every
    ran = run(tmp_path / "r.jsonl", "-k", name, cases=CASES, through=through, ranks=2, trials=4)
    row = ran.rows[name]
    assert (ran.code, row["verdict"]) == (1, "violation")
    assert cause(row) == step
    assert "had not" not in row["evidence"]["text"] and "late" not in row["evidence"]["text"]


@pytest.mark.parametrize(
    "quirk", ["stream-sync-returns-early", "sync-early-on-one-rank", "stream-sync-skips-flush"]
)
def test_a_broken_synchronization_is_the_cause_in_the_same_programs(tmp_path, quirk):
    names = "sent", "received", "summed"
    ran = run(tmp_path / "r.jsonl", *keep(*names), "--quirk", quirk, cases=CASES, ranks=2)
    for row in map(ran.rows.get, names):
        assert cause(row) == "stream-sync" + " visible" * ("flush" in quirk)
        late = any(words in row["evidence"]["text"] for words in ("had not run", "ran late"))
        assert late == ("flush" not in quirk)  # a write that a cache hides has run


@pytest.mark.parametrize(
    ("quirk", "name", "spared"),
    [
        ("mpi-irecv-wait-early", "irecv", "restarted"),
        ("mpi-restarted-recv-wait-early", "restarted", "irecv"),
    ],
)
def test_a_wait_that_returns_early_breaks_mpi_s_rule(tmp_path, quirk, name, spared):
    (cases := tmp_path / "waits.py").write_text(WAITS)
    rows = run(tmp_path / "r.jsonl", "--quirk", quirk, cases=cases, ranks=2).rows
    assert cause(rows[name]) == "mpi-wait"
    assert rows[spared]["verdict"] == "pass"


@pytest.mark.parametrize(
    ("words", "name", "right"),
    [
        (["--quirk", "memset-ignores-offset"], "overwritten", "step 2, hipMemsetAsync"),
        (["--quirk", "host-function-runs-early"], "function_on_null", "host-function"),
        (["--quirk", "null-ignores-blocking"], "function_on_null", "null-stream"),
        (
            ["--no-gates", "--quirk", "lazy", "--quirk", "stream-sync-returns-early"],
            "sent",
            "stream-sync visible or own-data",
        ),
    ],
)
def test_a_sound_call_is_never_the_only_suspect(tmp_path, words, name, right):
    ran = run(tmp_path / "r.jsonl", "-k", name, *words, cases=CASES)
    assert cause(ran.rows[name]) == right
    assert ("cannot tell which" in ran.rows[name]["reason"]) == (" or " in right)


def test_wrong_data_in_the_call_table_is_a_violation(tmp_path):
    chosen = "-k", "call_memset[call=plain,memory=device,offset=64,size=64]"
    out, quirk = tmp_path / "r.jsonl", ("--quirk", "memset-ignores-offset")
    ran = run(out, *chosen, *quirk, cases=None, ranks=2)
    assert (ran.code, [row["behaviour"] for row in lines(out, "call")]) == (1, ["violation"])
    assert "No violation" not in ran.said and "the call left wrong data" in ran.said
    out.write_text(out.read_text().replace('"behaviour":"violation"', '"behaviour":"error"'))
    assert coherence("report", out, "--status").returncode == 1


def test_every_head_of_a_program_runs_right():
    """The search for the first wrong step cuts a program anywhere, also inside a block."""
    done = python(HERE / "heads.py", ranks=2)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) > 250
