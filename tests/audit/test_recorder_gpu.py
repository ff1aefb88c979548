"""Kernels, copies, graphs and threads, from a real program over each stand-in runtime."""

import re
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("programs") / "gpu_calls.cpp"
TEXT = PROGRAM.read_text()


def line_at(offset):
    return TEXT.count("\n", 0, offset) + 1


SCENARIOS = {
    it[1]: range(line_at(it.start()), line_at(it.end()) + 1)
    for it in re.compile(r"(?ms)^void (\w+)\(\) \{.*?^\}").finditer(
        TEXT, TEXT.index("// Scenarios"), TEXT.index("// The end of the scenarios")
    )
}
EARLIER = [line_at(it.start()) for it in re.finditer(r";  // earlier", TEXT)]
LATER = {line_at(it.start()): it[1] for it in re.finditer(r";  // later(?:: (.+))?", TEXT)}


@pytest.fixture(scope="module", params=["hip", "cuda"])
def found(request, audit, stand_in, mpich):
    program = stand_in.compile(PROGRAM, api=request.param)
    ran = audit(*mpich.launcher(1), program, env=mpich.env)
    assert ran.found and ran.found["exit_code"] == 0, ran.output
    assert ran.found["api"] == request.param
    return ran.found


def line_in(lines, side):
    own = (it["line"] for it in side["stack"] if it["file"] == str(PROGRAM))
    return next((line for line in own if line in lines), None)


def findings_of(found, scenario):
    return [it for it in found["findings"] if line_in(SCENARIOS[scenario], it["earlier"])]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_a_scenario_gives_what_its_marks_say(found, scenario):
    lines = SCENARIOS[scenario]
    marks = zip(
        (it for it in EARLIER if it in lines), (it for it in LATER if it in lines), strict=True
    )
    expected = [(earlier, later, LATER[later] or "race", 1) for earlier, later in marks]
    if "cpu_" in scenario and found["coverage"]["watchpoints_refused"]:
        pytest.skip("the system refuses watchpoints")
    if scenario.startswith({"hip": "cuda_", "cuda": "hip_"}[found["api"]]):
        expected = []
    assert expected == [
        (
            line_in(lines, it["earlier"]),
            line_in(lines, it["later"]),
            " ".join([it["certainty"], *it["doubts"]]),
            len(it["pairs"]),
        )
        for it in findings_of(found, scenario)
    ]


def test_each_finding_is_of_one_scenario_in_its_racy_form(found):
    assert sum(len(findings_of(found, it)) for it in SCENARIOS) == len(found["findings"])
    for it in found["findings"]:
        assert "racy_forms" in str(it) and "correct_forms" not in str(it)
        assert it["other_earlier"] == it["other_later"] == []


def test_a_finding_names_the_kernel_and_its_line(found):
    (finding,) = findings_of(found, "pointer_in_an_argument")
    assert finding["earlier"]["kernel"] == "count_up(int*)"
    assert finding["earlier"]["line"] in EARLIER


@pytest.mark.parametrize(
    "scenario", ["cpu_reads_a_copy", "cpu_in_a_host_function_before_an_upload"]
)
def test_a_watched_byte_stands_for_the_whole_copy(found, scenario):
    if found["coverage"]["watchpoints_refused"]:
        pytest.skip("the system refuses watchpoints")
    assert [it["memory"]["size"] for it in findings_of(found, scenario)] == [64]


def test_a_byte_that_was_not_seen_to_change_stands_for_itself(found):
    if found["coverage"]["watchpoints_refused"]:
        pytest.skip("the system refuses watchpoints")
    (finding,) = findings_of(found, "cpu_reads_the_one_element_that_keeps_its_value")
    assert (finding["memory"]["offset"], finding["memory"]["size"]) == (0, 4)


def test_no_stack_holds_the_recorder(found):
    assert "recorder.so" not in str(found["findings"])


def test_each_step_counts_towards_one_finding(found):
    assert [it["times"] for it in findings_of(found, "streams_made_in_each_step")] == [50]


def test_each_launch_site_is_measured(found):
    assert [it for it in found["coverage"]["kernels"] if not it["samples"]] == []
