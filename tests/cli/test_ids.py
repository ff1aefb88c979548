"""An id names one program: in `run` under any selection, in `explain` and in `export`."""

import json
from functools import cache

import pytest
from runner.running import run

from coherence.cli import main
from coherence.oracle import APIS
from coherence.oracle.plan import plan
from coherence.program.loading import Selection, catalogue
from coherence.results.read import read

TWIN = "descriptor_across_threads[sharing=locked,gpus=1,observer=cpu]~control"
CATALOGUE = {variant.id: variant for variant in catalogue()}


@cache
def planned_alone(variant, api):
    return {entry.id: entry.listing.hash for entry in plan([CATALOGUE[variant]], api)}


def alone(name, api):
    return planned_alone(name.partition("~")[0], api)[name]


@pytest.mark.parametrize("suite", ["smoke", "default", "full"])
@pytest.mark.parametrize("api", APIS)
def test_a_twin_s_id_does_not_depend_on_what_else_runs(api, suite):
    twins = [e for e in plan(Selection(suite=suite).apply([*CATALOGUE.values()]), api) if e.twin_of]
    assert twins and [e.id for e in twins if alone(e.id, api) != e.listing.hash] == []


@pytest.mark.parametrize(
    ("words", "wanted"),
    [
        (["-k", "descriptor_across_threads"], TWIN),
        (["--family", "calls", "--suite", "smoke"], "call_free"),
        (["--suite", "full", "-k", "event_release_then_send"], "release=none]"),
        (["--fuzz", 12, "--seed", -3, "--quirk", "one-gpu", "--device-mpi", "none"], "draw="),
        (["--fuzz", 2, "--exclude", "pinned", "--exclude", "pool"], "]~"),
    ],
    ids=["twin", "call", "deeper suite", "drawn again", "drawn without"],
)
def test_an_id_of_a_results_file_works_in_each_command(tmp_path, capfd, words, wanted):
    file = read(run(tmp_path / "first.jsonl", *words, cases=None, trials=1).out)
    row = next(row for row in file.rows if wanted in row.id)
    assert main(["explain", row.id, "--json"]) == 0
    (facts,) = json.loads(capfd.readouterr().out)
    assert (facts["id"], facts["hash"]) == (row.id, row.hash)
    assert main(["export", row.id]) == 0
    source = capfd.readouterr().out
    assert all(f"{n}. {step}" in source for n, step in enumerate(facts["steps"], 1))
    again = read(run(tmp_path / "again.jsonl", "-k", row.id, cases=None, trials=1).out)
    assert (row.id, row.hash) in {(each.id, each.hash) for each in again.rows}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["list", "-k", f"{TWIN}9"], "matches no control"),
        (["explain", "fuzz[draw=999,seed=1,n=0]"], "no test"),
        (["explain", "upload_then_kernel[source=pageable,size=64]~fix"], "--api cuda"),
    ],
)
def test_an_id_that_names_nothing_is_refused(capfd, words, message):
    assert main(words) == 2 and message in capfd.readouterr().err
