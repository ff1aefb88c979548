"""Whether two accesses meet in memory, and how sure that is."""

from collections.abc import Collection
from typing import NamedTuple

from coherence.audit.findings import Doubt
from coherence.audit.replay import ranges
from coherence.audit.replay.memory import Region
from coherence.audit.replay.ranges import Ranges, both
from coherence.audit.replay.samples import Written
from coherence.audit.replay.touches import Exact, Reach, Touch
from coherence.program.effects import Mode

# From the surest. A measurement is worth more than a pointer.
GRADES: tuple[Doubt, ...] = ("datatype", "atomics", "varies", "kernel-reads", "unmeasured")


class Overlap(NamedTuple):
    region: Region
    bytes: Ranges
    modes: tuple[Mode, Mode]
    doubts: tuple[Doubt, ...]


def may_meet(old: Touch, new: Touch) -> bool:
    """The two have an allocation in common."""
    if isinstance(old, Reach):
        if isinstance(new, Exact):
            return _may_reach(old, new)
        # Every kernel can reach every symbol, so that alone says nothing.
        written = old.writes.regions | new.writes.regions
        return any(not it.symbol or it in written for it in _common(old, new))
    return _may_reach(new, old) if isinstance(new, Reach) else bool(both(old.bytes, new.bytes))


def overlap(old: Touch, new: Touch) -> Overlap:
    """Call it once all samples are known, since a later one can take a proof back."""
    if isinstance(old, Reach):
        return _two_kernels(old, new) if isinstance(new, Reach) else _with_kernel(old, new)
    if isinstance(new, Reach):
        found = _with_kernel(new, old)
        return found._replace(modes=found.modes[::-1])
    doubts = tuple(dict.fromkeys(old.doubts + new.doubts))
    return Overlap(old.region, both(old.bytes, new.bytes), (old.mode, new.mode), doubts)


def grade(doubts: Collection[Doubt]) -> tuple[int, int]:
    return max((GRADES.index(it) for it in doubts if it in GRADES), default=-1), len(doubts)


def points_into(kernel: Reach, other: Exact) -> bool:
    return any(ranges.within(other.bytes, it, it + 1) for it in kernel.pointers)


def _may_reach(kernel: Reach, other: Exact) -> bool:
    """Outside the runtime's allocations, a kernel with other pointers shows only one byte."""
    return other.region.site is not None or kernel.anything or points_into(kernel, other)


def _with_kernel(kernel: Reach, other: Exact) -> Overlap:
    bytes_ = both(other.bytes, kernel.share)
    modes: tuple[Mode, Mode] = "write", other.mode
    for written in _sure(kernel):
        if written.proves(bytes_):
            return Overlap(other.region, both(written.bytes, bytes_), modes, other.doubts)
    if kernel.writes.ever().proves(bytes_):
        return Overlap(other.region, both(kernel.writes.changed, bytes_), modes, ("varies",))
    if other.mode == "read":
        return Overlap(other.region, other.bytes, modes, ("unmeasured",))
    return Overlap(other.region, other.bytes, ("read", other.mode), ("kernel-reads",))


def _two_kernels(old: Reach, new: Reach) -> Overlap:
    regions = sorted(_common(old, new), key=lambda it: it.start)
    for region in regions:
        if shared := _written_by_both(old, new, region):
            return Overlap(region, shared, ("write", "write"), ("atomics",))
    for writer in (old, new):
        modes: tuple[Mode, Mode] = ("write", "read") if writer is old else ("read", "write")
        for region in regions:
            if written := _changed(writer, region):
                return Overlap(region, written, modes, ("kernel-reads",))
    whole = regions[0].bounds if regions[0].site is not None else (0, 1)
    return Overlap(regions[0], whole, ("write", "read"), ("unmeasured",))


def _common(old: Reach, new: Reach) -> frozenset[Region]:
    """Outside the runtime's allocations, only the same pointer counts."""
    if old.kind == "pageable" and set(old.pointers).isdisjoint(new.pointers):
        return frozenset()
    return old.regions & new.regions


def _written_by_both(old: Reach, new: Reach, region: Region) -> Ranges:
    """Launches from one line often differ in an offset, so what some of them wrote is no sign."""
    first, second = (
        _sure(it) if old.writes is new.writes else [it.writes.ever()] for it in (old, new)
    )
    common = both(both(old.share, new.share), region.bounds)
    for one in first:
        for other in second:
            shared = both(both(one.bytes, common), other.bytes)
            if shared and one.proves(shared) and other.proves(shared):
                return shared
    return ()


def _changed(kernel: Reach, region: Region) -> Ranges:
    return both(both(kernel.writes.changed, region.bounds), kernel.share)


def _sure(kernel: Reach) -> list[Written]:
    """Launches that show no pointer may differ in others, so each speaks for itself alone."""
    own = [kernel.own.written] if kernel.own else []
    return [*own, kernel.writes.steady()] if kernel.pointers else own
