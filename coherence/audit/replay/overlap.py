"""Whether two accesses overlap in memory, and how certain that is."""

from collections.abc import Collection
from typing import NamedTuple

from coherence.audit.findings import Doubt
from coherence.audit.replay.accesses import ExactAccess, KernelAccess, MemoryAccess
from coherence.audit.replay.memory import Region
from coherence.audit.replay.ranges import Ranges, intersect
from coherence.audit.replay.samples import WrittenBytes
from coherence.program.effects import Mode

# Doubts about which bytes a call accesses, from the weakest doubt to the strongest.
BYTE_DOUBTS: tuple[Doubt, ...] = (
    "datatype", "shared-memory", "put-back", "atomics", "varies", "kernel-reads", "unmeasured",
)  # fmt: skip


class Overlap(NamedTuple):
    region: Region
    bytes: Ranges
    modes: tuple[Mode, Mode]
    doubts: tuple[Doubt, ...]


def may_overlap(old: MemoryAccess, new: MemoryAccess) -> bool:
    """A quick filter for two accesses that have an allocation in common."""
    if _is_compilers(old, new) or _is_compilers(new, old):
        return False
    if isinstance(old, KernelAccess):
        if isinstance(new, ExactAccess):
            return _may_reach(old, new)
        # Every kernel can reach every symbol, so a symbol counts only if one of them writes it.
        written = old.writes.regions | new.writes.regions
        return any(not it.symbol or it in written for it in _common(old, new))
    if isinstance(new, KernelAccess):
        return _may_reach(new, old)
    return bool(intersect(old.bytes, new.bytes))


def overlap(old: MemoryAccess, new: MemoryAccess) -> Overlap:
    """Call this after the whole trace is read, since a later sample can change the answer."""
    if isinstance(old, KernelAccess):
        return _two_kernels(old, new) if isinstance(new, KernelAccess) else _with_kernel(old, new)
    if isinstance(new, KernelAccess):
        found = _with_kernel(new, old)
        return found._replace(modes=found.modes[::-1])
    doubts = tuple(dict.fromkeys(old.doubts + new.doubts))
    return Overlap(old.region, intersect(old.bytes, new.bytes), (old.mode, new.mode), doubts)


def uncertainty(doubts: Collection[Doubt]) -> tuple[int, int]:
    strongest = max((BYTE_DOUBTS.index(it) for it in doubts if it in BYTE_DOUBTS), default=-1)
    return strongest, len(doubts)


def _is_compilers(access: MemoryAccess, other: MemoryAccess) -> bool:
    """A temporary's place on the stack is soon used for something else."""
    by_gpu_or_cpu = other.call.directive or other.call.action == "cpu"
    return by_gpu_or_cpu and isinstance(access, ExactAccess) and access.temporary


def _may_reach(kernel: KernelAccess, other: ExactAccess) -> bool:
    """In memory that the runtime did not allocate, only the byte at a kernel's pointer counts."""
    return other.region.site is not None or kernel.reaches_all or kernel.points_into(other.bytes)


def _with_kernel(kernel: KernelAccess, other: ExactAccess) -> Overlap:
    bytes_ = intersect(other.bytes, kernel.attributed)
    modes: tuple[Mode, Mode] = "write", other.mode
    for written in _certain_writes(kernel):
        if written.includes_any(bytes_):
            return Overlap(other.region, intersect(written.bytes, bytes_), modes, other.doubts)
    if kernel.writes.in_any_sample().includes_any(bytes_):
        return Overlap(other.region, intersect(kernel.writes.changed, bytes_), modes, ("varies",))
    if other.mode == "read":
        return Overlap(other.region, other.bytes, modes, ("unmeasured",))
    return Overlap(other.region, other.bytes, ("read", other.mode), ("kernel-reads",))


def _two_kernels(old: KernelAccess, new: KernelAccess) -> Overlap:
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


def _common(old: KernelAccess, new: KernelAccess) -> frozenset[Region]:
    """In memory that the runtime did not allocate, two kernels overlap only at equal pointers."""
    common = old.regions & new.regions
    if old.kind == "pageable" and old.reaches_all and new.reaches_all:
        common = frozenset(
            it
            for it in common
            if it.symbol or (old.points_into(it.bounds) and new.points_into(it.bounds))
        )
    if old.kind == "pageable" and set(old.pointers).isdisjoint(new.pointers):
        return frozenset(it for it in common if it.site is not None)
    return common


def _written_by_both(old: KernelAccess, new: KernelAccess, region: Region) -> Ranges:
    """Launches from one line often differ by an offset, so only their certain writes count."""
    first, second = (
        _certain_writes(it) if old.writes is new.writes else [it.writes.in_any_sample()]
        for it in (old, new)
    )
    common = intersect(intersect(old.attributed, new.attributed), region.bounds)
    for one in first:
        for other in second:
            shared = intersect(intersect(one.bytes, common), other.bytes)
            if shared and one.includes_any(shared) and other.includes_any(shared):
                return shared
    return ()


def _changed(kernel: KernelAccess, region: Region) -> Ranges:
    return intersect(intersect(kernel.writes.changed, region.bounds), kernel.attributed)


def _certain_writes(kernel: KernelAccess) -> list[WrittenBytes]:
    """Launches with no known pointer may differ in unknown ones, so they share no samples."""
    own = [kernel.sample.written] if kernel.sample else []
    return [*own, kernel.writes.in_every_sample()] if kernel.pointers else own
