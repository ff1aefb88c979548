"""The fix, the terminal's text and the page."""

import shutil
from typing import get_args

import pytest
from audit import made_up
from audit.made_up import NULL, ONE, PER_THREAD, audit, coverage, finding, kernel, memory, side

from coherence.audit.findings import Doubt, Queue
from coherence.audit.output import names, words
from coherence.audit.output.fixes import fix
from coherence.audit.output.page import page
from coherence.audit.output.terminal import text

IN_GRAPH = {"graph": made_up.launch(60)}
FIXES = {
    "call hipStreamSynchronize(stream 2) before halo.cpp:88": finding(),
    "call hipStreamSynchronize(0) before halo.cpp:88": finding(made_up.memset(), made_up.cpu()),
    "call hipStreamSynchronize(hipStreamPerThread) before": finding(kernel(stream=PER_THREAD)),
    "(stream 2) before halo.cpp:90": finding(later=side("c", "copy", "read", 90, stream=NULL)),
    "call hipEventRecord(event, stream 2) after halo.cpp:85 and hipStreamWaitEvent(stream 1, "
    "event) before halo.cpp:90, or use one stream": finding(later=kernel("read", ONE, 90)),
    "; make the event with hipEventReleaseToSystem": finding(
        later=kernel("read", Queue("nonblocking", 3, 1))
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
    "a barrier or a join of the threads": finding(made_up.cpu("write"), doubts=["threads"]),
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
        "rests on the disputed rule memset-device",
        "a stand-in for the GPU runtime, not on a GPU",
        "CUDA calls were judged by HIP's rules",
        "ranks 0-3, 8 of 512",
        "at 1 of 2 launch sites; not at relax<3><<<>>> at halo.cpp:99",
        "4,096 of a rank's 1,048,576 bytes were not watched",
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


def test_long_lists_stop_and_point_to_the_page():
    many = [finding(later=made_up.isend(line)) for line in range(100, 130)]
    many += [finding(doubts=["atomics"])] * 40
    made = audit(*many)
    shown = text(made, "audit/index.html")
    assert (shown.count("\npossible: "), shown.count("both kernels may use atomics")) == (5, 5)
    assert "And 10 more races: see audit/index.html" in shown and "And 35 more." in shown
    assert "30 races, and 40 possible races." in shown
    assert "And 7 more races" in text(audit(*[finding()] * 10))  # at the same two lines


def test_every_doubt_has_a_reason():
    assert set(words.DOUBTS) == set(get_args(Doubt))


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
    typical.write_text(page(made_up.typical(), "my audit"), encoding="utf-8")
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
        assert force in tab.inner_text("#next")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 375

        tab.goto(f"{typical.as_uri()}#finding-f0")  # a link opens the fold
        playwright.expect(tab.locator("#finding-f0")).to_be_visible()

        tab.goto(odd.as_uri())
        assert tab.locator("img, script").count() == 0
        assert "<img src=x onerror=alert(1)>{{7*7}}" in tab.inner_text("#races")
