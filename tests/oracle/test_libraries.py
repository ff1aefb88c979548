"""Threads, locks, descriptors, modules and the last error."""

from contextlib import nullcontext

import pytest
from oracle.samples import built

from coherence.oracle import APIS, analyse, controls, fix


def products(p, locks=(None, None), descriptor=True, handle=False, sets_first=False):
    """Two threads, which share the descriptor, the handle or neither."""
    descriptors, shared = [p.descriptor(), p.descriptor()], p.handle() if handle else None
    for n, name in enumerate(locks):
        mine, bias = descriptors[0 if descriptor else n], p.alloc("pinned", 16)
        with p.thread():
            if sets_first:
                p.set_bias(mine, bias)
            with p.lock(name) if name else nullcontext():
                if not sets_first:
                    p.set_bias(mine, bias)
                p.matmul(mine, p.alloc("device", 64), p.stream("nonblocking"), shared)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("params", "ordered"),
    [
        ({}, False),
        ({"descriptor": False}, True),
        ({"locks": "aa"}, True),
        ({"locks": "ab"}, False),
        ({"locks": ("a", None)}, False),
        ({"locks": "aa", "sets_first": True}, False),
        ({"locks": "aa", "handle": True}, False),  # the workspace is in use after the unlock
        ({"descriptor": False, "handle": True}, False),
    ],
)
def test_threads_that_share_library_state(api, params, ordered):
    assert analyse(built(products, **params), api).ordered == ordered


def test_a_lock_is_the_fix_and_its_absence_the_control():
    bare, locked = built(products), built(products, ["mutex"] * 2)
    assert fix(analyse(bare, "hip")).listing == locked
    assert {control.listing for control in controls(analyse(locked, "hip"))} == {bare}


def test_a_lock_does_not_say_which_write_is_last():
    def body(p):
        buf = p.alloc("pinned", 64)
        for _ in range(2):
            with p.thread(), p.lock():
                p.host_write(buf)

    assert [race.gate for race in analyse(built(body), "hip").races] == ["thread"]


@pytest.mark.parametrize("waits", [False, True])
def test_a_join_waits_for_the_thread_and_not_for_its_stream(waits):
    def body(p):
        p.host_write(buf := p.alloc("pinned", 64))
        with p.thread():
            p.kernel(stream := p.stream("nonblocking"), write=buf)
            if waits:
                p.sync(stream)
        p.host_read(buf)

    races = analyse(built(body), "hip").races
    assert [race.pair for race in races] == ([] if waits else [(1, 2)])


def two_images(p, cache, body=1, waits=True):
    buf, stream = p.alloc("device", 64), p.stream("null")
    for each in (0, body):
        p.launch(module := p.load_module(body=each, cache=cache), stream, buf)
        if waits:
            p.sync(stream)
        p.unload_module(module)


@pytest.mark.parametrize("cache", ["none", "address", "content", "evicting"])
@pytest.mark.parametrize("body", [0, 1])
def test_a_cache_keyed_by_address_gives_the_wrong_module(cache, body):
    analysis = analyse(built(two_images, cache, body), "hip")
    stale = cache == "address" and body == 1
    assert [(m.cause, m.victim) for m in analysis.misuses] == ([(4, 5)] if stale else [])
    assert analysis.ordered != stale


def test_the_twins_of_a_cache():
    careless, careful = built(two_images, "address"), built(two_images, "content")
    assert fix(analyse(careless, "hip")).listing == careful
    assert careless in [control.listing for control in controls(analyse(careful, "hip"))]


def test_unloading_under_a_running_kernel_can_fault():
    assert analyse(built(two_images, "none", waits=False), "hip").can_fault


def test_an_error_that_is_not_cleared_is_blamed_on_a_later_call():
    def body(p, clear):
        p.bad_call(clear)
        p.check_error()
        p.check_error()

    careless = analyse(built(body, False), "cuda")
    assert [(m.cause, m.victim) for m in careless.misuses] == [(0, 1)]
    assert fix(careless).listing == built(body, True)
