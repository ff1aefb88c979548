"""What a site does each night: known faults, baselines, history and a job for each node."""

import csv
import io
import json
from xml.etree import ElementTree

import pytest
from launch import ROOT, coherence
from report.screens import headline
from results.made_up import file, header, result, save

from coherence.cli import main
from coherence.report.failures import found_bugs
from coherence.report.formats.junit import as_junit
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.columns import columns
from coherence.results.known import Known, KnownFault
from coherence.results.read import read
from coherence.results.schema import Placement, Tally

GOOD = result("good", "pass")
MARKUP = "=1+1 <img src=x> [a](b) *c* ]]> \x1b[2J"


def made(verdict, version="6.2.4", day=1, host="", finished=True, **fields):
    placements = [Placement(0, host, "MI250X", "gfx90a", "", 1)] if host else []
    started = f"2027-01-{day:02}T02:00:00+00:00"
    run = header(version, started=started, placements=placements, **fields)
    row = result("a", verdict) if isinstance(verdict, str) else verdict
    return file(GOOD, row, run=run, finished=finished)


def known(name="a", **fields):
    return Known([KnownFault(name, "why", **fields)])


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder, verdicts in {"old": ["pass", "violation"], "new": ["violation"] * 2}.items():
        for version, verdict in zip(("6.2", "6.4"), verdicts, strict=True):
            day = 1 + (folder == "new")
            save(tmp_path / folder / f"{version}.jsonl", made(verdict, version, day))
    entry = '[[known]]\nid = "{}"\nreason = "why"\nticket = "T-1"\n'
    (tmp_path / "k.toml").write_text(entry.format("a") + entry.format("gone"))
    (tmp_path / "expired.toml").write_text(entry.format("a") + "until = 2020-01-01\n")
    return lambda line: (main(line.split()), "".join(capfd.readouterr()))


@pytest.mark.parametrize(
    "command",
    [
        "report new --status --out r.md",
        "report new --status --anonymize --baseline old --out r.html",
        "diff old new",
        "diff old new/6.2.jsonl",
    ],
)
def test_a_known_fault_is_shown_and_does_not_fail_until_it_expires(run, command):
    assert run(command)[0] == 1
    code, said = run(f"{command} --known k.toml")
    assert (code, "ticket T-1" in said, "Matches nothing: gone (line 5" in said) == (0, True, True)
    assert "with 1 test excused as known faults" in said
    code, said = run(f"{command} --known expired.toml")
    assert (code, "expired after 2020-01-01" in said) == (1, True)
    assert run(f"{command} --known nowhere.toml")[0] == 2


def test_run_takes_known_faults_and_a_folder_of_baselines(tmp_path):
    def run(out, *more):
        chosen = "-k", "kernel_then[memory=pinned,observer=cpu,sync=stream]"
        return coherence("run", "--backend", "sim", *chosen, "--out", out, *more, cwd=tmp_path)

    (tmp_path / "k.toml").write_text('[[known]]\nid = "kernel_then"\nreason = "why"\nticket = 7')
    assert run("old/same.jsonl").returncode == 0
    save(tmp_path / "old/other.jsonl", made("pass"))
    done = run(
        "new.jsonl", "--quirk", "stream-sync-returns-early", "--baseline=old", "--known=k.toml"
    )
    assert (done.returncode, "ticket 7" in done.stdout) == (0, True), done.stdout + done.stderr
    assert "ticket 7" in (tmp_path / "new.html").read_text()
    assert "into the --baseline folder" in run("old/next.jsonl", "--baseline=old").stderr


@pytest.mark.parametrize("baseline", [None, "pass", "violation", "masked", "crashed"])
@pytest.mark.parametrize("verdict", ["pass", "violation", "exposed", "crashed", "skipped"])
def test_junit_agrees_with_the_exit_code(verdict, baseline):
    old = [made(baseline, "6.1")] if baseline else []
    for entries in (Known(), known(), known(expired=True), known(verdict="crashed")):
        for files in ([made(verdict)], [made(verdict), made("error"), *old]):
            matrix = Matrix(files, baseline=columns(old), known=entries)
            root = ElementTree.fromstring(as_junit(matrix))
            assert (root.get("failures") != "0") == (matrix.status == 1)
            assert (root.get("failures") != "0" or root.get("errors") != "0") == bool(matrix.status)


def test_the_text_of_an_entry_stays_text():
    entries = Known([KnownFault(name, MARKUP, ticket=MARKUP) for name in ("a", MARKUP)])
    matrix = Matrix(
        [made("violation", label=MARKUP)], baseline=columns([made("pass")]), known=entries
    )
    texts = {name: write(matrix) for name, write in FORMATS.items()}
    assert not any("\x1b" in text for text in texts.values())
    assert "<img src=x" not in texts["html"]
    for name in ("markdown", "notice"):
        assert "img src=x" in texts[name]
        assert " <img" not in texts[name] and "[a](b)" not in texts[name]
    assert "<img src=x>" in ElementTree.fromstring(texts["junit"]).find(".//skipped").get("message")
    assert not any(c.startswith("=") for row in csv.reader(io.StringIO(texts["csv"])) for c in row)


def test_an_entry_that_matches_nothing_says_why():
    entries = [
        KnownFault("good", ""),
        KnownFault("goood", ""),
        KnownFault("a", "", versions=("7",)),
    ]
    said = [use.sentence for use in Matrix([made("violation")], known=Known(entries)).known_faults]
    for sentence, why in zip(said, ["are pass", "nearest is good", "version 7"], strict=True):
        assert why in sentence


@pytest.mark.parametrize(
    ("version", "ucx", "baseline", "choice"),
    [
        ("6.2", "1.9", "ROCm 6.2", "the same stack"),
        ("6.3", "1.9", "ROCm 6.2", "the newest older stack"),
        ("6.4", "1.15", "ROCm 6.4, UCX 1.9", "the newest older stack"),
        ("6.4", "1.16", "ROCm 6.4, UCX 1.16", "the same stack"),
        ("6.4", "1.8", "ROCm 6.2", "the newest older stack"),
        ("6.10", "1.16", "ROCm 6.4, UCX 1.16", "the newest older stack"),
        ("6.1", "1.9", "", ""),
    ],
)
def test_each_column_has_its_own_baseline(version, ucx, baseline, choice):
    stacks = [("6.2", "1.9"), ("6.4", "1.9"), ("6.4", "1.16")]
    old = columns([made("pass", rocm, components={"UCX": own}) for rocm, own in stacks])
    new = made("pass", version, day=2, components={"UCX": ucx})
    matrix = Matrix([new], baseline=old, show_baselines=False)
    (one,) = matrix.acceptances
    assert (one.baseline, one.choice, matrix.status) == (baseline, choice, 0 if baseline else 2)


def test_one_versions_violation_does_not_excuse_anothers(run, tmp_path):
    code, said = run("diff old new")
    assert (code, said.splitlines()[-1]) == (1, "Not accepted: ROCm 6.2; ROCm 6.4.")
    save(tmp_path / "6.4.jsonl", made("pass", "6.4", 3))
    assert run("diff new 6.4.jsonl")[0] == 0
    code, said = run("report new --baseline old --format markdown")
    assert "**Not accepted: ROCm 6.2; ROCm 6.4." in said
    assert "Against baseline ROCm 6.2 (the last accepted version)" in said
    assert "| baseline ROCm 6.2 | ROCm 6.2 | ROCm 6.4 |" in said
    said = run("report old --baseline new --format markdown")[1]
    assert "Against baseline ROCm 6.4 (the same stack)" in said
    assert "| baseline ROCm 6.2 | ROCm 6.2 | baseline ROCm 6.4 | ROCm 6.4 |" in said
    assert len(json.loads(run("report new --baseline old --format json")[1])["columns"]) == 2
    assert "cannot vouch for itself" in run("report new --baseline new --format csv")[1]


@pytest.mark.parametrize(
    ("verdicts", "days"),
    [
        ("pass violation pass", [(1, 2, 3)]),
        ("violation pass violation violation", [(2, 3, 0), (0, 1, 2)]),
        ("pass violation skipped inconclusive", [(1, 2, 0)]),
        ("pass crashed violation pass", [(1, 2, 4)]),
        ("masked exposed exposed masked", [(1, 2, 4)]),
        ("exposed exposed", []),
    ],
)
def test_history_says_when_it_broke_and_recovered(verdicts, days):
    files = [made(verdict, day=day) for day, verdict in enumerate(verdicts.split(), 1)]
    matrix = Matrix(files[::-1], history=True)
    assert matrix.outcomes(next(key for key in matrix.rows if key.id == "a")) == verdicts.split()
    names = ["", *(f"ROCm 6.2.4, 2027-01-0{day}" for day in range(1, 5))]
    found = [(one.last_good, one.broke, one.recovered) for one in matrix.episodes]
    assert found == [tuple(names[day] for day in episode) for episode in days]
    assert matrix.status == Matrix(files).status


@pytest.mark.parametrize(
    ("versions", "job", "recovered"),
    [
        ("6.2 6.4 6.5", "", "ROCm 6.5, 2027-01-03"),
        ("6.2 6.4 6.2", "", "ROCm 6.2, 2027-01-03"),
        ("6.2 6.4 6.2 6.4 6.2", "", ""),
        ("6.2 6.4 6.5", "17", ""),
    ],
)
def test_history_follows_an_upgrade_but_not_versions_side_by_side(versions, job, recovered):
    files = [
        made("violation" if version == "6.4" else "pass", version, day, job=job)
        for day, version in enumerate(versions.split(), 1)
    ]
    assert [one.recovered for one in Matrix(files, history=True).episodes] == [recovered]


def test_history_keeps_the_steps_of_a_job_together(run):
    steps = [made("pass", day=day, peers=peers) for day in (1, 2) for peers in ("node", "network")]
    assert [len(column.files) for column in Matrix(steps, history=True).columns] == [2, 2]
    assert "Broke in ROCm 6.2, 2027-01-02" in run("report old new --history --format markdown")[1]


@pytest.mark.parametrize(
    ("odd", "bad"),
    [
        ([made("violation", host="nid9")], ["nid9"]),
        ([made("violation", host="nid9", label="its own")], ["nid9"]),
        ([made("pass", host="nid9", finished=False)], ["nid9"]),
        ([made("hung", host=f"bad{n}") for n in range(5)], [f"bad{n}" for n in range(5)]),
        ([made("pass", host="nid9")], []),
    ],
)
def test_the_bad_host_among_single_node_runs_is_named(odd, bad):
    matrix = Matrix([*(made("pass", host=f"nid{n}") for n in range(4)), *odd])
    assert matrix.bad_hosts == bad
    for name in ("html", "markdown", "json", "junit") if bad else ():
        assert bad[0] in FORMATS[name](matrix), name
    assert ("violation on nid9" in FORMATS["csv"](matrix)) == (matrix.status == 1)
    assert all(host in headline(matrix) for host in bad[:1])


def test_a_host_is_not_blamed_for_a_rare_race_or_for_its_stack():
    rare = result("a", "exposed", gated=Tally(), natural=Tally(1600, 1))
    assert not Matrix([made("unseen", host="n1"), made(rare, host="n2")]).odd_hosts
    matrix = Matrix([made("pass", host="n1"), made("violation", "6.4", host="n2")])
    assert (matrix.bad_hosts, found_bugs(matrix)[0].hosts) == ([], ("n2",))


@pytest.mark.parametrize("name", FORMATS)
def test_results_of_format_1_open_in_every_view(name):
    files = list(map(read, sorted(ROOT.glob("tests/results/samples/*.jsonl"))))
    for history in (False, True):
        assert FORMATS[name](Matrix(files, [], columns(files[:1]), known(), history=history))
