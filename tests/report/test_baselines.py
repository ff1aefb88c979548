"""Folders of several runs, on either side, must not let a fault through or raise a false alarm."""

import json
from datetime import date

import pytest
from launch import ROOT
from report.screens import screen
from results.made_up import call, file, header, result, save

from coherence.cli import main
from coherence.report.changes.sections import unchanged
from coherence.report.formats.notice import notice
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.report.page.html import page
from coherence.results.columns import columns
from coherence.results.known import Known, KnownFault
from coherence.results.read import read
from coherence.results.schema import Placement, Tally

FLAKY = result("a", "exposed", gated=Tally(), natural=Tally(1600, 900))


def made(row, version="6.2", day=1, host="", visible=1, **fields):
    placements = [Placement(0, host, "MI250X", "gfx90a", "", visible)] if host else []
    run = header(version, started=f"2027-01-{day:02}T02:00:00", placements=placements, **fields)
    return file(result("good", "pass"), result("a", row) if isinstance(row, str) else row, run=run)


def judged(old, new, **more):
    return Matrix(new, baseline=columns(old), **more)


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: (main(line.split()), "".join(capfd.readouterr()))


@pytest.mark.parametrize(
    ("nights", "new", "status"),
    [
        (["pass", "violation", "pass"], "violation", 1),
        (["violation", "inconclusive"], "violation", 1),
        (["violation", "skipped", "violation"], "violation", 0),
        (["pass", "violation"], "pass", 0),
        (["masked", "exposed"], "exposed", 1),
        (["unseen", FLAKY], FLAKY, 0),
        ([call("waits"), call("returns early")], call("returns early"), 1),
        ([call("waits"), call("varies")], call("varies"), 0),
    ],
)
def test_one_bad_night_in_the_baseline_excuses_nothing(nights, new, status):
    old = [made(row, day=day) for day, row in enumerate(nights, 1)]
    for shown in (True, False):
        assert judged(old, [made(new, day=9)], show_baselines=shown).status == status


@pytest.mark.parametrize("version", ["6.2", "6.4"])
def test_a_run_in_the_baselines_folder_is_judged_against_the_others(run, tmp_path, version):
    save(tmp_path / "all/1.jsonl", made("pass"))
    for name in ("all/2.jsonl", "copy.jsonl"):
        save(tmp_path / name, made("violation", version, day=2))
    save(tmp_path / "next.jsonl", made("pass", version, day=3))
    for new in ("all/2.jsonl", "copy.jsonl"):
        assert run(f"diff all {new}")[0] == run(f"report {new} --baseline all --status")[0] == 1
    assert run("diff all all")[0] == run("report all --baseline all --history --status")[0] == 2
    assert run("report all next.jsonl --baseline all --status")[0] == 0


def test_a_sound_run_may_be_compared_with_itself(run, tmp_path):
    save(tmp_path / "job/1.jsonl", made("pass"))
    code, said = run("diff job job")
    assert (code, "their own baseline" in said) == (0, True)


@pytest.mark.parametrize(
    ("second", "said"),
    [
        ({"host": "n2"}, "worse on n2."),
        ({"host": "n2", "job": "7"}, "worse on n2."),
        ({"host": "n1", "job": "8"}, "worse on n1 (its run 2, made-up.jsonl)."),
        ({"host": "n1", "job": "7"}, "Accepted."),
        ({"host": "n1", "visible": 8}, "Accepted."),
    ],
)
def test_only_a_step_of_the_same_job_makes_up_for_a_skip(second, said):
    new = [made("pass", day=2, host="n1", job="7"), made("skipped", day=3, **second)]
    (one,) = judged([made("pass", host="n0")], new).acceptances
    assert one.decision.endswith(said)


def test_a_nodes_skip_may_be_old_or_known():
    old, new = (
        [made("pass", day=day, host="n1"), made("skipped", day=day, host="n2")] for day in (1, 2)
    )
    assert judged(old, new).status == 0
    assert judged(old[:1], new, known=Known([KnownFault("a", "", "skipped")])).status == 0


def test_a_baseline_with_the_same_settings_goes_first():
    old = [
        made("pass", "6.2", environment={"HSA_XNACK": "0"}),
        made("violation", "6.3", environment={"HSA_XNACK": "1"}),
    ]
    matrix = judged(old, [made("violation", "6.4", environment={"HSA_XNACK": "0"})])
    assert matrix.status == 1 and "same settings" in matrix.acceptances[0].choice


def test_an_expired_entry_counts_again():
    over = {"until": date(2020, 1, 1), "expired": True}
    known = Known([KnownFault("a[m=x]", "", **over), KnownFault("a", "")])
    assert Matrix([made(result("a", "violation", {"m": "x"}))], known=known).status == 1
    assert Matrix([made(result("a", "violation", {"m": "y"}))], known=known).status == 0
    known = Known([KnownFault("a", "", "exposed", **over)])
    assert judged([made("exposed")], [made("exposed", day=2)], known=known).status == 1


def test_the_known_file_is_not_overwritten(run, tmp_path):
    save(tmp_path / "a.jsonl", made("pass"))
    (tmp_path / "k.toml").write_text(text := '[[known]]\nid = "a"\nreason = "why"\n')
    assert run("report a.jsonl --known k.toml --out ./k.toml --format json")[0] == 2
    assert (tmp_path / "k.toml").read_text() == text


def test_programs_get_names_that_tell_the_stacks_apart():
    old, new = (read(ROOT / f"reports/ucx/ucx-{ucx}.jsonl") for ucx in ("1.17.0", "1.18.1"))
    matrix = judged([old], [new], show_baselines=False)
    assert json.loads(FORMATS["json"](matrix))["headline"].startswith("Accepted: CUDA 13.0, UCX")
    assert "Against CUDA 13.0, UCX 1.17.0" in FORMATS["junit"](matrix)
    subject, *_, decision = screen(matrix).splitlines()
    assert subject.startswith("CUDA 13.0, UCX 1.18.1, against CUDA 13.0, UCX 1.17.0")
    assert decision.startswith("Accepted on 116 of 173") and "57 skipped" in decision
    assert "Skipped, 57 tests" in screen(matrix)
    assert "116 tests that could be compared (57 more skipped)" in unchanged(Matrix([old, new]))


def test_history_follows_nodes_apart_only_if_they_ran_side_by_side():
    verdicts = list(enumerate(["pass", "violation", "pass"], 1))
    matrix = Matrix([made(row, host=f"n{n}") for n, row in verdicts], history=True)
    (one,) = matrix.episodes
    assert ("n2" in one.broke, one.recovered, matrix.findings) == (True, "", [])
    (one,) = Matrix([made(row, day=n, host=f"n{n}") for n, row in verdicts], history=True).episodes
    assert "n3" in one.recovered


def test_a_notice_compares_with_the_stacks_own_last_night():
    runs = [made("masked", job="1"), made("exposed", "6.4", job="1"), made("exposed", day=2)]
    assert "ROCm 6.2, 2027-01-01" in notice(Matrix(runs, history=True))


def test_the_page_says_what_to_do_and_what_is_old():
    racy = result("b", "exposed")
    old, new = (
        file(racy, result("a", verdict), run=header(version))
        for version, verdict in (("6.2", "pass"), ("6.4", "violation"))
    )
    text = page(judged([old], [new]))
    for said in ("coherence export", "new since the baseline", "1 test changed for the", ">same<"):
        assert said in text
    assert 'id="answers"' in text and 'id="new"' not in text


def test_the_steps_of_a_job_stay_together_when_anonymized(run, tmp_path):
    save(tmp_path / "old.jsonl", made("pass", host="n0"))
    for day, verdict in enumerate(("pass", "skipped"), 2):
        save(tmp_path / f"job/{day}.jsonl", made(verdict, day=day, host="n1", job="8675309"))
    code, said = run("report job --baseline old.jsonl --status --anonymize")
    assert (code, "8675309" in said) == (0, False)
