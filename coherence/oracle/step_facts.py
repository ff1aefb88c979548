"""A program's steps as the data that results store."""

from coherence.facts import StepFacts, stream_argument
from coherence.program import Buffer, Event, Listing, Span, Stream
from coherence.program.calls import Direction, Gpu, Word
from coherence.program.effects import Mode, Op
from coherence.program.steps import Step


def step_facts(listing: Listing, api: str) -> list[StepFacts]:
    return [_facts(listing, index, api) for index in range(len(listing.steps))]


def _facts(listing: Listing, index: int, api: str) -> StepFacts:
    step = listing.steps[index]
    target = step.effect.target
    stream = listing.stream_of(index) or (target if isinstance(target, Stream) else None)
    return StepFacts(
        op=step.op.name.lower(),
        call=step.name(api),
        code=_code(step, api),
        stream=str(stream or ""),
        stream_kind=stream.kind if stream else "",
        branch=step.queue.number if step.queue and step.in_graph else 0,
        gpu=stream.device if stream else step.call.device,
        thread=step.thread,
        reads=_memory(step, "read"),
        writes=_memory(step, "write"),
        fenced=step.effect.fence,
        release=target.release if step.op is Op.RECORD and isinstance(target, Event) else "",
    )


def _memory(step: Step, mode: Mode) -> str:
    places = (access.place for access in step.accesses if access.mode == mode)
    return next((place.memory for place in places if isinstance(place, Buffer)), "")


def _code(step: Step, api: str) -> str:
    """A step that is no single call is a comment."""
    call, name = step.call, step.name(api)
    spans = [_argument(each, api) for each in call.handles if isinstance(each, Span)]
    if call.library == "runtime":
        line = f"{name}({', '.join(_argument(each, api) for each in call.arguments)})"
        line = f"while ({line} != {api}Success)" if call.polled else line
    elif call.library == "mpi" and spans:
        request = [f"&{step.posts}"] if step.posts and not step.posts.flush else []
        buffers = ["MPI_IN_PLACE", spans[0]] if spans[1:] == spans[:1] else spans
        line = f"{name}({', '.join([*buffers, '...', *request])})"
    elif name == "MPI_Wait":
        line = f"{name}(&{step.awaits[0]}, MPI_STATUS_IGNORE)"
    elif name == "kernel":
        line = f"kernel<<<grid, block, 0, {_argument(step.queue, api)}>>>({_pointers(step, api)})"
    elif name in ("host_read", "host_write"):
        sides = ["on_the_cpu", *spans] if name == "host_read" else [*spans, "on_the_cpu"]
        line = f"memcpy({', '.join(sides)}, bytes)"
    elif type(step).describe is Step.describe:
        line = f"{name}({', '.join(_argument(each, api) for each in step.shown if each)})"
    else:
        return f"// {step.describe(api)}"
    place = f"thread {step.thread}" if step.thread else "in the graph" if step.in_graph else ""
    return f"{line};" + (place and f"  // {place}")


def _pointers(kernel: Step, api: str) -> str:
    """One for each buffer that it writes or reads, to the first of its blocks if it is strided."""
    firsts = {(access.place, access.mode): access for access in reversed(kernel.accesses)}
    return ", ".join(
        f"/*{mode}s*/ {_argument(Span(place, start, stop), api)}"
        for place, start, stop, mode in firsts.values()
        if isinstance(place, Buffer)
    )


def _argument(value: object, api: str) -> str:
    match value:
        case Span(buffer, start):
            return f"{buffer} + {start}" if start else str(buffer)
        case Stream(kind):
            return stream_argument(kind, str(value), api)
        case Direction():
            return f"{api}MemcpyDefault"
        case Gpu(device):
            return str(device)
    return "value" if value is Word.BYTE else str(value)
