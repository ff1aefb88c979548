"""What users read names the call first, and needs no manual."""

import ast
import io
import re

import pytest
from launch import ROOT
from results.made_up import file, header, result
from rich.console import Console

from coherence.report import reasons, words
from coherence.report.changes import headers
from coherence.report.changes.findings import other_differences
from coherence.report.formats.notice import notice
from coherence.report.formats.terminal import difference, summary
from coherence.report.hazards.answers import answers
from coherence.report.matrix import Matrix
from coherence.results.columns import Column
from coherence.results.compare import compare
from coherence.results.known import Known, KnownFault
from coherence.results.read import read
from coherence.results.schema import ConflictResult, Tally

JARGON = re.compile(r"(?<![-~\w])(gate[ds]?|natural|twins?|controls?|contract|variants?)\b", re.I)
KERNEL, READ = "kernel(stream1, write=buf0)", "host_read(buf0)"
EVENT_SYNC = "an event synchronization waits for the work before the record"
FIX = "Call hipStreamSynchronize(stream1) before step 2."


def row(verdict, *steps, rule="", modes=("write", "read"), **fields):
    text = f"step 1 (a) {modes[0]}s buf0, and step {len(steps)} (b) {modes[1]}s it"
    conflict = ConflictResult(first=1, second=len(steps), text=text, ordered=bool(rule), rule=rule)
    setup = ["buf0: 64 bytes of pinned memory"]
    return result("a", verdict, steps=list(steps), conflicts=[conflict], setup=setup, **fields)


def screen(show):
    console = Console(file=io.StringIO())
    show(console)
    return console.file.getvalue()


def ucx(version):
    return read(ROOT / f"reports/ucx/ucx-{version}.jsonl")


@pytest.mark.parametrize(
    ("made", "said"),
    [
        (row("exposed", KERNEL, READ), "A kernel, then a CPU read, with no wait"),
        (
            row("exposed", "hipMemset(buf0)", "hipMemcpyAsync(buf1, buf0, stream1)"),
            "hipMemset, then hipMemcpyAsync on another stream, with no wait",
        ),
        (
            row("exposed", KERNEL, "MPI_Barrier()", "MPI_Send(buf0)"),
            "A kernel, then MPI_Send, with MPI_Barrier, which does not cover it",
        ),
        (
            row("exposed", "MPI_Isend(buf0, request0)", KERNEL, modes=("read", "write")),
            "MPI_Isend, then a kernel that overwrites its input, with no wait",
        ),
        (
            row("pass", KERNEL, "hipDeviceSynchronize()", READ, rule="some rule"),
            "A kernel, hipDeviceSynchronize, then a CPU read",
        ),
    ],
)
def test_a_row_is_named_by_its_calls(made, said):
    assert words.pattern([made]) == f"{said} (pinned memory)"


@pytest.mark.parametrize(
    ("steps", "rule", "grade", "said"),
    [
        (
            [KERNEL, "hipEventRecord(event1, stream1)", "hipEventSynchronize(event1)", READ],
            EVENT_SYNC,
            "documented",
            "hipEventSynchronize returned before the kernel had finished. "
            f"HIP's documentation says that {EVENT_SYNC}.",
        ),
        (
            [KERNEL, "cudaMemcpyAsync(buf1, buf0, null)"],
            "the null stream and blocking streams wait for each other's earlier work",
            "documented",
            "cudaMemcpyAsync did not wait for the kernel. CUDA's documentation says",
        ),
        (
            ["MPI_Irecv(buf0, request0)", "MPI_Wait(request0)", READ],
            "a request is done with its buffer once it is waited for or flushed",
            "documented",
            "MPI_Wait returned before MPI_Irecv had finished. The MPI standard says",
        ),
        (
            [KERNEL, "hipEventSynchronize(event1)", READ],
            f"{EVENT_SYNC}, and the CPU, MPI and other GPUs then see device memory",
            "assumed",
            "The CPU read did not see what the kernel had written. The kit assumes",
        ),
    ],
)
def test_a_violation_says_which_call_did_what(steps, rule, grade, said):
    made = row("violation", *steps, rule=rule, reason=f"broken: {rule} ({grade})")
    assert words.cause(made).startswith(said)


def test_a_race_that_needs_the_delay_does_not_read_as_harmless():
    text = screen(lambda console: summary(file(row("exposed", KERNEL, READ, advice=FIX)), console))
    assert (
        "  A kernel, then a CPU read, with no wait (pinned memory): wrong every time that the GPU "
        "was delayed. It did not show without the delay, so ordinary tests will miss it.\n"
        "    Fix: Call hipStreamSynchronize(stream1) before the CPU read. [a]\n"
    ) in text


def test_a_rate_says_what_was_delayed_and_never_rounds_to_all():
    steps = "MPI_Irecv(buf0, request0)", READ
    made = row("exposed", *steps, gated=Tally(1000, 999), natural=Tally(100, 3))
    assert words.how_often([made]) == (
        "wrong in 99% of the trials in which the other rank was delayed, "
        "and in 3% of ordinary trials"
    )


def test_every_reason_that_the_runner_stores_has_a_plain_form():
    def texts(node):
        if isinstance(node, ast.JoinedStr):
            yield "".join(getattr(part, "value", "") if isinstance(part, ast.Constant) else "x"
                          for part in node.values)  # fmt: skip
        elif isinstance(node, ast.Constant):
            yield str(node.value)
        elif not isinstance(node, ast.Expr) or not isinstance(node.value, ast.Constant):
            for child in ast.iter_child_nodes(node):
                yield from texts(child)

    stored = [
        text
        for path in (ROOT / "coherence/runner/measure").glob("*.py")
        for text in texts(ast.parse(path.read_text()))
        if " " in text and JARGON.search(text)
    ]
    assert len(stored) > 10
    whole = [f"its control is exposed: {t}" if t.startswith("but ") else t for t in stored]
    assert [text for text in map(reasons.reworded, whole) if JARGON.search(text)] == []


def test_stored_results_read_plainly():
    stored = read(ROOT / "reports/h200/2-ranks.jsonl")
    comparison = compare(Column.of(ucx("1.18.1")), Column.of(ucx("1.17.0")))
    said = [
        screen(lambda console: summary(stored, console)),
        screen(lambda console: difference(comparison, [], console)),
        *words.MEANINGS.values(),
        *map(words.example, stored.rows),
    ]
    assert [text for text in said if JARGON.search(text)] == []


def test_a_finding_gives_the_pattern_and_then_the_ids():
    found = Matrix([ucx("1.17.0"), ucx("1.18.1")]).findings[0]
    assert found.sentence.startswith("cudaMemset, then cudaMemcpyAsync on another stream")
    assert found.sentence.endswith("wrong data up to UCX 1.17.0, hidden by a wait from UCX 1.18.1")
    assert found.unsaid[0] == "memset_then with observer=copy and sync=none"


def test_the_summary_names_its_baseline_and_the_fix_for_what_got_worse():
    text = screen(lambda console: summary(ucx("1.17.0"), console, ucx("1.18.1")))
    _, against = text.split("Against CUDA 13.0, UCX 1.18.1: 3 changes for the worse")
    assert "was masked (hidden by a wait), now exposed (wrong data)" in against
    assert "Fix: Record an event on the null stream" in against


def test_a_known_fault_is_not_shouted_as_a_new_one():
    known = Known([KnownFault("a", "the vendor knows")])
    text = screen(lambda console: summary(file(result("a", "violation")), console, known=known))
    assert "BROKEN" not in text and "No violation but the known faults below." in text


@pytest.mark.parametrize(
    ("old", "new", "when"),
    [
        ("5.2.3", "6.3.3", "between ROCm 5.2.3 and ROCm 6.3.3"),
        ("6.3", "6.4", "between ROCm 6.3 and ROCm 6.4"),
        ("6.3.2", "6.3.3", "in ROCm 6.3.3"),
    ],
)
def test_a_change_is_laid_at_a_release_only_if_none_lies_between(old, new, when):
    runs = [file(result("a", v), run=header(n)) for n, v in ((old, "masked"), (new, "exposed"))]
    assert Matrix(runs).findings[0].steps[0].when == when


def test_a_downgrade_is_not_told_as_a_series():
    old, new = ucx("1.18.1"), ucx("1.17.0")
    assert "up to" not in Matrix([new], baseline=Column.of(old)).findings[0].sentence


def test_what_else_differs_is_said_once():
    def run(version, mpi, a, b):
        return file(result("a", a), result("b", b), run=header(version, components={"MPI": mpi}))

    found = Matrix([run("6.2", "8", "masked", "pass"), run("6.4", "9", "exposed", "hung")]).findings
    assert len(found) == 2
    assert other_differences(found) == ["Also different from ROCm 6.2 to ROCm 6.4: MPI 8 -> 9."]


@pytest.mark.parametrize(
    ("names", "split"),
    [
        (["CUDA 13.0, UCX 1.15", "CUDA 13.0, UCX 1.16"], ("CUDA 13.0, UCX", ["1.15", "1.16"])),
        (["ROCm 6.2", "ROCm 6.2, XNACK=1"], ("ROCm", ["6.2", "6.2, XNACK=1"])),
        (["ROCm 6.2"], ("", ["ROCm 6.2"])),
        ([], ("", [])),
    ],
)
def test_a_shared_prefix_leaves_each_column_a_name(names, split):
    assert headers.shared_prefix(names) == split


@pytest.mark.parametrize(
    ("stream", "said"),
    [("null", "(0)"), ("null of GPU 1", "(0) on GPU 1"), ("per_thread", "(hipStreamPerThread)")],
)
def test_a_fix_compiles_and_names_its_step_without_a_number(stream, said):
    advice = f"Call hipStreamSynchronize({stream}) before step 3."
    made = row("exposed", KERNEL, "hipStreamSynchronize(stream2)", KERNEL, advice=advice)
    assert reasons.fix(made) == f"Call hipStreamSynchronize{said} before the 2nd kernel."
    assert "with hipStreamSynchronize only for another stream" in words.pattern([made])


def test_the_summary_leads_with_the_decision_and_judges_its_cross_checks():
    text = screen(lambda console: summary(ucx("1.17.0"), console, ucx("1.18.1")))
    assert text.splitlines()[1].startswith("Not accepted")
    assert "That is no fault" in text and "masked (hidden by a wait)" in text


def test_the_notice_has_each_pattern_of_the_summary_once():
    stored = read(ROOT / "reports/h200/2-ranks.jsonl")
    exposed = answers(Column.of(stored))[0].patterns
    text = notice(Matrix([stored]))
    violations = sum(row.verdict == "violation" for row in stored.results)
    assert f"{len(exposed) + violations} patterns gave wrong data" in text
    assert text.count("\n### ") == len(exposed) + violations
