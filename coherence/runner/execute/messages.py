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
from coherence.runner.rank.faulty_mpi import FaultyMpi

if TYPE_CHECKING:
    from mpi4py.MPI import Intracomm


class Messages:
    """Collective. A message's tag is the index of its step, or of its request's first start."""

    def __init__(self, data: Buffers, comm: Intracomm, owner: ExitStack) -> None:
        self.data, self.comm, self.owner = data, comm, owner
        self.MPI, self.listing = data.context.ranks.MPI, data.listing
        self._faulty = FaultyMpi.of(data.gpu, self.MPI)
        self._waitall = (self._faulty or self.MPI.Request).Waitall
        self.next, self.previous = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        self.requests: dict[Request, Any] = {}
        self.windows: dict[Request, tuple[Any, int]] = {}  # with the target rank
        self.held: int | None = None  # the step whose far end `begin` leaves to `post_held`
        self._ends: dict[int, Call] = {}
        self._posted: list[Any] = []
        self._late: list[Call] = []
        self._persistent: dict[Request, Any] = {}
        self._vectors: dict[tuple[int, int, int], Any] = {}
        far = self._tested(comm)
        for index, step in self.listing.doing({Op.MESSAGE, Op.ONE_SIDED}):
            end = self._bytes(self.listing.ends[index].whole)
            outgoing = flows.written(step.flow) == step.end
            if step.op is Op.ONE_SIDED and step.posts:
                target = self.next if outgoing else self.previous
                self.windows[step.posts] = self._window(end[0]), target
                continue
            assert isinstance(step.flow, flows.Copy)
            post, hop = (far.Irecv, -step.flow.hop) if outgoing else (far.Isend, step.flow.hop)
            peer = (comm.rank + hop) % comm.size
            self._ends[index] = partial(post, end, peer, self.listing.original(index))

    @cached_property
    def signals(self) -> Intracomm:
        """A communicator for the delays, whose collectives ranks enter in another order."""
        signals = self.comm.Dup()
        self.owner.callback(signals.Free)
        return signals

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

    def _window(self, memory: Any) -> Any:
        window = self.MPI.Win.Create(memory, comm=self.comm)
        window.Lock_all()
        self.owner.callback(window.Free)
        self.owner.callback(window.Unlock_all)
        return window

    def begin(self, stop: int) -> None:
        """Posts the peer's side of each message before the step `stop`."""
        self._posted, self._late, original = [], [], self.listing.original
        for index, post in self._ends.items():
            if index >= stop:
                break
            # Later starts of a persistent request share its tag, and would match in its place.
            if (
                self.held is not None
                and index >= self.held
                and original(index) == original(self.held)
            ):
                self._late.append(post)
            else:
                self._posted.append(post())
        self._meet()

    def post_held(self) -> None:
        self._posted += [post() for post in self._late]
        self.held = None

    def end(self) -> None:
        self._waitall(self._posted)
        if self._faulty:
            self._faulty.settle()
        if self.windows:
            for window, target in self.windows.values():
                window.Flush(target)
            self._meet()

    def _meet(self) -> None:
        for window, _ in self.windows.values():
            window.Sync()
        self.comm.Barrier()
        for window, _ in self.windows.values():
            window.Sync()

    def finish(self, request: Request, give_up: Callable[[], bool]) -> None:
        """Lets a request complete, and leaves it for the program's own wait."""
        if request.flush:
            window, target = self.windows[request]
            window.Flush(target)
        else:
            while not self.requests[request].Get_status() and not give_up():
                pass

    def bind(self, index: int, call: calls.Call) -> Call:
        """mpi4py has MPI's own names, as methods of the communicator, window or request."""
        method = call.function.removeprefix("Win_").capitalize()
        if (requests := self.listing.steps[index].awaits) and not requests[0].flush:
            return partial(self._wait, method, requests)
        owner = self._tested(self.comm)
        posted, arguments = None, []
        for argument in call.arguments:
            match argument:
                case calls.Prepared(request, init):
                    return self._starter(index, request, init)
                case calls.Window():
                    owner = self._tested(self.windows[argument.request][0])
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
                return [self.windows[request][1]]
            case Word.NEXT:
                return [self.next]
            case Word.PREVIOUS:
                return [self.previous]
            case Word.ROOT:
                return [self.data.tags.root_cell]
            case Word.TAG:
                return [self.listing.original(index)]
            case Word.COMM | Word.STATUS:  # mpi4py supplies these
                return []
        raise NotImplementedError(f"the runner cannot pass {argument!r} to MPI")

    def _keeping(self, request: Request, start: Call) -> Call:
        return lambda: self.requests.__setitem__(request, start())
