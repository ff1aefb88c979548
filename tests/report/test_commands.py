import json
import os

import pytest
from launch import python
from results.made_up import file, header, result, save, simulated

from coherence.cli import main
from coherence.report.output import FORMATS
from coherence.results.schema import Component, Evidence, Placement, Share


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, version, verdict in [("old", "6.2", "masked"), ("new", "6.4", "exposed")]:
        made = file(result("good", "pass"), result("racy", verdict), run=header(version))
        save(tmp_path / "job" / f"{name}.jsonl", made)

    def run(line):
        code = main(line.split())
        return code, *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("r.html", "<!doctype"),
        ("r.md", "# "),
        ("r.csv", '"id"'),
        ("r.xml", "<?xml"),
        ("r.json", "{"),
    ],
)
def test_the_suffix_chooses_the_format(run, tmp_path, name, start):
    assert run(f"report job --out new/{name}")[0] == 0
    assert (tmp_path / "new" / name).read_text().startswith(start)


def test_a_file_named_twice_counts_once(run):
    _, out, _ = run("report job job/old.jsonl --format json")
    assert [len(column["runs"]) for column in json.loads(out)["columns"]] == [1, 1]


def test_out_never_overwrites_results(run, tmp_path):
    results = tmp_path / "job" / "old.jsonl"
    before = results.read_bytes()
    (tmp_path / "link.html").symlink_to(results)
    os.link(results, tmp_path / "renamed.json")
    for out in ("job/old.jsonl", "link.html", "renamed.json"):
        code, _, err = run(f"report job/new.jsonl --format json --out {out}")
        assert (code, "never overwritten" in err) == (2, True)
        assert (tmp_path / out).read_bytes() == before


def test_a_report_may_replace_an_earlier_one(run):
    for name in FORMATS:
        assert [run(f"report job --format {name} --out again")[0] for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report nowhere.jsonl", "Cannot read nowhere.jsonl"),
        ("report .", "holds no .jsonl file"),
        ("report job --out r.pdf", "add --format"),
        ("report job --out job --format csv", "Cannot write job"),
    ],
)
def test_bad_arguments(run, line, message):
    code, out, err = run(line)
    assert (code, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("name", "text", "status"),
    [
        ("cell.failed", "module rocm/6.9 could not be loaded\nmore", 3),
        ("cell.jsonl", "", 4),
        ("cell.jsonl", '{"type": "run", "sche', 4),
        ("cell.jsonl", '{"type": "run", "schema": 99}\n', 2),
    ],
)
def test_a_dead_cell_costs_no_other_column(run, tmp_path, name, text, status):
    (tmp_path / "k.toml").write_text('[[known]]\nid = "racy"\nverdict = "exposed"\nreason = "why"')
    assert run("report job --status --known k.toml")[0] == 0
    (tmp_path / "job" / name).write_text(text)
    code, out, err = run("report job --format json")
    report = json.loads(out)
    assert (code, len(report["columns"]), report["missing"][0]["name"]) == (0, 2, "cell")
    assert "Missing: cell" in err
    assert run("report job --status --known k.toml")[0] == status


def test_status_is_the_worst_over_the_files(run, tmp_path):
    for path in (tmp_path / "job").iterdir():
        path.unlink()
    for verdict, status in [("skipped", 3), ("hung", 4), ("violation", 1)]:
        save(tmp_path / "job" / f"{verdict}.jsonl", file(result(verdict, verdict)))
        assert run("report job --status")[0] == status
    assert run("report job")[0] == 0


def test_status_against_a_baseline(run):
    code, out, _ = run("report job --status --baseline job/old.jsonl --format markdown")
    assert (code, "1 change for the worse" in out) == (1, True)
    assert run("report job --status --baseline job/new.jsonl")[0] == 0


def test_diff(run, tmp_path):
    code, out, _ = run("diff job/old.jsonl job/new.jsonl")
    assert code == 1
    for said in ("ROCm 6.2 -> ROCm 6.4", "masked -> exposed", "racy"):
        assert said in out
    assert run("diff job/new.jsonl job/old.jsonl")[0] == 0
    save(tmp_path / "sim.jsonl", file(result("good", "pass"), run=simulated()))
    code, _, err = run("diff job/old.jsonl sim.jsonl")
    assert (code, "is simulated" in err) == (2, True)


@pytest.mark.parametrize("name", FORMATS)
def test_anonymize_leaves_no_host_user_account_or_path(run, tmp_path, name):
    for xnack in "01":
        first = header(
            label="jdoe_test on nid0001",
            user="jdoe",
            account="CSC999",
            job="8675309",
            environment={"HSA_XNACK": xnack, "LD_PRELOAD": "/lustre/a.so:/lustre/b.so"},
            placements=[Placement(0, "nid0001.centre.example", "MI250X", "gfx90a", "c1", 1)],
        )
        first.stack.components["MPI"] = Component("8.1.31", "/lustre/my libs/libmpi.so")
        first.stack.modules = ["rocm/6.2.4", "csc999-env/1"]
        row = result(
            "a",
            "violation",
            reason="rank 40 on nid0042 failed in ~jdoe/lustre.py",
            doc="See /lustre/notes.",
            evidence=Evidence(rank=1, host="login7", where="", expected="", found="", text=""),
            shares={"pass": Share(7, ["nid0001"]), "violation": Share(1, ["nid0002"])},
        )
        save(tmp_path / "private" / f"jdoe-{xnack}.jsonl", file(row, run=first, finished=False))
    (tmp_path / "private" / "csc999.failed").write_text("cannot write /lustre/out")
    line = f"report private --format {name} --baseline private/jdoe-0.jsonl"
    secrets = ("jdoe", "csc999", "nid00", "centre", "login7", "lustre", "libs", "8675309")
    assert "jdoe" in run(line)[1]
    text = run(f"{line} --anonymize")[1]
    assert [secret for secret in secrets if secret in text.lower()] == []
    assert "HSA_XNACK=1" in text.replace("\\", "")
    if name == "json":
        assert "rocm/6.2.4" in text


def test_a_report_needs_no_mpi_gpu_or_catalogue(run):
    blocked = ["mpi4py", "hip", "cuda", "mpi_cases", "coherence.gpu", "coherence.runner"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked}));"
        "from coherence.cli import main; sys.exit(main(['report', 'job']))"
    )
    done = python("-c", script, env={"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (done.returncode, done.stderr) == (0, "")
    assert "masked up to 6.2, exposed from 6.4" in done.stdout


def test_diff_ends_with_its_decision(run, tmp_path):
    save(tmp_path / "cut.jsonl", file(result("good", "pass"), run=header(ranks=1), finished=False))
    for line, code, last in [
        ("job/old.jsonl job/old.jsonl", 0, "Accepted."),
        ("job/old.jsonl job/new.jsonl", 1, "Not accepted: something changed for the worse."),
        ("job/old.jsonl cut.jsonl", 4, "Not accepted: the run is unfinished."),
        ("cut.jsonl job/new.jsonl", 4, "Not accepted: the baseline is unfinished"),
    ]:
        status, out, _ = run(f"diff {line}")
        assert (status, out.splitlines()[-1][: len(last)]) == (code, last)
    assert "ranks 1 -> 8" in out


@pytest.mark.parametrize(("verdict", "status"), [("masked", 0), ("exposed", 1)])
def test_diff_names_the_column_once_and_ends_with_its_one_decision(run, tmp_path, verdict, status):
    save(
        tmp_path / "a.jsonl",
        file(result("good", "pass"), result("racy", verdict), run=header(label="candidate")),
    )
    code, out, _ = run("diff job/old.jsonl a.jsonl")
    lines = out.lower().splitlines()
    assert [line for line in lines if "accepted" in line] == lines[-1:]
    assert (code, out.count("candidate")) == (status, 1)
