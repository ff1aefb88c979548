"""Loops: their controls, fixes and gates do not grow with their turns."""

import pickle

import pytest
from oracle.samples import built
from runner import loops as cases

from coherence import CaseError
from coherence.facts import Edit
from coherence.oracle import APIS, analyse, controls, fix, loops, schedule
from coherence.program import Listing
from coherence.program.validity import check_whole


def twins(body, *arguments, api="hip"):
    return [control.listing.hash for control in controls(analyse(built(body, *arguments), api))]


@pytest.mark.parametrize("api", APIS)
def test_conflicts_that_are_alike_share_one_control(api):
    assert twins(cases.exchange, 70, None, api=api) == twins(cases.exchange, 5, None, api=api)
    assert len(twins(cases.exchange, 70, None, api=api)) == 4


def test_each_stream_has_a_control_of_its_own():
    def body(p):
        buf, streams = p.alloc("pinned", 64), [p.stream("nonblocking") for _ in range(2)]
        for turn in range(12):
            p.kernel(streams[turn % 2], write=buf)
            p.sync(streams[turn % 2])
            p.host_read(buf)

    assert len(set(twins(body))) == 2


def test_each_size_has_a_control_of_its_own_however_many_there_are():
    def body(p):
        stream = p.stream("nonblocking")
        for turn in range(20):
            p.kernel(stream, write=(buf := p.alloc("pinned", 64 * (turn + 1))))
            p.sync(stream)
            p.host_read(buf)

    assert len(set(twins(body))) == 20


def test_a_turn_that_is_ordered_by_other_calls_has_a_control_of_its_own():
    def body(p):
        producer, consumer, near = (p.stream("nonblocking") for _ in range(3))
        for relay in (near, p.stream("nonblocking", device=1), near, near, near):
            p.kernel(producer, write=(buf := p.alloc("pinned", 64)))
            p.wait_event(relay, p.record(producer, release="system"))
            p.wait_event(consumer, p.record(relay, release="system"))
            p.kernel(consumer, read=buf)

    found = controls(analyse(built(body), "hip"))
    assert sorted(len(control.alike) for control in found) == [1, 4]


@pytest.mark.parametrize("synced", [True, False])
def test_the_one_turn_that_stores_new_bytes_is_the_one_to_gate(synced):
    def body(p):
        old, new, out = p.alloc("device", 64), p.alloc("device", 64), p.alloc("pinned", 64)
        stream = p.stream("nonblocking")
        p.memcpy(out, old)
        for turn in range(30):
            p.memcpy(out, new if turn >= 7 else old, stream)
            p.sync(stream if synced else p.stream("per_thread"))
            p.host_read(out)

    analysis = analyse(built(body), "hip")
    targets = schedule.targets(analysis, 1, controls(analysis) if synced else [])
    assert (22, 24) in [target.conflict.pair for target in targets]


def test_a_control_keeps_each_turns_threads_apart():
    for control in controls(analyse(built(cases.products, 4, True), "hip")):
        check_whole(control.listing)


def test_one_wait_mends_the_races_of_a_whole_earlier_loop():
    def body(p):
        chunks, stream = [p.alloc("pinned", 64) for _ in range(50)], p.stream("nonblocking")
        for chunk in chunks:
            p.memset(chunk, stream)
        for chunk in chunks:
            p.host_read(chunk)

    mended = fix(analyse(built(body), "hip"))
    assert len(mended.listing.steps) == 101
    assert mended.edits == (Edit("synchronize", "stream1", before=51),)


def test_an_overwritten_conflict_that_cannot_be_weakened_vetoes_nothing():
    def body(p):
        out, spare, stream = p.alloc("pinned", 64), p.alloc("device", 64), p.stream("nonblocking")
        p.kernel(stream, write=out)
        p.sync(stream)
        p.free(spare)
        p.reuse(spare)
        p.host_write(out)
        p.kernel(stream, write=out)
        p.sync(stream)
        p.host_read(out)

    assert all(control.listing for control in controls(analyse(built(body), "hip")))


def test_a_slice_for_each_turn_counts_as_alike():
    def body(p):
        log, stream = p.alloc("pinned", 64 * 300), p.stream("nonblocking")
        for turn in range(300):
            p.kernel(stream, write=log[64 * turn :][:64])
            p.sync(stream)
            p.host_read(log[64 * turn :][:64])

    assert len(twins(body)) == 1


def test_a_control_takes_out_every_turns_wait_that_orders_its_conflict():
    def body(p):
        result, other, stream = p.alloc("pinned", 64), p.alloc("pinned", 64), p.stream("blocking")
        p.kernel(stream, write=result)
        for _ in range(200):
            p.host_write(other)
            p.sync(stream)
        p.host_read(result)

    (control,) = controls(analyse(built(body), "hip"))
    assert not control.listing.calling("StreamSynchronize")


def test_a_fix_mends_every_turn_and_is_told_once():
    analysis = analyse(built(cases.never_awaited, 300), "hip")
    (races,) = loops.by_lines(analysis.listing, analysis.races)
    assert loops.iterations(analysis.listing, races) == "iterations 1 to 299 of 300"
    mended = fix(analysis)
    assert len(mended.listing.calling("StreamSynchronize")) == 299
    assert mended.edits == (Edit("synchronize", "stream1", before=3, repeated=True),)


@pytest.mark.parametrize(
    ("racy", "words"),
    [
        ({4}, "iteration 5 of 20"),
        ({0, 1, 7, 8, 9, 19}, "iterations 1, 2, 8 to 10 and 20 of 20"),
        (set(range(1, 20, 2)), "iterations 2, 4, 6 ... 20 of 20"),
    ],
)
def test_the_turns_of_a_race(racy, words):
    def body(p):
        buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
        for turn in range(20):
            p.kernel(stream, write=buf)
            if turn not in racy:
                p.sync(stream)
            p.host_read(buf)
            p.sync_device()

    analysis = analyse(built(body), "hip")
    assert loops.iterations(analysis.listing, analysis.races) == words


def test_a_gated_trial_ends_before_a_later_turn_erases_its_evidence():
    analysis = analyse(built(cases.never_awaited, 30), "hip")
    targets = schedule.targets(analysis, ranks=2, controls=[])
    assert [(t.conflict.pair, t.stop) for t in targets] == [
        ((1, 2), 3),
        ((29, 30), 31),
        ((57, 58), 59),
    ]


def test_a_long_chain_of_reuses_is_hashed_and_sent_to_the_ranks():
    listing = built(cases.scratch, 830)
    sent = pickle.loads(pickle.dumps(listing))
    assert Listing(sent.buffers, sent.steps).hash == listing.hash
    assert analyse(sent, "hip").ordered


def test_a_long_program_in_which_nothing_repeats_is_refused():
    def body(p):
        lines = "p.kernel(s, write=b); p.sync(s); p.host_read(b)\n" * 400
        exec(lines, {"p": p, "b": p.alloc("pinned", 64), "s": p.stream("null")})

    with pytest.raises(CaseError, match="the limit is 250,000"):
        twins(body)


def test_too_many_conflicts_are_refused(monkeypatch):
    monkeypatch.setattr("coherence.oracle.analysis.MAX_CONFLICTS", 100)
    with pytest.raises(CaseError, match=r"loops.py:\d+: by this step, over 100 pairs"):
        analyse(built(cases.never_awaited, 30), "hip")
