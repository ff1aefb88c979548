"""Does this call wait? A gate goes in front of it, and it returns early or it does not."""

from typing import Any

from msgspec.structs import replace

from coherence.oracle import analyse, schedule
from coherence.oracle.contract import contract
from coherence.oracle.plan import Entry
from coherence.results.schema import WRONG_DATA, CallResult, Share
from coherence.runner.measure.forcing import GatedCounts
from coherence.runner.measure.judge import Judge
from coherence.runner.measure.trials import Budget
from coherence.runner.measure.verdicts import merged_shares


def unmeasured(entry: Entry, api: str, behaviour: Any, reason: str = "") -> CallResult:
    (step,) = entry.listing.steps
    rule = contract(api, disputed=True).waits_by(step.effect)
    kinds = (a.place.memory for a in step.accesses if hasattr(a.place, "memory"))
    access = step.accesses[-1]
    return CallResult(
        id=entry.id,
        hash=entry.listing.hash,
        call=step.name(api),
        memory=" to ".join(kinds),
        offset=access.start,
        size=access.stop - access.start,
        behaviour=behaviour,
        promise="need not wait"
        if not rule
        else "disputed"
        if rule.grade == "disputed"
        else "waits",
        grade=rule.grade if rule and rule.grade != "disputed" else "",
        source=rule.source if rule else "",
        reason=reason,
    )


def measured(judge: Judge, entry: Entry) -> CallResult:
    listing, api = entry.listing, judge.api
    if not judge.budget.gates:
        return unmeasured(entry, api, "skipped", "gates are off")
    if obstacle := judge.obstacle(analyse(listing, api)):
        return unmeasured(entry, api, *obstacle)
    target = schedule.in_front(listing)
    budget = Budget(gated=judge.budget.gated, natural=0, unseen=0, seconds=0)
    seen = judge.measure(listing, [target], budget)
    forced = seen.gated.get(target.conflict.pair, GatedCounts(0.0))
    behaviour, reason = "waits" if forced.waited == 0 else "returns early", ""
    if bool(forced.counted) == (forced.waited == 0):
        behaviour = "varies"
    if seen.failure:
        behaviour, reason = "error", seen.failure
    elif seen.exposed:
        behaviour, reason = "violation", WRONG_DATA
    mine = replace(
        unmeasured(entry, api, behaviour, reason),
        trials=forced.tally.trials,
        early=forced.counted,
        shares={behaviour: Share(1, [judge.ranks.host])},
    )
    result: CallResult = judge.ranks.world.allreduce(mine, op=_merged)
    return result


def _merged(a: CallResult, b: CallResult) -> CallResult:
    failed = [row for name in ("violation", "error") for row in (a, b) if row.behaviour == name]
    chosen = failed[0] if failed else a
    agreed = a.behaviour == b.behaviour or failed
    return replace(
        chosen,
        behaviour=chosen.behaviour if agreed else "varies",
        trials=a.trials + b.trials,
        early=a.early + b.early,
        shares=merged_shares(a.shares, b.shares),
    )
