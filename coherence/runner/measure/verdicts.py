"""From what one rank measured to its verdict, and from all ranks' verdicts to one result."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import TypeVar

from msgspec.structs import replace

from coherence.oracle import Analysis, Conflict, Control
from coherence.oracle.controls import unseen_orderings
from coherence.oracle.plan import Proof
from coherence.program.effects import Op
from coherence.results.schema import CAP, Result, Share, Verdict
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.trials import Measurement

# The first of these that any rank comes to is the job's.
PRECEDENCE = ("violation", "error", "exposed", "inconclusive", "unseen", "masked", "pass")
SHARED_QUEUE = "its streams share a hardware queue here, which orders them"
ROOT_NEEDED = "no rank can enter the collective late, since a step before its wait needs them all"
SAME_BYTES = "the write stores the bytes that were there, so no check can tell the two orders apart"
COPIED_AT_ONCE = "MPI copies a message of this size at once, so no delay can force it"
WITHOUT_CONTROL = "it has no synchronization to take out; each check was shown to reject wrong data"
NO_DELAYS = "nothing was delayed (--no-gates)"
T = TypeVar("T", int, str)


@dataclass(frozen=True)
class RankVerdict:
    verdict: Verdict
    reason: str = ""
    waited_in: str = ""


@dataclass(frozen=True)
class Outcome:
    """A program's measurement and verdict on this rank."""

    seen: Measurement
    conclusion: RankVerdict

    def exposes(self, race: Conflict | None) -> bool:
        """Wrong data from another race of the control proves nothing about this one."""
        seen = self.seen
        if race is None:
            return seen.exposed
        if race.gate == "none" or not seen.gated:
            return seen.naturally_exposed
        return seen.proves(race.pair)

    def forced(self, race: Conflict | None) -> GatedCounts | None:
        return self.seen.gated.get(race.pair) if race else None

    def copied_at_once(self, race: Conflict | None) -> bool:
        """The buffer was overwritten while the peer held back, and the old data still arrived."""
        forced = self.forced(race)
        return bool(race and _sends(race) and forced and forced.counted and not forced.exposed)

    def rounds_to_repeat(self, race: Conflict | None) -> int:
        """If no delay forced the race: the ordinary trials that show it again, 19 times in 20."""
        seen = self.seen
        if not seen.naturally_exposed or (race and race.pair in seen.gated):
            return 0
        return ceil(3 * seen.rounds / seen.wrong_rounds)


def _sends(race: Conflict) -> bool:
    return race.gate in ("peer", "collective") and race.accesses[0].mode == "read"


def of_racy(analysis: Analysis, seen: Measurement, gates: bool) -> RankVerdict:
    if seen.exposed:
        return RankVerdict("exposed", "; ".join(misuse.text for misuse in analysis.misuses))
    program, last = analysis.listing.steps, len(analysis.listing.steps)
    waits = [forced.waited for forced in seen.gated.values()]
    unforced = [race for race in analysis.races if race.gate == "none"]
    waited = all(step is not None and step < last for step in waits)
    if waits and waited and not seen.shared and not unforced:
        index = min(step for step in waits if step is not None)
        call = program[index].name(analysis.api)
        return RankVerdict(
            "masked", f"{call} (step {index + 1}) waited, which nothing promises", call
        )
    if not analysis.races:
        return RankVerdict("unseen", "this runtime forgives the mistake")
    gated = [race for race in analysis.races if race.pair in seen.gated]
    race = next((r for r in gated if seen.gated[r.pair].waited in (None, last)), None)
    shared = [race for race in gated if race.pair in seen.shared]
    race = race or (unforced or shared or gated or analysis.races)[0]
    return RankVerdict("unseen", _why_unseen(analysis, race, seen, gates))


def _why_unseen(analysis: Analysis, race: Conflict, seen: Measurement, gates: bool) -> str:
    first, forced = analysis.listing.steps[race.first], seen.gated.get(race.pair)
    if analysis.listing.steps[race.second].op is Op.CONSUME and race.gate == "none":
        return "only a cache could hide the write from the running kernel, which no delay can force"
    if race.finished:
        return "the write has finished and only a cache could hide it, which no delay can force"
    if not gates:
        return NO_DELAYS
    if first.op is Op.ONE_SIDED and race.gate == "none":
        return "no peer can hold a one-sided operation back"
    if forced is None and analysis.listing.has_loop and not analysis.leaves_a_trace(race):
        return "in these iterations the write changes no byte, so no check can see it"
    if forced is None:
        return "no delay can force it: only steps that overlap in time could leave a wrong value"
    if forced.never_reused:
        return "the allocator never gave the address out again"
    if race.pair in seen.shared:
        return SHARED_QUEUE
    if forced.waited is not None:
        return "the GPU ran the later step only after the earlier one, though no call waited"
    if not forced.counted and race.gate == "collective":
        return ROOT_NEEDED
    if not forced.counted:
        return "the delay always ended before the later step had finished"
    if _sends(race):
        return COPIED_AT_ONCE
    return "the data was right in spite of the delay: the earlier call had done its work at once"


def of_ordered(
    analysis: Analysis, seen: Measurement, controls: Sequence[tuple[Proof, Outcome | str]]
) -> RankVerdict:
    """Each control comes with what it showed, or with why it could not be run."""
    if seen.exposed:
        return RankVerdict("violation")  # all ranks then look for its cause together
    doubts, copied = [], []
    for proof, outcome in controls:
        control = proof.control
        if doubt := _doubt(control, outcome, seen):
            doubts.append((control, doubt))
            if isinstance(outcome, Outcome) and outcome.copied_at_once(control.race):
                copied.append(_copied(analysis, control))
    proven = len(controls) - len(doubts)
    doubts += ((Control(None, conflict), SAME_BYTES) for conflict in unseen_orderings(analysis))
    if doubts and not (proven and len(copied) == len(doubts)):
        if proven + len(doubts) == 1:
            return RankVerdict("inconclusive", doubts[0][1])
        rest = "; ".join(f"{_ordering(analysis, each)}: {doubt}" for each, doubt in doubts)
        were = "was" if proven == 1 else "were"
        every = proven + len(doubts)
        reason = f"{proven} of {every} synchronizations {were} shown to matter. Not shown: {rest}"
        return RankVerdict("inconclusive", reason)
    if controls:
        return RankVerdict("pass", "; ".join(copied))
    if seen.checks_can_fail:
        return RankVerdict("pass", WITHOUT_CONTROL)
    return RankVerdict(
        "inconclusive",
        "it has no synchronization to take out, and no data to check",
    )


def _doubt(control: Control, outcome: Outcome | str, seen: Measurement) -> str | None:
    """Why this ordering is not proven."""
    if isinstance(outcome, str):
        return outcome
    if not outcome.exposes(control.race):
        verdict, reason = outcome.conclusion.verdict, outcome.conclusion.reason
        if outcome.copied_at_once(control.race):
            verdict, reason = "unseen", COPIED_AT_ONCE
        elif verdict == "exposed" and _root_was_needed(control.race, outcome):
            reason = ROOT_NEEDED
        elif verdict == "exposed":
            reason = "never in a delayed trial, so the delay proves nothing here"
        return of_control(verdict, reason)
    conflicts = control.alike or [control.conflict]
    gated = [seen.gated[c.pair] for c in conflicts if c and c.pair in seen.gated]
    if any(forced.never_reused for forced in gated):
        return "the allocator never gave the address out again"
    if not all(forced.counted for forced in gated):
        return "the delay always ended before the wait"
    return SHARED_QUEUE if gated and seen.shared & {c.pair for c in conflicts if c} else None


def of_control(verdict: Verdict, reason: str) -> str:
    """Why a control with this verdict proves nothing."""
    lead = {
        "masked": "it is right even without the synchronization, because",
        "unseen": "it is right even without the synchronization:",
        "exposed": "it goes wrong without the synchronization, but",
        "skipped": "it cannot be tried without the synchronization:",
    }
    return f"{lead.get(verdict, f'its control ended as {verdict}:')} {reason}"


def _root_was_needed(race: Conflict | None, outcome: Outcome) -> bool:
    forced = outcome.forced(race)
    return bool(race and race.gate == "collective" and forced and not forced.counted)


def _ordering(analysis: Analysis, control: Control) -> str:
    if not control.conflict:
        return "the control that the case names"
    first, second = map(analysis.step_name, control.conflict.pair)
    return f"{first} before {second}"


def _copied(analysis: Analysis, control: Control) -> str:
    assert control.conflict
    first, second = map(analysis.step_name, control.conflict.pair)
    return (
        f"the data of {first} is copied at once: it arrived although {second} had overwritten it "
        "while the peer held back, so that wait cannot fail here"
    )


def capped(a: Sequence[T], b: Sequence[T]) -> list[T]:
    return sorted(set(a).union(b))[:CAP]


def merged_shares(a: dict[str, Share], b: dict[str, Share]) -> dict[str, Share]:
    both = {key: (a.get(key, Share(0)), b.get(key, Share(0))) for key in a | b}
    return {key: Share(x.ranks + y.ranks, capped(x.hosts, y.hosts)) for key, (x, y) in both.items()}


def merged(a: Result, b: Result) -> Result:
    """Of a size that does not grow with the number of ranks."""
    conflicts = [
        replace(
            x,
            gated=x.gated + y.gated,
            discarded=x.discarded + y.discarded,
            gate_seconds=max(x.gate_seconds, y.gate_seconds),
        )
        for x, y in zip(a.conflicts, b.conflicts, strict=True)
    ]
    return replace(
        min(a, b, key=lambda result: PRECEDENCE.index(result.verdict)),
        gated=a.gated + b.gated,
        natural=a.natural + b.natural,
        conflicts=conflicts,
        evidence=a.evidence or b.evidence,
        made=capped(a.made, b.made),
        saw=capped(a.saw, b.saw),
        hosts=capped(a.hosts, b.hosts),
        shares=merged_shares(a.shares, b.shares),
    )
