"""Fixes and controls."""

from functools import cache

import pytest
from oracle.samples import built, drawn, with_all_steps, with_libraries
from oracle.schedules import races
from runner import applications

from coherence.facts import Edit
from coherence.oracle import APIS, analyse, controls, edits, fix, observers
from coherence.program.validity import check_whole
from mpi_cases import graphs


@cache
def fixed(api):
    """Each sample that needs a fix, and that fix."""
    samples = *drawn(1200)[:300], *with_libraries(120), *with_all_steps(1000)[:300]
    analyses = (analyse(listing, api) for listing in samples)
    return [(each.listing, fix(each)) for each in analyses if not each.ordered]


def work(listing):
    """A fix may turn a running kernel into a plain one."""
    named = ((step.verb.rpartition("_kernel")[0] and "kernel", step) for step in listing.steps)
    return sorted((verb or step.verb, str(step.accesses)) for verb, step in named if step.accesses)


@pytest.mark.parametrize("api", APIS)
def test_every_fix_is_ordered_and_does_the_same_work(api):
    assert len(fixed(api)) > 100
    for listing, mended in fixed(api):
        check_whole(mended.listing)
        assert analyse(mended.listing, api).ordered
        assert work(mended.listing) == work(listing)
        assert mended.edits
        if listing in drawn(1200):
            assert not races(mended.listing, api)


@pytest.mark.parametrize("api", APIS)
def test_every_control_races_where_its_program_does_not(api):
    written = [each for each in drawn(1200)[:300] if analyse(each, api).ordered]
    made = missing = 0
    for listing in [*written, *(mended.listing for _, mended in fixed(api))]:
        for control in controls(analyse(listing, api)):
            if control.listing is None:
                missing += 1
                continue
            made += 1
            check_whole(control.listing)
            weak = analyse(control.listing, api)
            assert not weak.ordered and not weak.can_fault
            if control.race:
                assert weak.between(*control.race.pair).racy
                ways = [(ranks, at_once) for at_once in (False, True) for ranks in (2, 1)]
                assert any(observers(weak, control.race, n, at_once=now) for n, now in ways)
                keys = [control.listing.steps[index].key for index in control.race.pair]
                assert tuple(keys) == control.conflict.pair
    assert made > 400 and missing < made / 20


def test_a_race_inside_a_graph_is_mended_once_for_all_its_launches():
    listing = built(applications.exposed_between_branches)
    mended = fix(analyse(listing, "hip")).listing
    assert len(mended.steps) - len(listing.steps) == 2 * len(listing.launches) == 6


def test_a_launch_that_overtakes_another_is_seen_by_what_its_later_nodes_leave():
    listing = built(graphs.launches_back_to_back, 4)
    made = controls(analyse(listing, "hip"))
    assert made and all(control.listing and control.race for control in made)


def handover(p, wait=None, consumer="send"):
    buf, producer = p.alloc("device", 64), p.stream("nonblocking")
    other = p.stream("nonblocking")
    p.kernel(producer, write=buf)
    if wait == "sync":
        p.sync(producer)
    elif wait == "wait_event":
        p.wait_event(other, p.record(producer))
    elif wait:
        p.sync(p.record(producer, release=wait))
    p.send(buf) if consumer == "send" else p.kernel(other, read=buf)


@pytest.mark.parametrize(
    ("consumer", "before", "after", "edit"),
    [
        ("send", None, "sync", Edit("synchronize", "stream1", before=2)),
        ("send", "default", "system", Edit("release_to_system", handle="event1")),
        (
            "kernel",
            None,
            "wait_event",
            Edit("wait_for_event", "stream1", 0, "stream2", before=2),
        ),
    ],
)
def test_twins_equal_the_programs_that_one_would_write(consumer, before, after, edit):
    mended = fix(analyse(built(handover, before, consumer), "hip"))
    assert mended.listing.hash == built(handover, after, consumer).hash
    assert mended.edits == (edit,)
    [control] = controls(analyse(mended.listing, "hip"))
    assert control.listing.hash == built(handover, None, consumer).hash


def test_a_blocking_call_becomes_a_request_that_is_waited_for_too_late():
    def body(p, blocking):
        first, second = p.alloc("pinned", 64), p.alloc("pinned", 64)
        request = p.recv(first) if blocking else p.irecv(first)
        p.wait(p.isend(second))
        p.host_read(first)
        if request:
            p.wait(request)

    [control] = controls(analyse(built(body, True), "hip"))
    assert control.listing.hash == built(body, False).hash
    assert control.race.gate == "peer"


def test_each_synchronization_has_a_control_of_its_own():
    def body(p):
        for _ in range(2):
            handover(p, "sync")

    weak = [control.listing for control in controls(analyse(built(body), "hip"))]
    assert [[index for index, _ in each.calling("StreamSynchronize")] for each in weak] == [
        [3],
        [1],
    ]


def test_a_control_keeps_a_later_free_safe():
    def body(p):
        p.kernel(stream := p.stream("nonblocking"), write=(buf := p.alloc("pinned", 64)))
        p.sync(stream)
        p.host_read(buf)
        p.free(buf)

    [control] = controls(analyse(built(body), "cuda"))
    assert [step.verb for step in control.listing.steps] == ["kernel", "host_read", "sync", "free"]


def test_a_record_that_orders_by_itself_stays_in_every_twin():
    def body(p, waits):
        field, result = p.alloc("device", 64), p.alloc("pinned", 64)
        first, second = p.stream("blocking"), p.stream("blocking")
        p.kernel(first, write=field)
        event = p.record(p.stream("null"))
        p.kernel(second, read=field, write=result)
        for wait in waits:
            p.sync(second if wait == "stream" else event)
        p.host_read(result)

    mended = fix(analyse(built(body, []), "hip"))
    assert mended.edits == (Edit("synchronize", "stream2", before=4),)
    assert mended.listing.hash == built(body, ["stream"]).hash
    unawaited = edits.spliced(built(body, ["event", "stream"]), 3, 1)
    assert unawaited.hash == mended.listing.hash


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("call", ["sendrecv", "reduce", "allreduce", "alltoall", "bcast"])
def test_it_is_mpi_that_orders_a_blocking_call_and_a_kernel(api, call):
    def body(p):
        buffers = [p.alloc("device", 64) for _ in range(1 if call == "bcast" else 2)]
        getattr(p, call)(*buffers)
        p.kernel(p.stream("nonblocking"), read=buffers[-1])

    [conflict] = analyse(built(body), api).conflicts
    assert conflict.rule.name == "mpi-blocking" and conflict.rule.source.startswith("MPI standard")
