"""MPI steps, and the kit's own ends of them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from coherence.gpu import Call
from coherence.program import Span, calls, flows
from coherence.program.calls import Word
from coherence.program.effects import Op
from coherence.program.handles import Request
from coherence.runner.execute.buffers import Buffers
from coherence.runner.execute.windows import Epochs, Locked, PostedEpochs
from coherence.runner.rank.faulty_mpi import FaultyMpi

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Messages:
    """Collective."""

    def __init__(self, data: Buffers, comm: Intracomm, owner: ExitStack) -> None:
        self.data, self.comm, self.owner = data, comm, owner
        self.MPI, self.listing = data.context.ranks.MPI, data.listing
        self._faulty = FaultyMpi.of(data.gpu, self.MPI)
        self._waitall = (self._faulty or self.MPI.Request).Waitall
        self.next, self.previous = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        self.requests: dict[Request, Any] = {}
        self.windows: dict[Request, Locked | Epochs] = {}
        self.held: int | None = None  # the step whose far end `begin` leaves to `post_held`
        self._ends: dict[int, Call] = {}
        self._locked: list[Locked] = []
        self._posted: list[Any] = []
        self._late: list[int] = []
        self._persistent: dict[Request, Any] = {}
        self._vectors: dict[tuple[int, int, int], Any] = {}
        self._any_tag = {n: self._duplicate() for n in sorted({*self.listing.any_tag.values()})}
        for index, step in self.listing.doing({Op.MESSAGE, Op.ONE_SIDED}):
            end = self._bytes(self.listing.ends[index].whole)
            assert isinstance(step.flow, flows.Copy)
            outgoing = step.flow.dst == step.end
            if step.op is Op.ONE_SIDED and step.posts:
                own = step.flow.src if outgoing else step.flow.dst
                self._one_sided(index, step.posts, self.listing.span(index, own), end)
                continue
            far = self._communicator(index)
            post, hop = (far.Irecv, -step.flow.hop) if outgoing else (far.Isend, step.flow.hop)
            peer = (comm.rank + hop) % comm.size
            self._ends[index] = partial(post, end, peer, self.listing.tag(index))

    @cached_property
    def signals(self) -> Intracomm:
        """A communicator for the delays, whose collectives ranks enter in another order."""
        return self._duplicate()

    def _duplicate(self) -> Intracomm:
        comm = self.comm.Dup()
        self.owner.callback(comm.Free)
        return comm

    def _communicator(self, index: int) -> Any:
        number = self.listing.any_tag.get(index)
        return self._tested(self.comm if number is None else self._any_tag[number])

    def _tested(self, handle: Any) -> Any:
        """The communicator or window that the steps use. The kit's own traffic has no quirks."""
        return self._faulty.wrap(handle) if self._faulty else handle

    def _bytes(self, span: Span, words: bool = False) -> list[Any]:
        memory = self.MPI.buffer.fromaddress(self.data.address(span), span.stop - span.start)
        if not span.block:
            return [memory, self.MPI.UINT32_T if words else self.MPI.BYTE]
        shape = span.count, span.block, span.stride
        if shape not in self._vectors:
            self._vectors[shape] = self.MPI.BYTE.Create_vector(*shape).Commit()
            self.owner.callback(self._vectors[shape].Free)
        return [memory, 1, self._vectors[shape]]

    def _blocks(self, flow: flows.Transpose, sending: bool) -> list[Any]:
        me, ranks = self.comm.rank, self.comm.size
        pairs = ((me, other) if sending else (other, me) for other in range(ranks))
        moves = [flow.move(giver, taker, ranks) for giver, taker in pairs]
        span = flow.src if sending else flow.dst
        starts = [move.source if sending else move.target for move in moves]
        if flow.layout != "alltoallv":
            return self._bytes(span[: max(starts) + moves[0].size])
        return [self._bytes(span)[0], ([move.size for move in moves], starts), self.MPI.BYTE]

    def _one_sided(self, index: int, request: Request, own: Span, end: list[Any]) -> None:
        puts = self.listing.steps[index].verb == "put"
        target, origin = (self.next, self.previous) if puts else (self.previous, self.next)
        exposed = self._bytes(own) if request.at_target else end
        real = self.MPI.Win.Create(exposed[0], comm=self.comm)
        self.owner.callback(real.Free)
        tested = self._tested(real)
        if request.flush == "fence":
            self.windows[request] = Epochs(tested, target)
        elif request.epoch:
            self.windows[request] = PostedEpochs(tested, target, origin, self.owner)
        else:
            self.windows[request] = locked = Locked(real, tested, target, self.owner)
            self._locked.append(locked)
        if request.at_target:
            remote = 0, own.size, self.MPI.BYTE
            self._ends[index] = partial(tested.Put if puts else tested.Get, end, target, remote)

    def begin(self, stop: int) -> None:
        """Posts the peer's side of each message before the step `stop`."""
        held = [] if self.held is None else self.listing.held_with(self.held)
        self._posted, self._late = [], [index for index in held if index < stop]
        for index in self._ends:
            # A put or a get has to wait for its step, which opens the epoch.
            if index < stop and index not in held and self.listing.steps[index].op is Op.MESSAGE:
                self._post(index)
        self._meet()

    def _post(self, index: int) -> None:
        if (request := self._ends[index]()) is not None:
            self._posted.append(request)

    def post_held(self) -> None:
        for index in self._late:
            self._post(index)
            request = self.listing.steps[index].posts
            if request and isinstance(window := self.windows.get(request), PostedEpochs):
                window.complete()
        self.held = None

    def end(self) -> None:
        self._waitall(self._posted)
        if self._faulty:
            self._faulty.settle()
        if self._locked:
            for window in self._locked:
                window.finish()
            self._meet()

    def _meet(self) -> None:
        for window in self._locked:
            window.real.Sync()
        self.comm.Barrier()
        for window in self._locked:
            window.real.Sync()

    def finish(self, request: Request, give_up: Callable[[], bool]) -> None:
        """Lets a request complete, and leaves it for the program's own wait."""
        if request.flush:
            self.windows[request].finish()
        else:
            while not self.requests[request].Get_status() and not give_up():
                pass

    def bind(self, index: int, call: calls.Call) -> Call:
        step = self.listing.steps[index]
        if (requests := step.awaits) and not requests[0].flush:
            return partial(self._wait, call.function, requests)
        request = requests[0] if requests else step.posts
        if not request or not isinstance(epochs := self.windows.get(request), Epochs):
            return self._bind_call(index, call)
        if requests:
            return epochs.close
        transfer = partial(self._post, index) if request.at_target else self._bind_call(index, call)

        def open_and_transfer() -> None:
            epochs.open()
            if index != self.held:
                transfer()

        return open_and_transfer

    def _bind_call(self, index: int, call: calls.Call) -> Call:
        """mpi4py has MPI's own names, as methods of the communicator or window."""
        method = call.function.removeprefix("Win_").capitalize()
        owner = self._communicator(index)
        posted, arguments = None, []
        for argument in call.arguments:
            match argument:
                case calls.Prepared(request, init):
                    return self._starter(index, request, init)
                case calls.Window():
                    owner = self.windows[argument.request].tested
                case calls.Posted():
                    posted = argument.request
                case _:
                    arguments += self._values(index, argument)
        bound = partial(getattr(owner, method), *arguments)
        if method == "Reduce" and arguments[0] is self.MPI.IN_PLACE:
            return self._at_root(bound, partial(owner.Reduce, arguments[1], None, *arguments[2:]))
        return self._keeping(posted, bound) if posted else bound

    def _wait(self, method: str, requests: list[Request]) -> None:
        """Waits only for posted requests: a trial that ends early has not posted them all."""
        posted = [self.requests.pop(each) for each in requests if each in self.requests]
        if method == "Wait":
            posted[0].Wait()
        elif method == "Waitall":
            self._waitall(posted)
        else:
            while not posted[0].Test():
                pass

    def _starter(self, index: int, request: Request, init: calls.Call) -> Call:
        if request not in self._persistent:
            self._persistent[request] = self.bind(index, init)()
            self.owner.callback(self._persistent[request].Free)
        made = self._persistent[request]
        return self._keeping(request, lambda: made.Start() or made)

    def _at_root(self, root: Call, others: Call) -> Call:
        tags, rank = self.data.tags, self.comm.rank
        return lambda: root() if tags.root == rank else others()

    def _values(self, index: int, argument: object) -> list[Any]:
        match argument:
            case calls.Bytes(span):
                return [self._bytes(span)]
            case calls.Blocks(flow, sending):
                return [self._blocks(flow, sending)]
            case calls.Summed(send, recv):
                given = self.MPI.IN_PLACE if send == recv else self._bytes(send, words=True)
                return [given, self._bytes(recv, words=True), self.MPI.SUM]
            case calls.Remote(size):
                return [(0, size, self.MPI.BYTE)]
            case calls.Partner(request):
                return [self.windows[request].target]
            case Word.NEXT:
                return [self.next]
            case Word.PREVIOUS:
                return [self.previous]
            case Word.ROOT:
                return [self.data.tags.root_cell]
            case Word.TAG:
                return [self.listing.tag(index)]
            case Word.ANY_SOURCE:
                return [self.MPI.ANY_SOURCE]
            case Word.ANY_TAG:
                return [self.MPI.ANY_TAG]
            case Word.COMM | Word.STATUS:  # mpi4py supplies these
                return []
        raise NotImplementedError(f"the runner cannot pass {argument!r} to MPI")

    def _keeping(self, request: Request, start: Call) -> Call:
        return lambda: self.requests.__setitem__(request, start())
