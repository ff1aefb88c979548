"""The first screen, which the terminal, Markdown and the page share."""

import html
import json
import re

import pytest
from launch import ROOT, coherence
from report.screens import headline, screen, section
from results.made_up import call, file, header, result
from results.released import h200

from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.report.summary import Summary
from coherence.results.columns import Column
from coherence.results.known import Known, KnownFault
from coherence.results.read import read

GOOD = result("good", "pass")
BUGS = ["stream-sync-returns-early", "memset-ignores-offset", "stream-wait-ignored"]


def first_screens(matrix):
    page = re.search(r"<header>(.*)<nav", FORMATS["html"](matrix), re.S)[1]
    return {
        "terminal": screen(matrix),
        "markdown": FORMATS["markdown"](matrix).split("\n## ")[0].replace("\\", ""),
        "html": html.unescape(re.sub(r"<[^>]*>", "", page)),
    }


@pytest.fixture(scope="module")
def simulate(tmp_path_factory):
    def simulate(*flags):
        out = tmp_path_factory.mktemp("summary") / "run.jsonl"
        done = coherence("run", "--backend=sim", "--trials=1", *flags, "--out", out)
        return read(out), done.stdout

    return simulate


@pytest.fixture(scope="module")
def released():
    return Matrix([h200()])


@pytest.fixture(scope="module")
def sweep():
    return Matrix(list(map(read, sorted(ROOT.glob("reports/ucx/*.jsonl")))))


def test_each_form_names_the_h200s_bug_and_counts_what_was_meant_to_fail(released):
    exposed = sum(row.verdict == "exposed" and not row.twin_of for row in h200().results)
    for text in first_screens(released).values():
        for fact in ("cuda-small-upload", "Workaround", "null_stream_orders[", f"{exposed} tests"):
            assert fact in text
    assert section(released, "answers").brief == []
    assert f"| exposed | {exposed} + " in FORMATS["markdown"](released)
    (bug,) = json.loads(FORMATS["json"](released))["bugs"]
    assert (bug["vendor"]["id"], len(bug["tests"])) == ("cuda-small-upload", 1)


def test_the_three_forms_have_the_same_figures(released, sweep):
    for matrix in (released, sweep):
        terminal, *others = (set(re.findall(r"\d+", it)) for it in first_screens(matrix).values())
        assert others == [terminal, terminal]


def test_a_screen_has_at_most_24_lines_and_one_vocabulary(released, sweep):
    for matrix in (released, sweep):
        assert len(screen(matrix).splitlines()) <= 24
        assert not re.search(r"cross-check|twin|hidden by a wait", FORMATS["markdown"](matrix))


def test_three_faults_are_three_entries(simulate):
    flags = ["--family=memset", "--family=streams", *(f"--quirk={name}" for name in BUGS)]
    made, said = simulate(*flags)
    matrix = Matrix([made])
    bugs = Summary(matrix).bugs
    broken = {row.id for row in made.results if row.verdict == "violation"}
    assert len(bugs) == 3 < len(broken)
    assert {key.id for bug in bugs for key in bug.tests} == broken
    assert len(screen(matrix).splitlines()) <= 24
    for text in (said, *first_screens(matrix).values()):
        assert all(bug.tests[0].id in text for bug in bugs)


@pytest.mark.parametrize("chosen", ["--family=memset", "-kmemset_erases_sum"])
@pytest.mark.parametrize(
    ("quirks", "name"), [([], "answers"), (["--quirk=blocking-memset"], "luck")]
)
def test_a_narrow_run_says_whether_memset_then_mpi_goes_wrong(simulate, chosen, quirks, name):
    made, said = simulate(chosen, *quirks)
    first = section(Matrix([made]), name).brief[0]
    assert re.match(r"hipMemset, then MPI_Reduce.*Fix: .*hipStreamSynchronize\(0\)", first.text)
    assert first.text in said and "issue 3869" in said


def test_every_pattern_that_newly_gives_wrong_data_is_named():
    def run(version, verdict):
        rows = (result(f"racy_{n}_", verdict, advice=f"Wait {n}.") for n in range(40))
        return file(GOOD, result("old", "exposed"), *rows, run=header(version))

    matrix = Matrix([run("6.2", "masked"), run("6.4", "exposed")])
    for text in first_screens(matrix).values():
        assert all(f"racy_{n}_" in text and f"Wait {n}." in text for n in range(40))
    assert len(section(matrix, "new").entries) == 40


def test_an_unfinished_last_column_hides_no_fix():
    whole = file(GOOD, result("racy", "exposed", advice="Wait."), run=header("6.2"))
    matrix = Matrix([whole, file(GOOD, run=header("6.4"), finished=False)])
    for text in first_screens(matrix).values():
        assert "racy, in ROCm 6.2. Fix: Wait." in text and "unfinished" in text


def test_a_bug_is_one_entry_in_all_its_columns():
    def run(version, verdict):
        rows = (result(case, verdict, reason="one cause") for case in "ab")
        return file(GOOD, *rows, run=header(version))

    matrix = Matrix([run("6.1", "pass"), run("6.2", "violation"), run("6.3", "violation")])
    (bug,) = Summary(matrix).bugs
    assert (bug.columns, len(bug.tests)) == (["ROCm 6.2", "ROCm 6.3"], 2)
    assert "new since" in section(matrix, "violations").brief[0].text


def test_a_bug_is_new_if_its_test_failed_before_for_another_cause(simulate):
    def run(quirk):
        return simulate("-kmemset_then_read[memory=device,offset=64", f"--quirk={quirk}")[0]

    old, new = map(run, BUGS[:2])
    for baseline, age in ((old, "new since the baseline"), (run(BUGS[1]), "has it too")):
        (entry,) = section(Matrix([new], baseline=Column.of(baseline)), "violations").brief
        assert age in entry.text


@pytest.mark.parametrize(("expired", "counted"), [(False, "No violation but"), (True, "1 bug")])
def test_a_known_fault_is_shown_with_its_ticket(expired, counted):
    known = Known([KnownFault("a", "the vendor knows", ticket="T-1", expired=expired)])
    matrix = Matrix([file(GOOD, result("a", "violation"))], known=known)
    assert headline(matrix).startswith(counted)
    assert "T-1" in section(matrix, "violations").brief[0].text


def test_a_call_that_stops_waiting_and_a_lost_test_are_on_the_screen():
    old = file(GOOD, call("waits"), result("lost", "pass"))
    new = file(GOOD, call("returns early"), result("lost", "skipped", reason="no GPU"))
    for text in first_screens(Matrix([new], baseline=Column.of(old))).values():
        assert "waits -> returns early" in text and "hipMemset" in text
        assert "pass -> skipped" in text and "no GPU" in text


def test_the_screen_stays_short_however_many_tests_fail():
    verdicts = ["violation", "crashed", "exposed", "masked", "unseen", "inconclusive", "skipped"]
    rows = (result(f"case_{n}", verdicts[n % 7], reason=f"{n}", waited_in="a") for n in range(700))
    summary = Summary(matrix := Matrix([file(*rows)]))
    assert len(summary.bugs) == 100 and len(screen(matrix).splitlines()) <= 32
    assert {"violations", "failures", "answers", "luck", "untested"} < {
        one.id for one in summary.screen
    }


def test_controls_do_not_count_as_code_that_newly_gives_wrong_data():
    def run(version, verdict):
        control = result("b", verdict, id="b~control", twin_of="b", hash="control")
        return file(result("a", verdict), control, run=header(version))

    sections = Summary(Matrix([run("6.2.4", "masked"), run("6.4.1", "exposed")])).sections
    (new,) = (one for one in sections if one.heading == "Newly gives wrong data")
    assert "1 test " in new.lead
