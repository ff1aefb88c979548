"""Which rows are valid: those whose program is correct, allowed, and unlikely to end the job."""

from coherence.program.memory import COARSE, DEVICE_MEMORY, HOST_MEMORY, PAGE_LOCKED
from mpi_cases._ranges import DATA_ONLY_SHAPES
from mpi_cases.generated.axes import ON_TWO_GPUS, PEER_COPIES
from mpi_cases.generated.calls import CALLS
from mpi_cases.generated.covering import Row, Rule

MPI = {name for name, call in CALLS.items() if call.is_mpi}
QUEUED = {name for name, call in CALLS.items() if call.kind == "queued"}
POSTED = {name for name, call in CALLS.items() if call.kind in ("request", "window")}
SENDS = {name for name, call in CALLS.items() if call.on_peer == "target"}
RECEIVES = ("recv", "irecv", "recv_init")
MEMSETS, COPIES = ("memset", "memset_async"), ("memcpy", "memcpy_async", *PEER_COPIES)
CAPTURED, NTH = ("graph", "replayed"), ("sixth", "twentieth")
ON_THE_GPU = ("wait_event", "same_stream", "null_rule", "destroyed_event")  # the host goes on
CREATED = ("nonblocking", "blocking")


def earlier_side(call: str, source: str | None, after: str | None) -> str:
    """The buffer that the earlier work uses: the call's input, if the GPU can reach that."""
    if call in SENDS:
        return "source"
    held = source and not CALLS[call].on_peer
    return "source" if held and source != "pageable" and after != "reader" else "target"


def _promised_on_return(api: str, call: str, source: str | None, target: str) -> tuple[str, ...]:
    """The sides that the vendor says a call is done with when it returns."""
    both = "source", "target"
    if call == "memcpy":
        done = target in HOST_MEMORY or source in PAGE_LOCKED
        done |= source == "pageable" and api == "hip"
        return both if done else both[:1] if source == "pageable" else ()
    if call == "memcpy_async" and api == "hip":
        done = target == "pageable" or (source == "pageable" and target in ("pinned",))
        return both if done else both[:1] if source == "pageable" else ()
    return ()


def promised_by_hip_alone(row: Row) -> bool:
    side = "source" if row["reader"] == "overwrite" else "target"
    promised = _promised_on_return("cuda", row["call"], row["source"], row["target"])
    return row["wait"] == "return" and side not in promised


def _reachable(call: str, source: str | None, target: str, after: str | None) -> bool:
    kind = source if earlier_side(call, source, after) == "source" else target
    if after == "host_function":
        return kind in HOST_MEMORY
    return not after or kind != "pageable"


def _can_read(call: str, source: str | None, target: str, reader: str | None) -> bool:
    if reader == "overwrite":
        return bool(source) and CALLS[call].on_peer != "source"
    if not reader or call in SENDS:
        return not reader
    if reader in ("cpu", "cpu_in_place", "host_function"):
        return (target in HOST_MEMORY) == (reader != "cpu_in_place")
    return target != ("pool" if reader == "send" else "pageable")


def _fits_reader(call: str, source: str | None, target: str, reader: str, wait: str) -> bool:
    if call in MPI or not reader:
        return True
    side = "source" if reader == "overwrite" else "target"
    by_host = reader in ("cpu", "cpu_in_place", "send") or (side, source) == ("source", "pageable")
    if wait == "return":
        return side in _promised_on_return("hip", call, source, target)
    if wait in ON_THE_GPU:
        return not by_host
    # HIP promises no flush of coarse-grained memory after these two.
    seen_by_cpu = side == "target" and reader not in ("kernel", "copy")
    return not (wait in ("poll_stream", "default_event") and target in COARSE and seen_by_cpu)


def _completes(call: str, completion: str | None) -> bool:
    if CALLS[call].kind == "window":
        return completion in ("fence", "pscw", *(() if "_at_" in call else ("local", "remote")))
    return completion in (("wait", "test", "waitall") if call in POSTED else (None,))


def _far_side_fits(call: str, source: str | None, target: str, gpu: str | None) -> bool:
    if call in PEER_COPIES and (gpu not in ON_TWO_GPUS or {source, target} - {*DEVICE_MEMORY}):
        return False
    if gpu not in ON_TWO_GPUS:
        return True
    far = source if gpu == "far_source" else target
    return far in DEVICE_MEMORY and "pool" not in (source, target)  # a pool serves one GPU


RULES: list[Rule] = [
    # What each call takes
    lambda call, source: CALLS[call].source != ("none" if source else "needed"),
    lambda call, target: target,
    lambda call, layout: not layout or CALLS[call].rows,
    lambda call, shape: shape != "tiny" or CALLS[call].min_bytes < 4,
    lambda call, shape: shape != "last" or CALLS[call].min_bytes <= 4,
    lambda layout, shape: shape not in ("tiny", "last") or not layout,
    lambda call, value: not value or call in MEMSETS,
    lambda call, match: not match or call in RECEIVES,
    _completes,
    # Memory
    lambda call, source: source != "pageable" or call != "kernel",
    lambda call, target: target != "pageable" or call not in ("kernel", *MEMSETS),
    lambda call, source: call != "host_function" or source in (None, *HOST_MEMORY),
    lambda call, target: call != "host_function" or target in HOST_MEMORY,
    # From HIP 7.0, MPI can take pool memory for host memory, and crash.
    lambda call, source: call not in MPI or source != "pool",
    lambda call, target: call not in MPI or target != "pool",
    # Two GPUs
    _far_side_fits,
    lambda call, gpu: not gpu or call not in MPI,
    lambda gpu, reader: reader != "send" or gpu in (None, "far_source"),
    lambda call, setting: setting != "no_peer_access" or call in COPIES,
    lambda setting, gpu: setting != "no_peer_access" or gpu in ON_TWO_GPUS,
    lambda setting, after: setting != "no_peer_access" or after in (None, "event"),
    lambda setting, wait: setting != "no_peer_access" or wait not in ("same_stream", "null_rule"),
    lambda setting, reader: setting != "no_peer_access" or reader != "send",
    # Settings
    lambda call, setting: setting not in CAPTURED or (call in QUEUED and call not in PEER_COPIES),
    lambda setting, source: setting not in CAPTURED or source != "pageable",
    lambda setting, target: setting not in CAPTURED or target != "pageable",
    lambda setting, wait: setting not in CAPTURED or wait != "return",
    lambda call, setting: setting not in NTH or call not in MPI or call in POSTED,
    # MPI may keep its mapping of a buffer that has been freed, which can end the job.
    lambda call, setting: setting != "fresh" or call not in MPI,
    lambda setting, reader: setting != "fresh" or reader != "send",
    lambda setting, stream: setting not in ("fresh", *NTH) or stream in (None, *CREATED),
    lambda setting, value: setting != "twice" or not value,
    lambda setting, completion: completion != "waitall" or setting in ("twice", *NTH),
    # Only then can a late sender put the receives' order to the test.
    lambda completion, match: match != "one_tag" or completion == "waitall",
    # Earlier work
    lambda setting, after: after if setting == "busy" else True,
    lambda setting, after: not after or setting not in ("alone", "twice", "replayed"),
    lambda call, setting, after: not after or setting == "busy" or call not in MPI,
    lambda call, after: call not in MPI or after not in ("event", "null_rule"),
    lambda call, after: call not in SENDS or after != "reader",
    lambda after, stream: after != "null_rule" or stream != "nonblocking",
    _reachable,
    # Readers and waits
    _can_read,
    lambda setting, reader: reader or setting == "alone",
    lambda shape, reader: bool(reader) != (shape in DATA_ONLY_SHAPES),
    lambda call, after, wait: bool(wait) == bool(after) or call not in MPI,
    lambda call, reader, wait: bool(wait) == bool(reader) or call in MPI,
    lambda call, wait: call not in MPI or wait in (None, "stream", "device", "event", "poll_event"),
    _fits_reader,
    lambda reader, wait: (reader, wait) != ("host_function", "return"),
    lambda call, layout, wait: (call, layout, wait) != ("memcpy_async", "rows", "return"),
    lambda gpu, wait: gpu not in ON_TWO_GPUS or wait not in ("poll_stream", "default_event"),
    lambda call, after, stream: bool(stream) == bool(after if call in MPI else call in QUEUED),
    lambda wait, stream: wait != "null_rule" or stream != "nonblocking",
    lambda wait, stream: wait != "destroyed_stream" or stream in CREATED,
    lambda call, wait: wait != "destroyed_stream" or call in QUEUED,
]
