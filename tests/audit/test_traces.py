"""Traces that are cut, damaged, forged or of another format."""

import json
import random
import shutil
from pathlib import Path

import msgspec
import pytest
from audit.tracing import Trace, block, framed, sample

from coherence.audit.analysis import summarize
from coherence.audit.folder import Folder, Run
from coherence.audit.output import cases, page, terminal
from coherence.audit.replay.rank import replay
from coherence.audit.trace import read
from coherence.audit.trace import records as r
from coherence.cli import main
from coherence.errors import InputError, Refusal

SAMPLES = Path(__file__).with_name("samples")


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
            audit = summarize([replay(path)], Run(), Folder(tmp_path), None)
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
        (lambda data: data[:-20], 1, "is cut short"),
        (lambda data: data[:330], 4, "is cut short"),
        (lambda data: data[:10], 3, "no GPU call was observed"),
        (lambda data: data[:99] + b"?" + data[100:], 2, "has a wrong checksum"),
        (lambda data: data + data[len(r.HEADER) :], 2, "is damaged"),
        (lambda data: data.replace(b"trace 2", b"trace 3", 1), 2, "Upgrade coherence"),
        (lambda data: b"\x1f\x8b" + data, 2, "does not begin as a trace does"),
    ],
)
def test_the_command_says_what_is_wrong_with_a_trace(trace, tmp_path, capfd, change, code, said):
    trace.save(tmp_path).write_bytes(change(trace.data()))
    assert main(["audit", "--traces", str(tmp_path)]) == code
    assert said in "".join(capfd.readouterr())


@pytest.mark.parametrize("version", range(1, r.FORMAT + 1))
def test_a_stored_audit_of_each_format_opens_and_its_traces_give_the_same(tmp_path, version):
    # A copy, since an analysis adds to its symbols.json.
    copy = shutil.copytree(SAMPLES / f"format-{version}", tmp_path / "copy")
    stored = Folder(copy).read_findings()
    assert main(["audit", "--traces", str(copy), "--out", str(tmp_path / "again")]) == 1
    again = json.loads((tmp_path / "again/findings.json").read_text())
    assert [it["id"] for it in again["findings"]] == [it.id for it in stored.findings]
    assert [(it["earlier"]["line"], it["later"]["line"]) for it in again["findings"]] == [
        (it.earlier.line, it.later.line) for it in stored.findings
    ]
    assert [it["id"] for it in again["gaps"]] == [it.id for it in stored.gaps]
    assert all(it.earlier.line for it in stored.findings)
