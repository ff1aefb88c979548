"""What `diff` and `report --status` accept, and what their last line owns up to."""

import gzip
import json
import lzma

import pytest
from results.made_up import file, header, result, save

from coherence.cli import main
from coherence.results.schema import Fault, Stalled, Start

GOOD, RACY = result("good", "pass"), result("racy", "exposed")
BROKEN = [result(f"broken{n}", "violation") for n in range(5)]
UNPROVEN = result("good", "inconclusive")
NOTHING_TO_PROVE = result("plain", "pass", reason="no synchronization can be taken out of it")


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(line, **files):
        for name, made in files.items():
            save(tmp_path / f"{name}.jsonl", made)
        code = main(line.split())
        return code, *capfd.readouterr()

    return command


def twin(name, hash, verdict):
    return result("a", verdict, id=name, hash=hash, twin_of="good")


@pytest.mark.parametrize(
    ("made", "why"),
    [
        (file(GOOD, RACY, run=header(gates=False)), "nothing was delayed"),
        (file(UNPROVEN, RACY), "every test of correct code is inconclusive"),
        (file(UNPROVEN, NOTHING_TO_PROVE), "every test of correct code is inconclusive"),
    ],
)
def test_a_run_that_proves_nothing_is_never_accepted(command, made, why):
    code, out, _ = command("diff old.jsonl new.jsonl", old=made, new=made)
    assert code == 3 and out.splitlines()[-1].startswith(f"Not accepted: {why}")
    for more in ("", "--baseline old.jsonl"):
        code, out, err = command(f"report new.jsonl --status --format junit {more}")
        assert code == 3 and f"Not accepted: {why}" in err and f'<error message="{why}' in out


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [((8, 1), (1, 1), 3), ((16, 2), (2, 2), 3), ((1, 1), (1, 1), 0), ((1, 1), (8, 1), 0)],
)
def test_a_lone_rank_does_not_vouch_for_several(command, old, new, code):
    old, new = (file(GOOD, run=header(ranks=ranks, nodes=nodes)) for ranks, nodes in (old, new))
    status, out, _ = command("diff old.jsonl new.jsonl", old=old, new=new)
    assert (status, "Not accepted: a lone rank" in out) == (code, bool(code))
    assert command("report new.jsonl --baseline old.jsonl --status")[0] == code


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        (
            [GOOD, *BROKEN],
            [GOOD, *BROKEN],
            "Accepted, with 5 violations that the baseline has too.",
        ),
        (
            [GOOD],
            [GOOD, *(result(f"more{n}", "pass") for n in range(8))],
            "Accepted on 1 of 9 tests (8 not tested by the baseline).",
        ),
        (
            [GOOD, BROKEN[0], result("racy", "skipped")],
            [GOOD, BROKEN[0], result("racy", "skipped")],
            "Accepted on 2 of 3 tests (1 skipped), with 1 violation that the baseline has too.",
        ),
        ([GOOD], [Start("good"), GOOD], "Accepted, with 1 interruption with no recorded fault."),
        ([GOOD], [GOOD, GOOD], "Accepted, with 1 test stored more than once."),
    ],
)
def test_the_accepted_line_says_what_it_carries(command, old, new, line):
    code, out, _ = command("diff old.jsonl new.jsonl", old=file(*old), new=file(*new))
    assert (code, out.splitlines()[-1]) == (0, line)
    for name in ("html", "markdown", "json", "junit"):
        assert line in command(f"report new.jsonl --baseline old.jsonl --format {name}")[1]


def test_a_hang_that_a_retry_outlived_is_not_accepted(command):
    made = file(Start("good"), GOOD)
    made.lines.insert(2, Stalled("good", 120))
    code, out, _ = command("diff old.jsonl new.jsonl", old=file(GOOD), new=made)
    assert code == 4 and "The job hung in good: no answer for 120 s." in out
    assert command("diff new.jsonl old.jsonl")[0] == 0


def test_a_fault_is_text_and_is_anonymized(command):
    made = file(Start("good"), GOOD)
    made.lines.insert(2, Fault(id="good", rank=3, host="nid77", text="<b>no /lustre/a.so</b>"))
    page = command("report new.jsonl --format html", new=made)[1]
    assert "Rank 3 on nid77 crashed in good: &lt;b&gt;no /lustre/a.so" in page
    page = command("report new.jsonl --format html --anonymize")[1]
    assert "Rank 3 on host1 crashed" in page and "lustre" not in page and "nid77" not in page


def test_a_twin_is_compared_by_its_program_whatever_its_id(command):
    old = file(GOOD, twin("good~control", "1", "masked"), twin("good~control2", "2", "exposed"))
    new = file(GOOD, twin("good~control", "2", "exposed"), twin("good~control2", "1", "exposed"))
    code, out, _ = command("diff old.jsonl new.jsonl", old=old, new=new)
    assert (code, out.count("masked -> exposed"), "not compared" in out) == (1, 2, False)


def test_a_random_program_that_was_drawn_again_is_not_compared(command):
    good = [result(f"good{n}", "pass") for n in range(4)]
    old = file(*good, result("fuzz", "masked", {"seed": 1, "n": 4}))
    new = file(*good, result("fuzz", "masked", {"draw": 2, "seed": 1, "n": 4}))
    assert command("diff old.jsonl new.jsonl", old=old, new=new)[0] == 0


@pytest.mark.parametrize(
    ("name", "pack", "code"),
    [
        ("b.JSONL", bytes, 1),
        ("b.json", bytes, 1),
        ("b.jsonl.txt", bytes, 1),
        (".b.jsonl", bytes, 1),
        ("c.jsonl.gz", gzip.compress, 2),
        ("c.JSONL.XZ", lzma.compress, 2),
        ("c.jsonl.xz", lzma.compress, 1),
    ],
)
def test_no_results_in_a_folder_are_passed_over(command, tmp_path, name, pack, code):
    save(tmp_path / "job/a.jsonl", file(GOOD))
    data = save(tmp_path / "bad.jsonl", file(*BROKEN)).read_bytes()
    (tmp_path / "job" / name).write_bytes(pack(data))
    status, _, err = command("report job --status")
    assert status == code and (code == 1 or f"{name} is compressed" in err)


def test_a_packed_file_that_was_cut_short_is_refused(command, tmp_path):
    packed = lzma.compress(save(tmp_path / "a.jsonl", file(GOOD)).read_bytes())
    (tmp_path / "b.jsonl.xz").write_bytes(packed[:-20])
    status, _, err = command("report b.jsonl.xz --status")
    assert status == 2 and "Cannot unpack b.jsonl.xz" in err


def test_other_files_are_left_alone_and_what_could_hold_results_is_named(command, tmp_path):
    save(tmp_path / "job/a.jsonl", file(GOOD))
    save(tmp_path / "job/inner/b.jsonl", file(*BROKEN))
    for name in ("a.log", "a.jsonl.faults", "a.jsonl.sha256", "._a.jsonl", "notes.tar.gz"):
        (tmp_path / "job" / name).write_text(json.dumps({"type": "other"}))
    assert command("report job --out job/matrix.json")[0] == 0
    for line in ("report job --status", "diff job/a.jsonl job"):
        code, _, err = command(line)
        named = [note.split()[2] for note in err.splitlines()]
        assert (code, named) == (0, ["job/inner.", "job/notes.tar.gz."])


@pytest.mark.parametrize(
    ("line", "function"),
    [
        ("report new.jsonl --status", "report.collect"),
        ("diff new.jsonl new.jsonl", "diff.Matrix"),
        ("list", "list.analyse"),
        ("explain", "explain.plan"),
        ("export kernel_then_product", "export.reproducer"),
        ("doctor", "doctor.configure"),
        ("jobs --site slurm", "jobs.script.render"),
        ("run", "run.Session"),
    ],
)
def test_an_internal_error_is_no_violation(command, monkeypatch, line, function):
    monkeypatch.setattr(f"coherence.cli.{function}", lambda *_: 1 / 0)
    code, _, err = command(line, new=file(GOOD))
    assert code == 4 and "internal error: ZeroDivisionError" in err and "Traceback" not in err
    monkeypatch.setenv("COHERENCE_TRACEBACK", "1")
    assert "Traceback" in command(line)[2]
