"""Titles, causes, fixes and snippets come from a result's facts, and keep each condition."""

import pytest
from launch import ROOT
from msgspec.structs import replace
from results.made_up import file
from runner.running import keep, run

from coherence.results.anonymize import Anonymizer
from coherence.results.read import read
from coherence.wording import causes, fixes, snippets, titles

CASES = """
from coherence import case

@case(kind=["null", "per_thread", "nonblocking"], gpu=[0, 1])
def second_kernel(p, kind, gpu):
    stream, buf = p.stream(kind, device=gpu), p.alloc("pinned", 64)
    p.kernel(stream, write=p.alloc("pinned", 128))
    p.kernel(stream, write=buf)
    p.host_read(buf)
"""
TITLES = {
    "memset[setting=alone,target=pinned,layout=rows,shape=ragged]": "hipMemset2D (pinned memory)",
    "kernel_then_memcpy[stream=nonblocking,to=pinned,size=64,sync=none]": (
        "A kernel on a non-blocking stream, then hipMemcpy on the null stream, with no wait "
        "(device memory)"
    ),
    "kernel_then_memcpy[stream=nonblocking,to=pinned,size=64,sync=null_stream]": (
        "A kernel on a non-blocking stream, then hipMemcpy on the null stream, with "
        "hipStreamSynchronize only for the null stream (device memory)"
    ),
    "device_copy_then[observer=cpu,sync=none]": (
        "hipMemcpy, then a CPU read, with no wait (device to device memory)"
    ),
    "kernel_then[memory=device,observer=cpu,sync=poll_stream]": (
        "A kernel, then a CPU read, with only hipStreamQuery, which need not flush the write "
        "(device memory)"
    ),
    "graph_copies_to_host[size=64,sync=none]": (
        "hipMemcpyAsync in a graph, then a CPU read, with no wait (device to pinned memory)"
    ),
}


def results(out, *words, cases=None):
    run(out, *words, cases=cases, trials=1)
    return {test.id: test for test in read(out).results}


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return results(tmp_path_factory.mktemp("r") / "r.jsonl", *keep("memset_erases_sum", *TITLES))


def title(test):
    return titles.title(test) + titles.memory([test])


@pytest.mark.parametrize("name", TITLES)
def test_a_title_has_each_condition_of_its_race(healthy, name):
    assert title(healthy[name]) == TITLES[name]


def test_a_title_names_the_calls_that_the_test_is_about(healthy):
    tests = [t for t in healthy.values() if t.case == "memset_erases_sum" and not t.twin_of]
    assert len(tests) > 7
    assert all(title(t).startswith("hipMemset,") and "MPI_Reduce" in title(t) for t in tests)


def test_a_title_does_not_depend_on_any_stored_sentence(healthy):
    for test in healthy.values():
        conflicts = [replace(one, text="", rule="") for one in test.conflicts]
        mute = replace(test, steps=[""] * len(test.steps), setup=[], advice="", conflicts=conflicts)
        assert title(mute) == title(test)


def test_a_snippet_has_the_launch_of_its_graph_and_declares_only_what_it_names(healthy):
    test = healthy["graph_copies_to_host[size=64,sync=none]"]
    lines = snippets.snippet(test, titles.main_conflict(test))
    assert lines[0].startswith("hipGraphLaunch(") and lines[-2] == "// the fix goes here"
    test = healthy["memset_erases_sum[memory=device,offset=0,sync=none]"]
    lines = snippets.snippet(test, titles.main_conflict(test))
    assert len(test.setup) == 3 and snippets.declarations(test, lines) == test.setup[:2]


def test_anonymizing_leaves_the_code_of_each_step_whole(healthy):
    made = file(*healthy.values())
    anonymous = Anonymizer([made]).file(made)
    assert any("/*" in step.code for test in made.results for step in test.step_facts)
    assert [t.step_facts for t in anonymous.results] == [t.step_facts for t in made.results]


def test_a_fix_names_its_stream_as_a_call_takes_it(tmp_path):
    (cases := tmp_path / "cases.py").write_text(CASES)
    tests = results(tmp_path / "r.jsonl", cases=cases)
    for kind, stream in (
        ("null", "0"),
        ("per_thread", "hipStreamPerThread"),
        ("nonblocking", "stream1"),
    ):
        for gpu in 0, 1:
            test = tests[f"second_kernel[kind={kind},gpu={gpu}]"]
            (edit,) = test.edits
            assert (edit.action, edit.stream, edit.before) == ("synchronize", stream, 3)
            assert test.advice == fixes.advice(test.edits, test.step_facts, "hip")
            assert f"hipStreamSynchronize({stream})" in test.advice
            assert ("GPU 1" in test.advice) == (gpu == 1 and kind != "nonblocking")


@pytest.mark.parametrize(
    ("quirk", "name", "rule", "call", "happened"),
    [
        ("event-sync-returns-early", "kernel_then[memory=pinned,observer=cpu,sync=event]",
         "event-sync", "hipEventSynchronize", "hipEventSynchronize returned before the kernel"),
        ("null-ignores-blocking", "kernel_then_memcpy[stream=blocking,to=pinned,size=64,sync=none]",
         "null-stream", "hipMemcpy", "hipMemcpy did not wait for the kernel"),
        ("stream-sync-skips-flush", "kernel_then[memory=device,observer=cpu,sync=stream]",
         "stream-sync", "hipStreamSynchronize", "The CPU read did not see what the kernel"),
    ],
)  # fmt: skip
def test_a_violation_says_which_call_broke_which_rule(tmp_path, quirk, name, rule, call, happened):
    test = results(tmp_path / "r.jsonl", "-k", name, "--quirk", quirk)[name]
    (cause,) = test.causes
    assert (cause.suspects, cause.call) == ((rule,), call)
    assert test.reason == causes.reason(test.causes, test.step_facts)
    assert test.reason.startswith(happened) and cause.rules[0].text in test.reason


def test_a_result_without_facts_is_titled_by_its_stored_steps_and_streams():
    tests = read(ROOT / "tests/results/samples/schema-1.jsonl").results
    racy = [test for test in tests if not test.ordered and titles.main_conflict(test)]
    assert racy and not any(test.step_facts for test in tests)
    for test in racy:
        conflict = titles.main_conflict(test)
        assert all(test.steps[at - 1] in title(test) for at in (conflict.first, conflict.second))
    test = replace(racy[0], setup=["stream1: nonblocking", "stream2: blocking"])
    test.steps = ["kernel(stream1, write=buf0)"] * len(test.steps)
    assert "stream1: nonblocking" in title(test) and "stream2" not in title(test)
