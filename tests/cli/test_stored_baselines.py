"""Sites cannot run a removed ROCm again, so their baselines must go on comparing."""

from functools import cache

import pytest
from msgspec.structs import replace
from results.exit_codes import exit_code
from results.made_up import file
from results.released import h200
from runner.running import run

from coherence.oracle.plan import plan
from coherence.program.loading import Selection
from coherence.results.columns import Column
from coherence.results.compare import compare
from coherence.results.schema import Flags
from coherence.runner.job import choice

SELECTION = Selection(exclude=["managed"], api="cuda")
ANOTHER_RELEASE = """
import sys
from dataclasses import replace
from coherence.cli import main
from coherence.runner.job import choice
every = choice.catalogue()
choice.catalogue = lambda: {}
sys.exit(main())
"""


@cache
def chosen():
    return choice.chosen(SELECTION, choice.built_in())


@cache
def planned():
    return plan(chosen(), "cuda")


def test_an_unchanged_program_keeps_its_hash():
    today = {}
    for entry in planned():
        text = *entry.listing.setup(), *entry.listing.describe("cuda")
        today.setdefault(text, set()).add(entry.listing.hash)
    stored = h200().results
    same = {row.id: (row.hash, today.get((*row.setup, *row.steps))) for row in stored}
    same = {name: pair for name, pair in same.items() if pair[1]}
    assert [name for name, (then, now) in same.items() if then not in now] == []
    assert len(same) > 0.8 * len(stored)


def test_most_stored_calls_keep_their_hashes():
    """A call's result stores no steps, so its hash is all that there is to compare."""
    today, stored = {entry.listing.hash for entry in planned()}, h200().calls
    assert sum(row.hash in today for row in stored) > 0.8 * len(stored)


def test_the_released_h200_run_accepts_the_same_verdicts_from_today_s_suite():
    old, by_hash = h200(), {row.hash: row for row in h200().rows}
    by_id = {(row.id, row.hash): row for row in old.rows}
    rows = [
        by_id.get((entry.id, entry.listing.hash)) or replace(stored, id=entry.id)
        for entry in planned()
        if (stored := by_hash.get(entry.listing.hash))
    ]
    flags, excluded = Flags(exclude=["managed"]), choice.excluded(SELECTION, chosen())
    new = file(*rows, run=replace(old.run, flags=flags, excluded=excluded, planned=len(rows)))
    assert compare(Column.of(old), Column.of(new)).worse == []
    assert exit_code(new, old) == 0


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    out = tmp_path_factory.mktemp("baseline") / "old.jsonl"
    return run(out, "--family", "memset", "--suite", "smoke", cases=None, trials=1)


@pytest.mark.parametrize(
    ("catalogue", "words", "code"),
    [
        ("[replace(v, case=f'new_{v.case}') for v in every]", [], 0),
        ("[v for v in every if v.id != ONE]", [], 0),
        ("[v for v in every if v.id == ONE]", [], 2),
        ("[replace(v, case='new') if v.id == ONE else v for v in every]", ["--exclude", "new"], 1),
    ],
    ids=["all renamed", "one dropped", "most dropped", "renamed and excluded"],
)
def test_a_run_of_another_release_against_a_baseline(tmp_path, baseline, catalogue, words, code):
    fixes = {row["fix"] for row in baseline.rows.values()}
    controls = {name for row in baseline.rows.values() for name in row["controls"]}
    one = next(name for name in baseline.rows if "~" not in name and name not in fixes | controls)
    through = "-c", ANOTHER_RELEASE.format(catalogue.replace("ONE", repr(one)))
    words = *words, "--family", "memset", "--suite", "smoke", "--baseline", baseline.out
    ran = run(tmp_path / "new.jsonl", *words, cases=None, trials=1, through=through)
    assert ran.code == code, ran.said
    assert "withdrawn" not in ran.lines("run")[0]
