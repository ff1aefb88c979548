"""The cheapest change that orders a finding's two calls, in one line."""

from coherence.audit.findings import Finding, Queue, Side
from coherence.audit.output import names
from coherence.report.words import plain

WITH_A_REQUEST = ("MPI_Rput", "MPI_Rget", "MPI_Raccumulate")  # the other one-sided calls have none


def fix(finding: Finding, api: str) -> str:
    return plain(_advice(finding, api))


def _advice(finding: Finding, api: str) -> str:
    earlier, later = finding.earlier, finding.later
    first, second = names.where(earlier), names.where(later)
    if finding.memory is None:
        setter = first if earlier.action == "set" else second
        return f"give each thread its own descriptor, or hold a lock from {setter} to the launch"
    if earlier.mode == "free":
        on = f", on {names.stream(later.stream)}" if later.stream else ""
        return f"move the {earlier.call} at {first} behind {_issued(later)}{on}"
    if later.host_function and earlier.stream:
        return (
            f"launch the host function at {names.where(later.host_function)} into "
            f"{names.stream(earlier.stream)}, or let its stream wait for an event after {first}"
        )
    if earlier.host_function:
        launch = names.where(earlier.host_function)
        return f"wait for the stream of the host function at {launch} before {_issued(later)}"
    if earlier.stream:
        advice = _after_gpu_work(finding, earlier.stream, api)
    elif earlier.action == "one-sided" and not earlier.call.startswith(WITH_A_REQUEST):
        advice = f"call MPI_Win_flush_local, or end the epoch of {first}, before {_issued(later)}"
    elif earlier.call.endswith("_begin"):
        advice = f"call {earlier.call.removesuffix('_begin')}_end before {_issued(later)}"
    elif not earlier.blocking:
        advice = f"call MPI_Wait on the request of {first} before {_issued(later)}"
    else:  # it is done on return, so only another thread can meet it
        return f"put a barrier or a join of the threads between {first} and {_issued(later)}"
    if "threads" in finding.doubts:
        return f"{advice}, once the thread of {first} has made that call"
    if "string" in finding.doubts:
        return f"if the string reaches these bytes, {advice}"
    if "flag" in finding.doubts:
        return f"{advice}, or check that the kernel calls __threadfence_system() before its flag"
    return advice


def _after_gpu_work(finding: Finding, source: Queue, api: str) -> str:
    earlier, later, target = finding.earlier, finding.later, finding.later.stream
    place = _issued(later)
    synchronize = f"call {api}StreamSynchronize({_argument(source, api)}) before {place}"
    if "no-fence" in finding.doubts and api == "hip":
        return (
            f"{synchronize}, or make the event with hipEventReleaseToSystem in place of "
            "hipEventDisableSystemFence"
        )
    if "visibility" in finding.doubts:
        if api == "hip":  # CUDA has no such flag
            return f"{synchronize}, or wait there for an event made with hipEventReleaseToSystem"
        return synchronize
    if later.mode == "free" and finding.memory and finding.memory.kind == "pool":
        return f"free it in its user's stream: {api}FreeAsync on {names.stream(source)} at {place}"
    if target is None or any(
        it.blocking or it.stream != target for it in (later, *finding.other_later)
    ):
        return synchronize
    if in_one_graph(finding):
        return (
            f"in the capture, call {api}EventRecord after {names.where(earlier)} and "
            f"{api}StreamWaitEvent before {names.where(later)}"
        )
    if target == source:  # nothing that the GPU does can order them
        return synchronize
    after = "" if finding.other_earlier else f" after {_issued(earlier)}"
    by_event = (
        f"call {api}EventRecord(event, {_argument(source, api)}){after} and "
        f"{api}StreamWaitEvent({_argument(target, api)}, event) before {place}"
    )
    if target.device == source.device:
        return f"{by_event}, or use one stream for both"
    return f"{by_event}; make the event with hipEventReleaseToSystem" if api == "hip" else by_event


def in_one_graph(finding: Finding) -> bool:
    """Whether the two calls are nodes on two branches of one launch."""
    earlier, later = finding.earlier, finding.later
    return bool(earlier.graph) and (earlier.graph, earlier.stream) == (later.graph, later.stream)


def _issued(side: Side) -> str:
    """A graph's node runs at the launch, so a wait beside the captured call would not help."""
    return f"the graph launch at {names.where(side.graph)}" if side.graph else names.where(side)


def _argument(queue: Queue, api: str) -> str:
    if queue.kind == "null":
        return "0"
    return f"{api}StreamPerThread" if queue.kind == "per_thread" else names.stream(queue)
