"""Turns one directive into operations: its uploads, its kernel, its downloads and its frees."""

from collections.abc import Iterator, Sequence

from coherence.audit.findings import Action, Doubt
from coherence.audit.replay.accesses import Call, ExactAccess, MemoryAccess, Operation, operation
from coherence.audit.replay.launches import LaunchModel
from coherence.audit.replay.memory import AddressSpace
from coherence.audit.replay.report import text
from coherence.audit.replay.streams import StreamState
from coherence.audit.trace.records import Directive, DirectiveCopy
from coherence.program.effects import Effect, Mode, Op

OPS = {"blocking": Op.DIRECTIVE, "queue": Op.QUEUED_DIRECTIVE, "task": Op.TARGET_TASK}


def operations(
    record: Directive, state: StreamState | None, launch: LaunchModel
) -> list[Operation]:
    def call(action: Action) -> Call:
        label = state.label if state else None
        return Call(
            record.site, action, not state, label, directive=True, can_delay=record.can_delay
        )

    def copies(uploads: bool) -> list[MemoryAccess]:
        chosen = (it for it in record.copies if it.to_device == uploads)
        return [access for it in chosen for access in _copy(call("copy"), it, memory)]

    memory = launch.memory
    gone = (memory.find(it) for it in record.unmapped if memory.is_allocated(it))
    steps: list[Sequence[MemoryAccess]] = [
        copies(uploads=True),
        launch.of_directive(call("kernel"), record.reaches_all) if record.step == "compute" else [],
        copies(uploads=False),
        [ExactAccess(call("free"), it, it.bounds, "free", it.kind) for it in gone],
    ]
    effect = Effect(OPS[record.form], order=state.stream if state else None, cache=record.device)
    return [operation(effect, accesses) for accesses in steps if accesses]


def _copy(call: Call, copy: DirectiveCopy, memory: AddressSpace) -> Iterator[ExactAccess]:
    def side(start: int, mode: Mode, on_device: bool, *doubts: Doubt) -> Iterator[ExactAccess]:
        assumed = "device" if on_device and copy.src != copy.dst else "pageable"
        for region, part in memory.split((start, start + copy.size)) if start else ():
            kind = assumed if region.site is None else region.kind
            name = text(copy.variable)
            yield ExactAccess(call, region, part, mode, kind, doubts, name, copy.temporary)

    yield from side(copy.src, "read", copy.from_device)
    if copy.src == copy.dst and copy.to_device:
        yield from side(copy.dst, "write", True, "shared-memory")
    else:
        yield from side(copy.dst, "write", copy.to_device, *(() if copy.certain else ("put-back",)))
