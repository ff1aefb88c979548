"""The engine, fed effects one at a time as a trace would feed it."""

import gc
from enum import Enum
from functools import cache, partial

import pytest
from oracle.samples import drawn, with_libraries

from coherence.fuzz.choosing import valid
from coherence.fuzz.draft import Dice
from coherence.fuzz.drawing import Drawing
from coherence.oracle import APIS, analyse
from coherence.oracle.agents import Use
from coherence.oracle.analysis import fork_or_join
from coherence.oracle.contract import contract
from coherence.oracle.engine import Engine
from coherence.oracle.history import History
from coherence.program import Buffer, Event, Request, Stream
from coherence.program.effects import Access, Effect, Op

A, B = Stream("nonblocking", 0, 1), Stream("nonblocking", 0, 2)
FAR, NULL = Stream("nonblocking", 1, 3), Stream("null")
KINDS = "device", "device", "pinned", "pinned", "pageable", "pool"
DEVICE, DEVICE2, PINNED, PINNED2, PAGEABLE, POOL = (Buffer(*each, 64) for each in enumerate(KINDS))


def call(op, order=None, target=None, **modes):
    accesses = tuple(Access(buffer, 0, 64, mode) for mode, buffer in modes.items())
    return Effect(op, accesses, order, order.device if isinstance(order, Stream) else None, target)


def kernel(stream, **modes):
    return call(Op.KERNEL, stream, **modes)


def host(**modes):
    return call(Op.HOST, **modes)


def sync(stream):
    return call(Op.SYNC_STREAM, target=stream)


def detector(api, depth=1, **options):
    history = History(depth)
    return Engine(contract(api), uses_of=history.uses, **options), history


def feed(detector, calls):
    """Each call is a thread and its effects. Gives the pairs of calls that race."""
    (engine, history), found = detector, set()
    for number, (thread, effects) in enumerate(calls):
        fork_or_join(engine, thread)
        for effect in effects:
            for met in map(history.add, engine.apply(number, effect, thread)):
                found |= {(use.call, number) for use, ordered in met.items() if not ordered}
    return found


def races(api, *effects):
    return feed(detector(api), [(0, [effect]) for effect in effects])


# The default history against the full one


@cache
def samples():
    """The long ones rewrite the same bytes often. The engine knows no locks and no flags."""
    long = (
        valid(partial(Drawing, Dice(f"long {n}"), (), n % 2 == 0, n % 3 == 0), 10, 1)
        for n in range(200)
    )
    unlocked = (each for each in with_libraries(120) if not each.calling("lock"))
    every = *drawn(1200)[:700], *long, *unlocked
    return [each for each in every if not each.kernels]


@pytest.mark.parametrize("api", APIS)
def test_the_last_write_and_the_reads_since_show_a_race_wherever_there_is_one(api):
    racy = fewer = 0
    for listing in samples():
        found = feed(detector(api), [(step.thread, step.effects) for step in listing.steps])
        every = {conflict.pair for conflict in analyse(listing, api).every if conflict.racy}
        assert bool(found) == bool(every), "\n".join(listing.setup() + listing.describe(api))
        racy += bool(found)
        fewer += found < every
    assert 200 < racy < 800
    assert fewer  # or else the short history forgot nothing that matters


@pytest.mark.xfail(strict=True, reason="the host learns of the peer's read, and not of its event")
def test_the_depth_does_not_decide_whether_a_read_before_an_ipc_read_races():
    event = Event(1, ipc=True)
    effects = (
        kernel(A, read=DEVICE),
        call(Op.RECORD, A, event),
        call(Op.IPC_READ, target=event, read=DEVICE),
        kernel(B, write=DEVICE),
    )
    deep = feed(detector("hip", depth=6), [(0, [effect]) for effect in effects])
    assert races("hip", *effects) == deep


# Its state over a long loop


def time_steps(turns):
    """DEVICE2 and PINNED2 are only ever read, so no write clears their history."""
    event = Event(1, release="system")
    for turn in range(turns):
        request = Request(turn)
        yield 2 * turn + 1, [kernel(A, read=DEVICE2, write=DEVICE)]
        yield 2 * turn + 2, [kernel(B, read=DEVICE2), host(read=PINNED2)]
        for effect in (
            call(Op.RECORD, A, event),
            call(Op.WAIT_EVENT, FAR, event),
            call(Op.ALLOCATE_ASYNC, FAR, allocate=POOL),
            kernel(FAR, read=DEVICE, write=POOL),
            call(Op.COPY_ASYNC, FAR, read=POOL, write=PINNED),
            call(Op.FREE_ASYNC, FAR, free=POOL),
            sync(FAR),
            call(Op.MESSAGE, request, read=PINNED),
            call(Op.COPY, NULL, read=PAGEABLE, write=DEVICE),
            call(Op.COPY_ASYNC, NULL, read=PAGEABLE, write=DEVICE),
            call(Op.MPI_WAIT, target=request),
            sync(NULL),
        ):
            yield 0, [effect]


def held(api, turns, **options):
    """How many accesses the engine keeps alive, and how many entries its containers have."""
    engine, history = detector(api, **options)
    assert not feed((engine, history), time_steps(turns))
    seen, todo = {id(engine.contract): None}, [engine, history]
    while todo:
        each = todo.pop()
        if id(each) not in seen and not isinstance(each, type | Enum):
            seen[id(each)] = each
            todo += gc.get_referents(each)
    entries = sum(len(each) for each in seen.values() if isinstance(each, dict | list | set))
    return sum(isinstance(each, Use) for each in seen.values()), entries


@pytest.mark.parametrize("api", APIS)
def test_its_state_does_not_grow_with_the_turns_of_a_loop(api):
    uses, entries = held(api, 300)
    assert (uses, entries) == held(api, 10)
    assert 0 < uses < 20


def test_the_count_notices_a_deep_history_and_a_log():
    assert held("hip", 20, depth=1000)[0] > held("hip", 10, depth=1000)[0]
    assert held("hip", 20, explain=True)[1] > held("hip", 10, explain=True)[1]


# Threads


def between_threads(api, *steps):
    """Each is a thread, and its effect or one of "release KEY", "acquire KEY" and "end"."""
    (engine, history), found = detector(api), set()
    for number, (thread, step) in enumerate(steps):
        engine.acquire(thread, None)
        if isinstance(step, str):
            method, *key = step.split()
            getattr(engine, method)(thread, *key)
            continue
        for met in map(history.add, engine.apply(number, step, thread)):
            found |= {(use.call, number) for use, ordered in met.items() if not ordered}
    return found


WRITE, READ = host(write=PINNED), host(read=PINNED)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("steps", "racy"),
    [
        ([(0, "release a"), (1, "acquire a")], False),
        ([], True),  # a new thread inherits nothing
        ([(0, "release a")], True),
        ([(0, "release a"), (1, "acquire b")], True),
        ([(1, "acquire a"), (0, "release a")], True),
        ([(0, "release a"), (2, "acquire a")], True),
        ([(0, "release a"), (2, "acquire a"), (2, "release b"), (1, "acquire b")], False),
        ([(0, "release a"), (2, "release b"), (2, "acquire a"), (1, "acquire b")], True),
        ([(0, "release a"), (2, "acquire a"), (1, "acquire a")], False),
    ],
)
def test_a_thread_comes_after_what_it_has_acquired_and_nothing_else(api, steps, racy):
    found = between_threads(api, (0, WRITE), *steps, (1, READ))
    assert found == ({(0, 1 + len(steps))} if racy else set())


def test_a_release_does_not_cover_its_threads_later_calls():
    steps = (0, host(write=PINNED2)), (0, "release a"), (0, WRITE), (1, "acquire a")
    assert between_threads("hip", *steps, (1, host(read=PINNED2)), (1, READ)) == {(2, 5)}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("steps", "racy"),
    [
        ([(0, sync(A)), (0, "release a"), (1, "acquire a")], False),
        ([(0, "release a"), (1, "acquire a"), (1, sync(A))], False),
        ([(0, "release a"), (1, "acquire a")], True),
        ([(0, "release a"), (0, sync(A)), (1, "acquire a")], True),
    ],
)
def test_a_release_passes_on_only_the_gpu_work_that_was_waited_for(api, steps, racy):
    found = between_threads(api, (0, kernel(A, write=PINNED)), *steps, (1, READ))
    assert found == ({(0, 1 + len(steps))} if racy else set())


@pytest.mark.parametrize("reader", [0, 2])
@pytest.mark.parametrize("joins", [True, False])
def test_the_end_of_a_thread_orders_nothing(reader, joins):
    ended = (1, WRITE), (1, "release exit"), (1, "end")
    then = (reader, "acquire exit" if joins else "acquire other")
    assert between_threads("hip", *ended, then, (reader, READ)) == (set() if joins else {(0, 4)})


def test_a_thread_that_saw_only_a_part_of_an_ended_one_does_not_go_on_in_its_lane():
    engine, _ = detector("hip")
    engine.acquire(1, None)
    lane = engine.threads[1].lane
    for number, key in enumerate(("part", "all")):
        engine.apply(number, WRITE, 1)
        engine.release(1, key)
    engine.end(1)
    for thread, key in ((2, "part"), (3, "all"), (4, "all")):
        engine.acquire(thread, key)
    assert [engine.threads[it].lane is lane for it in (2, 3, 4)] == [False, True, False]


@pytest.mark.parametrize("api", APIS)
def test_a_streams_release_covers_its_work_so_far_and_no_other(api):
    engine, _ = detector(api)
    (before,) = engine.apply(0, kernel(A, write=DEVICE))
    (beside,) = engine.apply(1, kernel(B, write=DEVICE2))
    engine.release_stream(A, "function")
    (after,) = engine.apply(2, kernel(A, write=PINNED))
    engine.acquire(1, "function")
    (inside,) = engine.apply(3, READ, 1)
    assert [it.precedes(inside) for it in (before, beside, after)] == [True, False, False]


# The orders that are no prefix of a stream


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("waited", [0, 1])
def test_a_wait_completes_its_own_request_and_no_other(api, waited):
    assert races(
        api,
        call(Op.MESSAGE, Request(0), write=PINNED),
        call(Op.MESSAGE, Request(1), write=PINNED2),
        call(Op.MPI_WAIT, target=Request(waited)),
        kernel(A, read=PINNED),
        kernel(A, read=PINNED2),
    ) == {(0, 3) if waited else (1, 4)}


def test_a_copy_releases_its_own_write_and_not_the_coarse_ones_before_it():
    coarse = Buffer(len(KINDS), "registered", 64)
    assert races(
        "hip",
        kernel(A, write=DEVICE),
        kernel(A, write=PINNED),
        call(Op.COPY_ASYNC, A, read=PAGEABLE, write=coarse),
        host(read=coarse),
        host(read=PINNED),
        kernel(B, read=DEVICE),  # done, so its own GPU sees it
        host(read=DEVICE),
    ) == {(0, 6)}


def test_a_copy_with_its_own_release_does_not_hide_the_write_under_it():
    coarse = Buffer(len(KINDS), "registered", 64)
    assert races(
        "hip",
        kernel(A, write=coarse),
        call(Op.COPY_ASYNC, A, read=PAGEABLE, write=coarse),
        host(read=coarse),
    ) == {(0, 2)}


STAGED = [("hip", Op.COPY_ASYNC), ("cuda", Op.COPY)]


@pytest.mark.parametrize(("api", "op"), STAGED)
def test_a_staged_source_is_free_before_the_copy_or_earlier_work_is_done(api, op):
    assert races(
        api,
        kernel(NULL, read=PINNED),
        call(op, NULL, read=PAGEABLE, write=DEVICE),
        host(write=PAGEABLE),
        host(write=PINNED),
        kernel(B, read=DEVICE),
    ) == {(0, 3), (1, 4)}


@pytest.mark.parametrize(("api", "op"), STAGED)
def test_a_staged_read_does_not_hide_an_earlier_read_of_its_stream(api, op):
    assert races(
        api,
        kernel(NULL, read=PAGEABLE),
        call(op, NULL, read=PAGEABLE, write=DEVICE),
        host(write=PAGEABLE),
    ) == {(0, 2)}


def handed_over(old, new):
    return call(Op.FREE_ASYNC, old, free=POOL), call(Op.ALLOCATE_ASYNC, new, allocate=POOL)


@pytest.mark.parametrize("api", APIS)
def test_a_pool_orders_the_bytes_that_it_hands_out_again_and_no_others(api):
    assert races(
        api,
        kernel(A, write=DEVICE),
        kernel(A, write=POOL),
        *handed_over(A, B),
        kernel(B, write=POOL),
        kernel(B, read=DEVICE),
    ) == {(0, 5)}


@pytest.mark.parametrize("api", APIS)
def test_a_pool_does_not_order_what_its_free_did_not_wait_for(api):
    found = races(api, kernel(A, read=POOL), *handed_over(NULL, B), kernel(B, write=POOL))
    assert found == {(0, 1), (0, 2), (0, 3)}


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("then", "racy"),
    [
        ([kernel(FAR, write=POOL)], True),
        ([sync(FAR), kernel(FAR, write=POOL)], True),  # flushes the wrong GPU
        ([sync(FAR), kernel(B, write=POOL)], False),  # the writer's own GPU
        ([sync(FAR), sync(B), kernel(FAR, write=POOL)], True),  # B knows nothing of the write
        (
            [
                call(Op.RECORD, FAR, Event(1, 1)),
                call(Op.WAIT_EVENT, B, Event(1, 1)),
                sync(B),  # now it does, and flushes the writer's GPU
                kernel(FAR, write=POOL),
            ],
            False,
        ),
    ],
)
def test_reused_memory_that_another_gpu_wrote_needs_a_release_by_that_gpu(api, then, racy):
    found = races(api, kernel(A, write=POOL), *handed_over(A, FAR), *then)
    assert found == ({(0, 2 + len(then))} if racy else set())


@pytest.mark.parametrize(("release", "racy"), [("system", False), ("device", True)])
def test_a_pool_passes_on_a_release_that_came_before_the_free(release, racy):
    event = Event(1, release=release)
    assert races(
        "hip",
        kernel(A, write=POOL),
        call(Op.RECORD, A, event),
        call(Op.WAIT_EVENT, B, event),
        *handed_over(B, FAR),
        kernel(FAR, write=POOL),
    ) == ({(0, 5)} if racy else set())
