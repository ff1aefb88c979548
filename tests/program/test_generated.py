"""The default suite's plan covers the axes, and its ids do not move."""

import shutil
from functools import cache
from itertools import combinations, product

import pytest
from launch import ROOT, python
from results.released import h200

from coherence.oracle import APIS, analyse, controls
from coherence.oracle.plan import plan
from coherence.program import Program, Span
from coherence.program.loading import Selection, catalogue, generated
from coherence.runner.job.choice import built_in, chosen
from mpi_cases.generated import suites
from mpi_cases.generated.axes import AXES, EVERYWHERE, NEEDS
from mpi_cases.generated.covering import Axis, Covering
from mpi_cases.generated.rules import MPI, RULES

COVERING = Covering(AXES, RULES, NEEDS)
ALL_VALUES = {name: axis.common + axis.rare for name, axis in AXES.items()}


@cache
def planned():
    """The generated tests in the plan of the default suite, each with its row of values."""
    entries = plan(
        chosen(Selection(families=["generated", "generated-multi-gpu"]), built_in()), "hip"
    )
    return [
        (entry, dict.fromkeys(AXES) | entry.params | {"call": entry.case})
        for entry in entries
        if not entry.twin_of
    ]


def missing(**wanted):
    """The valid combinations of these values that no test has."""
    held = {tuple(row[axis] for axis in wanted) for _, row in planned()}
    absent = (
        dict(zip(wanted, it, strict=True)) for it in product(*wanted.values()) if it not in held
    )
    return [each for each in absent if COVERING.completed(each, ALL_VALUES)]


def whole(*axes):
    return {axis: AXES[axis].values for axis in axes}


def test_every_valid_pair_of_values_is_planned():
    assert [it for pair in combinations(AXES, 2) for it in missing(**whole(*pair))] == []


@pytest.mark.parametrize("side", ["source", "target"])
def test_every_call_meets_each_kind_of_memory_in_each_setting(side):
    assert missing(**whole("call", side, "setting")) == []


def test_the_usual_kinds_of_memory_meet_on_both_sides_in_each_setting():
    runtime = [call for call in AXES["call"].values if call not in MPI]
    for calls, kinds in (runtime, EVERYWHERE), (MPI, ("device", "pinned")):
        assert missing(call=calls, source=kinds, target=kinds, **whole("setting")) == []


def test_a_gap_would_be_found():
    assert missing(call=["memcpy"], **whole("source", "target", "setting"))


def test_no_rule_shuts_a_value_out():
    for axis, values in whole(*AXES).items():
        assert {row[axis] for _, row in planned()} >= set(values)


def test_a_copy_between_host_buffers_is_tried_on_a_busy_stream():
    wanted = {"call": "memcpy_async", "setting": "busy", "source": "pinned", "target": "pageable"}
    assert any(wanted.items() <= row.items() and entry.controls for entry, row in planned())


def test_each_is_correct_and_has_a_control_for_each_wait():
    for entry, row in planned():
        assert not entry.fix, entry.id
        assert all(proof.id for proof in entry.proofs), entry.id
        assert entry.controls or not row["wait"], entry.id


def test_those_that_cuda_runs_are_correct_on_cuda():
    tests = Selection(api="cuda").apply(generated())
    assert [test.id for test in tests if not analyse(test.listing, "cuda").ordered] == []


def test_the_full_suite_adds_correct_tests():
    added = generated("full")
    assert len(added) > 1000 and not {it.id for it in added} & {it.id for it in generated()}
    for test in added[::10]:
        assert analyse(test.listing, "hip").ordered, test.id
        assert {test.suite(api) for api in APIS} == {"full"}


@pytest.mark.parametrize("axis", ["setting", "stream"])
def test_a_new_value_keeps_every_test(axis, monkeypatch):
    before = list(COVERING.rows(suites.default()))
    monkeypatch.setitem(AXES, axis, Axis(AXES[axis].common, (*AXES[axis].rare, "new")))
    after = list(Covering(AXES, RULES, NEEDS).rows(suites.default()))
    assert any(row[axis] == "new" for row in after)
    assert [row for row in after if row[axis] != "new"] == before


def test_no_permutation_is_also_written_by_hand():
    hashes = {test.listing.hash for test in generated()}
    twins = {test.case for test in catalogue() if test.listing.hash in hashes and not test.source}
    assert twins == set()


def test_a_released_baseline_finds_its_transfers_by_their_hashes():
    hashes = {test.listing.hash for test in (*generated(), *catalogue())}
    stored = [row for row in h200().results if row.case in ("gpu_transfer", "mpi_transfer")]
    lost = {row.params["call"] for row in stored if row.hash not in hashes}
    assert len(stored) > 100 and lost == {"vector_sendrecv"}


def test_a_written_case_s_name_selects_no_generated_test():
    """So `-k NAME` can do without finding them."""
    ids = "\n".join(test.id for test in generated())
    assert [case for case in {test.case for test in catalogue()} if case in ids] == []


def test_a_host_function_after_the_host_s_wait_has_a_control():
    p = Program()
    buf, first, second = p.alloc("pinned", 64), p.stream("nonblocking"), p.stream("nonblocking")
    p.kernel(first, write=buf)
    p.sync(first)
    p.host_function(second, read=buf)
    (control,) = controls(analyse(p.build(), "hip"))
    assert control.race and len(control.listing.steps) == 2


def test_the_last_row_of_a_2d_call_has_room_for_a_whole_pitch():
    for test in (test for test in generated() if test.case.startswith("memset")):
        spans = (part for step in test.listing.steps for part in step.handles)
        for span in (span for span in spans if isinstance(span, Span) and span.block):
            assert span.start + span.count * span.stride <= span.buffer.size, test.id


def test_a_new_call_keeps_every_test(tmp_path):
    calls = shutil.copytree(ROOT / "mpi_cases", tmp_path / "mpi_cases") / "generated/calls.py"
    calls.write_text(calls.read_text() + 'CALLS["ssend"] = CALLS["send"]\n')
    script = "from mpi_cases.generated import tests; print(*(it.id for it in tests('default')))"
    ids = python(
        "-c", f"import sys; sys.path.insert(0, {str(tmp_path)!r}); {script}"
    ).stdout.split()
    new = [name for name in ids if name.startswith("ssend[")]
    assert new and set(ids) - set(new) == {test.id for test in generated()}
