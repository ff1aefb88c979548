"""A run records its flags, and every report says what they left out."""

import html
import json

import pytest
from launch import ROOT, coherence, lines

from coherence.cli import main
from coherence.report.matrix import Matrix
from coherence.report.output import FORMATS
from coherence.results.read import read

SAMPLE = ROOT / "tests/results/samples/schema-1.jsonl"
FLAGS = "--family memset", "-k memset_then", "--exclude managed", "--device-mpi p2p --trials 1"
WITH_TEXT = [name for name in FORMATS if name not in ("csv", "notice")]


def simulate(out, flags):
    return coherence("run", "--backend", "sim", "--suite", "smoke", "--out", out, *flags.split())


def not_tested(*paths):
    return "\n".join(Matrix(list(map(read, paths))).omissions)


def with_flags(path, flags, **fields):
    first, *rest = lines(SAMPLE)
    path.write_text(
        "".join(json.dumps(x) + "\n" for x in [first | {"flags": flags} | fields, *rest])
    )
    return path


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    path = tmp_path_factory.mktemp("narrow") / "run.jsonl"
    return path, simulate(path, " ".join(FLAGS)).stdout


@pytest.mark.parametrize("form", [*WITH_TEXT, "run", "diff", "anonymized"])
def test_each_form_names_the_selection_and_the_flags(narrow, capfd, form):
    path, text = narrow
    if form != "run":
        command = {"diff": f"diff {path}", "anonymized": "report --anonymize"}
        main([*command.get(form, f"report --format {form}").split(), str(path)])
        text = capfd.readouterr().out.replace("\\", "")
    for said in (*FLAGS, "deeper than --suite smoke", "need --dangerous"):
        assert said in text
    assert "do not record the run" not in text


def test_a_file_without_flags_does_not_claim_to_be_whole(tmp_path):
    for name in WITH_TEXT:
        text = FORMATS[name](Matrix([read(SAMPLE)])).replace("\\", "")
        assert "may have left out tests" in text and "deeper than --suite smoke" in text
    whole = not_tested(with_flags(tmp_path / "a.jsonl", {"dangerous": True}, suite="full"))
    assert "left out" not in whole.replace("did not run", "") and "did not ask" not in whole


def test_a_selection_names_its_step_and_its_column(tmp_path):
    text = not_tested(
        with_flags(tmp_path / "one.jsonl", {}, label="a"),
        with_flags(tmp_path / "all.jsonl", {"families": ["multi-gpu"]}, label="a"),
        with_flags(tmp_path / "b.jsonl", {"exclude": ["-x"]}, label="b"),
    )
    assert "a: In all.jsonl: Only these groups of tests were chosen: --family multi-gpu." in text
    assert (
        "b: Tests were left out by a text in their id, or by a kind of memory: --exclude=-x" in text
    )


def test_a_pattern_stays_text(tmp_path):
    matrix = Matrix([read(with_flags(tmp_path / "a.jsonl", {"exclude": ["</script><b> $(x)"]}))])
    page = FORMATS["html"](matrix)
    assert "</script><b>" not in page and "--exclude '</script><b> $(x)'" in html.unescape(page)


def test_random_programs_are_named_with_their_seed(tmp_path):
    simulate(tmp_path / "a.jsonl", "--fuzz 1 --seed=-3 --trials 1")
    assert "kit's tests: --fuzz 1 --seed=-3." in not_tested(tmp_path / "a.jsonl")


@pytest.mark.parametrize(("more", "changes"), [("", 0), ("--trials 2", 1)])
def test_a_resumed_run_records_flags_that_changed(narrow, tmp_path, more, changes):
    path = tmp_path / "cut.jsonl"
    path.write_text("".join(narrow[0].read_text().splitlines(keepends=True)[:-3]))
    assert simulate(path, f"{' '.join(FLAGS)} {more} --resume").returncode == 0
    assert len(lines(path, "resumed")) == changes
    said = "first --device-mpi p2p --trials 1; then --device-mpi p2p --trials 2."
    assert (said if changes else "The run had --device-mpi p2p --trials 1.") in not_tested(path)
