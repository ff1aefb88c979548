"""The random programs of the default suite."""

import json

import pytest
from launch import coherence

from coherence.fuzz import suite_tests
from coherence.oracle import APIS, analyse
from coherence.oracle.plan import plan
from coherence.program.loading import Selection
from coherence.runner.rank.dangers import HIP_7, Dangers


@pytest.mark.parametrize("api", APIS)
def test_each_is_correct_has_a_few_controls_and_cannot_end_a_job(api):
    tests = Selection(api=api).apply(suite_tests())
    entries, dangers = plan(tests, api), Dangers(hip=HIP_7, most_messages=50)
    assert len({test.listing.hash for test in tests}) == {"hip": 120, "cuda": 130}[api]
    for entry in entries:
        analysis = analyse(entry.listing, api)
        assert dangers.of(analysis) is None, entry.id
        assert all(buffer.memory != "managed" for buffer in entry.listing.all_buffers)
        assert analysis.ordered == (entry.twin_of is None)
        assert entry.twin_of or 1 <= len(entry.controls) <= 3


def test_only_cuda_has_rccl_and_running_kernels_by_default():
    def unproven(api):
        listings = [test.listing for test in Selection(api=api).apply(suite_tests())]
        steps = [step for each in listings for step in each.steps]
        rccl = any(step.op.name == "RCCL" for step in steps)
        return rccl, any(each.kernels for each in listings) or "atomic_add" in {
            s.verb for s in steps
        }

    assert (unproven("hip"), unproven("cuda")) == ((False, False), (True, True))


def test_another_process_draws_the_same_program_by_its_id_alone():
    test = suite_tests()[41]
    (listed,) = json.loads(coherence("list", "-k", test.id, "--json").stdout)
    assert (listed["family"], listed["hash"]) == ("random", test.listing.hash)
    for command in ("explain", "export"):
        done = coherence(command, f"{test.id}~control")
        assert done.returncode == 0 and test.listing.describe("hip")[0] in done.stdout
