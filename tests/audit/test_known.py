"""--known and --write-known."""

import json
import resource
import tomllib
from datetime import date
from types import SimpleNamespace

import pytest
from audit import made_up
from audit.tracing import Trace

from coherence.audit.findings import Gap
from coherence.audit.known import mark_known
from coherence.audit.write_known import write_known
from coherence.cli import audit as command
from coherence.cli import main
from coherence.errors import InputError
from coherence.results.known import Known, KnownFault

REASON = "<img src=x> mended in the next release"
GAP = Gap("no-mpi", "no MPI call was seen", "link it")
BOTH = "--known", "k.toml", "--write-known", "k.toml"


def analysing(found):
    return lambda *_: SimpleNamespace(judged=lambda known: (found, mark_known(found, known)))


@pytest.fixture
def audit(tmp_path, monkeypatch, capfd):
    def run(entry, *ids, **changes):
        found = made_up.audit(*(made_up.finding(id=name) for name in ids), **changes)
        monkeypatch.setattr(command.launch, "record", lambda *_: None)
        monkeypatch.setattr(command, "analyse", analysing(found))
        monkeypatch.chdir(tmp_path)
        (tmp_path / "k.toml").write_text(f'[[known]]\nreason = "{REASON}"\nticket = "T-1"\n{entry}')
        return main(["audit", "--known", "k.toml", "--", "true"]), "".join(capfd.readouterr())

    return run


def test_an_accepted_race_stays_visible_with_its_ticket(audit, tmp_path):
    code, said = audit('id = "aa"', "aa")
    page = next((tmp_path / "audit").glob("*.html")).read_text()
    (stored,) = json.loads((tmp_path / "audit/findings.json").read_text())["findings"]
    assert (code, stored["known"]["ticket"]) == (0, "T-1")
    assert "known race: " in said and "ticket T-1" in said
    assert "ticket T-1" in page and "<img src=x>" not in page


@pytest.mark.parametrize(
    ("entry", "ids", "changes", "code", "message"),
    [
        ('id = "aa"', ["aa", "bb"], {}, 1, "2 races (1 accepted as known)"),
        ('id = "a"', ["aa"], {}, 1, "no finding has this id"),
        ('id = "aa"\nuntil = 2020-01-01', ["aa"], {}, 1, "has expired"),
        ('id = "aa"\nverdict = "possible"', ["aa"], {}, 1, 'needs verdict = "race"'),
        ('id = "aa"\nversions = ["6.2"]', ["aa"], {}, 1, "records no version"),
        ('id = "aa"', ["aa"], {"gaps": made_up.typical().gaps}, 4, "known race"),
        ('ids = "aa"', ["aa"], {}, 2, "`ids`"),
    ],
)
def test_an_entry_excuses_one_finding_and_no_more(audit, entry, ids, changes, code, message):
    found, said = audit(entry, *ids, **changes)
    assert (found, message in said) == (code, True), said


def entries(names, verdict="possible", **more):
    return [KnownFault(name, "read", verdict, **more) for name in names.split()]


@pytest.mark.parametrize(
    ("certainty", "known", "accepted", "remark"),
    [
        ("possible", entries("id"), True, ""),
        ("possible", entries("p1 p2"), True, ""),
        ("possible", entries("p1"), False, "name only 1; to accept them all, name id"),
        ("possible", entries("id p1"), True, "another entry names that finding"),
        ("possible", entries("id", expired=True) + entries("p1 p2"), True, "another entry"),
        ("possible", entries("p1") + entries("p2", until=date.min, expired=True), False, ""),
        ("possible", entries("id", "race"), False, 'needs verdict = "possible"'),
        ("race", entries("p1 p2", "violation"), True, ""),
        ("race", entries("id p1 p2"), False, 'needs verdict = "race"'),
        ("race", entries("p1", "race") + entries("p2"), False, "name only 1"),
        ("note", entries("id p1"), False, "is now a note"),
        ("cleared", entries("id p1"), False, ""),
    ],
)
def test_entries_name_a_finding_or_all_of_its_pairs(certainty, known, accepted, remark):
    it = made_up.finding(id="id", pairs=["p1", "p2"], certainty=certainty)
    remarks = mark_known(made_up.audit(it), Known(known))
    assert (it.accepted, bool(remarks)) == (accepted, bool(remark))
    assert all(remark in each for each in remarks)


def test_a_possible_that_is_then_proven_loses_its_mark():
    made, known = made_up.audit(it := made_up.possible(id="id")), Known(entries("id"))
    mark_known(made, known)
    it.certainty = "race"
    mark_known(made, known)
    assert it.known is None


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Gives the exit code, the output, and whether the application ran."""
    monkeypatch.chdir(tmp_path)

    def run(found, *options):
        runs = []
        monkeypatch.setattr(command.launch, "record", lambda *_: runs.append(1))
        monkeypatch.setattr(command, "analyse", analysing(found))
        code = main(["audit", *options, "--", "true"])
        return code, "".join(capfd.readouterr()), bool(runs)

    return run


def ids(path):
    return [entry["id"] for entry in tomllib.loads(path.read_text("utf-8"))["known"]]


def test_written_entries_accept_once_they_have_reasons(run, tmp_path):
    found, path = made_up.audit(made_up.possible("noise"), gaps=[GAP]), tmp_path / "k.toml"
    code, said, _ = run(found, *BOTH)
    assert code == 4 and "Added 2 entries" in said and said.endswith("pass --known k.toml.\n")
    assert "# Possible race: MPI_Irecv at halo.cpp:70" in path.read_text()
    assert "# Not settled by --confirm: memory" in path.read_text()
    code, said, ran = run(found, "--known", "k.toml")
    assert (code, ran) == (2, False) and "this entry has no reason" in said
    path.write_text(filled := path.read_text().replace('reason = ""', 'reason = "read"'))
    code, said, _ = run(found, *BOTH)
    assert (code, path.read_text()) == (0, filled) and "nothing was written" in said
    found.findings.append(made_up.possible(id="new"))
    assert run(found, *BOTH)[0] == 5
    assert path.read_text().startswith(filled) and ids(path) == ["3fa9c1d2", "no-mpi", "new"]


def test_only_open_entries_that_the_file_lacks_are_added(run, tmp_path):
    mine = b'\xef\xbb\xbf[[known]]\r\nid = "f0"\r\nreason = "" # no end of line'
    (path := tmp_path / "k.toml").write_bytes(mine)
    assert run(made_up.typical(), "--write-known", "k.toml")[0] == 1
    once = path.read_bytes()
    added = tomllib.loads(once.removeprefix(mine).decode())["known"]
    assert [entry["id"] for entry in added] == ["f1", "module:libomptarget.so"]
    assert "already has an entry" in run(made_up.typical(), "--write-known", "k.toml")[1]
    assert path.read_bytes() == once


def test_with_nothing_open_no_file_is_made(run, tmp_path):
    code, said, _ = run(made_up.audit(made_up.note()), "--write-known", "audit/k.toml")
    assert code == 0 and "nothing was written" in said and not (tmp_path / "audit/k.toml").exists()


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("k.toml", "my notes", "is not valid TOML"),
        ("k.toml", "[project]", "`project`"),
        ("k.toml", 'known = [{id = "a", reason = "b"}]', "none can be added"),
        ("nowhere/k.toml", "", "No such file or directory"),
        ("k.toml/k.toml", "", "Not a directory"),
        (".", "", "not a regular file"),
    ],
)
def test_a_file_that_can_take_no_entry_is_refused_before_the_run(
    run, tmp_path, name, text, message
):
    (path := tmp_path / "k.toml").write_text(text)
    code, said, ran = run(made_up.typical(), "--write-known", name)
    assert (code, ran, path.read_text()) == (2, False, text) and message in said


def test_a_failed_write_leaves_the_file_as_it_was(tmp_path):
    (path := tmp_path / "k.toml").write_text("# mine")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(InputError, match="File too large"):
            write_known(made_up.typical(), path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "# mine"


def test_names_from_the_application_stay_text(tmp_path):
    made = made_up.odd()
    made.gaps[0].id = 'module:"é\\\n\x7f😀.so'
    write_known(made, path := tmp_path / "k.toml")
    assert ids(path) == [made_up.ODD.replace("\udc80", "?"), made.gaps[0].id]
    assert all(line.isprintable() for line in path.read_text("utf-8").split("\n"))


def test_an_accepted_race_does_not_accept_a_possible_that_joins_it(tmp_path):
    def judged(with_kernel, known):
        t = Trace()
        a, b, s = t.alloc(), t.alloc(), t.stream()
        t.memset(a, s, at=1)
        if with_kernel:
            t.launch(s, b, at=2)
        t.send(a, at=3)
        t.receive(b, at=4)
        found, _ = t.analysis(tmp_path).judged(known)
        return found

    (race,) = judged(False, Known()).findings
    assert len(judged(True, Known()).findings) == 1
    found = judged(True, Known([KnownFault(race.id, "seen")])).findings
    assert [(it.certainty, it.accepted) for it in found] == [("race", True), ("possible", False)]
