"""The contract, rule by rule. Each row gives the rule for HIP, then for CUDA.

A name is the rule that orders the first and the last access, "?name" a race that a disputed
rule would order, and None a plain race.
"""

from functools import cache
from itertools import product

import pytest
from msgspec.structs import replace
from oracle.samples import built, with_all_steps, with_libraries
from oracle.test_handles import around_a_peer_copy

from coherence.oracle import APIS, Analysis, analyse
from coherence.oracle.contract import TRIGGERS, Contract, contract
from coherence.oracle.rules import ROWS
from coherence.program.memory import MEMORY


def rule(body, api):
    analysis = analyse(built(body), api)
    conflict = min(analysis.every, key=lambda c: (c.first, -c.second))
    if conflict.racy:
        assert not analysis.ordered
        disputed = analysis.disputed(conflict)
        return disputed and f"?{disputed.name}"
    return conflict.rule.name


def expect(body, hip, cuda):
    assert (rule(body, "hip"), rule(body, "cuda")) == (hip, cuda)


@pytest.mark.parametrize(
    ("memory", "asynchronous", "hip", "cuda"),
    [
        ("device", False, "?memset-device", None),
        ("pool", False, "?memset-device", None),
        ("managed", False, "?memset-managed", "?memset-managed"),
        ("pinned", False, "?memset-host", "memset-host"),
        ("device", True, None, None),
        ("pinned", True, None, None),
    ],
)
@pytest.mark.parametrize("offset", [0, 16])
def test_is_a_memset_done_on_return(memory, asynchronous, hip, cuda, offset):
    def body(p):
        buf = p.alloc(memory, 64)
        p.memset(buf[offset:], p.stream("null") if asynchronous else None)
        p.host_read(buf)

    expect(body, hip, cuda)


@pytest.mark.parametrize(
    ("dst", "src", "asynchronous", "hip", "cuda"),
    [
        ("device", "pageable", False, "copy-from-pageable", None),
        ("device", "pinned", False, "copy-from-pinned", "copy-from-pinned"),
        ("device", "registered", False, "copy-from-pinned", "copy-from-pinned"),
        ("pageable", "device", False, "copy-to-host", "copy-to-host"),
        ("pinned", "device", False, "copy-to-host", "copy-to-host"),
        ("pinned", "pageable", False, "copy-to-host", "copy-to-host"),
        ("device", "device", False, "?copy-device", None),
        ("device", "pinned", True, None, None),
        ("pinned", "device", True, None, None),
        ("device", "device", True, None, None),
        ("device", "pageable", True, "?async-upload", None),
        ("pageable", "device", True, "async-copy-pageable", None),
        ("pinned", "pinned", True, None, "async-copy-host"),
        ("pinned", "pageable", True, "async-copy-pageable", "async-copy-host"),
    ],
)
def test_is_a_copy_done_on_return(dst, src, asynchronous, hip, cuda):
    def body(p):
        buf = p.alloc(dst, 64)
        p.memcpy(buf, p.alloc(src, 64), p.stream("nonblocking") if asynchronous else None)
        p.send(buf)

    expect(body, hip, cuda)


def test_a_peer_copy_is_not_done_on_return():
    def body(p):
        p.memcpy_peer(buf := p.alloc("fine", 64, device=1), p.alloc("fine", 64))
        p.host_read(buf)

    expect(body, None, None)


def test_a_pageable_source_can_be_written_again():
    def body(p):
        p.memcpy(p.alloc("device", 64), source := p.alloc("pageable", 64))
        p.host_write(source)

    expect(body, "copy-from-pageable", "copy-source")


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("null", "null", "stream-order"),
        ("per_thread", "per_thread", "stream-order"),
        ("null", "blocking", "null-stream"),
        ("blocking", "null", "null-stream"),
        ("null", "per_thread", "null-stream"),
        ("per_thread", "null", "null-stream"),
        ("blocking", "blocking", None),
        ("blocking", "per_thread", None),
        ("null", "nonblocking", None),
        ("nonblocking", "null", None),
    ],
)
@pytest.mark.parametrize("device", [0, 1])
def test_streams(first, second, both, device):
    def body(p):
        buf = p.alloc("device", 64)
        p.kernel(p.stream(first), read=buf)
        p.kernel(p.stream(second, device), write=buf)

    expect(body, *[None if device else both] * 2)


def copy_from(memory):
    return lambda p, _: p.memcpy(p.alloc("device", 4), p.alloc(memory, 4))


def free(memory, device=0):
    return lambda p, _: p.free(p.alloc(memory, 4, device))


def wait_in(kind):
    def wait(p, _):
        p.wait_event(stream := p.stream(kind), p.record(p.stream("nonblocking")))
        p.sync(stream)

    return wait


WAITS = [
    ("nonblocking", lambda p, s: p.sync(s), "stream-sync", "stream-sync"),
    ("nonblocking", lambda p, s: p.poll(s), "stream-query", "stream-query"),
    ("nonblocking", lambda p, s: p.sync(p.record(s)), "event-sync", "event-sync"),
    ("nonblocking", lambda p, s: p.poll(p.record(s)), "event-query", "event-query"),
    ("nonblocking", lambda p, s: p.sync_device(), "device-sync", "device-sync"),
    ("nonblocking", lambda p, s: p.sync_device(1), None, None),
    ("nonblocking", lambda p, s: p.record(s), None, None),
    ("nonblocking", lambda p, s: p.wait_event(p.stream("null"), p.record(s)), None, None),
    ("nonblocking", lambda p, s: p.sync(p.stream("null")), None, None),
    ("blocking", lambda p, s: p.sync(p.stream("null")), "?null-sync", "null-sync"),
    ("blocking", lambda p, s: p.poll(p.stream("null")), None, "?null-query"),
    ("blocking", lambda p, s: p.sync(p.record(p.stream("null"))), "event-sync", "event-sync"),
    ("null", lambda p, s: p.sync(p.stream("blocking")), None, None),
    ("null", wait_in("blocking"), None, "stream-sync"),
    ("blocking", copy_from("pinned"), "copy-from-pinned", "copy-from-pinned"),
    ("blocking", copy_from("pageable"), "copy-from-pageable", "?copy-after-stream"),
    ("nonblocking", copy_from("pinned"), None, None),
    ("nonblocking", free("device"), "free-device", "?free-device"),
    ("nonblocking", free("device", device=1), None, None),
    ("nonblocking", free("pinned"), "free-host", None),
    ("nonblocking", free("pool"), "?free-pool", None),
    ("nonblocking", free("pageable"), None, None),
    ("nonblocking", free("registered"), None, None),
    ("null", lambda p, s: p.bcast(p.alloc("pinned", 4)), None, None),
]


@pytest.mark.parametrize(("kind", "wait", "hip", "cuda"), WAITS)
def test_what_makes_the_host_wait(kind, wait, hip, cuda):
    def body(p):
        p.kernel(stream := p.stream(kind), write=(buf := p.alloc("pinned", 64)))
        wait(p, stream)
        p.host_read(buf)

    expect(body, hip, cuda)


def test_an_event_holds_only_the_work_before_it():
    def body(p):
        event = p.record(stream := p.stream("blocking"))
        p.kernel(stream, write=(buf := p.alloc("pinned", 64)))
        p.sync(event)
        p.host_read(buf)

    expect(body, None, None)


FINE = {"fine", "uncached", "managed", "pinned"}
EVERY = set(MEMORY) - {"pageable"}


@pytest.mark.parametrize(
    ("wait", "hip", "cuda"),
    [
        (lambda p, s: p.sync(s), EVERY, EVERY),
        (lambda p, s: p.sync_device(), EVERY, EVERY),
        (copy_from("pinned"), EVERY, EVERY),
        (lambda p, s: p.poll(s), FINE, EVERY),
        (lambda p, s: p.sync(p.record(s, release="system")), EVERY, EVERY),
        (lambda p, s: p.sync(p.record(s)), FINE, EVERY),
        (lambda p, s: p.poll(p.record(s)), FINE, EVERY),
        (lambda p, s: p.sync(p.record(s, release="device")), FINE, FINE),
        (lambda p, s: p.sync(p.record(s, release="none")), set(), set()),
    ],
)
def test_which_memory_shows_a_finished_write(wait, hip, cuda):
    def body(p, memory, reader):
        p.kernel(stream := p.stream("blocking"), write=(buf := p.alloc(memory, 64)))
        wait(p, stream)
        reader(p, buf)

    def visible(api, reader):
        found = {m: analyse(built(body, m, reader), api) for m in EVERY}
        assert all(race.finished for each in found.values() for race in each.races)
        return {memory for memory, analysis in found.items() if analysis.ordered}

    def on_gpu(device):
        return lambda p, buf: p.kernel(p.stream("nonblocking", device), read=buf)

    for api, kinds in (("hip", hip), ("cuda", cuda)):
        assert visible(api, lambda p, buf: p.host_read(buf)) == kinds
        assert visible(api, lambda p, buf: p.send(buf)) == kinds
        assert visible(api, on_gpu(1)) == kinds
        assert visible(api, on_gpu(0)) == EVERY


@pytest.mark.parametrize(
    ("device", "release", "hip"),
    [(0, "none", "wait-event"), (1, "default", "?release-default"), (1, "system", "wait-event")],
)
def test_a_stream_waits_for_an_event(device, release, hip):
    def body(p):
        buf, a, b = p.alloc("device", 64), p.stream("blocking"), p.stream("blocking", device)
        p.kernel(a, write=buf)
        p.wait_event(b, p.record(a, release=release))
        p.kernel(b, read=buf)

    expect(body, hip, "wait-event")


@pytest.mark.parametrize(
    ("release", "hip", "cuda"),
    [
        (None, None, None),
        ("default", "?release-default", "ipc-event"),
        ("system", "ipc-event", "ipc-event"),
    ],
)
def test_another_rank_reads_by_ipc(release, hip, cuda):
    def body(p):
        p.kernel(stream := p.stream("null"), write=(buf := p.alloc("device", 64)))
        p.ipc_read(buf, release and p.record(stream, release=release, ipc=True))

    expect(body, hip, cuda)


@pytest.mark.parametrize("post", ["isend", "irecv", "put", "get"])
@pytest.mark.parametrize("waits", [False, True])
def test_a_request_owns_its_buffer_until_the_wait(post, waits):
    def body(p):
        request = getattr(p, post)(buf := p.alloc("pinned", 64))
        p.wait(request) if waits else p.sync_device()
        p.host_write(buf)
        p.sync_device() if waits else p.wait(request)

    expect(body, *["mpi-wait" if waits else None] * 2)


@pytest.mark.parametrize("call", ["put", "get"])
@pytest.mark.parametrize("flush", ["fence", "pscw"])
@pytest.mark.parametrize("side", ["origin", "target"])
@pytest.mark.parametrize("waits", [False, True])
def test_an_epoch_owns_the_buffer_and_the_window_until_it_is_closed(call, flush, side, waits):
    def body(p):
        request = getattr(p, call)(buf := p.alloc("pinned", 64), flush=flush, side=side)
        p.wait(request) if waits else p.barrier()
        p.host_write(buf)
        p.barrier() if waits else p.wait(request)

    expect(body, *["mpi-epoch" if waits else None] * 2)


def test_a_receive_owns_the_bytes_behind_a_short_message_too():
    def body(p):
        request = p.irecv(buf := p.alloc("pinned", 64), peer_size=8)
        p.host_write(buf[32:])
        p.wait(request)

    expect(body, None, None)


@pytest.mark.parametrize(
    ("first", "both"), [("recv", "mpi-blocking"), ("host_write", "program-order")]
)
def test_the_host_is_done_before_it_launches(first, both):
    def body(p):
        getattr(p, first)(buf := p.alloc("noncoherent", 64))
        p.kernel(p.stream("nonblocking"), read=buf)

    expect(body, both, both)


@pytest.mark.parametrize(("frees_on", "both"), [(0, "pool-reuse"), (1, None)])
def test_a_pool_follows_the_stream_of_the_free(frees_on, both):
    def body(p):
        streams = [p.stream("nonblocking") for _ in range(3)]
        p.kernel(streams[0], read=(buf := p.alloc("pool", 64)))
        p.free(buf, streams[frees_on])
        p.kernel(streams[2], write=p.reuse(buf, streams[2]))

    expect(body, both, both)


def test_a_pool_orders_no_other_memory():
    def body(p):
        first, second = p.stream("nonblocking"), p.stream("nonblocking")
        p.kernel(first, write=(buf := p.alloc("device", 64)))
        p.free(pooled := p.alloc("pool", 64), first)
        p.reuse(pooled, second)
        p.kernel(second, read=buf)

    expect(body, None, None)


@pytest.mark.parametrize(("memory", "apis"), [("device", {"cuda"}), ("registered", {*APIS})])
def test_a_race_with_a_plain_free_can_fault(memory, apis):
    def body(p):
        p.kernel(p.stream("nonblocking"), write=(buf := p.alloc(memory, 64)))
        p.free(buf)

    assert {api for api in APIS if analyse(built(body), api).can_fault} == apis


@pytest.mark.parametrize(
    ("write", "read", "ordered"),
    [(slice(0, 32), slice(32, 64), True), (slice(0, 33), slice(32, 64), False)],
)
def test_a_conflict_needs_one_common_byte(write, read, ordered):
    def body(p):
        buf = p.alloc("pinned", 64)
        p.kernel(p.stream("null"), write=buf[write])
        p.kernel(p.stream("null"), read=buf[read])
        p.host_read(buf[read])

    analysis = analyse(built(body), "hip")
    assert analysis.ordered == ordered
    assert [analysis.describe(race) for race in analysis.races] == [
        "step 1 (kernel) writes buf0[32:33], and step 3 (host_read) reads it"
    ] * (not ordered)


@pytest.mark.parametrize(
    ("memory", "wait", "grade"),
    [
        ("pinned", "sync", "documented"),
        ("device", "sync", "assumed"),
        ("pinned", "poll", "assumed"),
    ],
)
def test_an_order_is_as_sure_as_its_weakest_part(memory, wait, grade):
    def body(p):
        p.kernel(stream := p.stream("null"), write=(buf := p.alloc(memory, 64)))
        getattr(p, wait)(stream)
        p.send(buf)

    (conflict,) = analyse(built(body), "hip").conflicts
    assert conflict.rule.grade == grade
    assert conflict.rule.source.startswith("no page says so") == (grade == "assumed")


def test_every_rule_is_in_a_table():
    assert {name for api in APIS for name in contract(api, disputed=True).rules} == {
        row.name for row in ROWS
    }


def test_an_unknown_rule_is_an_error():
    known = contract("hip").rules["stream-sync"]
    with pytest.raises(KeyError, match="no rule called stream-synch"):
        Contract([known, replace(known, name="stream-synch")])


def waited(p, kind, wait, memory):
    p.host_write(buf := p.alloc(memory, 64))
    p.kernel(stream := p.stream(kind), write=buf)
    wait(p, stream)
    p.send(buf)
    p.host_write(buf)


def moved(p, dst, src, asynchronous):
    stream = p.stream("null") if asynchronous else None
    buffers = [p.alloc(memory, 64) for memory in (dst, src) if memory]
    (p.memcpy if src else p.memset)(*buffers, stream)
    for buf in buffers:
        p.host_write(buf)


def between_streams(p):
    first, second = p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(first, write=(buf := p.alloc("pool", 64)))
    p.wait_event(second, p.record(first))
    p.free(buf, second)
    p.kernel(first, write=p.reuse(buf, first))


@cache
@pytest.mark.parametrize(
    ("memory", "wait", "expected"),
    [
        ("pageable", False, None),
        ("pageable", True, "stream-sync"),
        ("pinned", False, "host-function"),
    ],
)
def test_a_copy_may_stage_a_pageable_source_before_a_host_function_has_run(memory, wait, expected):
    def body(p):
        source, stream = p.alloc(memory, 64), p.stream("nonblocking")
        p.host_function(stream, write=source)
        if wait:
            p.sync(stream)
        p.memcpy(p.alloc("device", 64), source, stream)

    expect(body, expected, expected)


@pytest.mark.parametrize(("memory", "expected"), [("pinned", "kernel-flag"), ("uncached", None)])
def test_a_flag_vouches_for_earlier_kernels_only_in_fine_grained_memory(memory, expected):
    def body(p):
        earlier, stream = p.alloc(memory, 64), p.stream("nonblocking")
        p.kernel(stream, write=earlier)
        with p.running_kernel(stream, write=p.alloc("pinned", 64)):
            p.host_read(earlier)

    expect(body, expected, expected)


def witnesses():
    """Each program, with the kinds of call in it. A new row may need a new program here."""
    waits = [(kind, wait) for kind, wait, _, _ in WAITS]
    for release in ("system", "device"):
        waits.append(("null", lambda p, s, r=release: p.sync(p.record(s, release=r))))
    kinds = "device", "managed", "pinned", "pageable"
    listings = [
        *(built(waited, *each, memory) for each in waits for memory in ("pinned", "device")),
        *(built(moved, *each) for each in product(kinds, (None, *kinds), (False, True))),
        built(between_streams),
        *(built(around_a_peer_copy, "null", first) for first in (True, False)),
        *with_libraries(120),
        *with_all_steps(1000),
    ]
    return [
        (each, {effect.op for step in each.steps for effect in step.effects}) for each in listings
    ]


def matters(name, api, rules):
    """Whether some program's analysis is another without that rule."""
    fewer = Contract(each for each in rules.rules.values() if each.name != name)
    for listing, ops in witnesses():
        if any(ops.intersection(when.ops) for when in TRIGGERS[name]):
            before = Analysis(listing, api, rules).every
            try:
                if Analysis(listing, api, fewer).every != before:
                    return True
            except KeyError:  # the engine cannot do without it
                return True
    return False


@pytest.mark.parametrize("api", APIS)
def test_some_program_depends_on_each_rule(api):
    unused = [
        name
        for name, each in contract(api, disputed=True).rules.items()
        if not matters(name, api, contract(api, disputed=each.grade == "disputed"))
    ]
    assert not unused


def test_a_rule_that_a_wider_one_covers_counts_as_unused():
    generous = contract("hip", disputed=True)  # where the whole upload is done on return
    assert not matters("async-copy-source", "hip", generous)
