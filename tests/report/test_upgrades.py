"""Each version is judged against the one before it, in a sweep and in a baseline's folder."""

import json
from itertools import count
from xml.etree import ElementTree

import pytest
from launch import coherence
from report.screens import headline, screen
from results.made_up import file, header, result, save

from coherence.cli import main
from coherence.errors import Exit
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.collect import Gap
from coherence.results.known import Known, KnownFault
from coherence.results.schema import Placement

CLOCK = count()


def made(version, verdicts, libraries=None, host="", finished=True, day=1, **fields):
    """Each run starts after the last. Names in capitals are variables."""
    environment = {name: fields.pop(name) for name in list(fields) if name.isupper()}
    placements = [Placement(0, host, "MI250X", "gfx90a", "", 1)] if host else []
    started = f"2027-01-{day:02}T02:00:00.{next(CLOCK):06}"
    run = header(
        version, "ROCm", libraries, environment, started=started, placements=placements, **fields
    )
    rows = map(result, "abc", verdicts.split())
    return file(result("good", "pass"), *rows, run=run, finished=finished)


def decided(*files, **more):
    """By column: what it was judged against, and its code."""
    matrix = Matrix(files, **more)
    return {
        one.column.replace("ROCm ", ""): (one.baseline.replace("ROCm ", ""), one.code)
        for one in matrix.acceptances
    }


@pytest.fixture
def run(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, one in files.items():
            save(tmp_path / f"all/{name}.jsonl", one)
        return main(line.split()), "".join(capfd.readouterr())

    return run


def simulate(folder, out, *more):
    chosen = "--suite", "smoke", "--family", "memset", "--trials", 1
    return coherence("run", "--backend", "sim", *chosen, "--out", out, *more, cwd=folder)


@pytest.mark.parametrize("labels", [(["--label=before"], ["--label=after"]), ([], [])])
def test_a_memset_that_stops_waiting_fails_the_sweep(run, tmp_path, labels):
    simulate(tmp_path, "all/1.jsonl", "--quirk=blocking-memset", *labels[0])
    simulate(tmp_path, "all/2.jsonl", *labels[1])
    first = tmp_path / "all/1.jsonl"  # both may have started in one second
    first.write_text(first.read_text().replace('"started":"2', '"started":"1'))
    code, said = run("report all --status --format markdown")
    assert (code, "**Not accepted: " in said, "changed for the worse" in said) == (1, True, True)


@pytest.mark.parametrize("history", ["", "--history"])
def test_every_format_gives_the_decision(run, history):
    files = {"a": made("6.10", "exposed"), "b": made("6.4", "masked"), "c": made("6.2", "masked")}
    code, said = run(f"report all --status --out r.html {history}", **files)
    assert code == 1
    assert "ROCm 6.4, against ROCm 6.2: Accepted." in said
    assert "ROCm 6.10, against ROCm 6.4: Not accepted: something changed for the worse." in said
    texts = {name: run(f"report all --format {name} {history}")[1] for name in FORMATS}
    assert "<h1><span>Not accepted: ROCm 6.10.</span>" in texts["html"]
    assert "**Not accepted: ROCm 6.10." in texts["markdown"]
    report = json.loads(texts["json"])
    assert (report["status"], [one["accepted"] for one in report["baseline"]]) == (1, [True, False])
    assert ElementTree.fromstring(texts["junit"]).get("failures") == "1"


def test_a_sweep_with_no_change_for_the_worse_is_accepted():
    matrix = Matrix([made("6.2", "exposed"), made("6.4", "masked")])
    assert (matrix.status, headline(matrix)[:19]) == (0, "Accepted: ROCm 6.4.")


def test_an_earlier_version_excuses_no_violation():
    both = made("6.2", "violation"), made("6.4", "violation")
    assert decided(*both) == {"6.2": ("", 1), "6.4": ("6.2", 1)}
    assert "baseline has it too" not in FORMATS["junit"](Matrix(both))
    assert decided(*both, known=Known([KnownFault("a", "")])) == {"6.4": ("6.2", 0)}
    assert headline(Matrix([both[0], made("6.4", "pass")])).startswith("Not accepted: ROCm 6.2.")


@pytest.mark.parametrize(
    "middle",
    [
        made("6.3", "exposed"),
        made("6.3", "crashed"),
        made("6.3", "skipped"),
        made("6.3", "", finished=False),
        made("6.3", "unseen", gates=False),
    ],
)
def test_a_bad_version_does_not_hide_the_next_ones_change(middle):
    assert decided(made("6.2", "masked"), middle, made("6.4", "exposed"))["6.4"] == ("6.2", 1)
    assert decided(made("6.2", "masked"), middle, made("6.4", "masked"))["6.4"] == ("6.2", 0)


def test_a_refused_version_still_shows_what_the_next_one_lost():
    files = made("6.2", "pass exposed"), made("6.3", "hung masked"), made("6.4", "pass exposed")
    assert decided(*files)["6.4"] == ("6.3", 1)


def test_a_missing_version_is_passed_over_and_nothing_is_accepted():
    gaps = [Gap("6.3", "no such module", Exit.NOT_READY)]
    for verdict, status in (("masked", 3), ("exposed", 1)):
        matrix = Matrix([made("6.2", "masked"), made("6.4", verdict)], gaps)
        assert (matrix.status, headline(matrix)[:12]) == (status, "Not accepted")


@pytest.mark.parametrize("verdict", ["exposed", "crashed"])
@pytest.mark.parametrize(("versions", "status"), [(("6.3", "6.4"), 0), (("6.3",), 1)])
def test_a_known_fault_holds_only_on_its_versions(verdict, versions, status):
    files = [made("6.2", "masked"), made("6.3", verdict), made("6.4", verdict)]
    known = Known([KnownFault("a", "", verdict, versions)])
    assert decided(*files, known=known) == {"6.3": ("6.2", 0), "6.4": ("6.2", status)}


SETTINGS = {
    "a variable": lambda version, n: {"HSA_XNACK": str(n)},
    "a variable, and one that the module sets": lambda version, n: {
        "HSA_XNACK": str(n),
        "ROCM_VERSION": version,
    },
    "a variable in the label": lambda version, n: {"label": f"rocm-{version}+MINE={n}"},
    "a label with a digest": lambda version, n: {"label": f"v{version}+A=_{n}-{version[-1] * 8}"},
    "an MPI": lambda version, n: {"libraries": {"MPI": ("MPICH 4.2", "Open MPI 5.0")[n]}},
}


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_only_columns_with_the_same_settings_are_compared(setting):
    def sweep(*verdicts):
        cells = [(version, n) for version in ("6.2", "6.4") for n in (0, 1)]
        given = zip(cells, verdicts, strict=True)
        return Matrix([made(v, row, **setting(v, n)) for (v, n), row in given if row])

    steady = sweep("masked", "exposed", "masked", "exposed")
    assert [one.accepted for one in steady.acceptances] == [True, True]
    assert "for the worse" not in headline(steady) and "not judged" in screen(steady)
    assert sweep("exposed", "masked", "exposed", "exposed").status == 1
    assert sweep("masked", "exposed", "", "").status == 0
    lacking = sweep("masked", "", "masked", "exposed")
    assert (lacking.status, "No earlier version has the settings" in headline(lacking)) == (0, True)
    # Else nothing would judge the new release.
    assert sweep("masked", "", "", "exposed").status == 1


@pytest.mark.parametrize(
    ("verdicts", "refused"),
    [
        ("masked masked masked masked", []),
        ("exposed masked exposed masked", []),
        ("masked masked masked exposed", ["6.4, MPI 10"]),
        ("exposed masked exposed exposed", ["6.4, MPI 10"]),
        ("exposed exposed masked exposed", ["6.4, MPI 10"]),
        ("masked exposed masked exposed", ["6.2, MPI 10", "6.4, MPI 10"]),
    ],
)
def test_a_library_is_a_version_too(verdicts, refused):
    cells = [(version, {"MPI": mpi}) for version in ("6.2", "6.4") for mpi in ("9", "10")]
    files = [made(v, row, mpi) for (v, mpi), row in zip(cells, verdicts.split(), strict=True)]
    found = decided(*reversed(files))
    assert (len(found), [name for name, (_, code) in found.items() if code]) == (3, refused)


def test_modules_are_in_order_of_version_whatever_variables_they_set():
    old, new = made("6.2", "masked", UCX_X="2"), made("6.2", "exposed", UCX_X="1")
    old.run.stack.modules, new.run.stack.modules = ["comm/9"], ["comm/10"]
    assert Matrix([new, old]).status == 1


def test_labels_on_one_stack_are_versions_unless_they_name_the_node():
    def labelled(*labels):
        runs = zip(("masked", "exposed"), ("n1", "n2"), labels, strict=True)
        return Matrix([made("6.2", row, host=host, label=label) for row, host, label in runs])

    assert (labelled("before", "after").status, labelled("on n1", "on n2").status) == (1, 0)


@pytest.mark.parametrize(
    "labels",
    [("clr-9f3a", "clr-1c24"), ("31.12.2026", "01.01.2027"), ("before-n1", "after-n1")],
)
def test_labels_with_no_version_stand_in_order_of_time(labels):
    runs = zip(("masked", "exposed"), labels, strict=True)
    assert Matrix([made("6.2", row, host="n1", label=label) for row, label in runs]).status == 1


@pytest.mark.parametrize("labels", [("/opt/old", "/opt/new"), ("/opt/6.10", "/opt/6.4")])
def test_anonymizing_does_not_change_the_decision(run, labels):
    runs = zip("ba", ("masked", "exposed"), labels, strict=True)
    files = {name: made("6.2", row, label=label) for name, row, label in runs}
    code = int(labels[0] == "/opt/old")
    assert run("report all --status", **files)[0] == code
    assert run("report all --status --anonymize")[0] == code


def test_a_newer_library_is_judged_even_if_it_ran_first():
    new = made("6.2", "exposed", {"UCX": "1.21"}, label="new")
    assert Matrix([new, made("6.2", "masked", {"UCX": "1.20"}, label="old")]).status == 1


@pytest.mark.parametrize("waits", [("1", "2"), ("2", "1")])
def test_a_sweep_of_two_libraries_is_judged_along_both(waits):
    cells = [(a, b) for a in "12" for b in "12"]
    rows = ["masked" if cell == waits else "exposed" for cell in cells]
    files = [made("6.2", row, {"A": a, "B": b}) for (a, b), row in zip(cells, rows, strict=True)]
    assert [name for name, (_, code) in decided(*files).items() if code] == ["6.2, A 2, B 2"]


def test_versions_that_share_no_row_are_not_accepted():
    assert Matrix([made("6.2", "masked"), made("6.4", "exposed", peers="network")]).status == 2


def test_the_notice_compares_as_the_decision_does():
    files = [made("6.2", "masked"), made("6.3", "exposed"), made("6.4", "exposed")]
    text = FORMATS["notice"](Matrix(files))
    assert "ROCm 6.2" in text and "ROCm 6.3" not in text and "## Newly" in text


JUDGE = [
    "diff all all/second.jsonl",
    *(
        f"report all/second.jsonl --baseline all --status {more}"
        for more in ("--format json", "--out r.html", "--history", "--anonymize")
    ),
]


@pytest.mark.parametrize("command", JUDGE)
@pytest.mark.parametrize(
    ("good", "bad"),
    [("pass", "violation"), ("masked", "exposed"), ("pass", "skipped"), ("pass", "")],
)
def test_a_broken_upgrade_is_refused_on_its_second_night(run, command, good, bad):
    old, first, second = made("6.2.4", good), made("6.4.1", bad), made("6.4.1", bad)
    code, said = run(command, old=old, first=first, second=second)
    assert (code, "Not accepted: something changed for the worse" in said) == (1, True)
    if "--out" not in command:
        assert "excuse nothing, because they are not accepted against ROCm 6.2.4" in said


@pytest.mark.parametrize(
    "runs",
    [
        [("6.2", {"host": "n1"}), ("6.4", {"host": "n1"}), ("6.4", {"host": "n2"})],
        [("6.2", {}), ("6.4", {}), ("6.10", {})],
        [("6.2", {}), ("6.3", {}), ("6.4", {}), ("6.4", {})],
        [("6.2", {}), ("6.4", {"HSA_XNACK": "1"}), ("6.4", {"HSA_XNACK": "1"})],
        [("6.2", {"label": label}) for label in ("before", "after", "after")],
        [("6.2", {"libraries": {"UCX": ucx}}) for ucx in ("1.9", "1.18", "1.18")],
    ],
)
def test_no_later_run_inherits_a_refused_violation(run, runs):
    (version, fields), *later = runs
    files = {"old": made(version, "pass", **fields)}
    files |= {f"{n}": made(v, "violation", **fields) for n, (v, fields) in enumerate(later)}
    assert run(f"diff all all/{len(later) - 1}.jsonl", **files)[0] == 1


@pytest.mark.parametrize(
    "change",
    [{"HSA_XNACK": "1"}, {"libraries": {"UCX": "1.9"}}, {"libraries": {"MPI": "Open MPI 5.0"}}],
)
@pytest.mark.parametrize(("day", "code"), [(2, 1), (1, 0)])
def test_a_stack_that_replaced_another_is_no_first_version(run, change, day, code):
    """One that ran beside it is."""
    libraries = {"libraries": {"UCX": "1.18", "MPI": "MPICH 4.2"}}
    files = {
        "old": made("6.2", "pass", **libraries),
        "first": made("6.2", "violation", day=day, **libraries | change),
        "second": made("6.2", "violation", day=3, **libraries | change),
    }
    assert run(JUDGE[0], **files)[0] == code


@pytest.mark.parametrize("form", FORMATS)
def test_an_older_baselines_private_value_stays_out_of_the_report(run, form):
    files = {"old": made("6.2", "pass", CUDA_PAT="hunter2"), "new": made("6.2", "pass")}
    code, said = run(f"report all/new.jsonl --baseline all --status --format {form}", **files)
    assert (code, "hunter2" in said) == (0, False)


def test_what_the_first_version_or_a_named_file_has_is_still_carried(run):
    files = {"old": made("6.2", "violation pass"), "first": made("6.4", "violation violation")}
    assert run("diff all all/2.jsonl", **files, **{"2": made("6.4", "violation violation")})[0] == 1
    assert run("diff all/first.jsonl all/2.jsonl")[0] == 0
    code, said = run("diff all all/3.jsonl", **{"3": made("6.4", "violation pass")})
    assert (code, said.endswith("with 1 violation that the baseline has too.\n")) == (0, True)


def test_a_lone_rank_is_refused_on_its_second_night(run):
    files = {name: made("6.4", "pass", ranks=1) for name in ("first", "second")}
    assert run(JUDGE[0], old=made("6.2", "pass"), **files)[0] == 3


def test_a_known_fault_in_the_folder_is_not_carried_to_the_next_version(run, tmp_path):
    (tmp_path / "k.toml").write_text('[[known]]\nid = "a"\nreason = "why"\nversions = ["6.4"]')
    files = {"old": made("6.2", "pass"), "first": made("6.4", "violation")}
    assert run(f"{JUDGE[0]} --known k.toml", **files, second=made("6.4", "violation"))[0] == 0
    assert run("diff all all/next.jsonl --known k.toml", next=made("6.5", "violation"))[0] == 1


def test_judging_the_first_version_too_does_not_make_the_second_one_first(run):
    files = {name: made("6.4", "violation") for name in ("first", "second")}
    line = "report all/old.jsonl all/second.jsonl --baseline all --status"
    code, said = run(line, old=made("6.2", "pass"), **files)
    assert (code, "not accepted against ROCm 6.2" in said) == (2, True)


def test_run_refuses_a_broken_upgrade_on_its_second_night(tmp_path):
    broken = "--quirk=stream-sync-returns-early", "--label=after"
    simulate(tmp_path, "all/old.jsonl", "--label=before")
    assert simulate(tmp_path, "all/first.jsonl", *broken).returncode == 1
    first = tmp_path / "all/old.jsonl"  # both may have started in one second
    first.write_text(first.read_text().replace('"started":"2', '"started":"1'))
    done = simulate(tmp_path, "second.jsonl", *broken, "--baseline=all")
    assert (done.returncode, "excuse nothing" in done.stdout) == (1, True), done.stdout
    assert "<h1><span>Not accepted" in (tmp_path / "second.html").read_text()
