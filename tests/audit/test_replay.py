"""What the analysis makes of a trace: which pairs it finds, and how sure it is."""

import random
import re

import pytest
from audit.tracing import Trace, block, sample

from coherence import Program
from coherence.audit.output import terminal
from coherence.audit.replay import pending, ranges
from coherence.audit.replay.rank import Replay
from coherence.audit.replay.report import RankReport
from coherence.audit.trace import records as r
from coherence.oracle import analyse

PAGEABLE = 1 << 20


@pytest.fixture
def t():
    return Trace()


@pytest.fixture
def found(tmp_path):
    """Each finding's two lines, with "race" or its doubts."""

    def found(trace, contract=None):
        return {
            (it.earlier.line, it.later.line): " ".join(it.doubts) or it.certainty
            for it in trace.audit(tmp_path, contract).findings
        }

    return found


def test_a_finding_names_the_bytes_the_allocation_the_rule_and_the_fix(t, tmp_path):
    a = t.alloc(at=7)
    for _ in range(3):
        t.memset(block(a + 128, 256), at=1)
        t.send(block(a + 320, 1024), at=2)
    (it,) = t.audit(tmp_path).findings
    assert (it.certainty, it.times, it.rule.name) == ("race", 3, "memset-device")
    assert (it.memory.offset, it.memory.size, it.memory.allocation.line) == (320, 64, 7)
    assert it.fix == "call hipStreamSynchronize(0) before app.cpp:2"


@pytest.mark.parametrize(
    ("api", "kind", "expected"),
    [
        ("hip", "device", {(1, 2): "race"}),
        ("hip", "pinned", {(1, 2): "disputed"}),
        ("cuda", "device", {(1, 2): "race"}),
        ("cuda", "pinned", {}),
    ],
)
def test_a_blocking_memset_is_judged_by_the_chosen_contract(found, api, kind, expected):
    t = Trace("cuda")
    t.memset(a := t.alloc(kind), at=1)
    t.send(a, at=2)
    assert found(t, api) == expected


@pytest.mark.parametrize(("release", "expected"), [("default", "visibility"), ("system", None)])
def test_a_default_event_lacks_only_visibility_on_hip(t, found, tmp_path, release, expected):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.order("sync_event", event=t.record(s, release))
    t.send(a, at=2)
    assert found(t).get((1, 2)) == expected
    assert [it.rule.name for it in t.audit(tmp_path).findings] == ["release-default"] * bool(
        expected
    )
    assert found(t, "cuda") == {}


def test_a_rule_that_runtimes_keep_outweighs_one_that_they_break(t, tmp_path):
    a, b = t.alloc(), t.alloc()
    t.memset(a, t.stream("blocking"), at=1)
    t.sync(0)
    t.memset(b)
    t.send(a, at=2)
    (it,) = t.audit(tmp_path).findings
    assert (it.certainty, it.rule.name) == ("possible", "null-sync")


@pytest.mark.parametrize(
    ("api", "kind", "expected"),
    [("hip", "device", None), ("hip", "pool", "race"), ("cuda", "device", "disputed")],
)
def test_a_free_while_in_use(found, api, kind, expected):
    t = Trace(api)
    t.memset(a := t.alloc(kind), t.stream(), at=1)
    t.free(a, at=2)
    assert found(t).get((1, 2)) == expected


def test_a_new_allocation_at_a_freed_address_has_no_past(t, found):
    s, other = t.stream(), t.stream()
    t.memset(a := t.alloc("pool", stream=s), s, at=1)
    t.free(a, s)
    t.memset(t.alloc("pool", stream=other, start=a), other, at=1)
    t.memset(a, s, at=3)
    assert found(t) == {(99, 3): "race", (1, 3): "race"}


def test_strided_buffers_meet_only_where_their_bytes_do(t, found):
    a = t.alloc()
    t.records += [r.Layout(1, (0, 8, 64, 72)), r.Layout(2, ())]
    t.memset(block(a + 8, 56, rows=8, pitch=64), t.stream(), at=1)
    t.send(block(a, 72, rows=4, pitch=128, layout=1), at=2)
    t.send(block(a + 1, 72, layout=1), at=3)
    t.send(block(a, 72, layout=2), at=4)
    assert found(t) == {(1, 3): "race", (1, 4): "datatype"}


def test_the_interior_is_cleared_and_the_edge_is_not(t, found):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a, changed=(64, 4032)), at=1)
    t.send(a, at=2)
    t.send(a + 32, at=3)
    t.receive(a, at=4)
    assert found(t) == {(1, 3): "race", (1, 4): "kernel-reads"}


def test_a_sample_speaks_for_launches_with_the_same_pointers_alone(t, found):
    a, b, s = t.alloc(), t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a), at=1)
    t.sync(s)
    t.launch(s, b, at=1)
    t.send(a, at=2)
    t.send(b, at=3)
    t.launch(s, a, at=1)
    t.send(a, at=4)
    assert found(t) == {(1, 3): "unmeasured", (1, 4): "race"}


def test_bytes_that_only_some_launches_write_are_no_race(t, found):
    a, s = t.alloc(), t.stream()
    for changed in [(0, 64), (64, 128)] * 2:
        t.launch(s, a, sample=sample(a, changed=changed), at=1)
    t.sync(s)
    t.launch(s, a, at=1)
    t.send(a, at=2)
    assert found(t) == {(1, 2): "varies"}


@pytest.mark.parametrize(("changed", "expected"), [((64, 128), None), ((0, 64), "unmeasured")])
def test_a_later_sample_clears_a_guess(t, found, changed, expected):
    a, s = t.alloc(), t.stream()
    t.launch(s, a, at=1)
    t.send(a, at=2)
    t.launch(s, a, sample=sample(a, changed=changed), at=1)
    assert found(t).get((1, 2)) == expected


@pytest.mark.parametrize("writer", ["receive", "freed", "get", "window", "ipc", "call", "thread"])
def test_bytes_that_something_else_could_write_are_no_race(t, found, writer):
    a = t.alloc("pinned")
    if writer in ("receive", "get"):
        t.message(writes=[a], form="pending", window=5 * (writer == "get"), at=9)
    if writer == "freed":
        t.add(r.Requests, "free", (t.receive(a, form="pending"),))
    if writer in ("window", "ipc"):
        t.add(r.Expose, a, 4096, 5 * (writer == "window"))
    others = {"other_calls": writer == "call", "other_threads": writer == "thread"}
    t.launch(t.stream(), a, sample=sample(a, **others), at=1)
    t.memset(a + 1024, t.stream(), at=8)
    t.cpu(a, at=2)
    assert found(t)[1, 2] == "other-writer"
    assert "race" not in {how for lines, how in found(t).items() if 1 in lines}


def test_a_coarse_sample_is_sure_only_of_runs_longer_than_its_slack(t, found):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a, changed=(0, 4096), slack=63), at=1)
    t.send(block(a + 100, 63), at=2)
    t.send(block(a + 100, 64), at=3)
    assert found(t) == {(1, 2): "unmeasured", (1, 3): "race"}


def test_two_kernels_may_use_atomics_and_may_share_an_input(t, found):
    norm, given = t.alloc(), t.alloc()
    for line in (1, 2):
        t.launch(t.stream(), norm, given, sample=sample(norm), at=line)
    assert found(t) == {(1, 2): "atomics"}


def test_a_kept_rule_is_one_finding_for_all_callers_of_a_wrapper_and_a_race_is_not(tmp_path):
    t = Trace("cuda")
    for caller in (10, 20, 30):
        a = t.alloc()
        t.memset(a, t.stream(), at=(1, caller))
        t.send(a, at=(2, caller))
        t.free(a, at=(3, caller))
    findings = t.audit(tmp_path / "audit").findings
    callers = [(it.later.line, it.later.caller and it.later.caller.line) for it in findings]
    assert callers == [(2, 10), (2, 20), (2, 30), (3, None)]
    assert (findings[-1].rule.name, findings[-1].times) == ("free-device", 3)


def test_stacks_that_race_once_and_rest_on_a_rule_once_are_one_race(tmp_path):
    t = Trace("hip")
    a, s = t.alloc(), t.stream()
    for waits in (True, False):
        t.memset(a, s, at=(1, 10))
        if waits:
            t.order("sync_event", event=t.record(s))
        t.send(a, at=(2, 10))
    assert [it.certainty for it in t.audit(tmp_path / "audit").findings] == ["race"]


@pytest.mark.parametrize("poll", ["seen", "none", "cannot be seen"])
def test_a_word_is_a_flag_for_its_streams_work_if_the_cpu_may_poll_it(t, found, poll):
    data, flag, s = t.alloc(), t.alloc("pinned"), t.stream()
    if poll == "cannot be seen":
        t.records.append(r.Refused(b"Permission denied"))
    t.memset(data, s, at=1)
    t.launch(s, flag, sample=sample(flag, changed=(0, 1)), at=2)
    t.memset(data + 64, s, at=3)
    if poll == "seen":
        t.cpu(flag, at=4)
    t.send(block(data, 128), at=5)
    t.send(flag, at=6)
    how = "race" if poll == "none" else "flag"
    assert found(t).items() >= {(1, 5): how, (2, 6): how, (3, 5): "race"}.items()


def test_a_later_sample_takes_back_what_earlier_ones_promised(t, found):
    a, s = t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a), at=1)
    t.sync(s)
    t.launch(s, a, at=1)
    t.send(a, at=2)
    assert found(t) == {(1, 2): "race"}
    t.launch(s, a, sample=sample(a, changed=(64, 128)), at=1)
    assert found(t) == {(1, 2): "varies"}


def test_samples_do_not_speak_for_other_allocations_at_that_address(t, found):
    a, s = t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a, changed=(0, 4096)), at=1)
    t.free(a)
    t.alloc(size=1024, start=a)
    neighbour = t.alloc(size=1024, start=a + 1024)
    t.launch(s, a, at=1)
    t.send(neighbour, at=2)
    t.send(a, at=3)
    assert found(t) == {(1, 3): "unmeasured"}


def test_arrays_in_one_arena_are_told_apart_by_their_pointers(t, found):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a), at=1)
    t.launch(t.stream(), a, a + 1024, sample=sample(a, changed=(1024, 1088)), at=2)
    assert found(t) == {(1, 2): "kernel-reads"}


def test_a_kernel_on_memory_from_malloc_is_no_all_clear(t, found):
    t.launch(t.stream(), PAGEABLE, sample=sample(t.alloc(), changed=()), at=1)
    t.send(PAGEABLE, at=2)
    assert found(t) == {(1, 2): "unmeasured"}


def test_a_new_thread_has_a_new_stream_of_its_own(t, found):
    a, t.thread = t.alloc(), 1
    t.memset(a, r.PER_THREAD_STREAM, at=1)
    t.records.append(r.ThreadEnd(1))
    t.memset(a, r.PER_THREAD_STREAM, at=2)
    assert found(t) == {(1, 2): "threads"}


def test_calls_in_a_wrapper_name_their_callers_and_a_stream_its_line(t, tmp_path):
    a = t.alloc()
    t.add(r.NewStream, 50, "nonblocking", t.site("StreamCreate", 9))
    t.memset(a, 50, at=1)
    for caller in (20, 30):
        frames = (b"send", b"/src/comms.cpp", 2), (b"main", b"/src/app.cpp", caller)
        t.records.append(r.Site(caller, "MPI_Send", "", (), frames))
        t.add(r.Message, caller, "send", "done", (block(a),), (), 0, 0, 0)
    said = terminal.text(t.audit(tmp_path))
    assert all(f"before comms.cpp:2 (from app.cpp:{line})" in said for line in (20, 30))
    assert re.search(r"app.cpp:9 +hipStreamCreate created stream 1", said)


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda t, s: t.add(r.NotModelled, "hipStreamWaitValue32", True), "not-modelled"),
        (lambda t, s: t.order("host_function", s), "not-modelled"),
        (lambda t, s: t.add(r.NotModelled, "MPI_Pack", False), "race"),
        (lambda t, s: setattr(t, "thread", 1), "threads"),
        (lambda t, s: [setattr(t, "thread", 1), t.sync(s), setattr(t, "thread", 0)], "threads"),
    ],
)
def test_what_may_order_a_pair_unseen_makes_it_possible(t, found, between, expected):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    between(t, s)
    t.send(a, at=2)
    t.sync(s)
    t.memset(a, s, at=3)
    t.send(a, at=4)
    assert found(t) == {(1, 2): expected, (3, 4): "race"}


def test_requests_end_at_their_own_wait_or_flush(t, found):
    a, s = t.alloc(), t.stream()
    prepared = t.send(a, form="persistent")
    t.memset(a, s)
    t.sync(s)
    t.add(r.StartRequests, t.site("MPI_Start", 1), (prepared,))
    t.wait(t.receive(a + 64, form="pending", at=2))
    t.message(reads=[a + 128], form="pending", window=5, target=1, at=3)
    t.message(reads=[a + 192], form="pending", window=5, target=2, at=4)
    t.add(r.Flush, 5, 1, False)
    t.memset(block(a, 256), s, at=5)
    assert found(t) == {(1, 5): "race", (4, 5): "race"}


def capture(t, stream, body):
    t.add(r.Capture, "begin", stream, 0)
    body()
    t.add(r.Capture, "end", stream, 7)
    t.add(r.Graph, "instantiate", 8, 7)
    t.add(r.Graph, "destroy", 0, 7)


def test_a_graph_runs_at_its_launch_and_its_kernel_is_named(t, found, tmp_path):
    a, s, other = t.alloc(), t.stream(), t.stream()
    capture(t, s, lambda: t.launch(s, a, at=1))
    t.send(a, at=2)
    t.launch(other, graph=8, sample=sample(a), at=3)
    t.sync(s)
    t.send(a, at=4)
    t.sync(other)
    t.send(a, at=5)
    assert found(t) == {(1, 4): "race"}
    assert t.audit(tmp_path).findings[0].earlier.graph.line == 3


@pytest.mark.parametrize("forked_first", [True, False])
def test_a_graphs_branches_race(t, found, forked_first):
    a, s, branch = t.alloc(), t.stream(), t.stream()

    def body():
        steps = [lambda: t.order("wait_event", branch, t.record(s)), lambda: t.memset(a, s, at=1)]
        for step in steps if forked_first else steps[::-1]:
            step()
        t.memset(a, branch, at=2)
        t.order("wait_event", s, t.record(branch))

    capture(t, s, body)
    for _ in range(2):
        t.launch(s, graph=8)
    assert found(t) == ({(1, 2): "race"} if forked_first else {})


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("0s 0u 1u 0u 1u", {}),
        ("0s 1s 0u 1u", {(1, 2): "race"}),
        ("0s 0u 1s 1u", {(1, 2): "no-overlap-seen"}),
        ("0s 0u 0n 1s 1u", {}),
    ],
)
def test_a_descriptor_races_where_a_set_falls_between_a_set_and_its_use(t, found, calls, expected):
    t.alloc()
    for thread, what in calls.split():
        t.thread = int(thread)
        what, line = {"s": ("set", 1), "u": ("use", 2), "n": ("new", 3)}[what]
        t.add(r.Descriptor, t.site(what, line), what, 42)
    assert found(t) == expected


def test_what_is_dropped_past_the_limit_is_counted(t, tmp_path, monkeypatch):
    monkeypatch.setattr(pending, "MOST_PENDING", 256)
    a, s = t.alloc(), t.stream()
    for n in range(512):
        t.memset(block(a + n, 1), s)
    assert t.audit(tmp_path).coverage.forgotten == 256


def test_state_does_not_grow_with_streams_events_and_memory_of_each_step(tmp_path):
    def held(steps):
        t = Trace()
        for _ in range(steps):
            s, a = t.stream("blocking"), t.alloc()
            t.memset(a, s)
            event = t.record(s)
            t.sync(s)
            t.wait(t.send(a, form="pending"))
            t.order("destroy_event", event=event)
            t.order("destroy_stream", s)
            t.free(a)
        it = Replay(RankReport(tmp_path), "hip")
        it.play(t.records)
        engine = it.engine
        return [
            len(each)
            for each in (engine.streams, engine.events, engine.requests, engine.threads[0].clock)
        ]

    assert held(10) == held(100)


@pytest.mark.parametrize("api", ["hip", "cuda"])
def test_random_programs_race_where_the_oracle_says(found, api):
    racy = 0
    for seed in range(150):
        draw, t, p = random.Random(seed), Trace(api), Program()
        kinds = draw.choices(["device", "pinned", "registered", "pageable"], k=3)
        starts = [
            PAGEABLE * (n + 1) if it == "pageable" else t.alloc(it) for n, it in enumerate(kinds)
        ]
        buffers = [p.alloc(kind, 4096) for kind in kinds]
        t.alloc()
        streams = [(0, p.stream("null"))]
        streams += [(t.stream(kind), p.stream(kind)) for kind in ("blocking", "nonblocking")]
        for line in range(1, 8):
            one, other = draw.sample(range(3), 2)
            offset, (handle, stream) = draw.choice([0, 32, 64]), draw.choice(streams)
            ours, theirs = starts[one] + offset, buffers[one][offset : offset + 64]
            waits = draw.random() < 0.4
            match draw.randrange(6):
                case 0 if kinds[one] != "pageable":
                    t.memset(ours, None if waits else handle, at=line)
                    p.memset(theirs, stream=None if waits else stream)
                case 1:
                    t.copy(ours, starts[other], None if waits else handle, at=line)
                    p.memcpy(theirs, buffers[other][:64], stream=None if waits else stream)
                case 2:
                    t.cpu(ours, store=True, at=line)
                    p.host_write(buffers[one][offset : offset + 1])
                case 3:
                    waiter, waiting = draw.choice(streams)
                    t.order("wait_event", waiter, t.record(handle))
                    p.wait_event(waiting, p.record(stream))
                case 4:
                    t.sync(handle)
                    p.sync(stream)
                case _:
                    t.cpu(ours, at=line)
                    p.host_read(buffers[one][offset : offset + 1])
        ordered = analyse(p.build(), api).ordered
        assert ordered == (not found(t)), seed
        racy += not ordered
    assert 20 < racy < 130


def test_sets_of_bytes_behave_as_sets():
    def members(edges):
        return {n for pair in zip(edges[::2], edges[1::2], strict=True) for n in range(*pair)}

    draw = random.Random(1)
    for _ in range(500):
        given = [
            [draw.randrange(60) for _ in range(2 * draw.choice([0, 1, 2, 3, 40]))] for _ in range(2)
        ]
        a, b = map(ranges.of, given)
        x, y = map(members, given)
        results = ranges.union([a, b]), ranges.both(a, b), ranges.without(a, b), a
        assert [members(it) for it in results] == [x | y, x & y, x - y, x]
        assert all(list(it) == sorted(set(it)) for it in results)
