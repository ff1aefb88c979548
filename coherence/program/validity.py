"""Mistakes that show only in the whole program."""

from itertools import groupby

from coherence.program import steps
from coherence.program.handles import Stream
from coherence.program.listing import Listing, parts
from coherence.program.mistakes import CaseError

MAX_MEMSETS = 126  # each needs a byte value of its own
IN_THREADS = (
    *(steps.Memset, steps.Memcpy, steps.Kernel, steps.HostRead, steps.HostWrite),
    *(steps.Sync, steps.Poll, steps.Locking, steps.SetBias, steps.Matmul),
)


def refuse(step: steps.Step, message: str) -> CaseError:
    return CaseError(f"{step.where}: {message}")


def check_whole(listing: Listing) -> None:
    waited = {step.request for _, step in listing.numbered(steps.Wait)}
    freed = {step.buffer for _, step in listing.numbered(steps.Free)}
    biases = {step.bias.buffer.storage for _, step in listing.numbered(steps.SetBias)}
    for step in listing.steps:
        if isinstance(step, steps.Message) and step.request and step.request not in waited:
            raise refuse(step, "this request is never waited for; add p.wait(request)")
        computes = isinstance(step, steps.Reduce | steps.Allreduce | steps.Matmul)
        if computes and not listing.whole_words:
            raise refuse(step, f"with a {step.verb}, all sizes and ranges must be multiples of 4")
        if isinstance(step, steps.IpcRead) and step.src.buffer in freed:
            raise refuse(step, "a buffer that another rank has mapped cannot be freed")
        if any(access.place in biases and access.mode != "read" for access in step.accesses):
            raise refuse(step, "a bias keeps its initial fill, and cannot be written or freed")
    for _, memset in list(listing.numbered(steps.Memset))[MAX_MEMSETS:]:
        raise refuse(memset, f"a program has at most {MAX_MEMSETS} memsets")
    for threaded, group in groupby(listing.steps, lambda step: step.thread > 0):
        if threaded:
            _check_threads(list(group))


def _check_threads(group: list[steps.Step]) -> None:
    """The order of a stream's work must not depend on which thread runs first."""
    users: dict[Stream, int] = {}
    held: set[int] = set()
    for step in group:
        if not isinstance(step, IN_THREADS):
            raise refuse(step, f"{step.verb} belongs on the main thread")
        if isinstance(step, steps.Lock) and step.thread in held:
            raise refuse(step, "locks cannot be nested")
        if isinstance(step, steps.Locking):
            held ^= {step.thread}
        for stream in (*parts(step).values(), step.queue):
            if not isinstance(stream, Stream):
                continue
            if stream.kind != "nonblocking" or users.setdefault(stream, step.thread) != step.thread:
                raise refuse(step, "give each thread a nonblocking stream of its own")
