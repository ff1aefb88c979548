"""Which programs benchmarks/corpus.py picks."""

import runpy
from collections import Counter

import pytest
from launch import ROOT

module = runpy.run_path(str(ROOT / "benchmarks/corpus.py"))
corpus, build = module["corpus"], module["build"]


@pytest.fixture(scope="module")
def programs():
    return corpus(24, 1, "cuda")


def test_half_are_random_and_half_are_ordered(programs):
    kinds = Counter((each.family == "fuzz", each.analysis.ordered) for each in programs)
    assert list(kinds.values()) == [6, 6, 6, 6]
    assert len({each.family for each in programs}) > 6
    assert len({each.name for each in programs}) == len(programs)
    assert all(bool(each.analysis.races) != each.analysis.ordered for each in programs)


def test_a_longer_corpus_begins_with_the_shorter(programs):
    assert [each.id for each in corpus(5, 1, "cuda")] == [each.id for each in programs[:5]]


def test_a_program_is_not_built_for_the_other_vendor(programs, tmp_path):
    with pytest.raises(ValueError, match="is written for cuda, not for hip"):
        build(programs[0], tmp_path, "hip")
