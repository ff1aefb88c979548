import html
import re
from functools import cache

import pytest
from launch import ROOT
from markdown_it import MarkdownIt
from msgspec.structs import replace
from results.made_up import call, file, header, result
from results.released import h200
from results.simulated import RUNS, as_if_on_hip, with_quirks

from coherence.errors import Exit
from coherence.facts import Cause, Edit, Rule, StepFacts
from coherence.report.formats import notice_items as headings
from coherence.report.formats.notice import BLANK, notice
from coherence.report.hazards.races import AUDIT
from coherence.report.matrix import Matrix
from coherence.results.collect import Gap
from coherence.results.columns import Column
from coherence.results.known import Known, KnownFault
from coherence.results.read import read
from coherence.results.schema import ConflictResult, Fault, Flags, Stalled
from coherence.results.vendor_bugs import vendor_bugs

STEPS = [
    StepFacts("memset", "hipMemset", "hipMemset(buf0, value, 64);", "null", "null"),
    StepFacts("collective", "MPI_Reduce", "MPI_Reduce(buf0, buf1, ...);"),
]
FIX = "Call hipStreamSynchronize(0) before MPI_Reduce."


@cache
def ucx(version):
    return read(ROOT / f"reports/ucx/ucx-{version}.jsonl")


def racy(verdict, case="a", steps=STEPS, **fields):
    return result(
        case,
        verdict,
        steps=[step.code for step in steps],
        step_facts=steps,
        setup=[f"buf{number}: 64 bytes of device memory" for number in range(3)],
        conflicts=[ConflictResult(first=1, second=2, text="", ordered=verdict == "violation")],
        edits=[Edit("synchronize", "0", before=2)],
        **{"fix": "a~fix", "advice": FIX} | fields,
    )


def memset(version, verdict, mended="pass", steps=STEPS, **fields):
    fix = result("a", mended, id="a~fix", twin_of="a")
    waits = call("waits" if verdict == "masked" else "returns early")
    return file(racy(verdict, steps=steps), fix, waits, run=header(version), **fields)


def sections(text):
    return dict(re.findall(r"^## ([^\n]*)\n(.*?)(?=^## |\Z)", text, re.M | re.S))


def assert_fit_for_users(text, *files):
    assert len(text.split()) <= 900 and text.count(BLANK) == 3
    unescaped = text.replace("\\", "")
    assert not [
        row.id for one in files for row in one.rows if "_" in row.id and row.id in unescaped
    ]
    for part in re.split(r"^#+ ", text, flags=re.M):
        code = "".join(re.findall(r"^(?!// \w+: ).*", "".join(part.split("```")[1::2]), re.M))
        assert set(re.findall(r"buf\d+", part)) <= set(re.findall(r"buf\d+", code)), part


def test_a_new_pattern_has_its_lines_its_fix_and_the_audit():
    text = notice(Matrix([memset("5.3", "masked"), memset("5.4", "exposed")]))
    found = sections(text)
    assert text.startswith("# ROCm 5.4") and list(found)[:2] == [headings.NEW, headings.CALLS]
    assert all(said in found[headings.NEW] for said in (STEPS[0].code, STEPS[1].code, FIX))
    assert "hipMemset" in found[headings.CALLS] and AUDIT in text and "buf2" not in text
    assert "ROCm 5.3" in list(found.values())[-1]


@pytest.mark.parametrize(
    ("files", "heading", "said"),
    [
        ([memset("5.3", "exposed"), memset("5.4", "exposed")], headings.OLD, FIX),
        ([memset("5.3", "skipped"), memset("5.4", "exposed")], headings.UNTESTED, FIX),
        ([memset("5.4", "exposed")], headings.FIRST, "no earlier run"),
        ([memset("5.4", "exposed", "violation")], headings.BUGS, "usual fix fails"),
        ([memset("5.4", "masked", finished=False)], None, "> Unfinished"),
        ([memset("5.4", "skipped", "skipped")], None, "Nothing was tested"),
        (
            [memset("5.4", "exposed", steps=[replace(STEPS[0], code="```")] * 2)],
            headings.FIRST,
            "````cpp",
        ),
        ([], None, "No notice"),
    ],
)
def test_a_notice_claims_no_more_than_was_seen(files, heading, said):
    text = notice(Matrix(files, [Gap("6.0", "no such module", Exit.NOT_READY)]))
    assert next((one for one in sections(text) if one in headings.HEADINGS), None) == heading
    assert said in text and re.search(r"Missing.*6\.0", text)


def test_a_notice_from_recorded_runs():
    text = notice(Matrix([ucx("1.17.0")], baseline=Column.of(ucx("1.18.1"))))
    new = sections(text)[headings.NEW]
    assert new.count("\ncudaMemset(") == new.count("Fix:") == 2  # patterns, of three tests
    assert_fit_for_users(text, ucx("1.17.0"))
    assert headings.NEW not in sections(notice(Matrix([ucx("1.17.0"), ucx("1.18.1")])))


def test_the_whole_suite_leads_with_its_vendor_bug_and_counts_what_it_leaves_out():
    text = notice(Matrix([h200()]))
    assert_fit_for_users(text, h200())
    (first, bug), (_, patterns), *_ = sections(text).items()
    assert first == headings.BUGS and vendor_bugs()["cuda-small-upload"].workaround in bug
    left, every = map(int, re.search(r"leaves out (\d+) of the (\d+)", patterns).groups())
    assert every - left == patterns.count("```cpp") > 3


def test_the_way_back_warns_of_the_old_version_s_bugs():
    old, new = (
        file(result("a", verdict), run=header(version))
        for version, verdict in (("6.3.3", "violation"), ("7.2.4", "pass"))
    )
    assert "has 1 bug" in notice(Matrix([old, new])).partition("## Going back")[2]
    assert "bug" not in notice(Matrix([new])).partition("## Going back")[2]


def test_simulated_and_emulated_runs_are_marked():
    for made in map(with_quirks, RUNS):
        assert_fit_for_users(text := notice(Matrix([made])), made)
        assert "> Simulated" in text and next(iter(sections(text))) == headings.BUGS
    made = with_quirks("graph-later-roots-start-early")
    text = notice(Matrix([as_if_on_hip(made, "7.2.53211", simulated=True, emulated=True)]))
    assert "> Emulated" in text and "DEBUG_HIP_GRAPH_SEGMENT_SCHEDULING=0" in text


@pytest.mark.parametrize("quirk", ["copy-overtakes-kernel", "host-function-holds-nothing"])
def test_a_call_that_only_queues_work_is_not_faulted_for_returning(quirk):
    assert "returned" not in sections(notice(Matrix([with_quirks(quirk)])))[headings.BUGS]


def test_no_input_makes_it_longer_than_900_words():
    long = "word " * 2000

    def run(setting, version):
        rows = [Fault(id="some_test", rank=0, text=long)]
        for at in range(40):
            steps = [replace(STEPS[0], call=f"{at} {long}", code=long), STEPS[1]]
            cause = Cause("rule", (Rule(f"rule{at}", long, "documented", ""),), long, 1, 2, 1)
            verdict = "exposed" if at % 2 or version == "2" else "masked"
            rows.append(racy(verdict, f"race_{at}", steps, advice=long))
            rows.append(racy("violation", f"bug_{at}", steps, causes=[cause], reason=long))
        return file(
            *rows, run=header(version, environment={"A": str(setting)}, label=long + version)
        )

    files = [run(setting, version) for setting in range(6) for version in "12"]
    gaps = [Gap(f"{at} {long}", long, Exit.NOT_READY) for at in range(50)]
    text = notice(Matrix(files, gaps))
    assert_fit_for_users(text, *files)
    assert text.count("leaves out") == 3


def limits(*rows, finished=True, gaps=(), **fields):
    """The warnings at the top of a notice, and its paragraph on what was not tested."""
    made = file(result("good", "pass"), *rows, run=header(**fields), finished=finished)
    text = notice(Matrix([made], gaps))
    return " ".join([*re.findall(r"^> .*", text, re.M), sections(text)["Not tested"]]).lower()


@pytest.mark.parametrize(
    ("rows", "fields", "word"),
    [
        ([], {"flags": Flags(keep=["memset"])}, "selection"),
        ([], {"flags": Flags(exclude=["managed"])}, "selection"),
        ([], {"flags": Flags(families=["memset"])}, "selection"),
        ([], {"flags": Flags(cases=["own.py"])}, "selection"),
        ([], {"flags": Flags(fuzz=3)}, "selection"),
        ([], {"suite": "smoke"}, "selection"),
        ([], {"flags": None}, "record"),
        ([], {"flags": None, "suite": "smoke"}, "record"),
        ([], {"finished": False}, "unfinished"),
        ([], {"gaps": [Gap("rocm-6.9", "no such module", Exit.NOT_READY)]}, "rocm-6.9"),
        ([Fault(id="good", rank=0, text="Segmentation fault")], {}, "crashed"),
        ([Stalled("good", 120)], {}, "hung"),
        ([result("a", "crashed")], {}, "finish"),
        ([result("a", "hung")], {}, "finish"),
    ],
)
def test_a_notice_says_what_limits_the_run(rows, fields, word):
    assert word not in limits(flags=Flags())
    assert word in limits(*rows, **{"flags": Flags()} | fields)


def test_a_users_text_stays_text():
    odd = "<b>x</b> *y* _z_ [a](b) `c` &amp; ~~d~~"
    steps = [replace(STEPS[0], call=odd, code=odd), STEPS[1]]
    rows = racy("exposed", steps=steps, advice=odd), result("b", "violation", reason=odd)
    known = Known([KnownFault("b", "why", ticket=odd)])
    old = file(result("b", "pass"), run=header("6.1", label=f"old {odd}"))
    new = file(*rows, run=header(label=odd))
    text = notice(Matrix([new], [Gap(odd, odd, Exit.NOT_READY)], Column.of(old), known))
    page = MarkdownIt().enable("strikethrough").render(text)
    assert not re.search(r"<(b|em|a|s)[ >]|<code>c<", page)
    assert page.count(html.escape(odd)) == text.replace("\\", "").count(odd) >= 8


def test_a_notice_names_what_works_by_luck_and_why_tests_were_skipped():
    run = ucx("1.18.1")
    text = notice(Matrix([run]))
    assert "cudaMemset" in text.partition("\n## ")[0]
    assert "cannot read device memory" in sections(text)["Not tested"]
