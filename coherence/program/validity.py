"""Mistakes that show only in the whole program."""

from collections.abc import Iterable

from coherence.program import flows
from coherence.program.effects import DATA, LOCKING, Op, touch
from coherence.program.handles import Buffer, Span, Stream
from coherence.program.listing import Listing
from coherence.program.mistakes import CaseError
from coherence.program.steps import Step

MAX_WINDOWS = 500  # each one-sided call has its own, and an MPI has about 2,000 contexts


def refuse(step: Step, message: str) -> CaseError:
    return CaseError(f"{step.where}: {message}")


def check_whole(listing: Listing) -> None:
    biases = {flow.bias.buffer.storage for _, flow in listing.flowing(flows.Point)}
    for index, step in enumerate(listing.steps):
        if step.posts and step.posts not in listing.waits:
            raise refuse(step, "this request is never waited for; add p.wait(request)")
        if isinstance(step.flow, flows.Sum | flows.Tile) and not listing.whole_words:
            raise refuse(step, f"with a {step.verb}, all sizes and ranges must be multiples of 4")
        if step.op is Op.IPC_READ and step.accesses[0].place in listing.freed:
            raise refuse(step, "a buffer that another rank has mapped cannot be freed")
        if biases and any(a.place in biases and a.mode != "read" for a in step.accesses):
            raise refuse(step, "a bias keeps its initial fill, and cannot be written or freed")
        if step.thread and (group := listing.group(index)).start == index:
            _check_threads(listing.steps[group.start : group.stop])
    for _, step in list(listing.doing({Op.ONE_SIDED}))[MAX_WINDOWS:]:
        raise refuse(step, f"a program has at most {MAX_WINDOWS} puts and gets")


def check_parts(step: Step) -> None:
    """A flow that the effects omit would go unchecked for races, and the reverse for values."""
    stated = {a for a in step.accesses if isinstance(a.place, Buffer) and a.mode in DATA}
    sides = zip((flows.read(step.flow), flows.written(step.flow)), DATA, strict=True)
    if stated != {touch(side, mode) for side, mode in sides if isinstance(side, Span)}:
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
