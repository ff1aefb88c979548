"""Traces that are cut, damaged, forged or of another format."""

import random
import shutil
from pathlib import Path

import msgspec
import pytest
from audit.tracing import Trace, block, framed, sample

from coherence.audit.analysis import Analysis
from coherence.audit.folder import Folder, Run
from coherence.audit.output import cases, page, terminal
from coherence.audit.replay.rank import replay
from coherence.audit.trace import read
from coherence.audit.trace import records as r
from coherence.cli import main
from coherence.errors import InputError, Refusal

SAMPLES = Path(__file__).with_name("samples")
NEXT_HEADER = r.MAGIC + b"%d\n" % (r.FORMAT + 1)
# What the traces of an older sample now give beside their stored findings. In the halo application,
# the interior's kernels run beside the edge's and beside two sends, which samples used to clear.
# The sends have their caller's line, since that release did not look up their own.
ADDED = {1: [("possible", [148, 157, 179], [141, 180, 181, 181])]}


@pytest.fixture
def trace():
    t = Trace()
    a, s = t.alloc(), t.stream()
    t.records.append(r.Layout(1, (0, 8, 64, 72)))
    t.add(r.Capture, "begin", s, 0)
    t.launch(s, a, at=5)
    t.order("wait_event", t.stream(), t.record(s))
    t.add(r.Capture, "end", s, 7)
    t.add(r.Graph, "instantiate", 8, 7)
    for _ in range(2):
        t.memset(a, at=1)
        t.wait(t.send(block(a, 72, layout=1), form="pending", at=2))
        t.launch(s, graph=8, sample=sample(a), at=3)
        t.copy(t.alloc("pool", stream=s), a, s)
        t.order("sync_event", event=t.record(s))
        t.cpu(a, at=4)
    t.table(t.symbol(), a)
    t.probe(True, at=4)
    function = t.host_function(s, at=6)
    with t.on(1, after=t.release()):
        t.file(reads=[a], at=7)
        t.end()
    with t.running(function):
        t.cpu(a, in_string_function=True, at=8)
    t.free(a)
    return t


def test_a_trace_that_is_cut_at_any_byte_gives_its_whole_records(trace, tmp_path):
    data, path, seen = trace.data(), tmp_path / "cut.trace", 0
    for size in range(len(data)):
        for padding in (b"", bytes(600)):  # a kill leaves zeros
            path.write_bytes(data[:size] + padding)
            found = list(read.records(path))
            assert found == trace.records[: len(found)]
        assert len(found) >= seen
        seen = len(found)
    assert seen == len(trace.records)


def test_records_may_cross_the_readers_chunks(trace, tmp_path, monkeypatch):
    monkeypatch.setattr(read, "CHUNK", 7)
    assert list(read.records(trace.save(tmp_path))) == [*trace.records, r.End("exit")]


def test_no_changed_byte_passes_for_a_whole_trace(trace, tmp_path):
    data, path, draw = trace.data(), tmp_path / "damaged.trace", random.Random(1)
    for at in range(len(data)):
        path.write_bytes(data[:at] + bytes([data[at] ^ 1 << draw.randrange(8)]) + data[at + 1 :])
        try:
            found = list(read.records(path))
        except InputError as error:
            assert str(path) in str(error)
        else:
            assert found == trace.records[: len(found)]


def test_forged_records_give_an_audit_or_a_message(trace, tmp_path):
    def changed(value, draw):
        if isinstance(value, list) and value:
            at = draw.randrange(len(value))
            return [*value[:at], changed(value[at], draw), *value[at + 1 :]]
        return draw.choice([0, 1, 2, 7, 100, 101, 2**31, 2**40, 2**57, 2**64 - 1, -1, None, []])

    plain = [msgspec.msgpack.decode(msgspec.msgpack.encode(it)) for it in trace.records]
    path, audits = tmp_path / "forged.trace", 0
    for seed in range(600):
        draw, records = random.Random(seed), list(plain)
        for _ in range(draw.randrange(1, 4)):
            at, other = draw.randrange(1, len(records)), draw.randrange(1, len(records))
            records[at] = records[other] if draw.random() < 0.5 else changed(records[at], draw)
        path.write_bytes(framed(records))
        try:
            audit = Analysis([replay(path)], Run(), Folder(tmp_path), None).audit()
        except Refusal:
            continue
        audits += 1
        terminal.text(audit)
        if seed % 40 == 0:
            compile(cases.cases(audit), "cases.py", "exec")
            page.page(audit)
    assert audits > 200


@pytest.mark.parametrize(
    ("change", "code", "said"),
    [
        (lambda data: data[:-20], 1, "cut-trace"),
        (lambda data: data[:330], 4, "cut-trace"),
        (lambda data: data[:10], 3, "no GPU call"),
        (lambda data: data[:99] + b"?" + data[100:], 2, "checksum"),
        (lambda data: data + data[len(r.HEADER) :], 2, "is damaged"),
        (lambda data: data.replace(r.HEADER, NEXT_HEADER, 1), 2, "Upgrade coherence"),
        (lambda data: b"\x1f\x8b" + data, 2, "is damaged"),
    ],
)
def test_the_command_says_what_is_wrong_with_a_trace(trace, tmp_path, capfd, change, code, said):
    trace.save(tmp_path).write_bytes(change(trace.data()))
    assert main(["audit", "--traces", str(tmp_path)]) == code
    assert said in "".join(capfd.readouterr())


def copy_of(version, tmp_path):
    """An analysis adds to its symbols.json."""
    return shutil.copytree(SAMPLES / f"format-{version}", tmp_path / "copy")


def analysed_again(copy, *options):
    code = main(["audit", "--traces", str(copy), "--out", str(copy / "again"), *map(str, options)])
    return code, Folder(copy / "again").read_findings()


@pytest.mark.parametrize("version", range(1, r.FORMAT + 1))
def test_a_stored_audit_of_each_format_opens_and_its_traces_give_the_same(tmp_path, version):
    def brief(findings):
        return [(it.id, it.certainty, it.earlier.line, it.later.line) for it in findings]

    def places(*sides):
        return [it.line or it.call for it in sorted(sides, key=lambda it: it.line or 0)]

    stored = Folder(copy := copy_of(version, tmp_path)).read_findings()
    assert all(it.earlier.line and it.id in terminal.text(stored) for it in stored.findings)
    code, again = analysed_again(copy)
    same, added = again.findings[: len(stored.findings)], again.findings[len(stored.findings) :]
    assert (code, brief(same)) == (1, brief(stored.findings))
    assert [it.id for it in again.gaps] == [it.id for it in stored.gaps]
    assert ADDED.get(version, []) == [
        (
            it.certainty,
            places(it.earlier, *it.other_earlier),
            places(it.later, *it.other_later),
        )
        for it in added
    ]


@pytest.mark.parametrize(("version", "code"), [(1, 5), (2, 0), (3, 0)])
def test_the_ids_that_an_older_release_gave_are_still_accepted(tmp_path, capfd, version, code):
    stored = Folder(copy := copy_of(version, tmp_path)).read_findings()
    races = [it for it in stored.findings if it.certainty == "race"]
    entries = (f'[[known]]\nid = "{it.id}"\nreason = "seen"\n' for it in races + stored.gaps)
    (known := tmp_path / "known.toml").write_text("".join(entries))
    ended, again = analysed_again(copy, "--known", known)
    assert (ended, [it.id for it in again.findings if it.accepted]) == (
        code,
        [it.id for it in races],
    )
    assert "no finding has this id" not in "".join(capfd.readouterr())


def test_stored_verdicts_settle_what_the_traces_leave_possible(tmp_path):
    def settled(audit):
        return {it.earlier.line: (it.certainty, it.experiment) for it in audit.findings}

    stored = Folder(copy := copy_of(3, tmp_path)).read_findings()
    assert stored.schema == 2 and settled(analysed_again(copy)[1]) == settled(stored)
    assert {line: (how, it and it.outcome) for line, (how, it) in settled(stored).items()} == {
        24: ("cleared", "same"),
        30: ("race", "differs"),
        39: ("note", None),
        48: ("race", None),
    }
    (copy / "traces/verdicts.json").unlink()
    unsettled = dict.fromkeys((24, 30), ("possible", None))
    assert settled(analysed_again(copy)[1]) == settled(stored) | unsettled


def test_the_stored_list_of_written_files_opens():
    (path,) = Folder(SAMPLES / "format-3").opened_for_writing()
    assert path.startswith("/srv/sample/")


def test_the_newest_sample_has_the_records_that_its_format_added():
    (path,) = SAMPLES.glob("format-3/traces/*.trace")
    added = {r.Table, r.Release, r.Acquire, r.FileCall}
    assert added <= set(map(type, read.records(path)))
