"""The page in real Chromium. Most tests share one tab, and load nothing."""

import re
import shlex
import shutil
from datetime import date
from urllib.parse import urlencode

import pytest
from audit import made_up as audits
from launch import ROOT, coherence
from results.made_up import call, file, header, result
from results.released import h200, unpack_h200

from coherence.audit.output.page import page as audit_page
from coherence.cli import main, parser_for
from coherence.report.coverage.untested import LEFT_OUT
from coherence.report.matrix import Matrix
from coherence.report.page.html import page as written
from coherence.results.columns import Column
from coherence.results.known import Known, KnownFault
from coherence.results.read import read
from coherence.results.schema import ConflictResult, Evidence, Placement, Tally
from coherence.results.vendor_bugs import vendor_bugs
from coherence.runner.job.choice import built_in
from coherence.search import SYNONYMS, Query

playwright = pytest.importorskip("playwright.sync_api", reason="playwright is not installed")
expect = playwright.expect

ODD = "</script><!--<img src=x onerror=alert(1)>\"'&amp;"
SIZES = (8, 64, 4096, 2**20)
DESKTOP = {"width": 1280, "height": 720}
UCX = sorted((ROOT / "reports/ucx").glob("*.jsonl"))
SAMPLE = ROOT / "tests/results/samples/schema-1.jsonl"
# The contrast of each text with the nearest background behind it, as WCAG defines it.
WORST_CONTRAST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (node) => {
    const colour = getComputedStyle(node).backgroundColor;
    return colour.startsWith("rgba") ? behind(node.parentElement) : colour;
  };
  return Math.min(...[...document.querySelectorAll("body *:not(script, svg *)")].map((node) => {
    const ratio = light(getComputedStyle(node).color) / light(behind(node));
    return Math.max(ratio, 1 / ratio);
  }));
}"""
FOCUS_IS_SEEN = """() => {
  const { left, right, top, bottom } = document.activeElement.getBoundingClientRect();
  return [[left + 3, top + 3], [right - 3, bottom - 3]].every(([x, y]) =>
    document.activeElement.contains(document.elementFromPoint(x, y)));
}"""


def sweep(version):
    new = version != "5.3.3"
    wrong = Evidence(
        rank=3, host="n7", where="buf0", expected="0x1", found="0x2", text="a stale fill"
    )
    details = {
        "steps": ["hipMemset(buf0)", "MPI_Send(buf0)"],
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


@pytest.fixture(scope="module")
def tab(browser):
    context = browser.new_context(offline=True, permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(20_000)
    page, complaints = context.new_page(), []
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda sent: sent.url.startswith("file:") or complaints.append(sent.url))
    return page, complaints


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    def saved(matrix):
        path = tmp_path_factory.mktemp("page") / "report.html"
        path.write_text(written(matrix), encoding="utf-8")
        return path.as_uri()

    return saved


@pytest.fixture(scope="module")
def small(saved):
    return saved(Matrix(FILES))


@pytest.fixture(scope="module")
def ucx(saved):
    return saved(Matrix(list(map(read, UCX))))


@pytest.fixture(scope="module")
def h200_page(saved):
    return saved(Matrix([h200()]))


@pytest.fixture
def show(tab, saved):
    page, complaints = tab
    complaints.clear()

    def show(what, section="matrix", **view):
        address = what if isinstance(what, str) else saved(what)
        page.set_viewport_size(DESKTOP)
        page.emulate_media(media="null", color_scheme="light")
        page.goto(f"{address}#{section}?{urlencode(view)}")
        return page

    yield show
    assert complaints == []


def cell(page, row, column):
    name = page.locator("th").get_by_text(row, exact=True)
    return page.locator(".family tr").filter(has=name).get_by_role("button").nth(column)


def ids(page):
    return page.locator("#families tbody th .id")


def test_findings_violations_and_omissions_need_no_script(browser, saved):
    skipped = [result(case, "skipped", reason="no second GPU") for case in ("peer", "ipc")]
    page = browser.new_page(java_script_enabled=False)
    page.goto(saved(Matrix([*FILES, file(*skipped, run=header("5.10.0"))])))
    sections = page.locator("section").evaluate_all("all => all.map(one => one.id)")
    assert sections[:5] == ["violations", "new", "worse", "baseline", "findings"]
    assert "waits up to 5.3.3, returns early from 5.4.0" in page.inner_text("#findings")
    assert "Changed between ROCm 5.3.3 and ROCm 5.4.0" in page.inner_text("#findings")
    assert "Fix: Synchronize the device." in page.inner_text("#findings")
    assert "1 test in ROCm 5.10.0" in page.inner_text("#violations")
    assert "Fix: Synchronize the device." in page.inner_text("#answers")
    untested = page.locator("#untested li").all_inner_texts()
    _, unrecorded, deeper, absent, *left_out, skip = untested
    assert left_out == list(LEFT_OUT)
    assert "do not record" in unrecorded and "deeper than --suite default" in deeper
    assert "rccl, running-kernels" in absent
    assert "no second GPU (2, in ROCm 5.10.0)" in skip
    page.close()


def test_a_cell_opens_its_evidence_and_leads_to_the_fix(show, small):
    page = show(small)
    cell(page, "send", 1).press("Enter")
    dialog = page.get_by_role("dialog")
    said = dialog.inner_text()
    for text in ("MPI_Send", "ROCm 5.4.0", "hipMemset(buf0)", "ranks 0, 1 on n7"):
        assert text in said
    for text in ("delayed: 160 of 160", "will miss it", "stale fill", "Synchronize the device"):
        assert text in said
    assert "[object" not in said
    dialog.get_by_role("button", name="send~fix").click()
    expect(dialog).to_contain_text("fix of: send")
    page.keyboard.press("Escape")
    expect(cell(page, "send", 1)).to_be_focused()


def test_the_call_table_is_a_section_with_a_link(show, small):
    page = show(small, q="hipMemset")
    page.get_by_role("navigation").get_by_text("Which calls wait").click()
    expect(page.locator("#calls h2")).to_be_in_viewport()
    assert page.url.endswith("#calls?q=hipMemset")
    assert page.locator("#matrix .promise").count() == 0
    cell(page, "hipMemset on device memory, offset 0, 64 B", 2).click()
    expect(page.get_by_role("dialog")).to_contain_text("8 of 8 returned early")
    links = page.locator("nav a").evaluate_all("all => all.map(a => a.dataset.section)")
    assert links == page.locator("section").evaluate_all("all => all.map(one => one.id)")


def test_filters(show, small):
    page = show(small)
    expect(ids(page)).to_have_count(6)
    page.check("#checks")
    expect(ids(page)).to_have_count(7)
    page.check("#changed")
    expect(ids(page)).to_have_count(2)
    page.select_option("#outcome", "violation")
    expect(ids(page)).to_have_text(["wait"])


def test_a_view_survives_a_reload_and_back(show, small):
    page = show(small)
    page.locator("#search").press_sequentially("path")
    page.select_option("#outcome", "exposed")
    cell(page, "path[size=64]", 1).click()
    page.reload()
    expect(page.get_by_role("dialog")).to_contain_text("exposed in ROCm 5.4.0")
    expect(page.locator("#outcome")).to_have_value("exposed")
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    expect(cell(page, "path[size=64]", 1)).to_be_focused()
    page.go_back()
    expect(page.locator("#outcome")).to_have_value("")
    expect(ids(page)).to_have_count(4)
    page.go_back()  # the four keys were one step
    expect(page.locator("#search")).to_have_value("")
    expect(ids(page)).to_have_count(6)
    page.go_forward()
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#search")).to_have_value("path")
    expect(ids(page)).to_have_count(4)


def scrolled_to(page, y):
    page.wait_for_function("y => Math.abs(scrollY - y) < 2", arg=y)


def test_back_after_a_section_link_returns_to_where_the_reader_was(show, ucx):
    page = show(ucx, "")
    page.evaluate("scrollTo(0, 40)")
    page.locator("nav a[data-section=matrix]").evaluate("link => link.click()")
    expect(page.locator("#matrix h2")).to_be_in_viewport()
    reading = page.evaluate("scrollY") + 60
    page.mouse.move(5, 300)
    page.mouse.wheel(0, 60)
    scrolled_to(page, reading)
    page.locator("nav a[data-section=stacks]").evaluate("link => link.click()")
    expect(page.locator("#stacks h2")).to_be_in_viewport()
    page.go_back()
    scrolled_to(page, reading)
    page.go_back()
    scrolled_to(page, 40)
    page.go_forward()
    scrolled_to(page, reading)
    page.evaluate("location.hash = '#stacks?q=memset'")  # as if typed
    expect(page.locator("#stacks h2")).to_be_in_viewport()


def test_selecting_text_leaves_the_evidence_open_and_a_click_beside_it_closes_it(show, small):
    page = show(small, row="send", column="ROCm 5.4.0")
    title = page.locator("dialog h2").bounding_box()
    inside, outside = (title["x"] + 150, title["y"] + 8), (10, title["y"] + 8)
    for start, end in ((outside, inside), (inside, outside)):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=4)
        page.mouse.up()
        assert page.get_by_role("dialog").is_visible()
    assert page.evaluate("getSelection().toString()")
    page.mouse.click(*outside)
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_an_address_of_another_report_still_opens(show, small):
    page = show(small, "gone", row=ODD, column="ROCm 9", plot="ROCm 9", q="(*[\\")
    expect(ids(page)).to_have_count(6)
    expect(page.get_by_role("dialog")).to_contain_text(ODD)
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()


def test_a_link_to_a_missing_result_leads_to_those_that_exist(show, small):
    page = show(small, row="send", column="ROCm 9")
    dialog = page.get_by_role("dialog")
    expect(dialog).to_contain_text("ROCm 9")
    expect(dialog.locator(".chip")).to_have_text(["◆ masked", "● exposed", "● exposed"])
    dialog.get_by_role("button", name="ROCm 5.4.0").click()
    expect(dialog).to_contain_text("exposed in ROCm 5.4.0")

    page = show(small, row="path[size=7]", column="ROCm 5.4.0", verdict="violation")
    dialog.get_by_role("button", name="path").click()
    expect(dialog).to_be_hidden()
    expect(ids(page)).to_have_count(len(SIZES))


@pytest.mark.parametrize(
    ("view", "offered"),
    [
        ({"q": "wiat streems"}, None),
        ({"q": "streems"}, ["wait"]),
        ({"q": "MPI_Sendd hipMemset"}, ["send"]),
        ({"q": "deadlock wait"}, ["wait"]),
        ({"q": "MPI_Send", "verdict": "violation"}, ["send"]),
    ],
)
def test_a_filter_that_finds_nothing_offers_one_that_finds_something(show, small, view, offered):
    page = show(small, **view)
    expect(ids(page)).to_have_count(0)
    page.locator("#families .notice button").click()
    if offered:
        expect(ids(page)).to_have_text(offered)
    else:
        expect(ids(page)).to_have_count(6)


def test_exposed_is_not_red_and_no_verdict_rests_on_colour(show, small):
    page = show(small)

    def reddish(button):
        colour = button.evaluate("node => getComputedStyle(node).backgroundColor")
        red, _, blue = map(int, colour[4:-1].split(","))
        return red > blue

    exposed, violation = cell(page, "send", 2), cell(page, "wait", 2)
    assert (reddish(exposed), reddish(violation)) == (False, True)
    assert (exposed.inner_text(), violation.inner_text()) == ("● exposed", "✖ violation")


def test_dark_mode_is_dark_and_both_modes_can_be_read(show, small):
    page = show(small, row="send", column="ROCm 5.4.0")
    assert page.evaluate(WORST_CONTRAST) >= 4.5
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")
    assert page.evaluate(WORST_CONTRAST) >= 4.5
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_the_audit_s_page_shares_the_dark_mode(show, tmp_path):
    path = tmp_path / "audit.html"
    path.write_text(audit_page(audits.typical()), encoding="utf-8")
    page = show(path.as_uri())
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")
    assert page.evaluate(WORST_CONTRAST) >= 4.5


def test_evidence_and_the_filter_print(show, small):
    page = show(small, q="send", verdict="exposed")
    page.emulate_media(media="print")
    expect(page.locator("#search")).to_be_hidden()
    assert "Filter: the search “send”; exposed in any column" in page.inner_text("#matrix")
    cell(page, "send", 1).click()
    page.set_viewport_size({"width": 700, "height": 300})
    expect(page.locator("main")).to_be_hidden()
    dialog = page.get_by_role("dialog")
    assert (
        dialog.evaluate("node => node.scrollHeight == node.clientHeight && node.clientHeight") > 300
    )


def test_a_plot_has_titles_and_a_legend_for_each_column(show, small):
    page = show(small)
    dots = page.locator(".plot circle")
    assert [float(dot.get_attribute("cy")) for dot in dots.all()] == [75, 75, 140, 140]
    assert page.locator(".plot .axis").count() == 2
    assert page.locator(".legend span").all_inner_texts()[:2] == ["With a delay", "With no delay"]
    assert "0% to 50%" in page.inner_text("#plots")
    page.select_option("#plotted", "ROCm 5.3.3")
    assert {dot.get_attribute("cy") for dot in dots.all()} == {"140"}
    assert page.url.endswith("#sweeps?plot=ROCm+5.3.3")


def test_a_plot_shades_where_the_race_stops_and_not_scatter(show, ucx):
    page = show(ucx, plot="CUDA 13.0, UCX 1.17.0")  # its ordinary rate jumps from 30% to 92%
    assert page.locator(".plot").count() and not page.locator(".threshold").count()

    def sizes(case, *wrong):
        for size, count in zip(SIZES, wrong, strict=True):
            verdict = "exposed" if count else "masked"
            yield result(case, verdict, {"size": size}, gated=Tally(8, count))

    page = show(Matrix([file(*sizes("stops", 8, 8, 0, 0), *sizes("rare", 3, 0, 1, 6))]))
    stops, rare = page.locator("figure").all()
    assert [plot.locator(".threshold").count() for plot in (stops, rare)] == [1, 0]
    assert re.search(r"stops between 64 B and 4 KiB", stops.inner_text())


def test_counts_agree_and_add_up(show, ucx):
    page = show(ucx)

    def total(where):
        return sum(map(int, re.findall(r"(\d+) exposed", page.inner_text(where))))

    newest = page.locator("#totals tbody td:nth-last-child(2)").all_inner_texts()
    counts = [[*map(int, text.split("+")), 0][:2] for text in newest]
    assert (counts[0], total("#families")) == ([20, 18], 20)
    assert [sum(column) for column in zip(*counts, strict=True)] == [131, 42]
    # Three more are exposed in the earlier columns alone.
    assert "23 tests" in page.inner_text("header") and "173 tests" in page.inner_text("header")
    page.check("#checks")
    assert total("#families") == 20 + 18


def test_headers_share_their_prefix_and_no_term_needs_the_manual(show, ucx):
    page = show(ucx, changed=1, row="memset_then[observer=copy,offset=0,sync=stream]",
                column="CUDA 13.0, UCX 1.18.1")  # fmt: skip
    heads = page.locator("#families thead").inner_text()
    assert (heads.count("UCX"), heads.count("1.1")) == (1, 5)
    assert "differ" not in page.inner_text("#findings")
    expect(page.locator("dialog .chip")).to_have_text(["? inconclusive", "◆ masked"])
    said = page.locator("body").evaluate(
        "body => [...body.querySelectorAll('header, main, dialog')].map(n => n.textContent).join()"
    )
    assert re.findall(r"(?<!~)\b(?:gate[ds]?|natural|twins?|contract)\b", said) == []


@pytest.mark.parametrize("width", [390, 683])
def test_a_narrow_screen_shows_a_name_and_its_cells_together(show, ucx, width):
    page = show(ucx, changed=1)
    page.set_viewport_size({"width": width, "height": 700})
    line = page.locator("#families tbody tr").first
    line.evaluate("node => node.scrollIntoView({block: 'center'})")
    for part in line.locator("th, button").all():
        expect(part).to_be_in_viewport(ratio=0.99)
    assert re.search(r"exposed\s*1.15.0.*1.17.0.*masked\s*1.18.1", line.inner_text(), re.S)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_long_setting_leaves_room_for_the_values_on_a_phone(show, ucx):
    page = show(ucx)
    page.set_viewport_size({"width": 390, "height": 700})
    line = page.locator("#stacks tbody tr", has_text="OMPI_MCA_btl_vader_single_copy_mechanism")
    value = line.locator("td").first.bounding_box()
    assert value["x"] + value["width"] <= 390


def test_the_search_finds_a_bug_by_what_its_victim_knows(show, h200_page):
    page = show(h200_page)
    for query, case in {
        "3869": "memset_then_read",
        "https://github.com/ROCm/hip/issues/3869": "memset_then_read",
        "hipMemset": "memset_then_read",
        "mpi_reduce HIPMEMSET()": "memset_erases_sum",
        "reduction": "memset_erases_sum",
        "hipErrorNotFound": "cached_module_lacks_kernel",
        "fp8": "descriptor_across_threads",
        "kernel_then[memory=pinned,observer=cpu,sync=none]": "kernel_then",
    }.items():
        page.fill("#search", query)
        found = {name.partition("[")[0] for name in ids(page).all_inner_texts()}
        assert case in found and "kernel_then_kernel" not in found, query
    page.fill("#search", "386")
    expect(ids(page)).to_have_count(0)


def test_the_page_and_the_list_command_read_a_query_alike(show, h200_page):
    page = show(h200_page)
    texts = page.evaluate("rows.map(textOf)")
    for query in (*SYNONYMS, "graphs", "CUDA_ERROR_NOT_FOUND", "nccl", "13.0", "size=64 _"):
        found = list(map(Query(query).matches, texts))
        assert any(found) or query == "unified", query  # that run excluded managed memory
        assert found == page.evaluate("q => rows.map(matcher(q))", query), query


def test_the_evidence_names_a_known_vendor_bug(show, h200_page):
    page = show(h200_page, verdict="violation")
    page.locator("#families tbody button").click()
    bug, said = vendor_bugs()["cuda-small-upload"], page.inner_text("dialog .vendor")
    assert all(fact in said for fact in (bug.name, bug.source, bug.versions, bug.workaround))


def test_each_kind_of_result_offers_only_commands_that_work(show, h200_page, tmp_path, monkeypatch):
    monkeypatch.chdir(unpack_h200(tmp_path).parent)
    offered = show(h200_page).evaluate("""() => Object.values(Object.fromEntries(rows.map((row) => [
        [row.outcomes[0], roleOf(row), Boolean(row.promise), /fine/.test(row.id)],
        [row.outcomes[0], commandsFor(row, 0).map(([, line]) => line)]])))""")
    assert {"skipped", "violation", "waits"} <= {verdict for verdict, _ in offered}
    every = built_in()  # built once, and not for each command
    monkeypatch.setattr("coherence.cli.options.built_in", lambda ids: every)
    for verdict, lines in offered:
        assert (len(lines) == 1) == (verdict == "skipped")
        for line in lines:
            words = shlex.split(line.removesuffix(" > repro.cpp").partition("coherence ")[2])
            if words[0] == "run":  # it needs the GPU
                assert parser_for("run").parse_args(words).k
            else:
                assert main(words) == 0, line


def test_the_commands_are_copied_and_work(show):
    racy = "memset_then_read[memory=device,offset=0,sync=none]"
    matrix = Matrix([read(SAMPLE)])
    page = show(matrix, row=racy, column=matrix.columns[0].name)
    run, explain, export, as_it_is_now = page.locator(".command code").all_inner_texts()
    page.get_by_role("button", name="Copy: Explain it").click()
    expect(page.get_by_text("Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == explain
    assert re.fullmatch(
        rf"mpiexec -n \d coherence run --backend sim --suite smoke -k '{re.escape(racy)}'", run
    )
    expect(page.get_by_text("Add the run's own flags")).to_be_visible()
    assert export == f"coherence export '{racy}' --results schema-1.jsonl > repro.cpp"
    for line in (explain, as_it_is_now.removesuffix(" > repro.cpp")):
        assert "hipMemset" in coherence(*shlex.split(line)[1:]).stdout


def test_the_commands_have_the_runs_flags(show, tmp_path):
    for name, case in (("streams", "first"), ("it's $HOME", "second")):
        (tmp_path / f"{name}.py").write_text(
            f"from coherence import case\n@case()\ndef {case}(p):\n"
            "    p.memset(buf := p.alloc('pinned', 64))\n    p.host_read(buf)\n"
        )
    flags = ["--backend", "sim", "--suite", "full", "--exclude", "managed", "--exclude", "second"]
    flags += ["--device-mpi", "p2p", "--trials", "1"]
    flags += ["--cases", "streams.py", "--cases", "it's $HOME.py"]
    coherence("run", *flags, "-k", "fir", "--out", "a.jsonl", cwd=tmp_path)
    matrix = Matrix([read(tmp_path / "a.jsonl")])
    page = show(matrix, row="first", column=matrix.columns[0].name)
    run, explain, _ = map(shlex.split, page.locator(".command code").all_inner_texts())
    assert run[4:] == ["run", *flags, "-k", "first"]
    for words in (run[4:], explain[1:]):
        assert coherence(*words, cwd=tmp_path).returncode == 0


def test_a_baseline_is_a_column_and_the_decision_leads(show):
    def run(version, verdict):
        rows = result("a", verdict, advice="Wait."), result("b", "pass")
        return file(*rows, run=header("13.0", "CUDA", {"UCX": version}))

    baseline = Column.of(run("1.15.0", "masked"))
    page = show(Matrix([run("1.16.0", "exposed")], baseline=baseline))
    assert page.inner_text("h1").startswith("Not accepted: CUDA 13.0, UCX 1.16.0.")
    assert "Against CUDA 13.0, UCX 1.15.0" in page.inner_text("#baseline")
    assert "Fix: Wait." in page.inner_text("header")
    assert page.locator("#families .column").all_inner_texts() == ["1.15.0 baseline", "1.16.0"]

    # The second is worse than the first, but neither is worse than the baseline.
    baseline = Column.of(run("1.15.0", "exposed"))
    page = show(Matrix([run("1.16.0", "masked"), run("1.17.0", "exposed")], baseline=baseline))
    assert page.inner_text("h1").startswith("Accepted: CUDA 13.0, UCX 1.16.0; ")
    assert "worse" not in (page.inner_text("h1") + page.inner_text("#findings")).lower()


def test_history_known_faults_and_the_bad_host_show(show):
    def night(day, verdict):
        host = Placement(0, f"n{day}", "MI250X", "gfx90a", "", 1)
        run = header(started=f"2026-01-0{day}T01:00:00+00:00", placements=[host])
        return file(result("a", verdict), result("b", "pass"), run=run)

    known = Known([KnownFault("a", ODD, ticket="4711", until=date(2099, 1, 1))])
    nights = [night(1, "pass"), night(2, "violation"), night(3, "pass")]
    page = show(Matrix(nights, known=known, history=True))
    assert re.search(r"Broke in .*01-02.*Recovered in .*01-03", page.inner_text("#history"))
    assert ODD in page.inner_text("#known")
    assert "on n2; known fault, ticket 4711" in page.inner_text("#violations")
    expect(cell(page, "a", 1)).to_contain_text("known")
    cell(page, "a", 1).click()
    assert "ticket 4711, until 2099-01-01" in page.inner_text("dialog")


def test_text_stays_text(show):
    def odd(version, verdict):
        fields = {"family": ODD, "doc": ODD, "steps": [ODD], "source": "javascript:alert(1)"}
        run = header(version, components={ODD: ODD}, label=f"{ODD} {version}", account=ODD)
        skip = result("a", "skipped" if verdict == "pass" else "pass", reason=ODD)
        return file(result(ODD, verdict, reason=ODD, **fields), skip, run=run)

    page = show(Matrix([odd("1", "pass"), odd("2", "violation")]), q=ODD)
    page.locator("#untested").locator("li", has_text=f"{ODD} (1, in {ODD} 1)").locator(
        "summary"
    ).click()
    expect(page.locator("#untested tbody th")).to_have_text(["a"])
    cell(page, ODD, 1).click()
    assert page.inner_text("dialog h2") == ODD
    assert ODD in page.inner_text("#findings")
    explain = page.locator(".command code").nth(1).inner_text()
    assert shlex.split(explain)[2:5] == [ODD, "--cases", f"{ODD}.py"]
    assert page.locator("img, a:not([href^='#'])").count() == 0


def test_a_large_page_builds_rows_on_demand_keeps_the_focus_in_sight_and_prints(show):
    rows = [result(f"case_{number}", "pass") for number in range(45)]
    lacking = file(*rows[1:], run=header("6.1"))
    page = show(Matrix([lacking, *(file(*rows, run=header(f"6.{n}")) for n in (0, *range(2, 40)))]))
    assert ids(page).count() == 0
    assert page.pdf().startswith(b"%PDF")
    assert ids(page).count() == 45

    page.locator(".family summary").press("Enter")
    page.keyboard.press("Tab")
    moves = [
        ("ArrowRight", 1, "0 2"),  # past the cell that was not run
        ("End", 1, "0 39"),
        ("ArrowDown", 25, "25 39"),
        ("ArrowLeft", 30, "25 9"),
        ("ArrowUp", 22, "3 9"),
        ("Home", 1, "3 0"),
    ]
    for key, times, place in moves:
        for _ in range(times):
            page.keyboard.press(key)
        assert page.evaluate("document.activeElement.dataset.cell") == place
        assert page.evaluate(FOCUS_IS_SEEN), key
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.dataset.cell") is None
