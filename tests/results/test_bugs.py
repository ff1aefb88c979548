"""One bug is one entry, and a vendor's bug gets its name only where it can be that bug."""

import re

import pytest
from msgspec.structs import replace
from results.made_up import file, header, result
from results.released import h200
from results.simulated import as_if_on_hip, with_quirks

from coherence.facts import Cause, Rule
from coherence.program.loading import catalogue, generated
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.bugs import bugs
from coherence.results.columns import Column
from coherence.results.read import RunFile
from coherence.results.rows import outcome
from coherence.results.schema import Component
from coherence.results.vendor_bugs import vendor_bugs

MEMSET_2D = "pinned-memset-2d-fills-one-row"
EMULATED = {"simulated": True, "emulated": True}


def found(*files):
    return bugs(Column.of(*files))


def vendors(made):
    return [bug.vendor and bug.vendor.id for bug in found(made)]


def broken(case, *causes):
    rules = [tuple(Rule(name, name, "documented", "") for name in one.split()) for one in causes]
    return result(case, "violation", causes=[Cause("rule", one, "call") for one in rules])


@pytest.mark.parametrize(
    ("quirks", "names"),
    [
        ("stream-sync-returns-early", ["stream-sync"]),
        ("stream-sync-returns-early event-sync-returns-early", ["stream-sync", "event-sync"]),
        ("tail-stays-invisible", ["invisible-write"]),
        ("event-fires-early", ["event-record"]),
        ("second-record-ignored", ["record-again"]),
        ("memset-drops-tail", ["wrong-data"]),
        (f"{MEMSET_2D} copy-overtakes-kernel", ["wrong-data", "stream-order"]),
        ("repeated-copy-dropped", [""]),
    ],
)
def test_each_quirk_is_one_bug(quirks, names):
    made = with_quirks(quirks)
    every = found(made)
    assert [bug.name for bug in every] == names
    violations = {row.id for row in made.rows if outcome(row) == "violation"}
    assert {key.id for bug in every for key in bug.keys} == violations
    assert all(bug.example.twin_of is None and bug.example.id == bug.keys[0].id for bug in every)


def test_a_test_that_cannot_tell_two_rules_apart_joins_the_one_that_is_pinned():
    rows = broken("a", "x y"), broken("b", "x z"), broken("c", "y"), broken("d", "y", "w")
    named = {bug.name: [key.id for key in bug.keys] for bug in found(file(*rows))}
    assert named == {"y": ["c", "a", "d"], "x or z": ["b"], "w": ["d"]}


def test_a_test_with_another_cause_in_another_run_is_in_both_bugs():
    assert [bug.name for bug in found(file(broken("a", "x")), file(broken("a", "y")))] == ["x", "y"]


def test_results_with_no_causes_go_by_their_reason_or_else_their_case():
    rows = [result(case, "violation", reason="the same") for case in "ab"]
    rows += [result("c", "violation", {"size": size}) for size in (1, 2)]
    assert [len(bug.keys) for bug in found(file(*rows, result("d", "violation")))] == [2, 2, 1]


@pytest.mark.parametrize(
    ("quirks", "version", "fields", "named"),
    [
        (MEMSET_2D, "6.3.42134", {}, ["hip-memset2d-first-row"]),
        (MEMSET_2D, "6.4.43484", EMULATED, ["hip-memset2d-first-row"]),
        (MEMSET_2D, "6.4.43484", {"simulated": True}, [None]),
        (MEMSET_2D, "7.2.53211", {}, [None]),
        (MEMSET_2D, "6.30.1", {}, [None]),
        (f"{MEMSET_2D} copy-overtakes-kernel", "6.3.42134", {}, ["hip-memset2d-first-row", None]),
        ("memset-2d-ignores-pitch", "6.3.42134", {}, [None]),
        ("memset-drops-tail", "6.3.42134", {}, [None]),
        ("graph-later-roots-start-early", "7.2.53211", {}, ["hip-graph-later-roots"]),
        ("graph-later-roots-start-early", "6.3.42134", {}, [None]),
        ("graph-ignores-earlier-work", "7.2.53211", {}, [None]),
        ("copy-overtakes-kernel", "6.0.32831", {}, ["hip-copy-overtakes-kernel"]),
        ("copy-overtakes-kernel", "6.0.32831", {"environment": {"HSA_ENABLE_SDMA": "0"}}, [None]),
        ("kernel-overtakes-copy", "6.0.32831", {}, [None]),
    ],
)
def test_a_vendor_bug_needs_its_cause_its_tests_and_its_version(quirks, version, fields, named):
    assert vendors(as_if_on_hip(with_quirks(quirks), version, **fields)) == named
    assert not any(vendors(with_quirks(quirks)))


def test_a_stored_run_with_no_causes_matches_by_test_reason_and_version():
    stored = h200()
    (bug,) = found(stored)
    assert bug.vendor.id == "cuda-small-upload" and outcome(bug.example) == "violation"
    assert bug.vendor.certain
    later = replace(stored.run.stack, components={"CUDA driver": Component("13.1")})
    for run, rows in [
        (replace(stored.run, stack=later), [bug.example]),
        (stored.run, [replace(bug.example, reason="another")]),
        (stored.run, [bug.example, replace(bug.example, id="kernel_then_kernel")]),
    ]:
        assert vendors(RunFile.of(stored.path, run, rows)) == [None]


def test_a_stored_reason_may_quote_its_first_step():
    step = "hipMemset2DAsync(buf0[0:48].strided(16, 32), stream1)"
    (reason,) = vendor_bugs()["hip-memset2d-first-row"].stored_reasons
    params = {"producer": "memset_2d", "size": 64, "sync": "stream"}
    row = result("each_wait", "violation", params, steps=[step], reason=reason.format(step=step))
    run = header(None, components={"HIP": "6.4.43484"}, **EMULATED)
    assert vendors(file(row, run=run)) == ["hip-memset2d-first-row"]


def test_each_vendor_bug_names_tests_that_exist():
    ids = "\n".join(each.id for each in (*catalogue(), *generated(), *h200().results))
    for bug in vendor_bugs().values():
        for test in (*bug.tests, *bug.passes):
            assert re.search(f"^{re.escape(test)}$".replace(r"\*", ".*"), ids, re.M), test


@pytest.mark.parametrize(
    ("quirk", "selection", "certain"),
    [
        ("graph-later-roots-start-early", "", True),
        ("graph-later-roots-start-early", "kernel_then_graph", False),
        ("graph-ignores-earlier-work", "kernel_then_graph", False),
    ],
)
def test_without_the_test_that_tells_it_apart_it_only_looks_like_a_vendor_bug(
    quirk, selection, certain
):
    whole = as_if_on_hip(with_quirks(quirk), "7.2.53211")
    made = RunFile.of(whole.path, whole.run, [row for row in whole.rows if selection in row.id])
    assert [bug.vendor.certain for bug in found(made)] == [certain]
    for name in ("markdown", "notice", "html"):
        text = FORMATS[name](Matrix([made]))
        assert ("Known vendor bug" in text, "Looks like" in text) == (certain, not certain)


def test_a_pass_in_the_test_that_defines_a_vendor_s_bug_rules_it_out():
    late = replace(
        broken("ipc_event_recorded_again", "ipc-event"), id="ipc_event_recorded_again[n=40]"
    )
    first = result("ipc_handle", "pass", {"offset": 0, "sync": "ipc_event"})
    assert vendors(as_if_on_hip(file(late), "6.4.1")) == ["hip-ipc-event-wait"]
    assert vendors(as_if_on_hip(file(late, first), "6.4.1")) == [None]
