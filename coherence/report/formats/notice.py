"""A notice for a site's users: what gives wrong data on the new version, worst first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from coherence.errors import InputError
from coherence.report import words
from coherence.report.changes import history
from coherence.report.formats.markup import code, text
from coherence.report.formats.notice_items import CALLS, Item, Version, clipped, items
from coherence.report.hazards.races import AUDIT
from coherence.report.matrix import Matrix
from coherence.results import endings
from coherence.results.baselines import nearest_baseline
from coherence.results.bugs import bugs
from coherence.results.columns import Column
from coherence.results.compare import Comparison, compare
from coherence.results.facets import release, version_key
from coherence.results.flags import launches, selection_flags
from coherence.results.grouping import grouped
from coherence.results.rows import FAILURES, is_written, outcome
from coherence.results.schema import Result
from coherence.results.status import proves_nothing

MOST_WORDS = 900
ROOM_FOR_BLANKS = 40  # words
MOST_EXAMPLES = 3  # of the patterns under one heading; the others get a line each
MOST_BUGS = 20
BLANK = "FILL IN"

Shown = dict[int, str]  # by an item's place: its example or its line


def notice(matrix: Matrix) -> str:
    versions = [Version(new, _comparison(matrix, new)) for new in _new_columns(matrix)]
    missing = [gap.name for gap in matrix.gaps]
    warnings = [f"> **Missing:** there are no results for {_names(missing)}."] if missing else []
    if not versions:
        blocks = ["# No notice", *warnings, "No run left results, so nothing is known."]
        return "\n\n".join(blocks) + "\n"
    found = items(versions)
    new = _names([words.title(version.new) for version in versions])
    old = _names([version.old.name for version in versions if version.old])
    head = [
        f"# {new}: what to check in your code",
        *warnings,
        *(f"> {warning}" for warning in _warnings([version.new for version in versions])),
        f"We change {f'from {old} ' if old else ''}to {new} on {_blank('the date of the change')}.",
        _summary(versions, found, old),
    ]
    tail = [
        *(_audit() if any(one.is_race for one in found) else ()),
        "## Not tested",
        " ".join(_limits(versions)),
        "## Going back, and help",
        f"To go back to {old or 'the earlier version'}: {_blank('the command, and until when')}",
        *_old_bugs(versions),
        f"Questions, and the full report: {_blank('a contact')}",
    ]

    def whole(shown: Shown) -> str:
        return "\n\n".join([*head, *_body(found, shown), *tail]) + "\n"

    def added(shown: Shown, place: int, *forms: str) -> Shown | None:
        tried = (shown | {place: form} for form in forms if form)
        room = MOST_WORDS - ROOM_FOR_BLANKS
        return next((more for more in tried if len(whole(more).split()) <= room), None)

    shown: Shown = {}
    for place, one in enumerate(found[:MOST_BUGS]):
        if one.is_bug:  # to name every bug goes before any example
            shown = added(shown, place, one.line) or shown
    for place, one in enumerate(found):
        first = place < MOST_EXAMPLES or found[place - MOST_EXAMPLES].heading != one.heading
        forms = (one.example, one.line) if first or one.is_bug else (one.line or one.example,)
        if not (more := added(shown, place, *forms)):
            break  # what follows is less bad, and must not take its place
        shown = more
    return whole(shown)


def _body(found: list[Item], shown: Shown) -> Iterator[str]:
    numbers = count(1)
    for heading, places in grouped(range(len(found)), lambda at: found[at].heading).items():
        yield f"## {heading}"
        if heading == CALLS:
            yield "Synchronize the stream after these calls. Other sizes may do the same."
        examples = [found[at] for at in places if shown.get(at) == found[at].example]
        lines = [found[at].line for at in places if at in shown and shown[at] == found[at].line]
        for one in examples:
            yield f"### {text(clipped(one.title)) or f'Example {next(numbers)}'}\n\n{one.example}"
        if lines:
            yield ("### Also\n\n" if examples else "") + "\n".join(lines)
        if left := len(places) - len(examples) - len(lines):
            yield f"This notice leaves out {left:,} of the {len(places):,} in this section."


def _old_bugs(versions: list[Version]) -> Iterator[str]:
    """Going back is not safe in itself."""
    olds = (version.old for version in versions if version.old)
    if found := {bug.symptoms[0].bug: bug for old in olds for bug in bugs(old)}:
        names = words.some((bug.vendor.name for bug in found.values() if bug.vendor), 2, "; ")
        number = words.count(len(found), "bug")
        yield text(f"That version has {number} that can break correct code{names and ': '}{names}.")


def _blank(what: str) -> str:
    return f"**({BLANK}: {what})**"


def _names(names: Sequence[str]) -> str:
    return text(words.some((clipped(name, 10) for name in names), 3, "; "))


def _warnings(columns: list[Column]) -> Iterator[str]:
    files = [file for column in columns for file in column.files]
    if any(file.run.emulated for file in files):
        yield "Emulated: the real runtime ran on an emulator. No real GPU gave these results."
    if any(file.run.simulated and not file.run.emulated for file in files):
        yield "Simulated: this says nothing about any real GPU or runtime."
    if not all(file.finished for file in files):
        yield "Unfinished: a run did not reach its last test."
    if any(map(endings.faults, files)):
        yield "A test crashed or hung."
    if any(map(proves_nothing, files)):
        yield "A run was not shown able to find a race, so finding none proves little."


def _summary(versions: list[Version], found: list[Item], old: str) -> str:
    if not any(file.tested for version in versions for file in version.new.files):
        return "Nothing was tested, so nothing is known about this version."
    bugs = sum(one.is_bug for one in found)
    patterns = [one for one in found if one.is_pattern]
    said = [
        f"Our tests found {words.count(bugs, 'bug')} that can break correct code."
        if bugs
        else "No test of correct code gave wrong data."
    ]
    if patterns:
        said.append(
            f"Code that lacks a synchronization, or misuses a call, gave wrong data in "
            f"{words.count(len(patterns), 'pattern')}. The tests delay one step to force each "
            "race; ordinary trials have no delay."
        )
    if not old:
        said.append("There is no earlier run to compare with.")
    elif patterns:
        fresh = sum(one.is_new for one in patterns)
        said.append(f"Of the patterns that were also tested on {old}, {fresh or 'none'} got worse.")
    return " ".join([*said, *_luck(versions)])


def _luck(versions: list[Version]) -> Iterator[str]:
    """Or a pattern that the notice does not list would look safe."""
    rows = (row for version in versions for row in version.new.rows.values())
    masked = words.by_pattern(r for r in rows if outcome(r) == "masked" and is_written(r))
    if masked:
        title, (row, *_) = next(iter(masked.items()))
        # The title of an older result names buffers, and no snippet here declares them.
        has_facts = isinstance(row, Result) and row.step_facts
        example = f" One is: {text(clipped(title))}." if has_facts else ""
        number = words.count(len(masked), "pattern")
        yield f"In {number}, code that lacks a wait works only by luck.{example}"


def _audit() -> list[str]:
    return [
        "## Check your application",
        "Load the `coherence` tool, build with `-g`, and put its audit in front of your launch "
        "line, with a short input. It names both source lines of each race that it sees.",
        code([AUDIT], "sh"),
    ]


def _limits(versions: list[Version]) -> Iterator[str]:
    columns = [version.new for version in versions]
    files = [file for column in columns for file in column.files]
    yield "A pattern that is not listed may still be unsafe. OpenMP offload was not tested."
    flags = (one for file in files for one in launches(file))
    chosen = any(any(selection_flags(one).values()) for one in flags)
    if chosen or any(file.run.suite == "smoke" for file in files):
        yield "Only a selection of the tests was run."
    if any(file.run.flags is None for file in files):
        yield "The results do not record which tests were chosen, so some may have been left out."
    for what, outcomes in {"did not finish": FAILURES, "could not run here": ("skipped",)}.items():
        keys = {key for c in columns for key, row in c.rows.items() if outcome(row) in outcomes}
        if keys:
            yield f"{words.count(len(keys), 'test')} {what}."
    skips = Counter(r.reason for c in columns for r in c.rows.values() if outcome(r) == "skipped")
    if reasons := [clipped(reason, 20) for reason, _ in skips.most_common(2) if reason]:
        yield text(f"Most often, {'; or '.join(reasons)}.")
    if lacking := {key for version in versions for key in version.not_repeated}:
        yield f"{words.count(len(lacking), 'test')} of the earlier run did not run again."


def _new_columns(matrix: Matrix) -> list[Column]:
    """With a baseline, each that is judged. Else the last, with its release's other settings."""
    if matrix.baselines:
        return matrix.candidates[-1:] if matrix.history else matrix.candidates
    columns = [column for column in matrix.columns if not column.run.simulated] or matrix.columns
    if not columns:
        return []
    series = [column for column in columns if column.run.series == columns[-1].run.series]
    newest = [c for c in series if release(c.run.stack) == release(series[-1].run.stack)]
    return newest[-1:] if matrix.history or len(newest) == len(series) else newest


def _comparison(matrix: Matrix, new: Column) -> Comparison | None:
    if matrix.baselines or not matrix.history:
        found = matrix.comparison(new)
        return None if found and found.old.holds(new.files[0]) else found
    # A stack that ran beside it serves only as an older release.
    last, own = history.previous(new, matrix.columns), version_key(release(new.run.stack))
    series = [column for column in matrix.columns if column.run.series == new.run.series]
    earlier = [last] if last else [c for c in series if version_key(release(c.run.stack)) < own]
    try:
        return compare(nearest_baseline(new.run, earlier), new) if earlier else None
    except InputError:
        return None
