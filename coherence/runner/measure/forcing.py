"""After a delayed trial: does it count, must the gate be longer, and is the question settled?"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from coherence.results.schema import Tally
from coherence.runner.execute.checks import Mismatch

CONVINCING_WAIT = 4e-3  # no call takes this long each time by chance
LONGEST_GATE = 0.5


class Limits(NamedTuple):
    trials: int  # that must count
    roots: int  # each must have one that counts: a race at the root tests that rank's GPU alone
    racy: bool
    first_gate: float  # seconds
    may_lengthen: bool = True
    once_proven: int | None = None  # takes the place of `trials` when one of them was wrong
    longest: float = LONGEST_GATE


class GatedTrial(NamedTuple):
    """The tally and the mismatches are this rank's; the rest is pooled over its team."""

    counts: bool  # the gate did its part on every rank
    wrong: bool = False
    reused: bool = True
    waited: int | None = None  # the first step that waited out the gate
    overtaken: bool = False
    root: int = 0
    tally: Tally = Tally()
    mismatches: tuple[Mismatch, ...] = ()


@dataclass(frozen=True)
class GatedCounts:
    seconds: float  # the gate's length
    tally: Tally = field(default_factory=Tally)
    counted: int = 0
    discarded: int = 0
    wrong_trials: int = 0
    proven: bool = False  # wrong while the gate held; else another race may be the cause
    waited: int | None = None  # the step that waits out a gate of any length
    never_reused: bool = False
    overtaken: bool = False  # in a wrong trial, the later step did not wait for the gate
    mismatches: tuple[Mismatch, ...] = ()  # of the most telling trial
    settled: bool = False
    roots: frozenset[int] = frozenset()  # of the trials that counted
    moved: int = 0  # trials in which a reuse got another address
    suspect: int | None = None  # the step that waited out the gate in each trial of the `streak`
    streak: tuple[Tally, ...] = ()

    @property
    def exposed(self) -> bool:
        return self.wrong_trials > 0


def after(trial: GatedTrial, so_far: GatedCounts, limits: Limits) -> GatedCounts:
    telling = trial.mismatches and (trial.overtaken or not so_far.mismatches)
    now = replace(
        so_far,
        wrong_trials=so_far.wrong_trials + trial.wrong,
        overtaken=so_far.overtaken or (trial.wrong and trial.overtaken),
        mismatches=trial.mismatches if telling else so_far.mismatches,
    )
    if trial.counts and trial.reused:
        return _counted(trial, now, limits)
    # One wrong trial outweighs all else, so it is told even if it does not count.
    tally = now.tally + trial.tally if trial.mismatches else now.tally
    now = replace(now, tally=tally, discarded=now.discarded + 1)
    if trial.reused:
        return _missed(trial, now, limits)
    hopeless = now.moved >= limits.trials + 2
    never = hopeless and not now.counted
    return replace(now, moved=now.moved + 1, settled=hopeless, never_reused=never)


def _counted(trial: GatedTrial, now: GatedCounts, limits: Limits) -> GatedCounts:
    roots, proven = now.roots | {trial.root}, now.proven or trial.wrong
    needed = limits.once_proven if proven and limits.once_proven else limits.trials
    return replace(
        now,
        tally=now.tally + trial.tally,
        counted=now.counted + 1,
        proven=proven,
        roots=roots,
        streak=(),
        settled=now.counted + 1 >= needed and len(roots) == limits.roots,
    )


def _missed(trial: GatedTrial, now: GatedCounts, limits: Limits) -> GatedCounts:
    """The gate ran out too soon: it is too short, or some call waits for it."""
    streak = (*now.streak, trial.tally) if trial.waited == now.suspect else (trial.tally,)
    now = replace(now, suspect=trial.waited, streak=streak)
    # Wrong data hints that the call is only slow, and that a longer gate would hold.
    patience = 8 if now.exposed and not now.proven else 1
    long_enough = now.seconds >= patience * max(4 * limits.first_gate, CONVINCING_WAIT)
    if trial.waited is not None and len(streak) >= 3 and long_enough:
        if now.exposed or not limits.racy:
            return replace(now, settled=True)
        tally, discarded = sum(streak, now.tally), now.discarded - len(streak)
        return replace(now, settled=True, waited=trial.waited, tally=tally, discarded=discarded)
    if now.seconds > max(limits.longest, 4 * limits.first_gate) or not limits.may_lengthen:
        return replace(now, settled=True)
    return replace(now, seconds=2 * now.seconds)
