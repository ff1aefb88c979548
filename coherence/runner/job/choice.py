"""Finds the tests that a selection chooses. Any id of a results file selects what it names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from coherence import fuzz
from coherence.errors import InputError
from coherence.oracle import APIS
from coherence.oracle.plan import fewer_collections, plan
from coherence.program import Listing, Test
from coherence.program.loading import (
    CALLS,
    Selection,
    call_table,
    catalogue,
    generated,
    known_since,
)
from coherence.program.memory import MEMORY
from coherence.results import vendor_bugs

DEFAULT_SUITE = Selection()


def since(case: str) -> str:
    """Since which version a case's behaviour is known, be it legal or a vendor's bug."""
    return known_since(case) or vendor_bugs.known_since(case)


def built_in(selection: Selection = DEFAULT_SUITE) -> list[Test]:
    """The kit's tests that a selection can choose from, with the random programs that it names."""
    names = dict.fromkeys(pattern.partition("~")[0] for pattern in selection.keep)
    # The call table goes first: UCX makes a memset wait on any buffer that it has seen.
    tests = [*call_table(), *catalogue(), *fuzz.suite_tests()]
    tests += filter(None, map(fuzz.named, names))
    if not _can_choose_generated(selection, tests):  # they take a while to find
        return tests
    tests += generated()
    whole_ids = {name for name in names if "[setting=" in name and name.endswith("]")}
    deeper = selection.suite == "full" or whole_ids.difference(test.id for test in tests)
    return tests + generated("full") if deeper else tests


def without_call_table(selection: Selection = DEFAULT_SUITE) -> list[Test]:
    return [test for test in built_in(selection) if test.family != CALLS]


def _can_choose_generated(selection: Selection, others: Sequence[Test]) -> bool:
    cases = {re.split(r"[\[~]", pattern)[0] for pattern in selection.keep}
    if any(text not in MEMORY for text in selection.exclude):
        return True  # a text that matches no test is refused
    if selection.families:
        return not {test.family for test in others}.issuperset(selection.families)
    if cases:
        return not {test.case for test in others}.issuperset(cases)
    return selection.suite != "smoke"


@fewer_collections()
def chosen(selection: Selection, tests: Sequence[Test]) -> list[Test]:
    """An excluded memory kind also drops the tests that use it without saying so in their id."""
    kinds = set(selection.exclude).intersection(MEMORY)
    kept = [
        test
        for test in selection.apply(tests)
        if not kinds or not any(kinds & _kinds(each) for each in (test.listing, *test.controls))
    ]
    if not kept:
        raise InputError(f"every test uses {' or '.join(sorted(kinds))} memory; loosen --exclude")
    return with_derived(selection.keep, kept, APIS)


def excluded(selection: Selection, kept: Sequence[Test]) -> list[str]:
    """The hashes of the kit's tests that --exclude, or the lack of --dangerous, takes out."""
    every, ids = built_in(selection), {test.id for test in kept}
    wider = (replace(selection, exclude=(), dangerous=on) for on in {selection.dangerous, True})
    return sorted({v.listing.hash for one in wider for v in one.apply(every) if v.id not in ids})


def with_derived(patterns: Sequence[str], tests: Sequence[Test], apis: Sequence[str]) -> list[Test]:
    """A pattern with a `~` keeps only the tests that have such a control or fix."""
    of_derived = [pattern for pattern in patterns if "~" in pattern]
    if not of_derived:
        return list(tests)
    ids = {v.id: [entry.id for api in apis for entry in plan([v], api)] for v in tests}
    for pattern in of_derived:
        if not any(pattern in name for names in ids.values() for name in names):
            raise InputError(
                f"-k {pattern!r} matches no control or fix. `coherence explain` lists them."
            )
    return [v for v in tests if any(p in name for p in patterns for name in ids[v.id])]


def places(selection: Selection, count: int, seed: int) -> list[Test]:
    """The chosen random programs, before those that the machine cannot run are drawn again."""
    plain = replace(selection, keep=[fuzz.plain_id(pattern) for pattern in selection.keep])
    return plain.apply(fuzz.random_tests(count, seed, selection.exclude))


@fewer_collections()
def drawn(
    selection: Selection, chosen: Iterable[Test], runnable: Callable[[Listing], bool]
) -> list[Test]:
    """For each chosen random program, the first draw that this machine can run."""
    axes = (place.values for place in chosen)
    return [fuzz.drawn(at["seed"], at["n"], selection.exclude, runnable) for at in axes]


def _kinds(listing: Listing) -> set[str]:
    return listing.peer_memories | {buffer.memory for buffer in listing.buffers}
