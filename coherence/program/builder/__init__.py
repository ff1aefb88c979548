"""`Program`: what a case calls. Each method checks its arguments and adds one step."""

from collections.abc import Callable

from coherence.program import steps
from coherence.program.builder.blocks import BlockSteps
from coherence.program.builder.gpu import GpuSteps
from coherence.program.builder.graphs import GraphSteps
from coherence.program.builder.libraries import LibrarySteps
from coherence.program.builder.mpi import MpiSteps
from coherence.program.handles import Buffer, Event, Request, Stream
from coherence.program.listing import Listing
from coherence.program.mistakes import CaseError, require
from coherence.program.validity import check_whole


class Program(GpuSteps, GraphSteps, MpiSteps, BlockSteps, LibrarySteps):
    """The steps that every rank runs. Ranks form a ring."""

    def __init__(self) -> None:
        super().__init__()
        self.controls: list[Listing] = []
        self._is_control = False

    def poll(self, x: Stream | Event | Request) -> None:
        """A loop on hipStreamQuery, hipEventQuery or MPI_Test."""
        if not isinstance(x, Request):
            self._add(steps.Poll(self._waitable(x)))
            return
        require(not x.flush, "MPI_Test takes no put or get; use p.wait()")
        self._add(steps.Wait(self._complete(x), polled=True))

    def control(self, body: Callable[..., None], **params: object) -> None:
        """Names a further control: this program passes only if that one is exposed."""
        require(callable(body), "control takes a case function, then its parameters")
        require(not self._is_control, "a control cannot itself have a control")
        other = Program()
        other._is_control = True
        body(other, **params)
        self.controls.append(other.build())

    def build(self) -> Listing:
        """Checks and freezes the program. The kit calls it when the case returns."""
        self._built = True
        if complaint := next(iter(self._unentered.values()), None):
            raise CaseError(complaint)
        buffers = (each for each in self._made.values() if isinstance(each, Buffer))
        listing = Listing.of(buffers, self._with_destroyed_fresh())
        check_whole(listing)
        return listing
