"""What changed between two runs, and whether it is for the worse."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from coherence.errors import InputError
from coherence.results.bugs import Bug
from coherence.results.columns import Column
from coherence.results.consensus import consensus
from coherence.results.facets import differences, facets
from coherence.results.hosts import hosts_of, separate_runs
from coherence.results.missing import Missing
from coherence.results.read import RunFile
from coherence.results.renamed import with_ids_of
from coherence.results.rows import FAILURES, SEVERITY, Key, Row, is_bulk, outcome
from coherence.results.schema import Result, Run, Tally

Kind = Literal["worse", "better", "neutral", "noise"]
KINDS: tuple[Kind, ...] = ("worse", "better", "neutral", "noise")
ABSENT = "not run"
UNTESTED = "no longer tested"
# HIP gives a new stream or a graph's branch any of its few queues. Of thousands of controls, some
# are hidden that way in each run. The written tests are still held to every such change.
BY_CHANCE = "a hardware queue hides this race in some runs"
HELD_BACK = "the kit skips it here, as it could end the job"
EDITED = "its case file now gives another program"

RARE = 0.01  # a rate below this comes and goes with the load on the node
CHANCE = 0.01


@dataclass(frozen=True)
class Change:
    key: Key
    row: Row  # the newer one, where there are two
    before: str
    after: str
    kind: Kind
    why: str
    excused: bool = False  # for the worse, but accepted as a known fault
    hosts: tuple[str, ...] = ()  # where it got worse, unless it did on all


@dataclass(frozen=True)
class Coverage:
    """How much of the baseline was compared. Controls, fixes and calls count as tests."""

    tested: int  # by the baseline
    lost: list[Key]  # those of them that the new run lacks or skips

    @property
    def compared(self) -> int:
        return self.tested - len(self.lost)


@dataclass(frozen=True)
class Comparison:
    old: Column
    new: Column
    changes: list[Change]
    rewritten: list[Key]  # the same id, but another program
    added: list[Key]
    dropped: list[Key]  # the kit no longer runs their programs
    unreached: list[Key]  # an unfinished run did not get to them

    @cached_property
    def coverage(self) -> Coverage:
        old, new = self.old.rows, self.new.rows
        tested = [key for key, row in old.items() if outcome(row) != "skipped"]
        # A baseline of several runs may also hold an earlier program of a test.
        shared = {(key.id, key.peers) for key in tested if key in new}
        tested = [key for key in tested if key in new or (key.id, key.peers) not in shared]
        lost = [key for key in tested if key not in new or outcome(new[key]) == "skipped"]
        return Coverage(len(tested), lost)

    @property
    def worse(self) -> list[Change]:
        """The changes for the worse that no known fault excuses."""
        return [one for one in self.changes if one.kind == "worse" and not one.excused]

    @cached_property
    def carried_over(self) -> set[Key]:
        """The violations that the baseline has too. One with a new cause is not among them."""
        changed = {change.key for change in self.changes}
        broken = (key for key, row in self.new.rows.items() if outcome(row) == "violation")
        return set(broken) - changed

    def is_new(self, bug: Bug) -> bool | None:
        """None if the baseline has no verdict on any of the bug's tests."""
        tests = set(bug.keys)
        earlier = {it.name for it in self.old.symptoms if it.key in tests and it.name}
        if bug.name in earlier or tests & self.carried_over:
            return False
        before = {outcome(self.old.rows[key]) for key in tests if key in self.old.rows}
        return True if before - {"skipped", *FAILURES} else None


def stack_differences(a: Run, b: Run) -> list[str]:
    """Ignores paths, and variables that belong to one job or rank."""
    return differences(facets(a), facets(b))


def check_baseline(run: Run, baseline: Run) -> None:
    """Needs only the files' first lines, so a run can be refused before any GPU work."""
    if run.simulated != baseline.simulated:
        simulated, real = (run, baseline) if run.simulated else (baseline, run)
        raise InputError(
            f'"{simulated.label}" is simulated and "{real.label}" is not, so neither says '
            "anything of the other. Compare two real runs, or two simulated ones."
        )


def compare(old: Column, new: Column) -> Comparison:
    """Raises InputError if the two cannot be compared at all."""
    check_baseline(new.run, old.run)
    old = with_ids_of(new, consensus(old))
    shared = [key for key in new.rows if key in old.rows]
    if not shared and (new.finished or not old.rows):
        raise InputError(
            f'"{old.name}" and "{new.name}" share no test with the same program and --peers, '
            "so nothing can be compared. Run both with the same cases and --peers. "
            "If a new release of the kit has changed the programs, store a new baseline."
        )
    unshared = [key for key in new.rows if key not in old.rows]
    rewritten = [key for key in unshared if (key.id, key.peers) in old.named]
    added = [key for key in unshared if (key.id, key.peers) not in old.named]
    lacking, dropped, unreached = _lacking(old, new)
    changes = [_excuse(change, new) for change in (*_changes(old, new), *lacking)]
    changes = list(({one.key: one for one in changes} | _worse_by_host(old, new)).values())
    changes.sort(key=lambda change: (KINDS.index(change.kind), change.after != "violation"))
    return Comparison(old, new, changes, rewritten, added, dropped, unreached)


def _lacking(old: Column, new: Column) -> tuple[list[Change], list[Key], list[Key]]:
    """Sorts what only the baseline tested: changes for the worse, dropped, and unreached."""
    missing = Missing(old, new)
    worse: list[Change] = []
    dropped: list[Key] = []
    unreached: list[Key] = []
    derived: dict[Key, str] = {}
    shared = {(key.id, key.peers) for key in old.rows if key in new.rows}
    for key, row in old.rows.items():
        if (key.id, key.peers) in shared or outcome(row) == "skipped":
            continue
        parent = row.twin_of if isinstance(row, Result) else None
        if (key.id, key.peers) in new.named:
            if not parent and missing.changed_by_the_user(key):
                worse.append(Change(key, row, outcome(row), ABSENT, "worse", EDITED))
        elif not new.finished:
            unreached.append(key)
        elif parent:
            derived[key] = parent
        elif missing.dropped_by_the_kit(key, row):
            dropped.append(key)
        else:
            worse.append(Change(key, row, outcome(row), ABSENT, "worse", UNTESTED))
    # A control or a fix goes with the test that it was derived from.
    left_out = {(change.key.id, change.key.peers) for change in worse}
    dropped += [key for key, parent in derived.items() if (parent, key.peers) not in left_out]
    return worse, dropped, unreached


def _changes(old: Column, new: Column) -> Iterator[Change]:
    """The changes in the tests that `new` has."""
    for key, row in new.rows.items():
        earlier = old.named.get((key.id, key.peers))
        if key in old.rows:
            if change := judge(key, old, new):
                yield change
        elif outcome(row) == "violation":
            yield Change(key, row, ABSENT, "violation", "worse", "a new violation")
        elif outcome(row) == "skipped" and earlier and outcome(earlier) != "skipped":
            yield Change(key, row, outcome(earlier), "skipped", *_weigh_skip(row))


def _worse_by_host(old: Column, new: Column) -> dict[Key, Change]:
    """Judges each node alone: in the merged column, one node's result hides another's skip."""
    groups = separate_runs(new.files)
    found: dict[Key, list[Change]] = {}
    for hosts, files in groups.items() if len(groups) > 1 else ():
        own = Column.of(*files, known=new.known)
        never_ran = _skipped_before(files, old)
        for change in _changes(old, own):
            as_before = (
                change.after == "skipped" and (change.key.hash, change.key.peers) in never_ran
            )
            if change.kind == "worse" and not as_before and change.key not in own.excused:
                found.setdefault(change.key, []).append(replace(change, hosts=hosts))
    worse = {}
    for key, changes in found.items():
        first = max(changes, key=lambda one: SEVERITY[one.after])
        alike = [one for one in changes if one.after == first.after]
        named = sorted(host for one in alike for host in one.hosts)
        worse[key] = replace(first, hosts=tuple(named) if len(alike) < len(groups) else ())
    return worse


def _skipped_before(files: list[RunFile], old: Column) -> set[tuple[str, str]]:
    """The hash and peers of what the baseline's own runs on the same hosts skipped."""
    hosts = {host for file in files for host in hosts_of(file)}
    return {
        (row.hash, file.run.peers)
        for file in old.files
        if not hosts.isdisjoint(hosts_of(file))
        for row in file.rows
        if outcome(row) == "skipped"
    }


def _excuse(change: Change, new: Column) -> Change:
    if change.kind != "worse" or not (entry := new.excused.get(change.key)):
        return change
    ticket = f" (ticket {entry.ticket})" if entry.ticket else ""
    return replace(change, why=f"{change.why}, accepted as a known fault{ticket}", excused=True)


def judge(key: Key, old: Column, new: Column) -> Change | None:
    """The change in a test that both columns hold."""
    before, after = outcome(old.rows[key]), outcome(new.rows[key])
    if before != after:
        return Change(key, new.rows[key], before, after, *_weigh(key, old, new))
    if _has_another_cause(old.rows[key], new.rows[key]):
        return Change(key, new.rows[key], before, after, "worse", "a violation with a new cause")
    return None


def _has_another_cause(was: Row, now: Row) -> bool:
    """An old bug must not hide a new one in the same test. An unknown cause shows no change."""
    earlier = {name for cause in was.causes for name in cause.suspects}
    later = (cause.suspects for cause in now.causes if cause.suspects)
    return bool(earlier) and any(map(earlier.isdisjoint, later))


def _weigh(key: Key, old: Column, new: Column) -> tuple[Kind, str]:
    was, now = old.rows[key], new.rows[key]
    before, after = outcome(was), outcome(now)
    if after == "violation":
        return "worse", "a new violation"
    if after == "skipped":
        return _weigh_skip(now)
    if after in FAILURES:
        if before in FAILURES:
            return "neutral", "it still does not finish"
        return "worse", "it does not finish"
    if before in ("skipped", *FAILURES):
        return "neutral", "now tested"
    if before == "violation":
        if after == "inconclusive":
            return "neutral", "no wrong data, but no proof that the test could fail"
        if after not in ("pass", "waits"):
            return "neutral", "the documentation no longer promises it"
        return "better", "the violation is gone"
    if isinstance(was, Result) and isinstance(now, Result):
        if {before, after} == {"unseen", "exposed"} and _rare(was, now):
            return "noise", "a race too rare to show in every run"
        if {before, after} == {"unseen", "exposed"} and is_bulk(now):
            return "noise", BY_CHANCE
        if {before, after} == {"pass", "inconclusive"}:
            return _weigh_power(key, old, new)
        if after == "exposed":
            return "worse", "code that does this now gets wrong data"
        if after == "masked":
            return "neutral", f"{now.waited_in or 'a call'} now waits, which nothing promises"
    elif before == "waits":
        return "worse", "code that relies on the wait now races"
    elif after == "waits":
        return "neutral", "the call now waits, which nothing promises"
    return "neutral", "still not safe to rely on"


def _weigh_skip(row: Row) -> tuple[Kind, str]:
    if isinstance(row, Result) and row.withdrawn:
        return "neutral", HELD_BACK
    return "worse", UNTESTED


def _weigh_power(key: Key, old: Column, new: Column) -> tuple[Kind, str]:
    """Judges a change between `pass` and `inconclusive` by the test's controls."""
    lost = outcome(new.rows[key]) == "inconclusive"
    strong, weak = (old, new) if lost else (new, old)
    row = weak.rows[key]
    assert isinstance(row, Result)
    passed = strong.rows[key]
    assert isinstance(passed, Result)
    causes = set()
    for control in row.controls:
        shown, hidden = (side.named.get((control, key.peers)) for side in (strong, weak))
        if not isinstance(hidden, Result):
            causes.add("unknown")
        elif hidden.withdrawn:
            causes.add("held back")
        elif hidden.verdict != "exposed" and control not in passed.controls:
            causes.add("further")
        elif isinstance(shown, Result) and shown.verdict != "exposed":
            continue  # the pass did not rest on it: MPI copies that send at once
        elif hidden.verdict == "unseen" and isinstance(shown, Result) and _rare(shown, hidden):
            causes.add("rare")
        elif hidden.verdict != "exposed":
            causes.add(hidden.verdict)
    if causes == {"rare"}:
        return "noise", "without its synchronization it fails too rarely to show in every run"
    if is_bulk(row) and causes <= {"unseen", "masked", "rare"} and causes != {"masked"}:
        return "noise", BY_CHANCE
    if not lost:
        return "neutral", "the test is now shown able to fail"
    if "held back" in causes and causes <= {"held back", "further", "masked", "rare"}:
        return "neutral", "its control could end the job on this version, and needs --dangerous"
    if "further" in causes and causes <= {"further", "masked", "rare"}:
        return (
            "neutral",
            "one more of its waits was taken out as a check, and the data stayed right",
        )
    if causes and causes <= {"masked", "rare"}:
        return "neutral", "it is now right even without its synchronization, so it proves nothing"
    return "worse", "the test is no longer shown able to fail"


def _rare(a: Result, b: Result) -> bool:
    """Could one of the two have missed by chance what the other saw?"""
    seen, missed = (a, b) if a.verdict == "exposed" else (b, a)
    return _missable(seen.gated, missed.gated) and _missable(seen.natural, missed.natural)


def _missable(seen: Tally, missed: Tally) -> bool:
    if not seen.wrong or seen.wrong < RARE * seen.trials:
        return True
    if seen.wrong * 2 >= seen.trials:
        return False
    if seen.wrong == 1:  # trials stop soon after the first wrong one, so it gives no rate
        return True
    # At equal rates, the chance that every wrong trial fell into the same run.
    return (seen.trials / (seen.trials + missed.trials)) ** seen.wrong >= CHANCE
