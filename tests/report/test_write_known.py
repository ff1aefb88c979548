"""Known faults by cause, as `report --write-known` writes them."""

import tomllib

import pytest
from msgspec.structs import replace
from results.exit_codes import exit_code
from results.made_up import file, header, result, save
from results.released import h200
from results.simulated import with_quirks

from coherence.cli import main
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.report.summary import Summary
from coherence.results.bugs import bugs
from coherence.results.columns import Column
from coherence.results.known_file import read_known
from coherence.results.read import RunFile

WAIT = "stream-sync-returns-early"
TWO_WAITS = f"{WAIT} event-sync-returns-early"
GOOD = result("good", "pass")


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def report(made, *words):
        (tmp_path / "run.jsonl").unlink(missing_ok=True)
        return main(["report", str(save(tmp_path / "run.jsonl", made)), *words])

    return report


@pytest.fixture
def path(tmp_path):
    return tmp_path / "k.toml"


@pytest.fixture
def accept(report, path):
    def accept(made, *words, more=""):
        assert report(made, "--write-known", "k.toml", *words) == 0
        path.write_text(path.read_text().replace('reason = ""', f'reason = "told"{more}'))
        return read_known(path)

    return accept


@pytest.mark.parametrize(
    ("quirks", "other"),
    [
        (WAIT, TWO_WAITS),
        (WAIT, "tail-stays-invisible"),
        ("null-sync-returns-early", "per-thread-sync-returns-early"),
        ("copy-overtakes-kernel", "memset-overtakes-kernel"),
        ("kernel-overtakes-copy", "kernel-overtakes-memset"),
        ("pinned-memset-2d-fills-one-row", "memset-2d-ignores-pitch"),
        ("memset-of-zero-dropped", "memset-rounds-up"),
        ("second-record-ignored", "event-fires-early"),
    ],
)
def test_one_entry_covers_a_bug_and_no_other(accept, quirks, other):
    made = with_quirks(quirks)
    known = accept(made)
    (bug,) = bugs(Column.of(made, known=known))
    assert [bug.known] == known.entries and bug.known.cause == bug.name
    assert exit_code(made, known=known) == 0
    assert exit_code(with_quirks(other), known=known) == 1


def test_an_entry_for_one_kind_of_memory_does_not_excuse_a_call_on_another(accept, path):
    made = with_quirks("memset-ignores-offset")
    accept(made)
    path.write_text(path.read_text().replace('memory = ["device"]', 'memory = ["pinned"]'))
    assert exit_code(made, known=read_known(path)) == 1


@pytest.mark.parametrize("account", ["default", "rule", "data", "synchronize", "pinned", "null"])
@pytest.mark.parametrize("quirk", [WAIT, "memset-drops-tail"])
def test_an_account_named_like_a_stored_fact_changes_no_decision(accept, report, quirk, account):
    made = with_quirks(quirk)
    made = RunFile.of(made.path, replace(made.run, account=account), made.lines[1:])
    accept(made)
    assert report(made, "--known", "k.toml", "--anonymize", "--status", "--out", "r.md") == 0


def test_a_test_with_two_causes_needs_both_entries(accept, path):
    both = with_quirks(TWO_WAITS)
    column = Column.of(both, known=accept(with_quirks(WAIT)))
    fresh, known = bugs(column)
    shared = set(fresh.keys) & set(known.keys)
    assert shared and shared.isdisjoint(column.excused) and known.known and not fresh.known
    before = path.read_text()
    known = accept(both)
    assert path.read_text().startswith(before) and len(known.entries) == 2
    assert exit_code(both, known=known) == 0


def test_an_entry_with_no_reason_excuses_nothing_and_is_written_once(report, path, capfd):
    path.write_bytes(mine := b'\xef\xbb\xbf# mine\r\n[[known]]\r\nid = "a"\r\nreason = "b"')
    for _ in range(2):
        assert report(with_quirks(WAIT), "--write-known", "k.toml", "--status") == 1
    assert capfd.readouterr().out == "" and path.read_bytes().startswith(mine)
    assert len(tomllib.loads(path.read_text("utf-8-sig"))["known"]) == 2
    assert report(with_quirks(WAIT), "--known", "k.toml", "--status") == 2


def test_an_expired_cause_fails_even_if_the_baseline_has_it(accept):
    made = with_quirks(WAIT)
    assert exit_code(made, made, accept(made, more="\nuntil = 2020-01-01")) == 1


def test_the_decision_and_junit_tell_of_an_entry_by_cause(accept):
    made = with_quirks(WAIT)
    matrix = Matrix([made], known=accept(made))
    (decision,) = Summary(matrix).own_decisions
    assert f" {len(matrix.columns[0].excused)} tests" in decision
    assert 'name="stream-sync (line 1)"' in FORMATS["junit"](matrix)


def test_a_vendor_bug_is_accepted_by_its_id_in_a_stored_run(accept):
    known = accept(h200())
    assert [entry.vendor_bug for entry in known.entries] == ["cuda-small-upload"]
    assert exit_code(h200(), known=known) == 0


def test_what_has_no_cause_is_accepted_by_its_id(accept, report, tmp_path):
    save(tmp_path / "old.jsonl", file(GOOD, result("a", "masked"), run=header("6.1")))
    made = file(GOOD, result("a", "exposed"), result('b"', "violation"), result("c", "crashed"))
    known = accept(made, "--baseline", "old.jsonl")
    named = {entry.id: entry.verdict for entry in known.entries}
    assert named == {"a": "exposed", 'b"': "violation", "c": "crashed"}
    assert report(made, "--baseline", "old.jsonl", "--known", "k.toml", "--status") == 0


@pytest.mark.parametrize(("third", "ids"), [("violation", ["a"]), ("pass", ["a[n=1]", "a[n=2]"])])
def test_a_case_is_named_only_if_that_accepts_no_further_test(accept, third, ids):
    rows = [result("a", it, {"n": n}) for n, it in enumerate(["violation"] * 2 + [third], 1)]
    assert [entry.id for entry in accept(file(GOOD, *rows)).entries] == ids


def test_an_entry_that_is_too_narrow_names_what_it_lacks(accept, report, capfd):
    accept(with_quirks("copy-overtakes-kernel"))
    capfd.readouterr()
    assert report(with_quirks("memset-overtakes-kernel"), "--known", "k.toml", "--status") == 1
    assert "hipMemsetAsync in `calls`" in capfd.readouterr().err


@pytest.mark.parametrize(
    "words", [["run.jsonl"], ["k.toml", "--out", "k.toml"], ["k.toml", "--anonymize"], ["no/k"]]
)
def test_a_file_that_must_not_be_written_is_refused(report, path, words):
    assert report(with_quirks(WAIT), "--write-known", *words) == 2 and not path.exists()


def test_a_clean_run_makes_no_file(report, path):
    assert report(file(GOOD), "--known", "k.toml", "--write-known", "k.toml") == 0
    assert not path.exists()
