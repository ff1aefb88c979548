"""The page in real Chromium."""

import shutil

import pytest
from results.made_up import call, file, header, result

from coherence.report.html import render
from coherence.report.untested import LEFT_OUT
from coherence.results.schema import ConflictResult, Evidence, Tally

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

ODD = "</script><!--<img src=x onerror=alert(1)>\"'&amp;"
SIZES = (8, 64, 4096, 2**20)


def sweep(version):
    new = version != "5.3.3"
    wrong = Evidence(
        rank=3, host="n7", where="buf0", expected="0x1", found="0x2", text="stale fill"
    )
    details = {
        "steps": ["memset(buf0)", "send(buf0)"],
        "conflicts": [ConflictResult(first=1, second=2, text="both touch buf0", ordered=False)],
        "evidence": wrong if new else None,
        "advice": "Synchronize the device.",
        "fix": "send~fix",
        "saw": [0, 1],
        "hosts": ["n7"],
    }
    return file(
        result("send", "exposed" if new else "masked", **details),
        result("send", "pass", id="send~fix", twin_of="send"),
        result("wait", "violation" if version == "5.10.0" else "pass", family="streams"),
        *(
            result(
                "path",
                "exposed",
                {"size": size},
                natural=Tally(100, 50 if new and size < 100 else 0),
            )
            for size in SIZES
        ),
        call("returns early" if new else "waits"),
        run=header(version),
    )


FILES = [sweep(version) for version in ("5.10.0", "5.3.3", "5.4.0")]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    path = tmp_path / "report.html"
    complaints, pages = [], []

    def show(files, **options):
        path.write_text(render(files), encoding="utf-8")
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("request", lambda sent: sent.url == path.as_uri() or complaints.append(sent.url))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield show
    for page in pages:
        page.close()
    assert complaints == []


def cell(page, row, column):
    name = page.get_by_role("rowheader", name=row, exact=True)
    return page.locator("#families tr").filter(has=name).get_by_role("button").nth(column)


def test_findings_and_violations_need_no_script(show):
    page = show(FILES, java_script_enabled=False)
    assert page.locator("h2").all_inner_texts()[:2] == ["What changed", "Violations"]
    assert "waits up to 5.3.3, returns early from 5.4.0" in page.inner_text("#findings")
    assert "wait in ROCm 5.10.0" in page.inner_text("#violations")


def test_what_was_not_tested_shows_without_a_click_or_a_script(show):
    skipped = [result(case, "skipped", reason="no second GPU") for case in ("peer", "ipc")]
    page = show([file(result("a", "pass"), *skipped)], java_script_enabled=False)
    absent, *left_out = page.locator("#untested li").all_inner_texts()
    assert left_out == list(LEFT_OUT)
    assert "rccl, running-kernels" in absent and "--suite full" in absent
    expect(page.get_by_text("no second GPU (2) peer, ipc")).to_be_visible()


def test_a_cause_of_skips_opens_its_rows(show):
    old = file(result("a", "skipped", reason=ODD), result("b", "pass"), run=header("6.2"))
    new = file(result("a", "pass"), result("b", "pass"), run=header("6.4"))
    section = show([old, new]).locator("#untested")
    section.get_by_text(f"{ODD} (1) a, in ROCm 6.2").click()
    expect(section.locator("tbody th")).to_have_text(["a"])


def test_a_cell_opens_its_evidence_and_leads_to_the_fix(show):
    page = show(FILES)
    cell(page, "send", 1).press("Enter")
    dialog = page.get_by_role("dialog")
    for text in ("ROCm 5.4.0", "memset(buf0)", "160 of 160", "ranks 0, 1 on n7", "stale fill"):
        expect(dialog).to_contain_text(text)
    expect(dialog).to_contain_text("Synchronize the device.")
    dialog.get_by_role("button", name="send~fix").click()
    expect(dialog).to_contain_text("Derived from")
    page.keyboard.press("Escape")
    expect(dialog).to_be_hidden()
    cell(page, "hipMemset on device memory, offset 0, 64 B", 2).click()
    expect(dialog).to_contain_text("8 of 8 returned early")


def test_filters_and_search(show):
    page = show(FILES)
    names = page.locator("#families tbody th")
    expect(names).to_have_count(7)
    page.check("#twins")
    expect(names).to_have_count(8)
    page.check("#changed")
    expect(names).to_have_count(3)
    page.select_option("#outcome", "violation")
    expect(names).to_have_text(["wait"])
    page.select_option("#outcome", "")
    page.fill("#search", "SEND buf0")
    expect(names).to_have_text(["send"])


def test_exposed_is_not_red_and_no_verdict_rests_on_colour(show):
    page = show(FILES)

    def reddish(button):
        colour = button.evaluate("node => getComputedStyle(node).backgroundColor")
        red, _, blue = map(int, colour[4:-1].split(","))
        return red > blue

    exposed, violation = cell(page, "send", 2), cell(page, "wait", 2)
    assert (reddish(exposed), reddish(violation)) == (False, True)
    assert (exposed.inner_text(), violation.inner_text()) == ("● exposed", "✖ violation")


def test_the_plot_follows_the_chosen_column(show):
    page = show(FILES)
    dots = page.locator("#plots circle")
    assert [float(dot.get_attribute("cy")) for dot in dots.all()] == [75, 75, 140, 140]
    page.select_option("#plotted", "ROCm 5.3.3")
    assert {dot.get_attribute("cy") for dot in dots.all()} == {"140"}


def test_text_stays_text(show):
    def odd(version, verdict):
        fields = {"family": ODD, "doc": ODD, "steps": [ODD], "source": "javascript:alert(1)"}
        run = header(version, components={ODD: ODD}, label=f"{ODD} {version}", account=ODD)
        return file(result(ODD, verdict, reason=ODD, **fields), run=run)

    page = show([odd("1", "pass"), odd("2", "violation")])
    cell(page, ODD, 1).click()
    assert page.inner_text("dialog h2") == ODD
    assert ODD in page.inner_text("#findings")
    assert page.locator("img, a").count() == 0


def test_a_large_page_builds_rows_on_demand_and_prints_them_all(show):
    rows = [result(f"case_{number}", "pass") for number in range(60)]
    page = show([file(*rows, run=header(f"6.{minor}")) for minor in range(20)])
    names = page.locator("#families tbody th")
    assert names.count() == 0
    assert page.pdf().startswith(b"%PDF")
    assert names.count() == 60


def test_a_narrow_screen_does_not_scroll_sideways(show):
    page = show(FILES, viewport={"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
