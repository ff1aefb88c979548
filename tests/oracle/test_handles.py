"""Destroyed streams and events, peer copies, and programs with peer access off."""

from itertools import product

import pytest
from oracle.samples import built
from oracle.schedules import races

from coherence.oracle import APIS, analyse, controls, fix
from coherence.program import CaseError, Stream


def destroyed(p, wait):
    buf, stream = p.alloc("pinned", 64), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    p.destroy(stream)
    if wait:
        p.sync_device()
    p.host_read(buf)


@pytest.mark.parametrize("api", APIS)
def test_a_destroy_orders_nothing_and_the_fix_goes_in_front_of_it(api):
    analysis = analyse(built(destroyed, wait=False), api)
    assert not analysis.ordered and analysis.listing.named(Stream)[0].fresh
    fixed = fix(analysis)
    assert [step.verb for step in fixed.listing.steps] == ["kernel", "sync", "destroy", "host_read"]
    assert [edit.before for edit in fixed.edits] == [2]


@pytest.mark.parametrize(("api", "grade"), [("hip", "assumed"), ("cuda", "documented")])
def test_a_delay_need_only_last_until_the_destroy_and_the_control_has_none(api, grade):
    analysis = analyse(built(destroyed, wait=True), api)
    (conflict,), (control,) = analysis.conflicts, controls(analysis)
    assert (conflict.rule.name, conflict.rule.grade, conflict.deadline) == ("device-sync", grade, 1)
    assert [step.verb for step in control.listing.steps] == ["kernel", "host_read"]


def around_a_peer_copy(p, kind, first, stream=None, access=True):
    p.peer_access(access)
    own, far = p.alloc("device", 64), p.alloc("device", 64, device=1)
    if first:
        p.kernel(p.stream(kind, device=1), write=far)
    p.memcpy_peer(far, own, stream and p.stream(stream))
    if not first:
        p.kernel(p.stream(kind, device=1), read=far)


@pytest.mark.parametrize("kind", ["null", "blocking", "per_thread", "nonblocking"])
@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("api", APIS)
def test_a_peer_copy_takes_turns_with_the_other_gpu_s_blocking_streams(api, first, kind):
    promised = kind != "nonblocking" and (first or api == "cuda")
    assert analyse(built(around_a_peer_copy, kind, first), api).ordered == promised
    assert not analyse(built(around_a_peer_copy, kind, first, stream="null"), api).ordered


def test_peer_access_is_part_of_the_hash_and_controls_keep_it():
    on, off = (built(around_a_peer_copy, "null", True, access=each) for each in (True, False))
    assert on.hash != off.hash and "peer_access" not in on.content
    assert [control.listing.peer_access for control in controls(analyse(off, "hip"))] == [False]


@pytest.mark.parametrize("step", ["kernel", "memset", "send"])
def test_what_needs_peer_access_is_refused_without_it(step):
    def body(p):
        p.peer_access(False)
        far, stream = p.alloc("device", 64, device=1), p.stream("null")
        arguments = {"kernel": (stream, far), "memset": (far, stream), "send": (far,)}
        getattr(p, step)(*arguments[step])

    with pytest.raises(CaseError, match="peer access"):
        built(body)


@pytest.mark.parametrize("api", APIS)
def test_the_checker_of_every_schedule_agrees_on_peer_copies(api):
    for choice in product(("null", "blocking", "nonblocking"), (True, False)):
        listing = built(around_a_peer_copy, *choice)
        assert {race.pair for race in analyse(listing, api).races} == races(listing, api)
