"""Built programs and their hashes."""

import pytest
from launch import ROOT, python
from oracle.samples import built, drawn, with_all_steps, with_libraries

from coherence import CaseError, Program
from coherence.program import steps


def memset_then_send(p, size=64):
    p.memset(buf := p.alloc("device", size))
    p.sync_device()
    p.send(buf)


def handover(p, spare=False):
    if spare:
        p.stream("blocking")
    second, first, buf = p.stream("nonblocking"), p.stream("blocking"), p.alloc("pool", 64)
    p.kernel(first, write=buf[8:])
    p.wait_event(second, p.record(first, release="system"))
    p.wait(p.isend(buf[:8], peer_memory="pinned"))
    p.free(buf, second)


def product(p):
    descriptor = p.descriptor()
    with p.thread(), p.lock():
        p.set_bias(descriptor, p.alloc("pinned", 16))
        p.matmul(descriptor, p.alloc("device", 64), p.stream("nonblocking"))


def test_hashes_never_change():
    """Stored results are compared by hash: a change here cuts every site off from its baseline."""
    assert [built(body).hash for body in (memset_then_send, handover, product)] == [
        "5254fe04d1d94867",
        "f2842fd0b46c09b6",
        "e8be7ed82a3abe63",
    ]


def test_a_hash_is_the_same_in_every_process():
    code = "from oracle.samples import *; print(*(e.hash for e in drawn(20) + with_libraries(20)))"
    done = python("-c", code, env={"PYTHONHASHSEED": "7", "PYTHONPATH": str(ROOT / "tests")})
    assert done.stdout.split() == [each.hash for each in drawn(20) + with_libraries(20)]


def test_a_hash_follows_the_content_alone():
    assert built(handover).hash == built(handover, spare=True).hash
    assert built(memset_then_send).hash != built(memset_then_send, 68).hash
    listings = drawn(1200)
    texts = {(*each.setup(), *each.describe("hip")) for each in listings}
    assert len({each.hash for each in listings}) == len(texts)


def test_a_built_program_cannot_change():
    p = Program()
    buf = p.alloc("device", 4)
    p.build()
    with pytest.raises(CaseError, match="cannot change"):
        p.memset(buf)


def test_ranges_count_as_in_python():
    buf = Program().alloc("device", 64)
    parts = buf[:8], buf[-8:], buf[8:-8][4:8], buf[:]
    assert list(map(str, parts)) == ["buf0[0:8]", "buf0[56:64]", "buf0[12:16]", "buf0"]


def test_a_program_reads_as_the_calls_of_its_api():
    assert built(handover).describe("cuda") == [
        "kernel(stream1, write=buf0[8:64])",
        "cudaEventRecord(event1, stream1)",
        "cudaStreamWaitEvent(stream2, event1)",
        "MPI_Isend(buf0[0:8], request0, peer in pinned memory)",
        "MPI_Wait(request0)",
        "cudaFreeAsync(buf0, stream2)",
    ]


def test_the_samples_hold_every_kind_of_step():
    """So a new kind fails here until the oracle's property tests meet it."""
    every = (getattr(steps, name) for name in steps.__all__)
    kinds = {kind for kind in every if hasattr(kind, "verb")}
    samples = drawn(1200) + with_libraries(120) + with_all_steps(1000)
    assert {type(step) for each in samples for step in each.steps} == kinds
