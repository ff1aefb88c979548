import codecs
import os

import pytest
from results.made_up import call, file, header, result, save

from coherence.errors import InputError
from coherence.results import read as reading
from coherence.results.read import NeverStarted, read
from coherence.results.schema import End, Start, Tally
from coherence.results.write import Journal, check_writable

MADE = file(result("größe", "pass"), call("waits"), result("b", "exposed"))


@pytest.fixture
def path(tmp_path):
    return save(tmp_path / "new" / "run.jsonl", MADE)


def test_a_file_cut_at_any_byte_gives_its_whole_lines_and_can_be_continued(path):
    data = path.read_bytes()
    for cut in range(len(data) + 1):
        path.write_bytes(data[:cut])
        whole = data[: cut + 1].count(b"\n")  # a line that lacks only its newline is whole
        if not whole:
            with pytest.raises(NeverStarted, match=r"run\.jsonl"):
                read(path)
            continue
        found = read(path)
        assert found.lines == MADE.lines[:whole]
        assert found.finished == (whole == len(MADE.lines))
        journal = Journal.reopen(found)
        for line in MADE.lines[whole:]:
            journal.write(line)
        journal.close()
        assert path.read_bytes() == data


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: data + bytes(4096),
        lambda data: data.replace(b"\n", b'\n{"type": "later", "id": 3}\n', 1),
        lambda data: data.replace(b'"hash"', b'"later":[],"hash"'),
    ],
    ids=["BOM", "CRLF", "blank lines", "zeroed tail", "new type", "new field"],
)
def test_harmless_differences_are_ignored(path, resave):
    path.write_bytes(resave(path.read_bytes()))
    assert read(path).lines == MADE.lines


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda _: b'{"type":"run","schema":2,"ranks":{}}\n', "line 1: schema 2 is newer"),
        (lambda _: b"id,verdict\n", "line 1: not a results file"),
        (lambda _: b"[" * 100_000 + b"\n", "line 1: not a results file"),
        (lambda _: b'{"type":"run","schema":"1"}\n', "line 1 is damaged.*schema"),
        (lambda _: b'{"type":"run"}\n', "line 1 is damaged.*backend"),
        (lambda data: data.split(b"\n", 1)[1], "line 1: not a results file"),
        (lambda data: data.replace(b'"pass"', b'"fine"'), "line 3 is damaged.*verdict"),
        (lambda data: data.replace("ö".encode(), b"\xf6"), "line 2 is damaged"),
        (lambda data: data * 2, "line 9: a second run"),
        (lambda data: data.decode().encode("utf-16"), "UTF-16"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_line(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=rf"run\.jsonl.*{message}"):
        read(path)


def test_limits(path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 results"):
        read(path)
    os.truncate(path, reading.MAX_BYTES + 1)
    with pytest.raises(InputError, match="larger than 256 MiB"):
        read(path)


def test_the_variant_in_flight_is_the_last_one_started_without_a_result():
    assert file(result("a", "pass"), Start("b"), finished=False).in_flight == "b"
    assert file(result("a", "pass"), finished=False).in_flight is None


def test_an_end_line_does_not_vouch_for_missing_rows():
    assert not file(result("a", "pass"), run=header(planned=2)).finished


def test_results_are_never_overwritten(path):
    before = path.read_bytes()
    with pytest.raises(InputError, match="never overwritten"):
        Journal.create(path, header())
    assert path.read_bytes() == before


def test_checking_a_path_leaves_nothing_behind(tmp_path, path):
    check_writable(tmp_path / "a" / "b.jsonl")
    assert not (tmp_path / "a").exists()
    for bad, why in [(path / "x.jsonl", "not a folder"), (tmp_path, "is a folder")]:
        with pytest.raises(InputError, match=why):
            check_writable(bad)


def test_a_line_is_in_the_file_before_the_journal_is_closed(tmp_path):
    journal = Journal.create(tmp_path / "run.jsonl", header())
    journal.write(End())
    assert read(journal.path).finished
    journal.close()


@pytest.mark.parametrize("wrong", [-1, 10**400])
def test_an_impossible_count_is_a_damaged_line(tmp_path, wrong):
    path = save(tmp_path / "run.jsonl", file(result("a", "exposed", natural=Tally(9, wrong))))
    with pytest.raises(InputError, match=r"line 3 is damaged.*natural\.wrong"):
        read(path)
