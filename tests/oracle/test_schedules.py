"""The oracle against a machine that tries every schedule."""

from contextlib import nullcontext
from functools import cache
from itertools import product

import pytest
from oracle import schedules
from oracle.samples import built, drawn, with_all_steps, with_libraries

from coherence.fuzz import case_file
from coherence.oracle import APIS, Analysis
from coherence.oracle.contract import Contract, contract

shown = cache(schedules.races)


def disagreements(listings, api, rules=None):
    for listing in listings:
        every = Analysis(listing, api, rules or contract(api)).every
        if {conflict.pair for conflict in every if conflict.racy} != shown(listing, api):
            yield listing


@pytest.mark.parametrize("api", APIS)
def test_the_oracle_finds_the_races_that_some_schedule_shows(api):
    odd = next(disagreements(drawn(1200), api), None)
    assert odd is None, case_file({"odd": odd}, api)


@pytest.mark.parametrize("api", APIS)
def test_so_it_does_with_threads_libraries_and_other_processes(api):
    odd = next(disagreements(with_libraries(400), api), None)
    assert odd is None, "\n".join(odd.setup() + odd.describe(api))
    assert 100 < sum(bool(shown(each, api)) for each in with_libraries(400)) < 300


@pytest.mark.parametrize("api", APIS)
def test_so_it_does_with_the_calls_that_applications_make(api):
    odd = next(disagreements(with_all_steps(1000), api), None)
    assert odd is None, case_file({"odd": odd}, api)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("rule", ["host-function-sees", "kernel-flag", "host-flag"])
def test_the_comparison_notices_one_of_their_rules_missing(api, rule):
    fewer = Contract(each for each in contract(api).rules.values() if each.name != rule)
    assert any(disagreements(with_all_steps(1000), api, fewer))


def sharing(p, *scripts, then=""):
    """A thread for each script: "s" sets one descriptor, "m" multiplies, and "a:" holds lock a."""
    descriptor = p.descriptor()

    def run(script):
        stream = p.stream("nonblocking")
        for section in script.split():
            lock, _, calls = section.rpartition(":")
            with p.lock(lock) if lock else nullcontext():
                for call in calls:
                    if call == "s":
                        p.set_bias(descriptor, p.alloc("pinned", 16))
                    else:
                        p.matmul(descriptor, p.alloc("device", 16), stream)

    run("s")
    for script in scripts:
        with p.thread():
            run(script)
    run(then)


def test_so_it_does_wherever_a_lock_begins_and_ends():
    scripts = ["sm", "a:sm", "b:sm", "s a:m", "a:s m", "a:s a:m", "a:m", "a:s", "a:sm m", "a:smm"]
    for pair in product(scripts, repeat=2):
        assert not any(disagreements([built(sharing, *pair)], "hip")), pair


def test_a_lock_does_not_say_whose_setting_is_left():
    assert not any(disagreements([built(sharing, "a:s", "a:s", then="m")], "hip"))


def copy_then_overwrite(p):
    """Few random programs rest on the rule `copy-source` alone."""
    p.memcpy(p.alloc("device", 64), source := p.alloc("pageable", 64))
    p.host_write(source)


@pytest.mark.parametrize(
    ("api", "rule"),
    [
        ("hip", "null-stream"),
        ("hip", "null-sync"),
        ("hip", "release-default"),
        ("cuda", "event-query"),
        ("cuda", "memset-host"),
        ("cuda", "copy-source"),
    ],
)
def test_the_comparison_notices_one_rule_too_many_or_too_few(api, rule):
    rules = dict(contract(api).rules)
    if rules.pop(rule, None) is None:
        rules[rule] = contract(api, disputed=True).rules[rule]

    assert any(
        disagreements([built(copy_then_overwrite), *drawn(1200)], api, Contract(rules.values()))
    )


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("rule", "call"),
    [
        ("lock", "lock"),
        ("ipc-event", "next_rank_reads_by_ipc"),
        ("mpi-wait", "Put"),
        ("mpi-wait", "Get"),
        ("mpi-wait", "Iallreduce"),
        ("stream-sync", "matmul"),
        ("stream-sync", "launch"),
    ],
)
def test_the_comparison_notices_one_rule_too_few_for_each_kind_of_call(api, rule, call):
    fewer = Contract(each for each in contract(api).rules.values() if each.name != rule)
    assert any(
        disagreements((each for each in with_libraries(400) if each.calling(call)), api, fewer)
    )
