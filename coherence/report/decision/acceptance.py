"""A run against its baseline, in words: what changed, what was left out, and the decision."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from coherence.errors import Exit, InputError
from coherence.report.decision.known_faults import excused_tests, uses
from coherence.report.words import by_pattern, cause, count, on_hosts, some, title
from coherence.results import endings
from coherence.results.columns import Column, told_apart
from coherence.results.compare import Change, Comparison
from coherence.results.grouping import grouped
from coherence.results.rows import outcome
from coherence.results.status import code_of, objections, own_objections, worst
from coherence.results.upgrades import Choice


@dataclass(frozen=True)
class Acceptance:
    """One column against its baseline."""

    column: str  # its title
    accepted: bool
    sentence: str
    details: list[str]
    baseline: str = ""  # the name of the column that it was judged against; empty if none fits
    choice: str = ""  # why that one, such as "the same stack"; empty if there was no other
    code: Exit = Exit.OK
    comparison: Comparison | None = None  # None if the two cannot be compared

    @property
    def decision(self) -> str:
        """The details end with it, unless nothing could be compared."""
        return self.details[-1] if self.details else self.sentence


def judged(comparison: Comparison, choice: Choice, *, in_sweep: bool) -> Acceptance:
    """In a sweep nobody has accepted the earlier version, so it excuses no violation."""
    against = [*objections(comparison), *(own_objections(comparison.new) if in_sweep else ())]
    old, new = told_apart(comparison.old, comparison.new)
    code, found = code_of(against), replace(comparison, old=old, new=new)
    changes = grouped(found.changes, transition).values()
    details = [*(f"{alike[0].kind}: {in_short(alike)}" for alike in changes), *left_out(found)]
    if choice.refused:
        details.insert(0, passed_over(choice))
    details.append(refusal(why for _, why in against) if against else _accepted(found))
    sentence = _overview(found, choice.why)
    return Acceptance(
        title(new), not code, sentence, details, old.name, choice.why, code, comparison
    )


def not_compared(column: Column, error: InputError) -> Acceptance:
    """A baseline that cannot be compared excuses no violation, and accepts nothing."""
    code = worst([Exit.BAD_INPUT, code_of(own_objections(column))])
    return Acceptance(title(column), False, f"Not compared: {error}", [], code=code)


def refused_alone(column: Column) -> Acceptance | None:
    """For a column of a sweep that has no version before it."""
    code = code_of(own_objections(column))
    sentence = "There is no earlier version to compare it with."
    found = Acceptance(title(column), False, sentence, [own_decision(column)], code=code)
    return found if code else None


def passed_over(choice: Choice) -> str:
    assert choice.refused
    accepted, refused = told_apart(choice.baseline, choice.refused)
    return (
        f"The results of {refused.name} excuse nothing, because they are not accepted against "
        f"{accepted.name}. If this run is refused for their faults, you can list those with "
        "--known, or name one of their files as the baseline."
    )


def _overview(comparison: Comparison, choice: str) -> str:
    """`choice` says why this baseline was taken, where there were several."""
    worse = len(comparison.worse)
    verdict = f"{count(worse, 'change') if worse else 'no change'} for the worse"
    if excused := sum(change.excused for change in comparison.changes):
        verdict += f" apart from {excused:,} accepted as known faults"
    others = count(len(comparison.changes) - worse - excused, "other change")
    old, new, coverage = comparison.old, comparison.new, comparison.coverage
    name = f"baseline {title(old)}" if old.name == new.name else title(old)
    share = f"{coverage.compared:,} of the baseline's " if coverage.lost else ""
    return (
        f"Against {name}{choice and f' ({choice})'}: {verdict}, {others}, "
        f"{share}{count(coverage.tested, 'test')} compared."
    )


def _accepted(comparison: Comparison) -> str:
    carried = " and ".join(_carried(comparison))
    return f"Accepted{_extent(comparison)}{carried and f', with {carried}'}."


def own_decision(column: Column) -> str:
    """The decision with no baseline. Empty if there is no objection and no known fault."""
    if against := [why for _, why in own_objections(column)]:
        return refusal(against)
    rows = len(excused_tests(uses(column.known, [column])))
    return f"Accepted, with {count(rows, 'test')} excused as known faults." if rows else ""


def refusal(reasons: Iterable[str]) -> str:
    return f"Not accepted: {'; '.join(dict.fromkeys(reasons))}."


def _extent(comparison: Comparison) -> str:
    old, new = comparison.old.rows, comparison.new.rows
    ran = [key for key, row in new.items() if outcome(row) != "skipped"]
    judged = sum(key in old and outcome(old[key]) != "skipped" for key in ran)
    if judged == len(new):
        return ""
    rest = {"skipped": len(new) - len(ran), "not tested by the baseline": len(ran) - judged}
    why = ", ".join(f"{number:,} {what}" for what, number in rest.items() if number)
    return f" on {judged:,} of {count(len(new), 'test')} ({why})"


def _carried(comparison: Comparison) -> list[str]:
    old, new = comparison.old, comparison.new
    lost = [outcome(old.rows[key]) for key in comparison.coverage.lost]
    interruptions = sum(len(endings.interruptions(file)) for file in new.files)
    carried = [
        (len(lost), "test", "of the baseline not compared"),
        (lost.count("violation"), "violation", "of the baseline not tested again"),
        (len(excused_tests(uses(new.known, [new]))), "test", "excused as known faults"),
        (len(comparison.carried_over - set(new.entries)), "violation", "that the baseline has too"),
        (interruptions, "interruption", "with no recorded fault"),
        (sum(file.doubled for file in new.files), "test", "stored more than once"),
    ]
    return [f"{count(number, noun)} {what}" for number, noun, what in carried if number]


def transition(change: Change) -> str:
    return f"{change.before} -> {change.after}{on_hosts(change.hosts)}: {change.why}"


def in_short(alike: Sequence[Change]) -> str:
    """For changes with one transition."""
    first, tests = alike[0], count(len({change.key for change in alike}), "test")
    why = cause(first.row) if first.after == "skipped" else ""
    names = some(by_pattern(change.row for change in alike), 1)
    return f"{transition(first)}{why and f' ({why})'}, in {tests}: {names}"


def left_out(comparison: Comparison) -> list[str]:
    reasons = {
        "their programs have changed": comparison.rewritten,
        "the baseline lacks them": comparison.added,
        "the kit no longer runs their programs": comparison.dropped,
        "the unfinished run did not get to them": comparison.unreached,
    }
    return [
        f"{count(len(keys), 'test')} not compared, because {why}: {some((k.id for k in keys), 2)}"
        for why, keys in reasons.items()
        if keys
    ]
