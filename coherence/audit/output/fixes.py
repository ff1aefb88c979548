"""The cheapest change that orders a finding's two calls, in one line."""

from coherence.audit.findings import Finding, Side, StreamId
from coherence.audit.output import directives, names
from coherence.facts import Edit, stream_argument
from coherence.report.words import plain
from coherence.wording.fixes import change

WITH_A_REQUEST = ("MPI_Rput", "MPI_Rget", "MPI_Raccumulate")  # the other one-sided calls have none


def fix(finding: Finding, api: str) -> str:
    return plain(_advice(finding, api))


def _advice(finding: Finding, api: str) -> str:
    earlier, later = finding.earlier, finding.later
    first, second = names.where(earlier), names.where(later)

    def wait(call: str) -> str:
        return change(Edit("wait_for_request", handle=call), api, _issued(later))

    if finding.memory is None:
        setter = first if earlier.action == "set" else second
        return change(Edit("lock", handle=setter), api)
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
    if earlier.stream and earlier.stream.of_directives:
        advice = directives.fix(finding, earlier.stream)
    elif earlier.stream and directives.under_cray(earlier):
        advice = directives.fix_under_cray(later)
    elif earlier.stream:
        advice = _after_gpu_work(finding, earlier.stream, api)
    elif earlier.action == "one-sided" and not earlier.call.startswith(WITH_A_REQUEST):
        advice = wait(f"MPI_Win_flush_local, or end the epoch of {first},")
    elif earlier.call.endswith("_begin"):
        advice = wait(f"{earlier.call.removesuffix('_begin')}_end")
    elif not earlier.blocking:
        advice = wait(f"MPI_Wait on the request of {first}")
    else:  # it is done on return, so only another thread can meet it
        join = change(Edit("join"), api, _issued(later), first)
        in_tasks = earlier.directive or later.directive
        return f"{join}, or a taskwait or a dependence if they are tasks" if in_tasks else join
    if "threads" in finding.doubts:
        return f"{advice}, once the thread of {first} has made that call"
    if "string" in finding.doubts:
        return f"if the string reaches these bytes, {advice}"
    if "flag" in finding.doubts:
        return f"{advice}, or check that the kernel calls __threadfence_system() before its flag"
    return advice


def _after_gpu_work(finding: Finding, source: StreamId, api: str) -> str:
    earlier, later, target = finding.earlier, finding.later, finding.later.stream
    place = _issued(later)
    synchronize = change(Edit("synchronize", _argument(source, api)), api, place)
    if "no-fence" in finding.doubts and api == "hip":
        release = change(Edit("release_to_system", handle="the event"), api)
        return f"{synchronize}, or {release} in place of hipEventDisableSystemFence"
    if "visibility" in finding.doubts:
        if api == "hip":  # CUDA has no such flag
            return f"{synchronize}, or wait there for an event made with hipEventReleaseToSystem"
        return synchronize
    if later.mode == "free" and finding.memory and finding.memory.kind == "pool":
        return f"free it in its user's stream: {api}FreeAsync on {names.stream(source)} at {place}"
    if target is None or any(
        it.blocking or it.directive or it.stream != target for it in (later, *finding.other_later)
    ):
        return synchronize
    if in_one_graph(finding):
        return (
            f"in the capture, call {api}EventRecord after {names.where(earlier)} and "
            f"{api}StreamWaitEvent before {names.where(later)}"
        )
    if target == source:  # nothing that the GPU does can order them
        return synchronize
    across = target.device != source.device
    edit = Edit(
        "wait_for_event", _argument(source, api), 0, _argument(target, api), across_gpus=across
    )
    by_event = change(edit, api, place, "" if finding.other_earlier else _issued(earlier))
    return by_event if across else f"{by_event}, or use one stream for both"


def in_one_graph(finding: Finding) -> bool:
    """Whether the two calls are nodes on two branches of one launch."""
    earlier, later = finding.earlier, finding.later
    return bool(earlier.graph) and (earlier.graph, earlier.stream) == (later.graph, later.stream)


def _issued(side: Side) -> str:
    """A graph's node runs at the launch, so a wait beside the captured call would not help."""
    return (
        f"the graph launch at {names.where(side.graph)}" if side.graph else directives.place(side)
    )


def _argument(queue: StreamId, api: str) -> str:
    return stream_argument(queue.kind, names.stream(queue), api)
