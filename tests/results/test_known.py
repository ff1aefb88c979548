from datetime import date

import pytest
from results.exit_codes import exit_code
from results.made_up import call, file, header, result

from coherence.errors import InputError
from coherence.results.known import Known, KnownFault
from coherence.results.known_file import read_known
from coherence.results.read import RunFile
from coherence.results.schema import Fault, Share, Stalled

GOOD = result("good", "pass")
TEXT = """# Réviewed by the site
[[known]]
id = "a[size=64]"
reason = "A small upload"
versions = ["6.2.4", "6.3.*"]
ticket = "T-1"
until = 2027-03-31

[[known]]
id = "b"
reason = "Another"
"""
FIRST = KnownFault(
    "a[size=64]",
    "A small upload",
    "violation",
    ("6.2.4", "6.3.*"),
    "T-1",
    date(2027, 3, 31),
    line=2,
)


def a(verdict, size=64, **fields):
    return result("a", verdict, {"size": size}, **fields)


def known(name="a", **fields):
    return Known([KnownFault(name, "why", **fields)])


def struck(fault, *rows):
    made = file(GOOD, *rows)
    return RunFile.of(made.path, made.run, [fault, *made.lines[1:]])


def read(tmp_path, data, today=date(2027, 3, 31)):
    (tmp_path / "known.toml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return read_known(tmp_path / "known.toml", today).entries


@pytest.mark.parametrize(
    "data",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.replace("2027-03-31", '"2027-03-31"'),
        TEXT.replace("2027-03-31", "2027-03-31T12:00:00Z"),
    ],
    ids=["plain", "BOM", "CRLF", "quoted date", "time"],
)
def test_a_file_as_editors_save_it(tmp_path, data):
    assert read(tmp_path, data) == [FIRST, KnownFault("b", "Another", line=9)]


def test_an_entry_holds_through_its_last_day(tmp_path):
    assert [one.expired for one in read(tmp_path, TEXT, date(2027, 4, 1))] == [True, False]


@pytest.mark.parametrize(
    ("old", "new", "parts"),
    [
        ("until", "untill", ["line 2", "untill", "until."]),
        ('reason = "Another"', 'Reason = "x"', ["line 9", "Reason"]),
        ('reason = "Another"', "", ["line 9", "reason ="]),
        ('"Another"', '" "', ["line 9", "reason ="]),
        ('"b"', '""', ["line 9", "id, cause"]),
        ('"b"', '["b"]', ["line 9", "$.id", "quotes"]),
        ('"b"', "“b”", ["line 10, column 6", "straight"]),
        ("2027-03-31", '"01/02/2027"', ["line 2", "01/02/2027", "year-month-day"]),
        ("2027-03-31", '""', ["line 2", "until"]),
        ("2027-03-31", "2027", ["line 2", "until"]),
        ('["6.2.4", "6.3.*"]', "[6.10]", ["line 2", "versions", "quotes"]),
        ('["6.2.4", "6.3.*"]', "[]", ["line 2", "versions"]),
        ('"6.3.*"', '">=6.3"', ["line 2", "versions[1]", "6.4.*"]),
        ('ticket = "T-1"', 'verdict = "crash"', ["line 2", "'crash'", "crashed"]),
        ('ticket = "T-1"', "expired = false", ["line 2", "expired"]),
        ('id = "b"', 'cause = "stream-sync"', ["line 9", "calls", "--write-known"]),
        ('id = "b"', 'cause = "a"\ncalls = "b"', ["line 9", "$.calls", "list"]),
        ('id = "b"', 'cause = "a"\ncalls = ["b"]\nverdict = "hung"', ["line 9", "hung", "id"]),
        ('id = "b"', 'id = "b"\ncause = "a"\ncalls = ["b"]', ["line 9", "exactly one"]),
        ('id = "b"', 'id = "b"\nmemory = ["pinned"]', ["line 9", "memory", "cause"]),
        ('id = "b"', 'vendor_bug = "upload"', ["line 9", "cuda-small-upload"]),
        ('[[known]]\nid = "b"', '[[knwon]]\nid = "b"', ["knwon", "[[known]]"]),
        (TEXT, '[known]\nid = "b"', ["[[known]]"]),
        (TEXT, "a = " + "[" * 5000, ["TOML"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_named_with_its_line(tmp_path, old, new, parts):
    with pytest.raises(InputError) as error:
        read(tmp_path, TEXT.replace(old, new))
    assert [part for part in parts if part not in str(error.value)] == []


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named(tmp_path, encoding):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, TEXT.encode(encoding))


@pytest.mark.parametrize(
    ("made", "entries", "code"),
    [
        (file(GOOD, a("violation")), known("a[size=64]"), 0),
        (file(GOOD, a("violation"), a("violation", 8)), known("a"), 0),
        (file(GOOD, a("violation"), a("violation", 8)), known("a[size=64]"), 1),
        (file(GOOD, a("violation")), known("a[size=6"), 1),
        (file(GOOD, result("ab", "violation")), known("a"), 1),
        (file(GOOD, a("violation", id="a[size=64]~fix")), known("a[size=64]"), 1),
        (file(GOOD, a("violation")), known(expired=True), 1),
        (file(GOOD, a("violation")), known(verdict="exposed"), 1),
        (file(GOOD, call("varies", promise="waits")), known("call_memset"), 0),
        (file(GOOD, a("violation", shares={"error": Share(1)})), known(), 1),
        (file(GOOD, a("violation"), a("error")), known(), 4),
        (file(GOOD, a("violation"), finished=False), known(), 4),
        (file(GOOD, a("crashed")), known(), 4),
        (file(GOOD, a("hung")), known(verdict="crashed"), 4),
        (file(GOOD, a("crashed")), known(verdict="crashed"), 0),
        (file(GOOD, a("crashed")), known(verdict="crashed", expired=True), 4),
        (file(GOOD, a("crashed"), finished=False), known(verdict="crashed"), 4),
        (file(a("crashed")), known(verdict="crashed"), 3),
        (struck(Fault(id="a[size=64]", rank=0, text=""), a("violation")), known(), 4),
        (struck(Fault(id="a[size=64]", rank=0, text=""), a("pass")), known(verdict="crashed"), 0),
        (struck(Fault(id="good", rank=0, text=""), a("crashed")), known(verdict="crashed"), 4),
        (struck(Fault(rank=0, text=""), a("crashed")), known(verdict="crashed"), 4),
        (struck(Stalled("a[size=64]", 9), a("crashed")), known(verdict="crashed"), 4),
    ],
)
def test_an_entry_excuses_what_it_names_and_no_more(made, entries, code):
    assert exit_code(made, known=entries) == code


@pytest.mark.parametrize(
    ("version", "code"),
    [
        *((name, 0) for name in ("6.2.4", "ROCm 6.2.4", "6.2.*", "6.2.4.*", "ucx 1.17.0")),
        *((name, 1) for name in ("6.2", "6.2.40", "1.17.0", "UCX 1.1.*", "CUDA 6.2.4")),
    ],
)
def test_versions_are_matched_whole(version, code):
    made = file(GOOD, a("violation"), run=header(components={"UCX": "1.17.0"}))
    assert exit_code(made, known=known(versions=(version,))) == code


@pytest.mark.parametrize(
    ("old", "new", "entries", "code"),
    [
        ([GOOD, a("pass")], [GOOD, a("violation")], known(), 0),
        ([GOOD, a("masked")], [GOOD, a("exposed")], known(), 1),
        ([GOOD, a("masked")], [GOOD, a("exposed")], known(verdict="exposed"), 0),
        ([GOOD, a("violation")], [GOOD], known(), 1),
        ([GOOD, a("violation")], [GOOD, a("skipped")], known(), 1),
        ([GOOD, a("violation")], [GOOD, a("violation")], known(expired=True), 1),
        ([result("b", "inconclusive")], [result("b", "inconclusive"), a("violation")], known(), 3),
    ],
)
def test_against_a_baseline(old, new, entries, code):
    assert exit_code(file(*new), file(*old), entries) == code
