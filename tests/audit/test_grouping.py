"""One finding for each missing wait."""

import re

import pytest
from audit.tracing import Trace, block, sample

from coherence.audit.output import terminal
from coherence.audit.trace import records as r
from coherence.cli import main


@pytest.fixture
def t():
    return Trace()


def lines(finding):
    """Of its earlier calls and of its later ones."""
    sides = (finding.earlier, *finding.other_earlier), (finding.later, *finding.other_later)
    return tuple([it.line for it in each] for each in sides)


@pytest.mark.parametrize("sampled", [True, False])
@pytest.mark.parametrize("one_buffer", [True, False])
def test_100_kernels_and_100_sends_with_one_missing_wait_are_one_finding(
    t, tmp_path, one_buffer, sampled
):
    s, kernels, sends = t.stream(), range(100, 200), range(200, 300)
    buffers = [t.alloc()] * 100 if one_buffer else [t.alloc() for _ in range(100)]
    for line, a in zip(kernels, buffers, strict=True):
        t.launch(s, a, sample=sample(a) if sampled else None, at=line)
    for line, a in zip(sends, buffers, strict=True):
        t.send(a, at=line)
    (it,) = t.audit(tmp_path).findings
    assert it.certainty == ("race" if sampled else "possible")
    assert tuple(map(sorted, lines(it))) == (list(kernels), list(sends))
    assert it.fix.endswith("before app.cpp:200")
    assert len(set(it.pairs)) == (10_000 if one_buffer else 100)


def test_two_missing_waits_are_two_findings(t, tmp_path):
    a, b, s = t.alloc(), t.alloc(), t.stream()
    for _ in range(20):
        for line, buffer in ((10, a), (20, b)):
            t.memset(buffer, s, at=line)
            t.send(buffer, at=line + 1)
            t.send(buffer, at=line + 2)
        t.sync(s)
    findings = t.audit(tmp_path).findings
    assert list(map(lines, findings)) == [([10], [11, 12]), ([20], [21, 22])]
    assert [it.times for it in findings] == [20, 20]


def test_each_stream_needs_its_own_wait(t, tmp_path):
    a = t.alloc()
    t.memset(a, t.stream(), at=1)
    t.memset(a + 64, t.stream(), at=2)
    t.send(block(a, 128), at=3)
    assert sorted(map(lines, t.audit(tmp_path).findings)) == [([1], [3]), ([2], [3])]


@pytest.mark.parametrize("race_first", [True, False])
def test_a_races_wait_takes_in_the_possible_pairs_that_it_orders(t, tmp_path, race_first):
    a, b, s = t.alloc(), t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.launch(s, b, at=2)
    for buffer, line in [(a, 3), (b, 4)] if race_first else [(b, 4), (a, 3)]:
        t.send(buffer, at=line)
    found = [(it.certainty, *lines(it), len(it.pairs)) for it in t.audit(tmp_path).findings]
    apart = [("race", [1], [3], 1), ("possible", [2], [4], 1)]
    assert found == ([("race", [1, 2], [3, 4], 1)] if race_first else apart)


def test_a_note_hides_no_open_pair(t, tmp_path):
    a, b, s = t.alloc(), t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.order("sync_event", event=t.record(s))
    t.launch(s, b, at=2)
    t.send(a, at=3)
    t.send(b, at=4)
    found = [(it.certainty, *lines(it)) for it in t.audit(tmp_path).findings]
    assert found == [("possible", [2], [4]), ("note", [1], [3])]


def test_the_callers_of_a_wrapper_are_listed_under_one_finding(tmp_path):
    t = Trace("cuda")
    s = t.stream()
    for caller in (10, 20, 30):
        a = t.alloc()
        t.memset(a, s, at=(1, caller))
        t.send(a, at=(2, caller))
        t.free(a, at=(3, caller))
    race, note = t.audit(tmp_path).findings
    assert (race.certainty, *lines(race)) == ("race", [1, 1, 1], [2, 2, 2])
    assert (note.certainty, *lines(note)) == ("note", [1, 1, 1], [3, 3, 3])
    assert note.rule.name == "free-device"
    for it in (race, note):
        assert [side.caller.line for side in (it.later, *it.other_later)] == [10, 20, 30]
    assert race.fix == "call cudaStreamSynchronize(stream 1) before app.cpp:2"


def test_callers_of_a_wrapper_with_streams_of_their_own_need_a_wait_each(t, tmp_path):
    for caller in (10, 20):
        t.memset(a := t.alloc(), t.stream(), at=(1, caller))
        t.send(a, at=(2, caller))
    assert [it.fix for it in t.audit(tmp_path).findings] == [
        f"call hipStreamSynchronize(stream {n}) before app.cpp:2 (from app.cpp:{n}0)"
        for n in (1, 2)
    ]


def test_calls_in_a_wrapper_name_their_callers_and_a_stream_its_line(t, tmp_path):
    a = t.alloc()
    t.add(r.NewStream, 50, "nonblocking", t.site("StreamCreate", 9))
    t.memset(a, 50, at=1)
    for caller in (20, 30):
        frames = (b"send", b"/src/comms.cpp", 2), (b"main", b"/src/app.cpp", caller)
        t.records.append(r.Site(caller, "MPI_Send", "", (), frames))
        t.add(r.Message, caller, "send", "done", (block(a),), (), 0, 0, 0)
    said = terminal.text(t.audit(tmp_path))
    assert all(f"comms.cpp:2 (from app.cpp:{line})" in said for line in (20, 30))
    assert "fix: call hipStreamSynchronize(stream 1) before comms.cpp:2\n" in said
    assert re.search(r"app.cpp:9 +hipStreamCreate created stream 1", said)


def sending(*send_lines, steps=1):
    t = Trace()
    a, s = t.alloc(), t.stream()
    for _ in range(steps):
        t.memset(a, s, at=1)
        for line in send_lines:
            t.send(a, at=line)
        t.sync(s)
    return t


def test_a_new_pair_changes_the_id_and_the_order_and_the_steps_do_not(tmp_path):
    traces = sending(2), sending(2, 3), sending(3, 2, steps=30), sending(2, 3, 4)
    (one,), (two,), (same,), (three,) = (it.audit(tmp_path).findings for it in traces)
    assert same.id == two.id and len({one.id, two.id, three.id}) == 3
    assert one.pairs == [one.id] and set(one.pairs) < set(two.pairs) < set(three.pairs)


def test_an_entry_of_known_does_not_accept_a_new_pair(tmp_path):
    (finding,) = sending(2, 3).audit(tmp_path).findings
    (known := tmp_path / "known.toml").write_text(
        f'[[known]]\nid = "{finding.id}"\nreason = "seen"\n'
    )
    (tmp_path / "traces/run.json").write_text('{"command": ["app"], "exit_code": 0}')
    for trace, code in ((sending(2, 3), 0), (sending(2, 3, 4), 1)):
        trace.save(tmp_path)
        assert main(["audit", "--traces", str(tmp_path), "--known", str(known)]) == code
