"""The axes of the generated tests. A test has one value of each, or None where none applies.

Add a value to the rare ones of its axis: then every existing test keeps its id and its program.
"""

from coherence.program.memory import MEMORY
from mpi_cases.generated.calls import CALLS
from mpi_cases.generated.covering import Axis

EVERYWHERE = ("device", "pinned", "pageable")
KINDS = Axis((None, *EVERYWHERE), tuple(kind for kind in MEMORY if kind not in EVERYWHERE))
PEER_COPIES = ("memcpy_peer", "memcpy_peer_async")
# A call that is added to the end of CALLS is rare.
COMMON = [
    call for call in list(CALLS)[: list(CALLS).index("allgather") + 1] if call not in PEER_COPIES
]
AXES = {
    "call": Axis(tuple(COMMON), tuple(call for call in CALLS if call not in COMMON)),
    "setting": Axis(
        ("alone", "busy", "twice", "graph", "replayed", "fresh", "sixth", "twentieth"),
        ("no_peer_access",),
    ),
    "source": KINDS,
    "target": KINDS,
    # What is on the second GPU. Peer access is on, unless the setting turns it off.
    "gpu": Axis((None,), ("far_source", "far_target", "second")),
    "layout": Axis((None, "rows")),
    "shape": Axis(
        ("tiny", "small", "odd", "page", "medium"), ("long", "ragged", "ladder", "large", "last")
    ),
    # The work that the call must wait for.
    "after": Axis(
        (
            *(None, "kernel", "reader", "memset", "copy", "upload", "host_function", "graph"),
            *("event", "null_rule"),
        )
    ),
    "reader": Axis(
        (None, "cpu", "kernel", "copy", "host_function", "overwrite"), ("cpu_in_place", "send")
    ),
    # After a call of the runtime; before a call of MPI.
    "wait": Axis(
        (
            *(None, "stream", "device", "event", "poll_event", "poll_stream"),
            *("wait_event", "same_stream", "null_rule", "return"),
        ),
        ("default_event", "relay", "destroyed_stream", "destroyed_event"),
    ),
    "stream": Axis((None, "nonblocking", "blocking", "null", "per_thread")),
    "completion": Axis((None, "wait", "test", "waitall", "local", "remote", "fence", "pscw")),
    "match": Axis((None,), ("shorter", "any_source", "any_tag", "one_tag")),
    "value": Axis((None,), ("zero", "ones")),
}
ON_TWO_GPUS = ("far_source", "far_target")
NEEDS: dict[object, tuple[str, ...]] = {
    **dict.fromkeys((*PEER_COPIES, "no_peer_access"), ON_TWO_GPUS),
    "cpu_in_place": ("fine",),  # after a wait that need not flush
}
