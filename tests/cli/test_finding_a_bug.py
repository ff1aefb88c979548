"""From a symptom to a case: `list --search`, "known since", and `explain --check`."""

import json
import re
from functools import cache

import pytest
from runner.running import CASES

from coherence.cli import main
from coherence.program.loading import call_table, catalogue
from coherence.search import Query

OURS = "--cases", str(CASES)


@cache
def shipped():
    return {variant.case: variant for variant in catalogue() + call_table()}


@pytest.fixture
def ran(capsys):
    return lambda *words: (main(words), *capsys.readouterr())


@pytest.mark.parametrize(
    ("text", "family", "first"),
    [
        ("3869", "memset", "memset_then_read"),
        ("hipMemset()", "memset", "memset_then_read"),
        ("cudaMemsetAsync", "memset", "async_memset_then"),
        ("mpi_reduce", "memset", "memset_erases_sum"),
        ("reductions", "memset", "memset_erases_sum"),
        ("CUDA_ERROR_NOT_FOUND", "modules", "cached_module_lacks_kernel"),
        ("FP8", "descriptors", "descriptor_across_threads"),
        ("https://github.com/ROCm/xla/pull/798/files", "modules", "cached_module_lacks_kernel"),
        ("gridtools #1236", "lifetimes", "send_from_a_reused_address"),  # a dangerous one
        ("ROCm 7.0", "modules", "error_survives"),
    ],
)
def test_a_search_leads_with_the_case(ran, text, family, first):
    code, out, _ = ran("list", "--search", text, "--family", family)
    assert code == 0 and out.startswith(f"{first}, of the family {family}\n")


def test_a_search_of_the_whole_catalogue_ends_in_a_command(ran):
    code, out, _ = ran("list", "--search", "hipErrorNotFound")
    assert code == 0 and out.splitlines()[-2:] == [
        "1 case, 3 tests",
        "For the steps and the fix: coherence explain 'cached_module_lacks_kernel[cache=address]'",
    ]


@pytest.mark.parametrize("word", ["3869", "hipMemset", "MPI_Reduce", "hipErrorNotFound", "FP8"])
def test_results_store_the_words_that_people_search_for(word):
    assert any(word in f"{each.doc} {each.source}" for each in shipped().values())


def test_a_number_is_not_found_inside_another():
    assert Query("853").matches("pull request 853, where") and not Query("853").matches("size=8530")
    assert Query("5.4").matches("ROCm 5.4.0") and not Query("4.0").matches("ROCm 5.4.0")


@pytest.mark.parametrize(
    ("text", "says"),
    [("hipMemsett", "Did you mean hipMemset?"), ("report 17", "fewer words"), ("(*", "no word")],
)
def test_a_search_that_finds_nothing_says_what_to_try(ran, text, says):
    code, out, err = ran("list", *OURS, "--search", text)
    assert (code, out) == (2, "") and says in err


def test_a_search_serves_json_and_quirks(ran):
    rows = json.loads(ran("list", *OURS, "--search", "MPI_Reduce", "--json")[1])
    assert [row["id"] for row in rows] == ["memset_reduce"]
    assert "lazy" not in ran("list", "--quirks", "--search", "stream-sync")[1]


def test_explain_says_since_when_but_not_of_a_users_namesake(ran, tmp_path):
    out = ran("explain", "memset_then_read[memory=device,offset=0,sync=none]")[1]
    assert re.search(r"^Known since: ROCm 5\.4\.0.*0444d20e0.*3869.*5\.5\.1", out, re.M)
    mine = tmp_path / "memset.py"
    mine.write_text(CASES.read_text().replace("memset_send", "memset_then_read"))
    assert "Known since" not in ran("explain", "--cases", str(mine))[1]


def test_check_exits_with_1_on_a_racy_case(ran):
    assert ran("explain", "memset_send", *OURS)[0] == 0
    assert ran("explain", "synced_read", *OURS, "--check")[::2] == (0, "")
    assert ran("explain", "memset_send~fix", *OURS, "--check")[0] == 0
    code, out, err = ran("explain", *OURS, "--check", "--json")
    assert code == 1
    assert err.split()[-4:] == [row["id"] for row in json.loads(out) if not row["ordered"]][-4:]
    assert ran("explain", "cached_module_lacks_kernel[cache=address]", "--check")[0] == 1


@pytest.mark.parametrize("command", ["list", "explain"])
def test_the_output_has_none_of_the_kits_own_words(ran, command):
    out = ran(command, *OURS)[1].replace("Coherence control", "")  # a page of HIP's docs
    assert not re.findall(r"(?i)(?<!~)\b(gated?|natural|twin|control|contract)s?\b", out)
