"""Tests of a baseline that a later run lacks: when that is the kit's doing, and how many may go."""

from xml.etree.ElementTree import fromstring

import pytest
from msgspec.structs import replace
from results.exit_codes import exit_code
from results.made_up import call, file, hash_of, header, result, save

from coherence.cli import main
from coherence.report.matrix import Matrix
from coherence.results.columns import Column
from coherence.results.compare import compare
from coherence.results.schema import Flags, Resumed

KEPT = [result(f"kept{n}", "pass", family="memset" if n else "streams") for n in range(12)]
GONE = result("gone", "pass", family="streams")
EDITED = replace(GONE, hash="edited")


def run(suite="default", api="hip", excluded=(), peers="node", **flags):
    return header(suite=suite, api=api, peers=peers, flags=Flags(**flags), excluded=[*excluded])


def test_a_user_s_case_in_a_baseline_with_no_flags_is_not_put_down_to_the_kit():
    old = file(*KEPT, result("halo", "pass", family="mine"), run=header())
    assert exit_code(file(*KEPT, run=run()), old) == 1


def compared(old, new):
    return compare(Column.of(*old), Column.of(*new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (run(), run()),
        (header(), run()),  # a baseline that records no flags
        (header(), run(exclude=["managed"], excluded=["another"])),
        (header(), run(keep=["kept", "go"])),
        (header(), run(families=["memset", "streams"])),
        (run("smoke"), run("full")),
        (run(keep=["kept", "go"]), run()),
        (run(), run(excluded=[GONE.hash])),  # the kit has made it dangerous
        (run(keep=["a", "b"]), run(keep=["b", "a"])),
        (header(), header(withdrawn={"gone": "as kit 0.1 stored it"})),
    ],
)
def test_a_test_that_the_kit_dropped_is_not_compared(old, new):
    old, new = file(*KEPT, GONE, run=old), file(*KEPT, run=new)
    found = compared([old], [new])
    assert ([key.id for key in found.dropped], found.changes) == (["gone"], [])
    assert exit_code(new, old) == 0


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (run(), header()),  # nothing says what the run asked for
        (run(), run(keep=["kept"])),
        (run(), run(families=["memset"])),
        (run(), run("smoke")),
        (run(api="cuda"), run()),
        (run(), run(exclude=["managed"], excluded=[GONE.hash])),
        (header(), run(exclude=["its_new_name"], excluded=[GONE.hash])),
        (header(), replace(run(exclude=["managed"]), excluded=None)),
        (run(dangerous=True), run(excluded=[GONE.hash])),
        (header(), run(excluded=[GONE.hash])),  # the baseline may have had --dangerous
        (run(keep=["kept", "gone"]), run()),  # its whole id may have reached into --suite full
        (run(cases=["mine.py"]), run(cases=["mine.py"])),
        (header(), run(cases=["mine.py"])),
        (run(cases=["mine.py"]), run()),
        (run(fuzz=13), run(fuzz=12)),
    ],
)
def test_any_other_missing_test_is_a_change_for_the_worse(old, new):
    old, new = file(*KEPT, GONE, run=old), file(*KEPT, run=new)
    found = compared([old], [new])
    assert ([change.key.id for change in found.worse], found.dropped) == (["gone"], [])
    assert exit_code(new, old) == 1


def test_an_unfinished_run_or_a_skip_is_not_put_down_to_the_kit():
    old = file(*KEPT, GONE, run=run())
    assert exit_code(file(KEPT[0], run=run(), finished=False), old) == 4
    assert exit_code(file(*KEPT, run=replace(run(), planned=13)), old) == 4
    for skipped in (GONE, EDITED, replace(GONE, id="renamed")):
        assert exit_code(file(*KEPT, replace(skipped, verdict="skipped"), run=run()), old) == 1


def test_a_resumed_run_is_judged_by_the_flags_that_made_its_plan():
    new = file(*KEPT, run=run(keep=["kept"]))
    new.lines.insert(3, Resumed(Flags()))
    assert exit_code(new, file(*KEPT, GONE, run=run())) == 1


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        (run(), run(), 0),
        (header(), run(), 0),
        (run(fuzz=13), run(fuzz=13), 0),
        (run(cases=["mine.py"]), run(cases=["mine.py"]), 1),
        (header(), run(cases=["mine.py"]), 1),
        (run(cases=["mine.py"]), run(), 1),
    ],
)
def test_a_changed_program_is_the_kit_s_doing_unless_a_case_file_gave_it(old, new, code):
    assert exit_code(file(*KEPT, EDITED, run=new), file(*KEPT, GONE, run=old)) == code


@pytest.mark.parametrize("lost", [header(), run(cases=["streams.py"]), run(fuzz=2)])
def test_the_catalogue_does_not_stand_in_for_another_file_of_the_baseline(lost):
    same_as_the_kit_s = replace(KEPT[0], id="mine")
    old = [file(*KEPT), file(GONE, same_as_the_kit_s, run=lost)]
    assert [one.key.id for one in compared(old, [file(*KEPT, run=run())]).worse] == ["gone"]


def test_a_run_on_one_node_does_not_stand_in_for_one_across_the_network():
    old = [file(*KEPT, run=run()), file(KEPT[0], run=run(peers="network"))]
    assert [one.key.peers for one in compared(old, old[:1]).worse] == ["network"]


def test_any_file_of_a_run_can_have_asked_for_the_test():
    old = file(*KEPT, GONE, result("streams", "pass", family="streams"), run=run())
    memset = file(*KEPT, run=run(families=["memset"]))
    streams = file(old.results[-1], run=run(families=["streams"]))
    assert Matrix([memset, streams], baseline=Column.of(old)).status == 0
    assert len(compared([old], [memset]).worse) == 2


def test_a_baseline_may_hold_a_test_s_old_program_beside_its_new_one():
    mine = run(cases=["mine.py"])
    found = compared([file(GONE, run=mine), file(EDITED, run=mine)], [file(EDITED, run=mine)])
    assert (found.changes, found.coverage.tested, found.coverage.lost) == ([], 1, [])


def test_controls_go_with_their_test():
    control = result("gone", "exposed", id="gone~control", twin_of="gone")
    old = [file(*KEPT, GONE, control, run=run())]
    assert len(compared(old, [file(*KEPT, run=run())]).dropped) == 2
    narrowed = compared(old, [file(*KEPT, run=run(keep=["kept"]))])
    assert (len(narrowed.worse), narrowed.dropped, len(narrowed.coverage.lost)) == (1, [], 2)


@pytest.mark.parametrize(
    ("was", "now", "code"),
    [("masked", "exposed", 1), ("violation", "violation", 0), ("pass", "violation", 1)],
)
def test_a_test_is_found_by_its_hash_under_any_ids(was, now, code):
    old = file(KEPT[0], result("by_hand", was))
    new = file(KEPT[0], *(result(name, now, hash=hash_of("by_hand")) for name in ("one", "two")))
    found = compared([old], [new])
    assert (found.coverage.compared, found.added, found.coverage.lost) == (3, [], [])
    assert (exit_code(new, old), len(found.worse)) == (code, 2 * code)


@pytest.mark.parametrize(("now", "kind"), [("masked", "neutral"), ("unseen", "worse")])
def test_a_renamed_test_is_judged_by_its_renamed_control(now, kind):
    old = file(result("c", "exposed", hash="1"), result("t", "pass", hash="2", controls=["c"]))
    new = file(result("d", now, hash="1"), result("u", "inconclusive", hash="2", controls=["d"]))
    assert {one.key.id: one.kind for one in compared([old], [new]).changes}["u"] == kind


def test_of_two_tests_with_one_program_each_finds_the_one_with_its_controls():
    def made(prefix):
        control = result(f"{prefix}control", "exposed", hash="1")
        proven = result(f"{prefix}proven", "pass", hash="2", controls=[control.id])
        return file(control, proven, result(f"{prefix}bare", "inconclusive", hash="2"))

    assert compared([made("old_")], [made("new_")]).changes == []


def test_a_call_is_not_taken_for_a_test_with_the_same_program():
    waits = call("waits")
    found = compared([file(*KEPT, waits)], [file(*KEPT, result("a", "pass", hash=waits.hash))])
    assert [one.key.id for one in found.worse] == [waits.id]


def test_the_decision_counts_a_violation_that_was_not_tested_again(tmp_path, capfd):
    old = save(tmp_path / "old.jsonl", file(*KEPT, replace(GONE, verdict="violation"), run=run()))
    new = save(tmp_path / "new.jsonl", file(*KEPT, run=run()))
    assert main(["diff", str(old), str(new)]) == 0
    assert "1 violation" in capfd.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize("change", ["dropped", "rewritten", "held back"])
@pytest.mark.parametrize(("kept", "code"), [(8, 0), (7, 2)])
def test_a_comparison_must_cover_80_percent_of_the_baseline(tmp_path, capfd, change, kept, code):
    rest = {
        "dropped": [],
        "rewritten": [replace(row, hash=row.hash[::-1]) for row in KEPT[kept:10]],
        "held back": [replace(row, verdict="skipped", withdrawn=True) for row in KEPT[kept:10]],
    }[change]
    never_tested = result("skipped", "skipped")
    old = save(tmp_path / "old.jsonl", file(*KEPT[:10], never_tested, run=run()))
    later = replace(header("6.4"), flags=Flags(), excluded=[])
    new = save(tmp_path / "new.jsonl", file(*KEPT[:kept], *rest, run=later))
    assert main(["diff", str(old), str(new)]) == code
    assert ("70%" in capfd.readouterr().out.splitlines()[-1]) == bool(code)
    for files in ([new, "--baseline", old], [tmp_path]):
        assert main(["report", *map(str, files), "--status", "--format", "junit"]) == code
        errors = list(fromstring(capfd.readouterr().out).iter("error"))
        assert ["70%" in error.get("message") for error in errors] == [True] * bool(code)
