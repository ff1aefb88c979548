"""The outcome of one check, and one list of them for all ranks."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm

Level = Literal["ok", "warning", "fatal"]
_WEIGHT = {"ok": 0, "warning": 1, "fatal": 2}


@dataclass(frozen=True)
class CheckResult:
    name: str
    level: Level
    found: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.found}. Fix: {self.fix}" if self.fix else self.found


# By check: the worst finding, the first rank and host that has it, and how many ranks have it.
_Worst = dict[str, tuple[CheckResult, str, int]]


def worst_of_all_ranks(
    world: Intracomm | None, mine: list[CheckResult], host: str
) -> list[CheckResult]:
    """Gives every rank the worst result of each check, in one reduction."""
    if world is None:
        return mine
    start = {each.name: (each, f"rank {world.rank} on {host}", 1) for each in mine}
    worst: _Worst = world.allreduce(start, op=_worse)
    return [
        each
        if each.level == "ok" or count == world.size
        else replace(each, found=f"{each.found} ({count} of {world.size} ranks, first {where})")
        for each, where, count in worst.values()
    ]


def _worse(lower: _Worst, higher: _Worst) -> _Worst:
    merged = dict(lower)
    for name, (other, _, more) in higher.items():
        held, where, count = merged.get(name, (other, "", 0))
        if not count or _WEIGHT[other.level] > _WEIGHT[held.level]:
            merged[name] = higher[name]
        elif other.level == held.level:
            merged[name] = held, where, count + more
    return merged
