"""The oracle against a machine that tries every schedule."""

import pytest
from oracle import schedules
from oracle.samples import drawn

from coherence.fuzz import case_file
from coherence.oracle import APIS, Analysis, analyse
from coherence.oracle.contract import Contract, contract


def disagreements(api, races):
    return (each for each in drawn(1200) if races(each) != schedules.races(each, api))


@pytest.mark.parametrize("api", APIS)
def test_the_oracle_finds_the_races_that_some_schedule_shows(api):
    def races(listing):
        return {conflict.pair for conflict in analyse(listing, api).every if conflict.racy}

    odd = next(disagreements(api, races), None)
    assert odd is None, case_file({"odd": odd}, api)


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

    def races(listing):
        found = Analysis(listing, api, Contract(rules.values())).every
        return {conflict.pair for conflict in found if conflict.racy}

    assert any(disagreements(api, races))
