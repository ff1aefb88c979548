"""The combinations of values that each suite must hold, where they are valid."""

from collections.abc import Iterator
from itertools import combinations, product

from mpi_cases._ranges import DATA_ONLY_SHAPES
from mpi_cases.generated.axes import AXES, EVERYWHERE, ON_TWO_GPUS, PEER_COPIES
from mpi_cases.generated.calls import CALLS
from mpi_cases.generated.covering import Row
from mpi_cases.generated.rules import MEMSETS

Values = dict[str, tuple[object, ...]]

RUNTIME: Values = {"call": tuple(name for name, call in CALLS.items() if not call.is_mpi)}
MPI: Values = {"call": tuple(name for name, call in CALLS.items() if call.is_mpi)}
USUAL_MEMORY: Values = {"source": (None, *EVERYWHERE), "target": EVERYWHERE}
MPI_MEMORY: Values = {"source": (None, "device", "pinned"), "target": ("device", "pinned")}
ON_THE_GPU: Values = {"source": (None, "device"), "target": ("device",)}
LAYOUTS: Values = {"layout": (None, "rows")}
# The call alone, at many sizes and offsets. With no race to force, it costs little.
DATA_ONLY: Values = {
    "shape": tuple(DATA_ONLY_SHAPES),
    "setting": ("alone",),
    "reader": (None,),
    "stream": (None, "nonblocking"),
    "completion": (None, "wait", "local"),
}


def _each(*parts: str | Values, **more: tuple[object, ...]) -> Iterator[Row]:
    """Every combination. A part is an axis, or some values of some axes; the last one counts."""
    values: Values = {}
    for part in (*parts, more):
        values |= {part: AXES[part].values} if isinstance(part, str) else part
    return (dict(zip(values, each, strict=True)) for each in product(*values.values()))


def default() -> Iterator[Row]:
    yield from _each(RUNTIME, USUAL_MEMORY, LAYOUTS, DATA_ONLY, gpu=(None,))
    yield from _each(ON_THE_GPU, DATA_ONLY, call=PEER_COPIES, gpu=("far_source",))
    yield from _each("value", USUAL_MEMORY, DATA_ONLY, call=MEMSETS, layout=(None,))
    yield from _each(MPI, ON_THE_GPU, LAYOUTS, DATA_ONLY)
    yield from _each(MPI, MPI_MEMORY, LAYOUTS, DATA_ONLY, shape=("ragged",))

    # Which path a copy takes, and whether it waits, depend on its size as well.
    copies = USUAL_MEMORY | {
        "call": ("memcpy", "memcpy_async"),
        "shape": ("small", "medium", "long"),
    }
    yield from _each(copies, setting=("busy",))
    yield from _each(copies, wait=("return",), reader=("cpu", "kernel"))
    yield from _each(copies, wait=("return",), reader=("overwrite",), source=("pageable",))
    yield from _each(RUNTIME, setting=("busy",), shape=("last",), after=("kernel",))
    staged: Values = {"setting": ("no_peer_access",), "shape": ("small", "long")}
    yield from _each(RUNTIME, staged, gpu=ON_TWO_GPUS)
    yield from _each(RUNTIME, USUAL_MEMORY, setting=("graph",), after=("kernel",))

    yield from _each(RUNTIME, USUAL_MEMORY, LAYOUTS, "setting")
    yield from _each(MPI, MPI_MEMORY, "setting")
    yield from _each("call", "source", "setting")
    yield from _each("call", "target", "setting")
    for pair in combinations(AXES, 2):
        yield from _each(*pair)


def full() -> Iterator[Row]:
    """Besides those of the default suite."""
    yield from _each(RUNTIME, "source", "target", DATA_ONLY, shape=("ragged", "ladder"))
    yield from _each(MPI, MPI_MEMORY, LAYOUTS, DATA_ONLY)
    yield from _each(RUNTIME, "source", "target", "setting")
    yield from _each(RUNTIME, "stream", "wait", "reader")
