"""Crashes, hangs and time limits lose no finished result, and --resume goes on."""

import random
import re
import signal
from collections import Counter

import pytest
from runner.running import HERE, accident, assert_refused, keep, run, snapshot

from coherence.results.read import read

CHOSEN = keep("memset_send", "cursed", "device_load")
HEALTHY = {
    "memset_send": "exposed",
    "memset_send~fix": "pass",
    "device_load": "exposed",
    "device_load~fix": "pass",
}
LONG = """
from coherence import case

@case(size=range(4, 404, 4))
def row(p, size):
    buf = p.alloc("device", size)
    p.memset(buf)
    p.send(buf)
"""


def killing(rank, number, lines, calls):
    return HERE / "killing.py", rank, int(number), lines, calls


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    ran = run(tmp_path_factory.mktemp("whole") / "r.jsonl", *CHOSEN)
    assert ran.code == 0, ran.said
    return ran


def test_twenty_kills_lose_and_double_nothing(tmp_path):
    out, cases, dice = tmp_path / "r.jsonl", tmp_path / "long.py", random.Random(4)
    cases.write_text(LONG)
    before, victims = b"", Counter()
    for _ in range(20):
        victims[victim := dice.randrange(2)] += 1
        point = killing(victim, signal.SIGKILL, dice.randint(1, 6), int(3000 ** dice.random()))
        ran = run(out, "--resume", cases=cases, trials=1, ranks=2, through=point)
        assert ran.code != 0 and not read(out).finished, ran.said
        assert out.read_bytes().startswith(before) and out.read_bytes() != before
        before = out.read_bytes()
    ran = run(out, "--resume", cases=cases, trials=1, ranks=2)
    # The end of a run erases the advice of a row whose fix has crashed, and changes nothing else.
    advice = rb'"advice":"[^"]*"(,"edits":\[[^]]*\])? *'
    then, now = (re.sub(advice, b"", data) for data in (before, out.read_bytes()))
    assert now.startswith(then) and min(victims[0], victims[1]) >= 5
    planned = [f"row[size={size}]{twin}" for size in range(4, 404, 4) for twin in ("", "~fix")]
    assert [row["id"] for row in ran.lines("result")] == planned
    assert len(ran.lines("run")) == len(ran.lines("end")) == 1

    starts, verdicts = Counter(line["id"] for line in ran.lines("start")), ran.verdicts
    assert max(starts.values()) == 2
    for name, verdict in verdicts.items():
        if verdict == "crashed":
            assert starts[name] == 2
        elif name.endswith("~fix"):
            proven = verdicts[name.removesuffix("~fix")] == "exposed"
            assert verdict == ("pass" if proven else "inconclusive")
        else:
            assert verdict == "exposed"
    assert ran.code == (4 if "crashed" in verdicts.values() else 0)


def test_a_time_limit_is_not_the_variant_s_fault(tmp_path, whole):
    out = tmp_path / "r.jsonl"
    run(out, *CHOSEN, ranks=2, through=killing(0, signal.SIGTERM, 4, 0))
    assert (read(out).in_flight, len(read(out).results)) == ("memset_send~fix", 1)
    ran = run(out, *CHOSEN, "--resume", ranks=2)
    assert (ran.code, ran.verdicts) == (0, whole.verdicts)
    assert "1 of them done before" in ran.said


def test_an_interrupt_on_one_rank_ends_them_all(tmp_path):
    ran = run(tmp_path / "r.jsonl", *CHOSEN, ranks=2, through=killing(1, signal.SIGINT, 4, 0))
    assert ran.code != 0 and "interrupted" in ran.said
    assert ran.verdicts["memset_send"] == "exposed" and not ran.lines("end")


def test_a_second_segfault_is_laid_at_its_step(tmp_path):
    def attempt():
        return run(tmp_path / "r.jsonl", *CHOSEN, "--resume", ranks=2, env=accident("segfault"))

    for _ in range(2):
        assert attempt().code != 0 and read(tmp_path / "r.jsonl").in_flight == "cursed"
    ran = attempt()
    assert (ran.code, ran.verdicts) == (4, HEALTHY | {"cursed": "crashed"})
    assert "step 2, hipMemset(" in ran.rows["cursed"]["reason"]


def test_the_watchdog_ends_a_hang_that_holds_the_gil(tmp_path):
    def attempt(*words):
        chosen = keep("cursed", "device_load")
        return run(tmp_path / "r.jsonl", *chosen, "--resume", *words, ranks=2, env=accident("hang"))

    for _ in range(2):
        ran = attempt("--timeout", 2)
        assert ran.code != 0 and ran.said.count("no answer for 2 s in cursed") == 1
    ran = attempt()
    assert (ran.code, ran.verdicts["cursed"], ran.verdicts["device_load"]) == (4, "hung", "exposed")
    steps = [line["step"] for line in ran.lines("reached")] or ["its set-up"]
    assert ran.rows["cursed"]["reason"] == f"no answer for 2 s, in {steps[-1]}"


@pytest.mark.parametrize(
    ("kind", "cause"),
    [("exception", "ArithmeticError: a simulated bug"), ("fault", "hipErrorIllegalAddress")],
)
def test_trouble_on_one_rank_ends_the_job_with_that_rank_s_message(tmp_path, kind, cause):
    ran = run(tmp_path / "r.jsonl", *CHOSEN, ranks=3, env=accident(kind))
    (message,) = [line for line in ran.said.splitlines() if line.startswith("coherence: ")]
    assert message.startswith("coherence: rank 2 on ") and cause in message
    assert "in cursed; --resume goes on" in message
    assert (ran.code, list(ran.rows)) == (4, ["memset_send", "memset_send~fix"])


def test_a_failed_call_is_an_error_and_the_run_goes_on(tmp_path):
    ran = run(tmp_path / "r.jsonl", *CHOSEN, ranks=2, env=accident("failure"))
    assert (ran.code, ran.verdicts) == (4, HEALTHY | {"cursed": "error"})
    assert ran.rows["cursed"]["reason"] == "step 2, hipMemset(buf0), failed: hipErrorInvalidValue"


@pytest.mark.parametrize(("lines", "more"), [(0, 0), (0, 30), (4, 30), (5, -1)])
def test_a_torn_last_line_is_made_good(tmp_path, whole, lines, more):
    out, data = tmp_path / "r.jsonl", whole.out.read_bytes()
    kept = b"".join(data.splitlines(keepends=True)[:lines])
    out.write_bytes(data[: len(kept) + more])
    ran = run(out, *CHOSEN, "--resume")
    assert ran.code == 0 and out.read_bytes().startswith(kept)
    assert [row["id"] for row in ran.lines("result")] == list(whole.rows)
    assert ran.verdicts == whole.verdicts


def test_resuming_a_finished_file_reports_again_and_changes_nothing(whole):
    before = snapshot(whole.out.parent)
    ran = run(whole.out, *CHOSEN, "--resume")
    assert ran.code == 0 and "No violation" in ran.said
    assert snapshot(whole.out.parent) == before


def test_a_resumed_run_replaces_no_other_page(tmp_path, whole):
    out, page = tmp_path / "r.jsonl", tmp_path / "r.html"
    out.write_bytes(whole.out.read_bytes()[:-10])
    page.write_text("mine")
    assert f"Page: {tmp_path / 'r-2.html'}" in run(out, *CHOSEN, "--resume").said
    assert page.read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "options", "difference"),
    [
        (["-k", "erased_sum"], {}, "catalogue or selection"),
        ([], {"ranks": 2}, "number of ranks: 1 then, 2 now"),
        (["--quirk", "lazy"], {}, "lazy"),
        ([], {"env": {"HSA_XNACK": "1"}}, "HSA_XNACK"),
    ],
)
def test_resume_refuses_another_run_s_file(tmp_path, whole, words, options, difference):
    out = tmp_path / "r.jsonl"
    out.write_bytes(whole.out.read_bytes()[:-10])
    before = snapshot(tmp_path)
    ran = run(out, *CHOSEN, *words, "--resume", **options)
    assert_refused(ran.done, 2, "cannot resume", difference)
    assert snapshot(tmp_path) == before


def test_resume_refuses_another_mpi_library(tmp_path, whole):
    out, text = tmp_path / "r.jsonl", whole.out.read_text()
    version = whole.lines("run")[0]["stack"]["components"]["MPI"]["version"]
    out.write_text(text[:-10].replace(f'"version":"{version}"', '"version":"0.1"'))
    assert_refused(run(out, *CHOSEN, "--resume").done, 2, "cannot resume", "MPI", "0.1")
