"""Does this call wait? A gate goes in front of it, and it returns early or it does not."""

from typing import Any

from msgspec.structs import replace

from coherence.facts import Cause
from coherence.oracle import analyse, schedule
from coherence.oracle.contract import contract
from coherence.oracle.plan import Entry
from coherence.results.schema import WRONG_DATA, Behaviour, CallResult, Share
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.judge import Judge
from coherence.runner.measure.trials import Budget, Measurement
from coherence.runner.measure.verdicts import NO_DELAYS, merged_shares

ATTEMPTS = 5
LONG_GATE = 0.02  # seconds; a repeat starts with a gate that outlasts a scheduler's time slices
UNDECIDED = (
    f"{ATTEMPTS} attempts showed neither a wait nor an early return; "
    "run it again on a machine that is less busy"
)
FAILED = ("violation", "error")
PRECEDENCE = (*FAILED, "varies", "returns early", "skipped", "waits")  # among the ranks


def unmeasured(entry: Entry, api: str, behaviour: Any, reason: str = "") -> CallResult:
    (step,) = entry.listing.steps
    rule = contract(api, disputed=True).waits_by(step.effect)
    kinds = (a.place.memory for a in step.accesses if hasattr(a.place, "memory"))
    access = step.accesses[-1]
    grade: Any = rule.grade if rule and rule.grade != "disputed" else ""
    return CallResult(
        id=entry.id,
        hash=entry.listing.hash,
        call=step.name(api),
        memory=" to ".join(kinds),
        offset=access.start,
        size=access.stop - access.start,
        behaviour=behaviour,
        promise="waits" if grade else "disputed" if rule else "need not wait",
        grade=grade,
        source=rule.source if rule else "",
        reason=reason,
    )


def measured(judge: Judge, entry: Entry) -> CallResult:
    """Collective. A busy machine can stall any call, so an unclear result is measured again."""
    listing, api = entry.listing, judge.api
    if not judge.budget.gates:
        return unmeasured(entry, api, "skipped", NO_DELAYS)
    if obstacle := judge.obstacle(analyse(listing, api)):
        return unmeasured(entry, api, *obstacle)
    target = schedule.in_front(listing)
    pair, budget = target.conflict.pair, Budget(judge.budget.gated, natural=0, unseen=0, seconds=0)
    attempts: list[GatedCounts] = []
    while True:
        seen = judge.measure(listing, [target], budget, proven={pair: LONG_GATE if attempts else 0})
        attempts.append(seen.gated.get(pair, GatedCounts(0.0)))
        behaviour, reason = _behaviour(seen, attempts)
        mine = replace(
            unmeasured(entry, api, behaviour, reason),
            trials=sum(each.tally.trials for each in attempts),
            early=sum(each.counted for each in attempts),
            shares={behaviour: Share(1, [judge.ranks.host])},
        )
        row: CallResult = judge.ranks.world.allreduce(mine, op=_merged)
        clear = row.shares.keys() in ({"waits"}, {"returns early"})
        if clear or row.behaviour in FAILED or len(attempts) == ATTEMPTS:
            return replace(row, causes=[_cause(row, entry, api)]) if row.broken else row


def _cause(row: CallResult, entry: Entry, api: str) -> Cause:
    rule = contract(api).waits_by(entry.listing.steps[0].effect)
    if row.behaviour == "violation" or not rule:
        return Cause("data", call=row.call)
    return Cause("rule", (rule,), row.call)


def _behaviour(last: Measurement, attempts: list[GatedCounts]) -> tuple[Behaviour, str]:
    """A stall can look like a wait, but nothing else can look like an early return."""
    if last.failure:
        return "error", last.failure
    if last.exposed:
        return "violation", WRONG_DATA
    waits = sum(each.waited == 0 for each in attempts)
    if any(each.counted for each in attempts):
        return "varies" if 2 * waits > len(attempts) else "returns early", ""
    return ("waits", "") if waits else ("skipped", UNDECIDED)


def _merged(a: CallResult, b: CallResult) -> CallResult:
    chosen = min(a, b, key=lambda row: PRECEDENCE.index(row.behaviour))
    shares = merged_shares(a.shares, b.shares)
    differ = chosen.behaviour not in FAILED and {"waits", "returns early"} <= shares.keys()
    return replace(
        chosen,
        behaviour="varies" if differ else chosen.behaviour,
        trials=a.trials + b.trials,
        early=a.early + b.early,
        shares=shares,
    )
