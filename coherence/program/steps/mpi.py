"""Steps between neighbours of the ring, of which the kit owns the far end."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import ClassVar

from coherence.program import effects
from coherence.program.calls import (
    Bytes,
    Call,
    Partner,
    Prepared,
    Remote,
    Window,
    Word,
    kit,
    mpi,
)
from coherence.program.effects import Effect, Op, touch, touches
from coherence.program.flows import Copy, End
from coherence.program.handles import Event, Request, Span
from coherence.program.steps.base import Postable, Step, Written, written

MATCHING = ("peer_size", "tag", "any_source", "any_tag")


class Message(Postable):
    """One end of a transfer to the next rank of the ring, or `backward` to the previous one."""

    span: Span
    peer_memory: str
    backward: bool = False
    peer_size: int | None = None  # of the peer's buffer, if the message is shorter than its receive
    tag: int | None = None  # None: one that no other message has
    any_source: bool = False
    any_tag: bool = False
    outgoing: ClassVar[bool]

    def _effects(self) -> tuple[Effect, ...]:
        op = Op.ONE_SIDED if self.request and self.request.flush else Op.MESSAGE
        accesses = touches(self.span, "read" if self.outgoing else "write")
        return (Effect(op, accesses, order=self.request),)

    def _flow(self) -> Copy:
        far = End(self.peer_memory, self.peer_size or self.span.size)
        hop = -1 if self.backward else 1
        return Copy(far, self.span, hop) if self.outgoing else Copy(self.span, far, hop)

    def _call(self) -> Call:
        function, request = self.verb.capitalize(), self.request
        peer = Word.NEXT if self.outgoing != self.backward else Word.PREVIOUS
        tag = Word.ANY_TAG if self.any_tag else Word.TAG
        arguments = Bytes(self.span), Word.ANY_SOURCE if self.any_source else peer, tag, Word.COMM
        if request and request.persistent:
            return mpi("Start", Prepared(request, mpi(f"{function}_init", *arguments)))
        status = () if self.outgoing else (Word.STATUS,)
        return mpi(function, *arguments, *status, request=request)

    @property
    def envelope(self) -> Hashable:
        """Equal for messages that only their order tells apart. None if its tag is its own."""
        shared = self.any_tag or self.tag is not None
        return (self.outgoing, self.backward, self.tag) if shared else None

    @property
    def _options(self) -> dict[str, object]:
        """The builder's keywords that choose the peer's end, if they are not the defaults."""
        way = {"to": "previous"} if self.outgoing else {"source": "next"}
        defaults = self.compared()
        given = {name: self.parts[name] for name in MATCHING if self.parts[name] != defaults[name]}
        return (way if self.backward else {}) | given

    @property
    def _other_memory(self) -> str | None:
        return None if self.peer_memory == self.span.buffer.memory else self.peer_memory

    def plainer(self) -> Iterator[Step]:
        yield replace(self, peer_memory=self.span.buffer.memory)
        yield replace(self, backward=False)
        yield from (replace(self, peer_size=None), replace(self, tag=None))
        yield from (replace(self, any_source=False), replace(self, any_tag=False))

    @property
    def shown(self) -> tuple[object, ...]:
        what: object = self.span
        if self.request and self.request.persistent:
            what = f"{self.verb} {self.span}"
        memory = self._other_memory and f"peer in {self.peer_memory} memory"
        options = (f"{name}={value}" for name, value in self._options.items())
        epoch = self.request.flush if self.request and self.request.epoch else None
        return what, self.request, epoch, *options, memory

    @property
    def written(self) -> Written:
        """For a persistent request, the call that makes it; each step is then a `start`."""
        method, flush = self.verb, self.request and self.request.flush
        if self.request and not flush:
            method = f"{method}_init" if self.request.persistent else f"i{method}"
        side = self.request and self.request.at_target and "target"
        keywords = {"peer_memory": self._other_memory, "flush": flush, "side": side}
        call = written(method, self.span, **keywords, makes=self.request)
        return call._replace(keywords=call.keywords | self._options)


class Send(Message, stored_as="Send"):
    verb, outgoing = "send", True


class Recv(Message, stored_as="Recv"):
    verb, outgoing = "recv", False


class OneSided(Message):
    def _call(self) -> Call:
        assert self.request
        far = Partner(self.request), Remote(self.span.size), Window(self.request)
        return mpi("Put" if self.outgoing else "Get", Bytes(self.span), *far)


class Put(OneSided, stored_as="Put"):
    verb, outgoing = "put", True


class Get(OneSided, stored_as="Get"):
    verb, outgoing = "get", False


class Exposure(OneSided):
    """Opens an epoch in which the peer accesses this range, its window."""

    def _call(self) -> Call:
        assert self.request
        return mpi(f"peer_{self.verb}", Window(self.request))

    def describe(self, api: str) -> str:
        return f"the {super().describe(api)}"


class PutTarget(Exposure, stored_as="PutTarget"):
    verb, outgoing = "put", False


class GetTarget(Exposure, stored_as="GetTarget"):
    verb, outgoing = "get", True


class Wait(Step, stored_as="Wait"):
    """A flush or a fence completes every operation on its window, but each has its own window."""

    request: Request
    polled: bool = False
    verb = "wait"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.mpi_wait(self.request),)

    def _call(self) -> Call:
        if self.polled:
            return Call("mpi", "Test", (self.request,), polled=True)
        if not self.request.flush:
            return mpi("Wait", self.request, Word.STATUS)
        if self.request.flush == "fence":
            return mpi("Win_fence", Window(self.request))
        if self.request.epoch:  # each rank makes both calls; this one completes the step's buffer
            function = "Win_wait" if self.request.at_target else "Win_complete"
            return mpi(function, Window(self.request))
        function = "Win_flush_local" if self.request.flush == "local" else "Win_flush"
        return mpi(function, Partner(self.request), Window(self.request))

    def plainer(self) -> Iterator[Step]:
        if self.polled:
            yield replace(self, polled=False)

    def describe(self, api: str) -> str:
        return super().describe(api) + (" until it succeeds" if self.polled else "")

    @property
    def written(self) -> Written:
        return written("poll" if self.polled else "wait", self.request)


class WaitAll(Step, stored_as="WaitAll"):
    requests: tuple[Request, ...]
    verb = "wait"

    def _effects(self) -> tuple[Effect, ...]:
        return tuple(map(effects.mpi_wait, self.requests))

    def _call(self) -> Call:
        return mpi("Waitall", *self.requests)

    @property
    def written(self) -> Written:
        return written("wait", *self.requests)


class IpcRead(Step, stored_as="IpcRead"):
    """The next rank, told by a message, reads through an IPC handle, and then answers."""

    src: Span
    event: Event | None = None
    verb = "ipc_read"

    def _effects(self) -> tuple[Effect, ...]:
        return (Effect(Op.IPC_READ, (touch(self.src, "read"),), target=self.event),)

    def _flow(self) -> Copy:
        return Copy(End("pinned", self.src.size), self.src, hop=1)

    def _call(self) -> Call:
        return kit("next_rank_reads_by_ipc", self.end, self.src, self.event)

    @property
    def shown(self) -> tuple[object, ...]:
        return self.src, self.event and f"after {self.event}"

    @property
    def written(self) -> Written:
        return written("ipc_read", self.src, after=self.event)
