"""One-sided MPI in epochs: with MPI_Win_fence, and with post, start, complete and wait."""

from coherence import Program, case
from mpi_cases._patterns import NONE_OR_STREAM, synchronize

EPOCHS = ["fence", "pscw"]
SIZE = 4096
# The races are on pinned memory, since some MPIs cannot make a window of device memory.


@case(epoch=EPOCHS, memory=["device"], reader=["kernel"], close=["first"])
@case(epoch=EPOCHS, memory=["pinned"], reader=["cpu"], close=["late", "first"])
def put_then_target_reads(p: Program, epoch: str, memory: str, reader: str, close: str) -> None:
    """A window holds the data of a neighbour's MPI_Put only once its own rank closes the epoch."""
    window = p.alloc(memory, SIZE, name="window")
    request = p.put(window, flush=epoch, side="target")
    if close == "first":
        p.wait(request)
    if reader == "cpu":
        p.host_read(window)
    else:
        p.kernel(p.stream("nonblocking"), read=window)
    if close == "late":
        p.wait(request)


@case(epoch=EPOCHS, memory=["device"], close=["first"])
@case(epoch=EPOCHS, memory=["pinned"], close=["late", "first"])
def window_overwritten_under_get(p: Program, epoch: str, memory: str, close: str) -> None:
    """A kernel overwrites a window, which a neighbour's MPI_Get may read until the epoch closes."""
    window = p.alloc(memory, SIZE, name="window")
    request = p.get(window, flush=epoch, side="target")
    if close == "first":
        p.wait(request)
    p.kernel(p.stream("nonblocking"), write=window)
    if close == "late":
        p.wait(request)


@case(epoch=EPOCHS, call=["put", "peer_get"], sync=NONE_OR_STREAM)
def kernel_then_epoch(p: Program, epoch: str, call: str, sync: str) -> None:
    """MPI reads a buffer that a kernel fills. The call that opens the epoch waits for no kernel."""
    buf, stream = p.alloc("pinned", SIZE), p.stream("nonblocking")
    p.kernel(stream, write=buf)
    synchronize(p, sync, stream)
    p.wait(p.put(buf, flush=epoch) if call == "put" else p.get(buf, flush=epoch, side="target"))


@case(epoch=EPOCHS, memory=["device", "pinned"])
def get_in_epoch_then_kernel(p: Program, epoch: str, memory: str) -> None:
    """A kernel must see the data of an MPI_Get once the origin has closed the epoch."""
    buf = p.alloc(memory, SIZE)
    p.wait(p.get(buf, flush=epoch))
    p.kernel(p.stream("nonblocking"), read=buf)
