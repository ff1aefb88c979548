"""Drawing random programs, shrinking them and writing them out."""

import pytest
from oracle.samples import built, drawn, with_libraries

from coherence import CaseError, fuzz
from coherence.fuzz import case_file, random_tests, shrink
from coherence.oracle import APIS, analyse
from coherence.program import Stream, steps
from coherence.program.handles import STREAMS
from coherence.program.loading import from_files
from coherence.program.memory import MEMORY
from coherence.program.validity import check_whole


@pytest.fixture(scope="module")
def listings():
    return [variant.listing for variant in random_tests(250, seed=1)]


def hashes(found):
    return [variant.listing.hash for variant in found]


def test_a_program_depends_on_its_seed_and_number_alone(listings):
    assert [variant.id for variant in random_tests(2, 1)] == [
        "fuzz[seed=1,n=0]",
        "fuzz[seed=1,n=1]",
    ]
    assert random_tests(20, 1)[17].listing == listings[17]
    assert not {*hashes(random_tests(5, 2))} & {each.hash for each in listings}
    # CI runs this on each Python version. A change to the drawing changes it, on purpose.
    assert hashes(random_tests(3, 1)) == [
        "e5d01e53fd677c5f",
        "f93b5138e293fb18",
        "3729310e1c10c24f",
    ]


def test_no_program_can_take_a_gpu_down(listings):
    for listing in listings:
        assert not any(analyse(listing, api).can_fault for api in APIS)
        assert all(buffer.memory != "managed" for buffer in listing.all_buffers)
        for step in listing.steps:
            if isinstance(step, steps.Kernel | steps.Memset):
                assert all(access.place.memory != "pageable" for access in step.accesses)
            if isinstance(step, steps.Free):
                assert step.stream or step.accesses[0].unmaps  # no plain free of pool memory


def test_the_mixture(listings):
    def share(holds):
        return sum(map(holds, listings)) / len(listings)

    for api in APIS:
        assert 0.4 < share(lambda each, api=api: analyse(each, api).ordered) < 0.6
    assert 0.25 < share(lambda each: each.uses_mpi) < 0.45
    assert 0.1 < share(lambda each: not each.whole_words) < 0.4
    assert 0.02 < share(lambda each: len(each.devices) > 1) < 0.2
    lengths = {sum(not step.in_graph for step in each.steps) for each in listings}
    assert set(range(2, 10)) <= lengths <= set(range(10))
    verbs = {step.verb for each in listings for step in each.steps}
    assert {"launch_graph", "host_function", "atomic_add", "allgather"} <= verbs
    assert any(each.kernels for each in listings)
    assert {b.memory for each in listings for b in each.buffers} == set(MEMORY) - {"managed"}
    assert {s.kind for each in listings for s in each.named(Stream)} == {*STREAMS, "graph"}


@pytest.mark.parametrize("kept", [{"pageable"}, {"pool"}, {"fine"}, {"device", "pinned"}])
def test_excluded_memory_is_never_drawn(kept):
    found = [variant.listing for variant in random_tests(12, 3, [*set(MEMORY) - kept])]
    peers = {memory for each in found for memory in each.peer_memories}
    assert peers | {buffer.memory for each in found for buffer in each.buffers} == kept


def test_excluding_all_memory_is_refused():
    with pytest.raises(CaseError, match="no memory kind is left"):
        random_tests(1, 1, MEMORY)


def test_what_the_machine_cannot_run_is_drawn_again(listings):
    found = [fuzz.drawn(1, n, (), lambda each: not each.uses_mpi).listing for n in range(30)]
    assert not any(each.uses_mpi for each in found)
    assert [a == b for a, b in zip(found, listings, strict=False)] == [
        not each.uses_mpi for each in listings[:30]
    ]


def test_a_case_file_builds_the_same_programs(tmp_path):
    def the_rest(p):
        buf, stream = p.alloc("device", 8), p.stream("per_thread", 1)
        p.ipc_read(buf, p.record(stream, ipc=True))
        p.wait(p.get(buf, flush="remote", peer_memory="pinned"))
        p.memcpy_peer(p.alloc("fine", 8, 1), buf)

    wanted = {f"fuzz[seed=-1,n={n}]~fix": each for n, each in enumerate(drawn(1200)[:300])}
    wanted |= {"class": built(the_rest), "case": built(lambda p: None), "1": drawn(1)[0]}
    wanted |= {"fuzz[seed=1,n=0]~fix": drawn(1)[0]}
    path = tmp_path / "found.py"
    path.write_text(case_file(wanted, 'coding: rot13\rraise SystemExit\n"""\0'))
    assert hashes(from_files([path])) == [each.hash for each in wanted.values()]


def test_a_step_that_no_random_program_has_is_not_dropped_silently():
    threaded = next(each for each in with_libraries(120) if each.calling("lock"))
    with pytest.raises(ValueError, match="no step like"):
        case_file({"threads": threaded}, "")


def test_shrinking_keeps_what_matters_and_no_more():
    def body(p):
        _, pool, buf = p.alloc("pinned", 8), p.alloc("pool", 8192), p.alloc("pinned", 8192)
        stream = p.stream("nonblocking")
        request = p.irecv(pool[:4096], peer_memory="pinned")
        p.wait(request)
        p.kernel(stream, write=buf[2048:6144], read=pool[4096:])
        p.free(pool, stream)
        p.memset(p.reuse(pool, stream), stream)
        p.poll(p.record(stream, release="system"))
        p.host_read(buf[4096:])

    def rests_on_an_event(listing):
        analysis = analyse(listing, "hip")
        reads = [c for c in analysis.conflicts if listing.steps[c.second].verb == "host_read"]
        return analysis.ordered and any(c.rule.name.startswith("event") for c in reads)

    assert case_file({"small": shrink(built(body), rests_on_an_event)}, "Why.") == (
        "from coherence import Program, case\n\n# Why.\n\n\n"
        "@case()\n"
        "def small(p: Program) -> None:\n"
        '    buf0 = p.alloc("pinned", 64)\n'
        '    stream1 = p.stream("nonblocking")\n'
        "    p.kernel(stream1, write=buf0)\n"
        "    event1 = p.record(stream1)\n"
        "    p.sync(event1)\n"
        "    p.host_read(buf0)\n"
    )


def test_shrinking_asks_once_about_each_of_a_few_valid_safe_programs(listings):
    for listing in listings[:25]:
        asked = []

        def still_fails(candidate, asked=asked):
            asked.append(candidate)
            return candidate.hash < "2"

        small = shrink(listing, still_fails, tries=20)
        assert small == listing or small.hash < "2"
        assert len(set(asked)) == len(asked) <= 20
        for candidate in asked:
            check_whole(candidate)
            assert not any(analyse(candidate, api).can_fault for api in APIS)
