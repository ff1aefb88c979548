"""Steps between ranks with both ends in the case's buffers: by MPI, or on a stream by RCCL."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, Literal

from coherence.program import effects
from coherence.program.calls import Blocks, Bytes, Call, Summed, Word, kit, mpi
from coherence.program.effects import Effect, Op, touches
from coherence.program.flows import Broadcast, Copy, Sum, Transpose
from coherence.program.handles import Request, Span, Stream
from coherence.program.steps.base import Postable, Step, Written, written


class Exchange(Step):
    send: Span
    recv: Span
    mpi_op: ClassVar[Op] = Op.COLLECTIVE

    def _effects(self) -> tuple[Effect, ...]:
        accesses = *touches(self.send, "read"), *touches(self.recv, "write")
        request = self.request if isinstance(self, Postable) else None
        return (Effect(self.mpi_op, accesses, order=request),)

    def describe(self, api: str) -> str:
        return super().describe(api) + (" in place" if self.send == self.recv else "")


class Queueable(Exchange):
    """With a stream it is RCCL's or NCCL's."""

    stream: Stream | None = None

    def _effects(self) -> tuple[Effect, ...]:
        (effect,) = super()._effects()
        return (effects.rccl(self.stream, *effect.accesses) if self.stream else effect,)

    def on(self, stream: Stream) -> Step | None:
        return replace(self, stream=stream) if self.stream else None


class Sendrecv(Queueable, stored_as="Sendrecv"):
    backward: bool = False
    verb, mpi_op = "sendrecv", Op.SENDRECV

    def _flow(self) -> Copy:
        return Copy(self.recv, self.send, hop=-1 if self.backward else 1)

    def _call(self) -> Call:
        if self.stream:
            return kit("rccl_sendrecv", self.send, self.recv, self.stream, self._flow().hop)
        to, source = (Word.PREVIOUS, Word.NEXT) if self.backward else (Word.NEXT, Word.PREVIOUS)
        sent, received = (Bytes(self.send), to, Word.TAG), (Bytes(self.recv), source, Word.TAG)
        return mpi("Sendrecv", *sent, *received, Word.COMM, Word.STATUS)

    def plainer(self) -> Iterator[Step]:
        yield replace(self, backward=False)

    @property
    def shown(self) -> tuple[object, ...]:
        return *super().shown, "to=previous" if self.backward else None

    @property
    def written(self) -> Written:
        to = self.backward and "previous"
        return written("sendrecv", self.send, self.recv, stream=self.stream, to=to)


class Reduce(Exchange, stored_as="Reduce"):
    verb = "reduce"

    def _flow(self) -> Sum:
        return Sum(self.recv, self.send, root_only=True)

    def _call(self) -> Call:
        return mpi("Reduce", Summed(self.send, self.recv), Word.ROOT, Word.COMM)


class Allreduce(Queueable, Postable, stored_as="Allreduce"):
    verb = "allreduce"

    def _flow(self) -> Sum:
        return Sum(self.recv, self.send)

    def _call(self) -> Call:
        if self.stream:
            return kit("rccl_allreduce", self.send, self.recv, self.stream)
        return mpi("Allreduce", Summed(self.send, self.recv), Word.COMM, request=self.request)

    def posted(self, request: Request) -> Step | None:
        return None if self.stream else super().posted(request)


class AmongAll(Exchange):
    verb: ClassVar[Literal["alltoall", "alltoallv", "allgather"]]

    def _flow(self) -> Transpose:
        return Transpose(self.recv, self.send, self.verb)

    def _call(self) -> Call:
        sides = Blocks(self._flow(), sending=True), Blocks(self._flow(), sending=False)
        return mpi(self.verb.capitalize(), *sides, Word.COMM, request=self.posts)


class Alltoall(AmongAll, Postable, stored_as="Alltoall"):
    verb = "alltoall"


class Alltoallv(AmongAll, stored_as="Alltoallv"):
    verb = "alltoallv"


class Allgather(AmongAll, stored_as="Allgather"):
    verb = "allgather"


class Bcast(Postable, stored_as="Bcast"):
    dst: Span
    verb = "bcast"

    def _effects(self) -> tuple[Effect, ...]:
        """The root only reads, but the root rotates."""
        return (Effect(Op.COLLECTIVE, touches(self.dst, "write"), order=self.request),)

    def _flow(self) -> Broadcast:
        return Broadcast(self.dst)

    def _call(self) -> Call:
        return mpi("Bcast", Bytes(self.dst), Word.ROOT, Word.COMM, request=self.request)


class Barrier(Step, stored_as="Barrier"):
    """It waits for no stream and completes no request, so it orders none of a rank's accesses."""

    verb = "barrier"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.BARRIER),)

    def _call(self) -> Call:
        return mpi("Barrier", Word.COMM)
