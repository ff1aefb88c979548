"""What the analysis makes of a trace: which pairs it finds, and how sure it is."""

import random

import pytest
from audit.tracing import Trace, block, found, sample

from coherence import Program
from coherence.audit.replay import history, ranges
from coherence.audit.status import exit_code
from coherence.audit.trace import records as r
from coherence.oracle import analyse

PAGEABLE = 1 << 20


@pytest.fixture
def t():
    return Trace()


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
        ("hip", "pinned", {(1, 2): "note disputed"}),
        ("cuda", "device", {(1, 2): "race"}),
        ("cuda", "pinned", {}),
    ],
)
def test_a_blocking_memset_is_judged_by_the_chosen_contract(api, kind, expected):
    t = Trace("cuda")
    t.memset(a := t.alloc(kind), at=1)
    t.send(a, at=2)
    assert found(t, api) == expected


@pytest.mark.parametrize(
    ("release", "expected"), [("default", "note visibility"), ("system", None)]
)
def test_a_default_event_lacks_only_visibility_on_hip(t, tmp_path, release, expected):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.order("sync_event", event=t.record(s, release))
    t.send(a, at=2)
    assert found(t).get((1, 2)) == expected
    assert [it.rule.name for it in t.audit(tmp_path).findings] == ["release-default"] * bool(
        expected
    )
    assert found(t, "cuda") == {}


@pytest.mark.parametrize("release", ["device", "none"])
def test_an_event_without_a_system_fence_leaves_the_pair_possible(t, tmp_path, release):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    t.order("sync_event", event=t.record(s, release))
    t.send(a, at=2)
    assert found(t) == {(1, 2): "possible visibility no-fence"}
    assert exit_code(t.audit(tmp_path)) == 5


def test_a_rule_that_runtimes_keep_outweighs_one_that_they_break(t, tmp_path):
    a, b = t.alloc(), t.alloc()
    t.memset(a, t.stream("blocking"), at=1)
    t.sync(0)
    t.memset(b)
    t.send(a, at=2)
    (it,) = t.audit(tmp_path).findings
    assert (it.certainty, it.rule.name) == ("note", "null-sync")


@pytest.mark.parametrize(
    ("api", "kind", "expected"),
    [("hip", "device", None), ("hip", "pool", "race"), ("cuda", "device", "note disputed")],
)
def test_a_free_while_in_use(api, kind, expected):
    t = Trace(api)
    t.memset(a := t.alloc(kind), t.stream(), at=1)
    t.free(a, at=2)
    assert found(t).get((1, 2)) == expected


@pytest.mark.parametrize("kind", ["device", "pinned"])
def test_a_closing_free_is_a_note_on_cuda(tmp_path, kind):
    t = Trace("cuda")
    t.launch(t.stream(), a := t.alloc(kind), sample=sample(a), at=1)
    t.free(a, at=2)
    assert found(t) == {(1, 2): "note disputed"}
    assert exit_code(t.audit(tmp_path)) == 0


@pytest.mark.parametrize(
    ("api", "kind", "expected"),
    [("cuda", "pageable", "note disputed"), ("hip", "pageable", None), ("cuda", "pinned", "race")],
)
@pytest.mark.parametrize("to_host", [True, False])
def test_cudas_asynchronous_copy_with_pageable_memory_is_a_note(api, kind, expected, to_host):
    t = Trace(api)
    device, host = t.alloc(), PAGEABLE if kind == "pageable" else t.alloc(kind)
    t.copy(*((host, device) if to_host else (device, host)), t.stream(), at=1)
    (t.send if to_host else t.receive)(host, at=2)
    assert found(t) == ({(1, 2): expected} if expected else {})


def test_a_copy_from_pageable_memory_has_not_reached_the_gpu_on_return():
    t = Trace("cuda")
    t.copy(device := t.alloc(), PAGEABLE, t.stream(), at=1)
    t.send(device, at=2)
    assert found(t) == {(1, 2): "race"}


def test_a_new_allocation_at_a_freed_address_has_no_past(t):
    s, other = t.stream(), t.stream()
    t.memset(a := t.alloc("pool", stream=s), s, at=1)
    t.free(a, s)
    t.memset(t.alloc("pool", stream=other, start=a), other, at=1)
    t.memset(a, s, at=3)
    assert found(t) == {(99, 3): "race", (1, 3): "race"}


def test_strided_buffers_meet_only_where_their_bytes_do(t):
    a = t.alloc()
    t.records += [r.Layout(1, (0, 8, 64, 72)), r.Layout(2, ())]
    t.memset(block(a + 8, 56, rows=8, pitch=64), t.stream(), at=1)
    t.send(block(a, 72, rows=4, pitch=128, layout=1), at=2)
    t.send(block(a + 1, 72, layout=1), at=3)
    t.send(block(a, 72, layout=2), at=4)
    assert found(t) == {(1, 3): "race", (1, 4): "possible datatype"}


def test_a_sample_proves_a_write_and_says_nothing_of_the_other_bytes(t):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a, changed=(64, 4032)), at=1)
    t.send(a, at=2)
    t.send(a + 32, at=3)
    t.receive(a, at=4)
    assert found(t) == {
        (1, 2): "possible unmeasured",
        (1, 3): "race",
        (1, 4): "possible kernel-reads",
    }


def test_a_sample_speaks_for_launches_with_the_same_pointers_alone(t):
    a, b, s = t.alloc(), t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a), at=1)
    t.sync(s)
    t.launch(s, b, at=1)
    t.send(a, at=2)
    t.send(b, at=3)
    t.launch(s, a, at=1)
    t.send(a, at=4)
    assert found(t) == {(1, 3): "possible unmeasured", (1, 4): "race"}


def test_bytes_that_only_some_launches_write_are_no_race(t):
    a, s = t.alloc(), t.stream()
    for changed in [(0, 64), (64, 128)] * 2:
        t.launch(s, a, sample=sample(a, changed=changed), at=1)
    t.sync(s)
    t.launch(s, a, at=1)
    t.send(a, at=2)
    assert found(t) == {(1, 2): "possible varies"}


@pytest.mark.parametrize(
    ("changed", "doubt"), [((), "unmeasured"), ((64, 128), "unmeasured"), ((0, 64), "varies")]
)
def test_one_later_sample_neither_clears_a_pair_nor_proves_it(t, changed, doubt):
    a, s = t.alloc(), t.stream()
    t.launch(s, a, at=1)
    t.send(a, at=2)
    t.launch(s, a, sample=sample(a, changed=changed), at=1)
    assert found(t) == {(1, 2): f"possible {doubt}"}


@pytest.mark.parametrize(
    ("transfer", "doubt"), [(Trace.send, "unmeasured"), (Trace.receive, "kernel-reads")]
)
def test_no_number_of_samples_clears_a_pair(t, tmp_path, transfer, doubt):
    a, s = t.alloc(), t.stream()
    for _ in range(50):
        t.launch(s, a, sample=sample(a, changed=()), at=1)
        transfer(t, a, at=2)
        t.sync(s)
    assert found(t) == {(1, 2): f"possible {doubt}"}
    assert exit_code(t.audit(tmp_path)) == 5


def test_a_code_that_waits_needs_no_sample(t, tmp_path):
    a, s = t.alloc(), t.stream()
    for _ in range(3):
        t.launch(s, a)
        t.launch(s)
        t.sync(s)
        t.send(a)
        t.receive(a)
    audit = t.audit(tmp_path)
    assert (audit.findings, exit_code(audit)) == ([], 0)


@pytest.mark.parametrize("waits", [False, True])
def test_a_block_in_a_pool_is_measured_like_an_allocation(t, waits):
    pool, s = t.alloc(size=1 << 30), t.stream()
    halo, other = pool + (1 << 29), pool + (1 << 28)
    t.launch(s, halo, sample=sample(halo), at=1)
    if waits:
        t.sync(s)
    t.send(halo, at=2)
    t.send(other, at=3)
    assert found(t) == ({} if waits else {(1, 2): "race", (1, 3): "possible unmeasured"})


def test_a_coarse_piece_does_not_discredit_an_exact_one(t):
    a, s = t.alloc(size=1 << 20), t.stream()
    pieces = r.Change(a, 64, 0, (0, 1)), r.Change(a + 64, 1 << 16, 1023, (0, 1 << 16))
    for sampled in (True, True, False):
        t.launch(s, a, sample=r.Sample(pieces, 0, False, False) if sampled else None, at=1)
        t.send(a, at=2 if sampled else 3)
        t.send(a + 4096, at=4)
        t.sync(s)
    assert found(t) == {(1, 2): "race", (1, 3): "race", (1, 4): "possible unmeasured"}


@pytest.mark.parametrize("writer", ["receive", "freed", "get", "window", "ipc", "call", "thread"])
def test_bytes_that_something_else_could_write_are_no_race(t, writer):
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
    assert found(t)[1, 2].startswith("possible unmeasured")
    assert "race" not in {how for lines, how in found(t).items() if 1 in lines}


def test_a_coarse_sample_is_sure_only_of_runs_longer_than_its_slack(t):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a, changed=(0, 4096), slack=63), at=1)
    t.send(block(a + 100, 63), at=2)
    t.send(block(a + 100, 64), at=3)
    assert found(t) == {(1, 2): "possible unmeasured", (1, 3): "race"}


def test_two_kernels_may_use_atomics_and_may_share_an_input(t):
    norm, given = t.alloc(), t.alloc()
    for line in (1, 2):
        t.launch(t.stream(), norm, given, sample=sample(norm), at=line)
    assert found(t) == {(1, 2): "possible atomics"}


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
def test_a_word_is_a_flag_for_its_streams_work_if_the_cpu_may_poll_it(t, poll):
    data, flag, s = t.alloc(), t.alloc("pinned"), t.stream()
    if poll == "cannot be seen":
        t.records.append(r.NoWatchpoints(b"Permission denied"))
    t.memset(data, s, at=1)
    t.launch(s, flag, sample=sample(flag, changed=(0, 1)), at=2)
    t.memset(data + 64, s, at=3)
    if poll == "seen":
        t.cpu(flag, at=4)
    t.send(block(data, 128), at=5)
    t.send(flag, at=6)
    how = "race" if poll == "none" else "possible flag"
    assert found(t).items() >= {(1, 5): how, (2, 6): how, (3, 5): "race"}.items()


@pytest.mark.parametrize(
    ("probes", "expected"),
    [
        ([], "possible flag"),
        ([False], "possible flag"),  # a busy machine may have kept it from its second look
        ([False, False], "race"),
        ([False, False, True], "possible flag"),
    ],
)
def test_a_read_that_probes_show_to_be_no_poll_is_a_race_and_excuses_nothing(t, probes, expected):
    data, word, s = t.alloc(), t.alloc("pinned"), t.stream()
    t.memset(data, s, at=1)
    t.launch(s, word, sample=sample(word, changed=(0, 8)), at=2)
    t.cpu(word, at=3)
    t.send(data, at=4)
    for polled in probes:
        t.probe(polled, at=3)
    assert found(t) == {(1, 4): expected, (2, 3): expected}


@pytest.mark.parametrize(
    ("kind", "size", "store"), [("pinned", 9, False), ("pinned", 8, True), ("device", 8, False)]
)
def test_only_a_load_of_a_lone_word_in_coherent_memory_can_be_a_poll(t, kind, size, store):
    data, word, s = t.alloc(), t.alloc(kind), t.stream()
    t.memset(data, s, at=1)
    t.launch(s, word, sample=sample(word, changed=(0, size)), at=2)
    t.cpu(word, store, at=3)
    t.send(data, at=4)
    assert found(t) == {(1, 4): "race", (2, 3): "race"}


def test_a_polled_flag_says_nothing_of_another_stream(t):
    data, flag = t.alloc(), t.alloc("pinned")
    t.memset(data, t.stream(), at=1)
    t.launch(t.stream(), flag, sample=sample(flag, changed=(0, 4)), at=2)
    t.cpu(flag, at=3)
    t.probe(True, at=3)
    t.send(data, at=4)
    assert found(t) == {(1, 4): "race", (2, 3): "possible flag"}


@pytest.mark.parametrize(("in_string", "expected"), [(True, "note string"), (False, "race")])
def test_a_load_in_a_string_function_is_a_note(t, in_string, expected):
    t.memset(a := t.alloc("pinned"), t.stream(), at=1)
    t.cpu(a, in_string_function=in_string, at=2)
    assert found(t) == {(1, 2): expected}


def test_a_file_call_has_exact_bytes(t):
    device, out, given, s = t.alloc(), t.alloc("pinned"), t.alloc("pinned"), t.stream()
    t.copy(out, device, s, at=1)
    t.copy(device, given, s, at=2)
    t.file(reads=[out + 63], at=3)
    t.file(reads=[out + 64, given], at=4)
    t.file(writes=[given + 63], at=5)
    t.sync(s)
    t.file(reads=[out], at=6)
    t.file(writes=[given], at=7)
    assert found(t) == {(1, 3): "race", (2, 5): "race"}


def test_a_later_sample_takes_back_what_earlier_ones_promised(t):
    a, s = t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a), at=1)
    t.sync(s)
    t.launch(s, a, at=1)
    t.send(a, at=2)
    assert found(t) == {(1, 2): "race"}
    t.launch(s, a, sample=sample(a, changed=(64, 128)), at=1)
    assert found(t) == {(1, 2): "possible varies"}


def test_samples_do_not_speak_for_other_allocations_at_that_address(t):
    a, s = t.alloc(), t.stream()
    for _ in range(2):
        t.launch(s, a, sample=sample(a, changed=(0, 4096)), at=1)
    t.free(a)
    t.alloc(size=1024, start=a)
    neighbour = t.alloc(size=1024, start=a + 1024)
    t.launch(s, a, at=1)
    t.send(neighbour, at=2)
    t.send(a, at=3)
    assert found(t) == {(1, 3): "possible unmeasured"}


def test_arrays_in_one_arena_are_told_apart_by_their_pointers(t):
    a = t.alloc()
    t.launch(t.stream(), a, sample=sample(a), at=1)
    t.launch(t.stream(), a, a + 1024, sample=sample(a, changed=(1024, 1088)), at=2)
    assert found(t) == {(1, 2): "possible kernel-reads"}


def test_a_kernel_on_memory_from_malloc_is_no_all_clear(t):
    t.launch(t.stream(), PAGEABLE, sample=sample(t.alloc(), changed=()), at=1)
    t.send(PAGEABLE, at=2)
    assert found(t) == {(1, 2): "possible unmeasured"}


@pytest.mark.parametrize(
    ("between", "expected"),
    [
        (lambda t, s: t.add(r.NotModelled, "hipStreamWaitValue32", True), "possible not-modelled"),
        (lambda t, s: t.order("host_function", s), "possible not-modelled"),
        (lambda t, s: t.add(r.NotModelled, "MPI_Pack", False), "race"),
    ],
)
def test_what_may_order_a_pair_unseen_makes_it_possible(t, between, expected):
    a, s = t.alloc(), t.stream()
    t.memset(a, s, at=1)
    between(t, s)
    t.send(a, at=2)
    t.sync(s)
    t.memset(a, s, at=3)
    t.send(a, at=4)
    assert found(t) == {(1, 2): expected, (3, 4): "race"}


def test_requests_end_at_their_own_wait_or_flush(t):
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


def test_a_graph_runs_at_its_launch_and_its_kernel_is_named(t, tmp_path):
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
def test_a_graphs_branches_race(t, forked_first):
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


def test_what_is_dropped_past_the_limit_is_counted(t, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MAX_PENDING", 256)
    a, s = t.alloc(), t.stream()
    for n in range(512):
        t.memset(block(a + n, 1), s)
    t.send(block(a, 256))
    audit = t.audit(tmp_path)
    assert (audit.coverage.forgotten, audit.findings) == (256, [])
    assert [it.id for it in audit.gaps] == ["pending-limit"]


@pytest.mark.parametrize("api", ["hip", "cuda"])
def test_random_programs_race_where_the_oracle_says(api):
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
        results = ranges.union([a, b]), ranges.intersect(a, b), ranges.subtract(a, b), a
        assert [members(it) for it in results] == [x | y, x & y, x - y, x]
        assert all(list(it) == sorted(set(it)) for it in results)
