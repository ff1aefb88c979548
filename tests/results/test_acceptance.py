import pytest
from results.exit_codes import exit_code
from results.made_up import call, file, header, result, simulated

from coherence.results.columns import Column
from coherence.results.compare import compare
from coherence.results.schema import Tally

GOOD = result("good", "pass")
RARE = result("a", "exposed", gated=Tally(160, 0), natural=Tally(1600, 3))


def a(verdict, **fields):
    return result("a", verdict, **fields)


def kinds(old, new):
    comparison = compare(Column.of(file(*old)), Column.of(file(*new)))
    return {change.key.id: change.kind for change in comparison.changes}


@pytest.mark.parametrize(
    ("made", "code"),
    [
        (file(GOOD, a("exposed"), call("returns early")), 0),
        (file(GOOD, a("violation")), 1),
        (file(GOOD, call("varies", promise="waits")), 1),
        (file(a("violation"), result("b", "hung"), finished=False), 1),
        (file(a("skipped")), 3),
        (file(a("skipped"), call("waits")), 3),
        (file(), 3),
        (file(GOOD, finished=False), 4),
        (file(GOOD, a("crashed")), 4),
        (file(GOOD, call("error")), 4),
    ],
)
def test_exit_codes(made, code):
    assert exit_code(made) == code


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        (a("pass"), a("violation"), "worse"),
        (a("skipped"), a("violation"), "worse"),
        (a("masked"), a("exposed"), "worse"),
        (a("masked"), RARE, "worse"),
        (a("unseen"), a("exposed"), "worse"),
        (a("unseen", gated=Tally()), a("exposed"), "worse"),
        (a("unseen"), a("exposed", gated=Tally(), natural=Tally(1600, 200)), "worse"),
        (a("pass"), a("skipped"), "worse"),
        (a("violation"), a("skipped"), "worse"),
        (a("exposed"), a("hung"), "worse"),
        (call("waits"), call("returns early"), "worse"),
        (call("waits"), call("varies"), "worse"),
        (a("unseen"), RARE, "noise"),
        (RARE, a("unseen"), "noise"),
        (a("violation"), a("pass"), "better"),
        (a("exposed"), a("masked"), "neutral"),
        (call("returns early"), call("waits"), "neutral"),
        (call("returns early", "waits"), call("waits", "waits"), "better"),
        (a("violation"), a("exposed"), "neutral"),
        (a("unseen"), a("exposed", gated=Tally(), natural=Tally(10, 1)), "noise"),
        (a("skipped"), a("exposed"), "neutral"),
        (a("masked"), a("unseen"), "neutral"),
    ],
)
def test_kinds_of_change(old, new, kind):
    assert kinds([old], [new]) == {old.id: kind}
    assert exit_code(file(GOOD, new), file(GOOD, old)) == (kind == "worse")


@pytest.mark.parametrize(
    ("was", "now", "kind"),
    [
        (a("exposed"), "masked", "neutral"),
        (RARE, "unseen", "noise"),
        (a("exposed"), "unseen", "worse"),
    ],
)
def test_inconclusive_is_judged_by_its_control(was, now, kind):
    old, new = (result("b", verdict, controls=["a"]) for verdict in ("pass", "inconclusive"))
    assert kinds([was, old], [a(now), new])["b"] == kind


@pytest.mark.parametrize(
    ("new", "code"),
    [
        (file(GOOD, a("violation")), 0),
        (file(GOOD, a("violation"), result("added", "exposed")), 0),
        (file(GOOD, a("violation"), result("added", "violation")), 1),
        (file(GOOD, a("violation", hash="rewritten")), 1),
        (file(a("violation")), 1),
        (file(GOOD, finished=False), 4),
        (file(finished=False), 4),
        (file(result("other", "pass")), 2),
        (file(GOOD, a("pass"), run=header(peers="network")), 2),
        (file(GOOD, a("pass"), run=simulated()), 2),
        (file(GOOD, a("violation"), run=simulated()), 1),
    ],
)
def test_a_baseline_excuses_its_own_violations_and_nothing_else(new, code):
    assert exit_code(new, file(GOOD, a("violation"))) == code


def test_a_control_that_the_baseline_lacks_does_not_refuse_an_upgrade():
    first, further = result("first", "exposed"), result("further", "unseen")
    old = [first, a("pass", controls=["first"])]
    new = [first, further, a("inconclusive", controls=["first", "further"])]
    assert kinds(old, new) == {"a": "neutral"}


def test_a_send_that_is_copied_at_once_is_not_taken_for_a_rare_race():
    both = [result("first", "exposed"), result("small", "unseen")]
    controls = [row.id for row in both]
    doubted, passed = a("inconclusive", controls=controls), a("pass", controls=controls)
    assert kinds([*both, doubted], [*both, passed]) == {"a": "neutral"}
    assert kinds([*both, passed], [*both, doubted]) == {"a": "worse"}


def test_a_rewritten_program_is_not_compared():
    old, new = file(GOOD, a("masked")), file(GOOD, a("exposed", hash="rewritten"))
    comparison = compare(Column.of(old), Column.of(new))
    assert (comparison.changes, [key.id for key in comparison.rewritten]) == ([], ["a"])


def test_a_rewritten_program_that_is_now_skipped_is_no_longer_tested():
    assert kinds([GOOD, a("pass")], [GOOD, a("skipped", hash="rewritten")]) == {"a": "worse"}
    assert kinds([GOOD, a("skipped")], [GOOD, a("skipped", hash="rewritten")]) == {}


@pytest.mark.parametrize(
    ("baseline", "code"),
    [
        (file(GOOD), 0),
        (file(GOOD, finished=False), 4),
        (file(GOOD, a("exposed"), finished=False), 0),
        (file(result("good", "skipped"), a("skipped")), 2),
    ],
)
def test_a_baseline_that_was_cut_short_or_tested_nothing_accepts_nothing(baseline, code):
    assert exit_code(file(GOOD, a("exposed")), baseline) == code


@pytest.mark.parametrize(("family", "kind"), [("generated", "noise"), ("streams", "worse")])
def test_a_queue_that_hides_a_generated_control_is_no_change(family, kind):
    def rows(control, test):
        return [a(control, family=family), result("b", test, controls=["a"], family=family)]

    hidden, shown = rows("unseen", "inconclusive"), rows("exposed", "pass")
    assert (kinds(hidden, shown)["a"], kinds(shown, hidden)["b"]) == (kind, kind)
    assert kinds(rows("masked", "inconclusive"), shown)["a"] == "worse"
    assert kinds(shown, rows("skipped", "inconclusive"))["b"] == "worse"
