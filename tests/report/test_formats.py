import csv
import io
import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from report import screens
from results.made_up import call, file, header, result, simulated

from coherence.errors import Exit
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.collect import Gap
from coherence.results.columns import Column
from coherence.results.schema import Start

ODD = '=1+1 <b>x</b> | *y* _z_ [a](b) `c` &amp; ]]> \\ ~~d~~ "e" [/bold]'


def screen(made, baseline=None):
    return screens.screen(Matrix([made], baseline=baseline and Column.of(baseline)))


WRITERS = {name: lambda made, write=write: write(Matrix([made])) for name, write in FORMATS.items()}
WRITERS["terminal"] = screen


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_marks_what_limits_a_run(name):
    rows = [result("a", "exposed", disputed=True), result("b", "exposed", every_version=True)]
    text = WRITERS[name](file(*rows, Start("doomed"), run=simulated(gates=False), finished=False))
    for mark in ("simulated", "unfinished", *(["doomed"] if name != "notice" else [])):
        assert mark in text.lower()
    assert "no delays" in text or "Nothing was delayed" in text
    if name != "terminal":  # neither changes what to do
        assert "either way" in text or '"disputed":true' in text
        assert "every version" in text or '"every_version":true' in text


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("files", [[], [file(result("a", "pass"))]], ids=["alone", "beside"])
def test_every_format_shows_a_missing_column(name, files):
    gap = Gap("rocm-6.9", "module rocm/6.9 could not be loaded", Exit.NOT_READY)
    assert (gap.name if name == "notice" else gap.why) in FORMATS[name](Matrix(files, [gap]))


def odd_matrix():
    row = result(ODD, "violation", family=ODD, reason="line\none\x00\x1b[2J")
    return Matrix([file(row, run=header(label=ODD))])


def test_text_stays_text_in_markdown():
    tokens = (
        MarkdownIt().enable(["table", "strikethrough"]).parse(FORMATS["markdown"](odd_matrix()))
    )
    spans = [span for token in tokens for span in token.children or []]
    assert {span.type for span in spans} == {"text", "strong_open", "strong_close"}
    assert [span.content for span in spans].count(ODD) == 5  # three tables, a heading, the row


def test_text_stays_text_in_csv():
    head, row = csv.reader(io.StringIO(FORMATS["csv"](odd_matrix())))
    assert (head[-1], row[0], row[-1]) == (f"'{ODD}", f"'{ODD}", "violation")


def test_text_stays_text_in_xml_json_and_the_terminal():
    matrix = odd_matrix()
    assert ElementTree.fromstring(FORMATS["junit"](matrix)).find("*/testcase").get("name") == ODD
    assert json.loads(FORMATS["json"](matrix))["columns"][0]["name"] == ODD
    text = screen(matrix.columns[0].files[0])
    assert ODD in text
    assert "\x1b" not in text


def test_junit_fails_on_violations_and_never_on_findings():
    verdicts = ["pass", "exposed", "masked", "inconclusive", "skipped", "violation", "hung"]
    made = file(*(result(one, one) for one in verdicts), call("varies", "waits"), finished=False)
    root = ElementTree.fromstring(FORMATS["junit"](Matrix([made])))
    counts = [root.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["9", "2", "2", "2"]
    assert root.find("*/testcase[@name='exposed']/failure") is None


def test_the_call_table_stands_beside_the_promise():
    matrix = Matrix([file(call("returns early", "need not wait"))])
    assert "| returns early | need not wait |" in FORMATS["markdown"](matrix)


@pytest.mark.parametrize(
    ("made", "said"),
    [
        (file(result("a", "skipped", reason="no second GPU")), "Nothing was tested"),
        (file(result("a", "pass"), finished=False), "in the tests that finished"),
        (file(result("a", "inconclusive")), "no test of correct code passed"),
    ],
)
def test_the_closing_screen_gives_no_false_comfort(made, said):
    assert said in screen(made)


def test_a_page_judges_a_run_against_a_baseline_of_the_same_stack():
    baseline = Column.of(file(result("a", "masked")))
    page = FORMATS["html"](Matrix([file(result("a", "exposed"))], baseline=baseline))
    assert "Not accepted" in page
    assert "1 change for the worse" in page
