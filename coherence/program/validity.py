"""Mistakes that show only in the whole program."""

from collections.abc import Iterable, Iterator

from coherence.program import flows
from coherence.program.effects import COPIES, DATA, LOCKING, Op, touches
from coherence.program.handles import Buffer, Event, Span, Stream
from coherence.program.listing import Listing
from coherence.program.memory import DEVICE_MEMORY
from coherence.program.mistakes import CaseError
from coherence.program.steps import Step

MAX_WINDOWS = 500  # each one-sided call has its own, and an MPI has about 2,000 contexts


def refuse(step: Step, message: str) -> CaseError:
    return CaseError(f"{step.where}: {message}")


def forbidden(listing: Listing) -> Iterator[CaseError]:
    """Uses that would crash. The kit also checks the programs that it derives for them."""
    if listing.created or listing.destroyed:
        yield from _missing_handles(listing)
    if not listing.peer_access:
        yield from _peer_accesses(listing)


def _missing_handles(listing: Listing) -> Iterator[CaseError]:
    recorded: set[Stream | Event] = set()
    for index, step in enumerate(listing.steps):
        for handle in (each for each in step.numbered if isinstance(each, Stream | Event)):
            if not listing.exists(handle, index + (step.op is Op.CREATE)):
                yield refuse(step, f"{handle} was destroyed; use it before p.destroy()")
            if step.op is Op.RECORD:
                recorded.add(handle)
            waits = isinstance(handle, Event) and step.op not in (Op.CREATE, Op.DESTROY)
            if waits and handle not in recorded:
                yield refuse(step, f"record {handle} first, with p.record(stream, event=...)")


def _peer_accesses(listing: Listing) -> Iterator[CaseError]:
    for step in listing.steps:
        if step.uses_mpi:
            yield refuse(step, "MPI, RCCL and IPC rely on peer access; drop p.peer_access(False)")
        gpu = step.effect.cache
        for buffer in step.buffers if gpu is not None and step.op not in COPIES else ():
            if buffer.memory in DEVICE_MEMORY and buffer.device != gpu:
                why = f"with peer access off, a {step.verb} on GPU {gpu} cannot reach {buffer}"
                yield refuse(step, f"{why} on GPU {buffer.device}; use a stream of that GPU")


def check_whole(listing: Listing) -> None:
    for mistake in forbidden(listing):
        raise mistake
    biases = {flow.bias.buffer.storage for _, flow in listing.flowing(flows.Point)}
    floats = {add.dst.buffer.storage for _, add in listing.flowing(flows.Add) if add.as_float}
    for index, step in enumerate(listing.steps):
        if step.posts and index not in listing.waits:
            raise refuse(step, "this request is never waited for; add p.wait(request)")
        if isinstance(step.flow, flows.Sum | flows.Add | flows.Tile) and not listing.whole_words:
            raise refuse(step, f"with a {step.verb}, all sizes and ranges must be multiples of 4")
        if step.op is Op.IPC_READ and step.accesses[0].place in listing.freed:
            raise refuse(step, "a buffer that another rank has mapped cannot be freed")
        if biases and any(a.place in biases and a.mode != "read" for a in step.accesses):
            raise refuse(step, "a bias keeps its old contents, and cannot be written or freed")
        if step.posts and step.posts.persistent and step.buffers[0] in listing.freed:
            raise refuse(step, "the buffer of a persistent request cannot be freed")
        if step.posts and step.posts.at_target and step.buffers[0] in listing.freed:
            raise refuse(step, "the buffer of a window cannot be freed")
        if floats and not _adds_floats(step) and floats & _changed(step):
            raise refuse(step, "a buffer for float atomics keeps floats, so nothing else writes it")
        if step.thread and (group := listing.group(index)).start == index:
            _check_threads(listing.steps[group.start : group.stop])
    for _, step in list(listing.doing({Op.ONE_SIDED}))[MAX_WINDOWS:]:
        raise refuse(step, f"a program has at most {MAX_WINDOWS} puts and gets")


def _adds_floats(step: Step) -> bool:
    return isinstance(step.flow, flows.Add) and step.flow.as_float


def _changed(step: Step) -> set[object]:
    return {access.place for access in step.accesses if access.mode in ("write", "allocate")}


def check_parts(step: Step) -> None:
    """A flow that the effects omit would go unchecked for races, and the reverse for values."""
    stated = {a for a in step.accesses if isinstance(a.place, Buffer) and a.mode in DATA}
    implied = {
        access
        for part in flows.parts(step.flow)
        for side, mode in zip((flows.read(part), flows.written(part)), DATA, strict=True)
        if isinstance(side, Span)
        for access in touches(side, mode)
    }
    if stated != implied:
        raise TypeError(f"the effects and the data flow of {type(step).__name__} disagree")


def _check_threads(group: Iterable[Step]) -> None:
    """The order of a stream's work must not depend on which thread runs first."""
    users: dict[Stream, int] = {}
    held: set[int] = set()
    for step in group:
        if not step.in_threads:
            raise refuse(step, f"{step.verb} belongs on the main thread")
        if step.op is Op.LOCK and step.thread in held:
            raise refuse(step, "locks cannot be nested")
        if step.op in LOCKING:
            held ^= {step.thread}
        for stream in (step.effect.target, step.queue):
            if not isinstance(stream, Stream):
                continue
            if stream.kind != "nonblocking" or users.setdefault(stream, step.thread) != step.thread:
                raise refuse(step, "give each thread a nonblocking stream of its own")
