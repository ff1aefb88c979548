"""What a run's flags left out, in words."""

import shlex
from collections.abc import Iterator, Sequence

from coherence.report import words
from coherence.results.columns import Column
from coherence.results.flags import launches, selection_flags, trial_flags
from coherence.results.grouping import grouped
from coherence.results.read import RunFile
from coherence.results.schema import Flags

UNRECORDED = (
    "The results do not record the run's flags, so -k, --exclude or --family may have left out "
    "tests that are not named here."
)
MOST_SENTENCES = 6


def left_out(column: Column) -> list[str]:
    """A sentence that holds for only some of the column's runs names their files."""
    said = [(file, text) for file in column.files for text in dict.fromkeys(_of_run(file))]
    return [
        text
        if len(found) == len(column.files)
        else f"In {words.some((file.path.name for file, _ in found), 3)}: {text}"
        for text, found in grouped(said, lambda pair: pair[1]).items()
    ]


def briefly(columns: Sequence[Column]) -> str:
    """For the first screen, which has no room for each of many runs' own selection."""
    said = words.by_column(columns, left_out)
    if len(said) <= MOST_SENTENCES:
        return " ".join(said)
    first, *others = (list(_of_run(file)) for column in columns for file in column.files)
    common = [text for text in first if all(text in other for other in others)]
    return " ".join(["The runs left out different tests, which the page lists.", *common])


def _of_run(file: RunFile) -> Iterator[str]:
    recorded = launches(file)
    if file.run.flags is None:
        yield UNRECORDED
    for flags in recorded:
        yield from _chosen(flags)
    deeper = [f"the tests of suites deeper than --suite {file.run.suite}"]
    unasked = deeper if file.run.suite != "full" else []
    if not all(flags.dangerous for flags in recorded):
        unasked.append("the tests that need --dangerous")
    if unasked and not any(flags.fuzz for flags in recorded):
        yield f"The run did not ask for {', or '.join(unasked)}."
    others = [shlex.join(trial_flags(flags)) for flags in recorded]
    if len(set(others)) > 1:
        each = "; then ".join(text or "the defaults" for text in others)
        yield f"The run was resumed with other flags: first {each}."
    elif any(others):
        yield f"The run had {others[0]}."


def _chosen(flags: Flags) -> Iterator[str]:
    meanings = {
        "cases": "The run's own cases replaced the kit's tests",
        "fuzz": "Random programs replaced the kit's tests",
        "families": "Only these groups of tests were chosen",
        "keep": "Only the tests whose id contains one of these texts were chosen",
        "exclude": "Tests were left out by a text in their id, or by a kind of memory",
    }
    for name, given in selection_flags(flags).items():
        if given:
            yield f"{meanings[name]}: {shlex.join(given)}."
