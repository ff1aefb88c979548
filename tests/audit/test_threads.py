"""Threads and host functions are ordered by what the trace says, and by nothing else."""

import gc
from enum import Enum
from types import FunctionType, ModuleType

import pytest
from audit.tracing import Trace, found

from coherence.audit.replay import history, operations, threads
from coherence.audit.replay.rank import Replay
from coherence.audit.replay.report import RankReport
from coherence.audit.trace import records as r
from coherence.oracle import engine

OPEN = "possible threads"


@pytest.fixture
def t():
    return Trace()


@pytest.mark.parametrize(
    ("released", "expected"),
    [("after the wait", {}), ("before the wait", {(1, 2): OPEN}), (None, {(1, 2): OPEN})],
)
def test_a_wait_reaches_another_thread_through_a_later_release_alone(t, released, expected):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    keys = {"before the wait": t.release()}
    t.sync(s)
    keys["after the wait"] = t.release()
    with t.on(1, after=keys.get(released)):
        t.send(a, at=2)
    assert found(t) == expected


@pytest.mark.parametrize("joined", [True, False])
def test_a_threads_exit_is_no_join(t, joined):
    a, s = t.alloc(), t.stream()
    with t.on(1, after=t.release()):
        t.memset(a, s, at=1)
        t.sync(s)
        key = t.release()
        t.end()
    if joined:
        t.acquire(key)
    t.send(a, at=2)
    assert found(t) == ({} if joined else {(1, 2): OPEN})


def test_order_passes_through_a_thread_that_makes_no_call(t):
    t.receive(a := t.alloc(), at=1)
    with t.on(1, after=t.release()):
        key = t.release()
    with t.on(2, after=key):
        t.send(a, at=2)
    assert found(t) == {}


@pytest.mark.parametrize("forked", [True, False])
@pytest.mark.parametrize("first", [0, 1])
def test_a_missing_wait_for_a_stream_is_a_race_on_any_thread(t, first, forked):
    a, s = t.alloc(), t.stream()
    with t.on(first):
        t.memset(a, s, at=1)
        key = t.release()
    with t.on(2, after=key if forked else None):
        t.send(a, at=2)
    assert found(t) == {(1, 2): "race"}


def test_a_pair_that_only_atomics_could_order_is_possible(t):
    t.receive(a := t.alloc(), at=1)
    with t.on(1):
        t.send(a, at=2)
    assert found(t) == {(1, 2): OPEN}


def test_another_threads_wait_may_order_a_pair_unseen(t):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    with t.on(1):
        t.sync(s)
    t.send(a, at=2)
    t.sync(s)
    t.memset(a, s, at=3)
    t.send(a, at=4)
    assert found(t) == {(1, 2): OPEN, (3, 4): "race"}


@pytest.mark.parametrize("ordered", [True, False])
def test_one_stream_orders_two_threads_calls_only_if_they_are_issued_in_order(t, ordered):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    with t.on(1, after=t.release() if ordered else None):
        t.memset(a, s, at=2)
    assert found(t) == ({} if ordered else {(1, 2): OPEN})


def test_a_note_stays_one_on_a_thread_that_comes_after_it(t):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.order("sync_event", event=t.record(s))
    with t.on(1, after=t.release()):
        t.send(a, at=2)
    assert found(t) == {(1, 2): "note visibility"}


def test_a_new_thread_has_a_new_stream_of_its_own(t):
    a = t.alloc()
    with t.on(1):
        t.memset(a, r.PER_THREAD_STREAM, at=1)
        key = t.release()
        t.end()
    with t.on(1, after=key):
        t.memset(a, r.PER_THREAD_STREAM, at=2)
    assert found(t) == {(1, 2): "race"}


def test_a_key_that_is_forgotten_leaves_a_pair_possible(t, monkeypatch):
    monkeypatch.setattr(threads, "MAX_KEYS", 2)
    t.receive(a := t.alloc(), at=1)
    keys = [t.release() for _ in range(3)]
    for thread, key in enumerate(keys, 2):
        with t.on(thread, after=key):
            t.send(a, at=thread)
    assert found(t) == {(1, 2): OPEN}


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ("0s 0u 1u 0u 1u", {}),
        ("0s 1s 0u 1u", {(1, 2): "race"}),
        ("0s 0u 1s 1u", {(1, 2): "possible no-overlap-seen"}),
        ("0s 0u 0n 1s 1u", {}),
        ("0s 0u 0unlock 1lock 1s 1u 1unlock 0lock 0s 0u", {}),
        ("0s 0unlock 0u 1lock 1s 1u", {(1, 2): "possible no-overlap-seen"}),
        ("0s 0unlock 1lock 1s 0u 1u", {(1, 2): "race"}),
        ("0s 0unlock 0u 0unlock 1lock 1s 1unlock 1u", {(1, 2): "possible no-overlap-seen"}),
    ],
)
def test_a_descriptor_needs_a_lock_from_its_set_to_its_use(t, calls, expected):
    t.alloc()
    for call in calls.split():
        t.thread, what = int(call[0]), call[1:]
        if what == "unlock":
            key = t.release()
        elif what == "lock":
            t.acquire(key)
        else:
            what, line = {"s": ("set", 1), "u": ("use", 2), "n": ("new", 3)}[what]
            t.add(r.Descriptor, t.site(what, line), what, 42)
    assert found(t) == expected


# Host functions


@pytest.mark.parametrize("signalled", [True, False])
def test_a_host_function_passes_its_streams_work_on_through_a_lock(t, signalled):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    function = t.host_function(s)
    t.memset(a + 64, s, at=2)
    with t.running(function):
        key = t.release()
    if signalled:
        t.acquire(key)
    t.send(a, at=3)
    t.send(a + 64, at=4)
    unseen = {} if signalled else {(1, 3): "possible threads not-modelled"}
    assert found(t) == {(2, 4): "race"} | unseen


@pytest.mark.parametrize("stream", ["same", "waits", "other"])
def test_a_host_function_on_the_wrong_stream_races(t, tmp_path, stream):
    device, host, s, other = t.alloc(), t.alloc("pinned"), t.stream(), t.stream()
    t.copy(host, device, s, at=1)
    if stream == "waits":
        t.order("wait_event", other, t.record(s))
    with t.running(t.host_function(s if stream == "same" else other, at=2)):
        t.cpu(host, at=3)
    assert found(t) == ({(1, 3): "race"} if stream == "other" else {})
    launches = [it.later.host_function.line for it in t.audit(tmp_path).findings]
    assert launches == ([2] if stream == "other" else [])


@pytest.mark.parametrize("ahead", [1, 3, 30])
def test_a_host_that_runs_far_ahead_gives_no_false_race(t, ahead):
    device, host, s = t.alloc(), t.alloc("pinned"), t.stream()
    for _ in range(30 // ahead):
        functions = []
        for _ in range(ahead):
            t.copy(host, device, s, at=1)
            functions.append(t.host_function(s, at=2))
            t.copy(device, host, s, at=3)
        for function in functions:
            with t.running(function):
                t.cpu(host, store=True, at=4)
    t.sync(s)
    t.cpu(host, at=5)
    assert found(t) == {}


@pytest.mark.parametrize("waits", [True, False])
def test_what_a_host_function_writes_needs_a_wait_for_its_stream(t, waits):
    device, host, s = t.alloc(), t.alloc("pinned"), t.stream()
    with t.running(t.host_function(s, at=1)):
        t.cpu(host, store=True, at=2)
    if waits:
        t.sync(s)
    t.copy(device, host, t.stream(), at=3)
    assert {lines: how.split()[0] for lines, how in found(t).items()} == (
        {} if waits else {(2, 3): "possible"}
    )


@pytest.mark.parametrize("other_call", ["upload", "send"])
@pytest.mark.parametrize("written_down", ["before", "after"])
def test_a_host_function_keeps_its_place_however_late_its_hit_comes(t, other_call, written_down):
    """It may have set an atomic flag for the other call, before it ended."""
    device, host = t.alloc(), t.alloc("pinned")
    function = t.host_function(t.stream(), at=1)

    def store():
        with t.running(function):
            t.cpu(host, store=True, at=2)

    def use():
        t.copy(device, host, t.stream(), at=3) if other_call == "upload" else t.send(host, at=3)

    for each in (store, use) if written_down == "before" else (use, store):
        each()
    assert found(t) == {(2, 3): "possible threads not-modelled"}


def test_a_host_function_may_wait_for_later_work_through_a_lock(t):
    device, host, other = t.alloc(), t.alloc("pinned"), t.stream()
    function = t.host_function(t.stream(), at=1)
    t.copy(device, host, other, at=2)
    t.order("sync_event", 0, t.record(other))
    key = t.release()
    with t.running(function):
        t.acquire(key)
        t.cpu(host, store=True, at=3)
    assert found(t) == {}


# The state over a long loop


def new_objects(t, *_):
    s, a = t.stream("blocking"), t.alloc()
    t.memset(a, s)
    event = t.record(s)
    t.sync(s)
    t.wait(t.send(a, form="pending"))
    t.order("destroy_event", event=event)
    t.order("destroy_stream", s)
    t.free(a)


def a_thread(t, step, a, s):
    with t.on(step + 1, after=t.release()):
        t.memset(a, r.PER_THREAD_STREAM)
        t.sync(r.PER_THREAD_STREAM)
        t.send(a)
        key = t.release()
        t.end()
    t.acquire(key)


def a_host_function(t, step, a, s):
    t.memset(a, s)
    with t.running(t.host_function(s)):
        pass
    t.sync(s)


def a_host_function_that_reads(t, step, a, s):
    t.memset(a, s)
    with t.running(t.host_function(s)):
        t.cpu(a)
    t.sync(s)


def a_host_function_that_signals(t, step, a, s):
    t.memset(a, s)
    with t.running(t.host_function(s)):
        key = t.release()
    t.acquire(key)
    t.send(a)


EACH_STEP = [
    new_objects,
    a_thread,
    a_host_function,
    a_host_function_that_reads,
    a_host_function_that_signals,
]


def replayed(each_step, turns, folder):
    t = Trace()
    a, s = t.alloc("pinned"), t.stream()
    for step in range(turns):
        each_step(t, step, a, s)
    it = Replay(RankReport(folder), "hip")
    it.play(t.records)
    assert it.report.pairs == []
    return it


@pytest.mark.parametrize("each_step", EACH_STEP)
def test_the_clocks_do_not_grow_with_the_steps(tmp_path, each_step):
    def held(turns):
        engine = replayed(each_step, turns, tmp_path).engine
        agents = *engine.threads.values(), *engine.streams.values(), engine.any_thread
        tables = engine.streams, engine.threads, engine.events, engine.requests
        return [len(each) for each in (*tables, *(it.clock for it in agents))]

    assert held(10) == held(100)


@pytest.mark.parametrize(
    "each_step",
    [
        new_objects,
        a_host_function,
        a_thread,
        a_host_function_that_signals,
        a_host_function_that_reads,
    ],
)
def test_the_whole_state_stays_within_its_limits(tmp_path, monkeypatch, each_step):
    for module, limit in (
        (threads, "MAX_KEYS"),
        (history, "MAX_PENDING"),
        (operations, "MAX_CACHED"),
        (engine, "MOST_IDLE_LANES"),
    ):
        monkeypatch.setattr(module, limit, 4)

    def entries(turns):
        seen, todo = {}, [replayed(each_step, turns, tmp_path)]
        while todo:
            each = todo.pop()
            if id(each) not in seen and not isinstance(
                each, type | Enum | FunctionType | ModuleType
            ):
                seen[id(each)] = each
                todo += gc.get_referents(each)
        return sum(len(each) for each in seen.values() if isinstance(each, dict | list | set))

    assert entries(400) - entries(100) < 100


def test_the_id_does_not_depend_on_which_thread_came_first(tmp_path):
    def ids(order):
        t = Trace()
        a = t.alloc()
        for thread in order:
            with t.on(thread):
                t.memset(a, t.stream(), at=thread)
        return [it.id for it in t.audit(tmp_path).findings]

    assert ids([1, 2]) == ids([2, 1]) != []
