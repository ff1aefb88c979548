"""The fix, the terminal's text and the page."""

import shutil
from pathlib import Path
from typing import get_args

import pytest
from audit import made_up
from audit.made_up import (
    NULL,
    ONE,
    PER_THREAD,
    audit,
    coverage,
    finding,
    kernel,
    memory,
    possible,
    side,
)

from coherence.audit.findings import Doubt, Gap, KnownEntry, Outcome, StreamId
from coherence.audit.folder import Folder
from coherence.audit.output import names, reasons, words
from coherence.audit.output.coverage import LIMITS
from coherence.audit.output.fixes import fix
from coherence.audit.output.next_step import Paths
from coherence.audit.output.page import page
from coherence.audit.output.terminal import text
from coherence.audit.status import exit_code

PATHS = Paths(Folder(Path("my audit")))
KNOWN = KnownEntry("read by hand", "", None, expired=False)
GAP = Gap("no-mpi", "no MPI call was seen", "link it")
WRITE_KNOWN = "coherence audit --traces 'my audit' --write-known known.toml"
CONFIRM = "coherence audit --confirm 'my audit' -- srun -n 8 ./app 'my input.dat'"
FWRITE = side("fwrite", "file", "read")
IN_GRAPH = {"graph": made_up.launch(60)}
FIXES = {
    "call hipStreamSynchronize(stream 2) before halo.cpp:88": finding(),
    "call hipStreamSynchronize(0) before halo.cpp:88": finding(made_up.memset(), made_up.cpu()),
    "call hipStreamSynchronize(hipStreamPerThread) before": finding(kernel(stream=PER_THREAD)),
    "(stream 2) before halo.cpp:90": finding(later=side("c", "copy", "read", 90, stream=NULL)),
    "call hipEventRecord(event, stream 2) after halo.cpp:85 and hipStreamWaitEvent(stream 1, "
    "event) before halo.cpp:90, or use one stream": finding(later=kernel("read", ONE, 90)),
    ", and create the event with hipEventReleaseToSystem": finding(
        later=kernel("read", StreamId("nonblocking", 3, 1))
    ),
    "call MPI_Wait on the request of halo.cpp:88 before halo.cpp:90": finding(
        made_up.isend(), kernel(line=90)
    ),
    "call MPI_Win_flush_local": finding(side("MPI_Get", "one-sided", "write", blocking=False)),
    "call MPI_Wait on": finding(side("MPI_Rget", "one-sided", "write", blocking=False)),
    "hipFreeAsync on stream 2 at halo.cpp:88": finding(
        later=side("hipFree", "free", "free"), memory=memory("pool")
    ),
    "move the hipFreeAsync at halo.cpp:88 behind halo.cpp:85, on stream 2": finding(
        side("hipFreeAsync", "free", "free", blocking=False, stream=ONE), kernel()
    ),
    "its own descriptor, or hold a lock from halo.cpp:30": made_up.descriptor(),
    "or wait there for an event made with hipEventReleaseToSystem": finding(doubts=["visibility"]),
    "(stream 2) before halo.cpp:88, once the thread of halo.cpp:85": finding(doubts=["threads"]),
    "in place of hipEventDisableSystemFence": finding(doubts=["visibility", "no-fence"]),
    "if the string reaches these bytes, call": finding(later=made_up.cpu(), doubts=["string"]),
    "calls __threadfence_system()": finding(later=made_up.cpu(), doubts=["flag"]),
    "(stream 2) before halo.cpp:88": finding(later=FWRITE),
    "threads between halo.cpp:20 and halo.cpp:88": finding(
        side("CPU", "cpu", "write", 20), doubts=["threads"]
    ),
    "after the graph launch at halo.cpp:60": finding(kernel(**IN_GRAPH), kernel("read", ONE)),
    "before the graph launch at halo.cpp:60": finding(made_up.isend(), kernel(**IN_GRAPH)),
    "in the capture, call hipEventRecord after halo.cpp:85": finding(
        kernel(**IN_GRAPH), kernel("read", line=86, **IN_GRAPH)
    ),
}


@pytest.mark.parametrize("wanted", FIXES)
def test_the_fix_names_the_call_and_the_place(wanted):
    assert wanted in fix(FIXES[wanted], "hip")
    assert "hip" not in fix(FIXES[wanted], "cuda").replace("the hipFreeAsync at", "")


def test_a_race_on_the_terminal():
    assert text(audit(finding())).splitlines()[:6] == [
        "race: MPI_Isend sends 4,096 bytes that a kernel may not have written yet (ranks 0-7)",
        "  halo.cpp:85  pack<<<>>> on stream 2 writes them",
        "  halo.cpp:88  MPI_Isend reads them",
        "  halo.cpp:40  hipMalloc allocated them: at offset 256 in 65,536 bytes of device memory",
        "  fix: call hipStreamSynchronize(stream 2) before halo.cpp:88",
        "  seen 800 times; id: 3fa9c1d2",
    ]


@pytest.mark.parametrize("show", [text, page])
def test_without_debug_information_there_is_an_offset_and_one_hint(show):
    bare = finding(kernel(file=None), made_up.isend(file=None))
    shown = show(audit(bare, bare))
    assert "exchange (app+0x1058)" in shown and shown.count("build with -g") == 1
    assert "build with -g" not in show(audit(finding()))


@pytest.mark.parametrize("show", [text, page])
def test_each_gap_and_each_disputed_rule_is_told(show):
    made = made_up.typical()
    made.api = "cuda"
    shown = show(made).replace("&#39;", "'").replace("&lt;", "<").replace("&gt;", ">")
    for part in (
        "memset-device",
        "stand-in",
        "HIP's rules",
        "ranks 0-3, 8 of 512",
        "16,000 launches from 2 call sites",
        "refused watchpoints (Permission denied)",
        "hipStreamWaitValue32 (70 calls), hipMemcpy3D (2 calls)",
        "libomptarget.so reaches the GPU",
        "read its calls",
    ):
        assert part in shown


@pytest.mark.parametrize("show", [text, page])
def test_finding_nothing_is_no_silent_all_clear(show):
    clean = show(audit())
    assert "No race in what was seen" in clean and "ranks 0-7 of 8" in clean
    blind = show(audit(coverage=coverage(ranks=[], calls=0, kernels=[]), exit_code=None))
    assert "No call was observed" in blind and "No race" not in blind


def test_what_samples_miss_is_no_partial_coverage():
    seen = coverage(kernels=[made_up.site("relax", 99, 0)], unwatched_bytes=4096)
    assert "\n! " not in text(audit(coverage=seen))


@pytest.mark.parametrize(
    ("findings", "gaps", "code", "verdict", "last"),
    [
        ([finding(), possible()], [GAP], 1, "1 race, 1 gap in", "fix the open race, and audit"),
        ([possible()], [GAP], 4, "Incomplete: 1 gap", "close the open gap"),
        ([finding(known=KNOWN)], [GAP], 4, "Incomplete: 1 race (1 acc", WRITE_KNOWN),
        ([possible()], [], 5, "Undecided: 1 possible race.", CONFIRM),
        ([possible("noise"), possible("no-runs")], [], 5, "Undecided: 2", CONFIRM),
        ([possible("noise"), possible(known=KNOWN)], [], 5, "Undecided", WRITE_KNOWN),
        ([finding(doubts=["atomics"])], [], 5, "Undecided", "by hand"),
        ([finding(later=made_up.cpu(), doubts=["flag"])], [], 5, "Undecided", "by hand"),
        ([finding(doubts=["visibility", "no-fence"])], [], 5, "Undecided", WRITE_KNOWN),
        ([finding(made_up.isend(), FWRITE, ["threads"])], [], 5, "Undecided", WRITE_KNOWN),
        ([made_up.descriptor(doubts=["no-overlap-seen"])], [], 5, "Undecided", "by hand"),
        ([possible(known=KNOWN)], [], 0, "No race in what was seen; 1 possible", "Nothing is open"),
        ([made_up.note(), possible("same", "cleared")], [], 0, "No race", "my audit/audit.html"),
    ],
)
def test_the_exit_code_the_verdict_and_the_last_line_agree(findings, gaps, code, verdict, last):
    made = audit(*findings, gaps=gaps)
    shown = text(made, PATHS, ["A remark."])
    assert exit_code(made) == code and f"\n{verdict}" in shown
    assert shown.splitlines()[-2] == "A remark." and last in shown.splitlines()[-1]
    assert not code or "no race" not in (shown + page(made)).lower()


@pytest.mark.parametrize("command", [[], ["env", "KEY=(hidden)", "app"], ["sh", "-c", "a\nb"]])
def test_a_command_that_would_not_run_as_stored_is_left_to_the_user(command):
    shown = text(audit(possible(), command=command), Paths(known=Path("k.toml")))
    assert shown.endswith("coherence audit --confirm DIR --known k.toml -- COMMAND")


def test_a_possible_is_in_full_unless_a_race_is_open():
    alone, beside = (
        text(audit(finding(known=KNOWN), possible())),
        text(audit(finding(), possible())),
    )
    assert "possible: a kernel may read 4,096 bytes" in alone and "may read them" in alone
    assert "possible: MPI_Irecv at halo.cpp:70, then pack<<<>>> at halo.cpp:85; id: " in beside
    for shown in (alone, beside):
        assert "reads cannot be measured" in shown and "fix: call MPI_Wait" in shown


@pytest.mark.parametrize(
    ("made", "headline"),
    [
        (finding(doubts=["unmeasured"]), "sends 4,096 bytes that a kernel may still be writing"),
        (finding(doubts=["unmeasured", "visibility"]), "that a kernel may have written, and"),
        (finding(made_up.isend(), kernel(), ["unmeasured"]), "a kernel may write 4,096 bytes"),
        (finding(kernel("read"), made_up.memset(), ["kernel-reads"]), "may still be reading"),
        (finding(later=made_up.cpu(), doubts=["string"]), "the CPU may access"),
        (finding(later=made_up.cpu()), "the CPU accesses"),
        (finding(later=FWRITE), "fwrite() saves 4,096 bytes that a kernel may not have written"),
    ],
)
def test_a_headline_states_only_what_is_known(made, headline):
    assert headline in words.headline(made)


@pytest.mark.parametrize("show", [text, page])
def test_an_experiment_gives_its_evidence_or_its_advice(show):
    proven = show(audit(possible("differs", "race")))
    assert "rank 1 sent other data at halo.cpp:91" in proven and "be measured" not in proven
    assert reasons.OUTCOMES["constant"].advice in show(audit(possible("constant")))
    assert "(24 reversals)" in show(audit(possible("same", "cleared")))


def test_other_call_stacks_are_listed_by_their_distinct_lines():
    others = [made_up.isend(line) for line in (88, 89, 89, 90, 91, 92, 93)]
    shown = text(audit(finding(other_later=others, other_earlier=[kernel()])))
    assert [line for line in shown.splitlines() if "also" in line] == [
        "  also later: MPI_Isend at halo.cpp:89",
        "  also later: MPI_Isend at halo.cpp:90",
        "  also later: MPI_Isend at halo.cpp:91, and 2 more",
    ]


def test_long_lists_stop_and_point_to_the_page():
    many = [finding()] * 30 + [possible()] * 40 + [made_up.note()] * 9
    shown = text(audit(*many, *[possible("same", "cleared")] * 4), PATHS)
    assert [shown.count(f"\n{it}: ") for it in ("possible", "note", "cleared")] == [5, 3, 3]
    for rest in (
        "10 more races",
        "35 more possible races",
        "6 more notes",
        "1 more cleared finding",
    ):
        assert f"And {rest}: see my audit/audit.html." in shown
    assert "30 races, 40 possible races, 9 notes, 4 cleared findings." in shown


def test_every_doubt_and_every_outcome_has_its_words():
    assert set(reasons.DOUBTS) == set(get_args(Doubt))
    assert set(reasons.OUTCOMES) == set(get_args(Outcome))
    settled = {name for name, it in reasons.OUTCOMES.items() if not it.advice}
    assert settled == {"differs", "fails", "reversed", "same"}


def test_kernels_are_named_without_their_parameters():
    assert names.function("void (anonymous namespace)::f<g(int)>(h (*)(int))") == (
        "(anonymous namespace)::f<g(int)>"
    )
    assert len(names.function("Kokkos::Impl::" * 500)) == names.LONGEST


def test_no_control_character_reaches_the_terminal():
    made = made_up.odd()
    assert all(line.isprintable() for line in text(made).split("\n"))
    assert all(each.fix.isprintable() for each in made.findings)


def test_the_page_in_chromium(tmp_path):
    playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    typical, odd = tmp_path / "typical.html", tmp_path / "odd.html"
    typical.write_text(page(made_up.typical(), PATHS), encoding="utf-8")
    (undecided := tmp_path / "undecided.html").write_text(page(audit(possible())), "utf-8")
    odd.write_text(page(made_up.odd()), encoding="utf-8")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program)
        tab = browser.new_page(viewport={"width": 375, "height": 700})
        tab.goto(typical.as_uri())
        assert tab.locator("#races .card:visible").count() == 5
        assert tab.locator("#possible .card:visible, .stack:visible").count() == 0
        tab.locator("#finding-b0 summary").click()
        assert "/src/app/main.cpp:12" in tab.inner_text("#finding-b0")
        force = "coherence audit --force 'my audit' -- srun -n 8 ./app 'my input.dat'"
        for command in (force, CONFIRM, WRITE_KNOWN):
            assert command in tab.inner_text("#next")
        assert tab.locator("#limits li:visible").all_inner_texts() == list(LIMITS)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375

        tab.emulate_media(media="print")
        assert tab.locator(":is(#possible, #notes, #cleared) .card:visible").count() == 4
        assert "/src/app/main.cpp:12" in tab.inner_text("#finding-f0")
        assert tab.locator("#finding-3fa9c1d2 .stack:visible").count() == 10
        tab.emulate_media(media="screen")

        tab.goto(f"{typical.as_uri()}#finding-f0")  # a link opens the fold
        playwright.expect(tab.locator("#finding-f0")).to_be_visible()

        tab.goto(undecided.as_uri())
        assert tab.locator("#possible .card:visible").count() == 1

        tab.goto(odd.as_uri())
        assert tab.locator("img, script").count() == 0
        assert "<img src=x onerror=alert(1)>{{7*7}}" in tab.inner_text("#races")
