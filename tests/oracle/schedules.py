"""A machine that tries every schedule of a program: the oracle's independent counterpart.

It shares no code and no table with the oracle, and takes a step's accesses from its class and
fields. Each host thread, stream and MPI request is a queue of operations, and any queue whose head
is ready may move. A GPU's writes sit in its cache until a flush. Two steps race if some schedule
runs the later one while the earlier one has not run, or is still in a cache that the later one
cannot see.

Each launch of a graph brings a queue for each branch. A running kernel's flag is an operation too.

Threads that each set a descriptor for their own use may go in either order. They race if one can
touch the descriptor while the other is between setting it and using it.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from typing import NamedTuple

from coherence.program import Buffer, Event, Span, Stream, steps

FINE, ALL = 1, 2  # what a flush writes back
FINE_GRAINED = {"fine", "uncached", "managed", "pinned", "pageable"}
SHARED_WHILE_RUNNING = {"fine", "managed", "pinned"}


class Access(NamedTuple):
    place: object
    start: int
    stop: int
    mode: str


@dataclass(eq=False)
class Op:
    step: int = -1
    accesses: tuple = ()
    gpu: int | None = None  # whose cache it uses
    after: list = field(default_factory=list)
    flush: int = 0
    cached: bool = True
    staged: bool = False  # no later step can disturb its reads
    looks_into: int | None = None  # a host function sees what this GPU's cache holds
    stages: bool = False  # a copy's early look at its source, which can miss a host function
    misses: tuple = ()  # operations whose writes it may not see, though they are done
    lock: str | None = None  # the one that it takes
    unlock: "Op | None" = None
    setting: "Op | None" = None  # of its descriptor, by its own thread; None if the order matters


def races(listing, api):
    """The pairs of steps that race, whichever freed addresses a pool hands out again."""
    freed = [buffer.storage for buffer in listing.buffers if buffer.reuses and _pooled(buffer)]
    choices = {frozenset(c) for n in range(len(freed) + 1) for c in combinations(freed, n)}
    return {
        (first, second)
        for same in choices
        for first, second, place in Machine(listing, api, same).races()
        if place in same or place not in freed
    }


def _pooled(buffer):
    return buffer.memory == "pool"


def _access(what, mode):
    if not isinstance(what, Span):
        return Access(what, 0, 1, mode)
    # Only a pool keeps the pages: other memory is new after a free, whatever its address.
    place = what.buffer.storage if _pooled(what.buffer) else what.buffer
    return Access(place, what.start, what.stop, mode)


def _blocks(what):
    if not isinstance(what, Span) or not what.block:
        return [what]
    return [Span(what.buffer, n, n + what.block) for n in range(what.start, what.stop, what.stride)]


def _touches(read=None, write=None):
    sides = (read, "read"), (write, "write")
    return tuple(_access(part, mode) for what, mode in sides if what for part in _blocks(what))


def _coherent(kernel):
    memory = (kernel.write or kernel.read).buffer.memory
    return kernel.fence and kernel.waits and memory in SHARED_WHILE_RUNNING


def _is_node(step):
    return getattr(step, "stream", None) and step.stream.kind == "graph"


class Machine:
    def __init__(self, listing, api, same_address):
        self.hip, self.same_address = api == "hip", same_address
        self.queues = defaultdict(list)
        self.marks = {}  # events, requests and frees: the operation that completes each
        self.unjoined = set()
        self.held = {}  # by thread: the operation that took its lock
        self.settings = {}  # by descriptor: the thread that set it last, and how
        self.launch = None  # of the graph whose nodes are being issued: its stream and operation
        self.received = []  # MPI's operations that have completed since a running kernel started
        self.peer_copies = defaultdict(list)  # by GPU: what its null and blocking streams follow
        for self.index, step in enumerate(listing.steps):
            self.thread = step.thread
            if self.launch and not _is_node(step):
                self.end_graph()
            self.issue(step)

    def host(self, *after, accesses=()):
        op = Op(self.index, accesses, after=list(after))
        if not self.thread:
            op.after += [self.queues[thread][-1] for thread in self.unjoined]
            self.unjoined.clear()
        elif self.thread not in self.unjoined:
            op.after += self.queues[0][-1:]
            self.unjoined.add(self.thread)
        self.queues[self.thread].append(op)
        return op

    def mpi(self, accesses, request=None):
        if not request:
            self.received.append(self.host(accesses=accesses))
            return
        self.marks[request] = Op(self.index, accesses, after=[self.host()])
        self.queues[request].append(self.marks[request])

    def legacy(self, stream):
        """The streams that `stream` takes turns with."""
        wanted = {"null": ("blocking", "per_thread"), "nonblocking": ()}.get(stream.kind, ("null",))
        return [other for other in self.streams(stream.device) if other.kind in wanted]

    def streams(self, device):
        return [s for s in self.queues if isinstance(s, Stream) and s.device == device]

    def submit(self, stream, *after, accesses=(), flush=0, takes_turns=True):
        if stream.kind == "graph":
            op = Op(self.index, accesses, stream.device, [self.launch[1], *after])
            self.queues[self.launch, stream].append(op)
            return op
        others = [op for s in self.legacy(stream) for op in self.queues[s]] * takes_turns
        others += self.peer_copies[stream.device] * (takes_turns and stream.kind != "nonblocking")
        op = Op(self.index, accesses, stream.device, [self.host(), *after, *others], flush)
        self.queues[stream].append(op)
        return op

    def end_graph(self):
        """What follows the launch in its stream follows every branch."""
        own = (
            ops for key, ops in self.queues.items() if type(key) is tuple and key[0] == self.launch
        )
        join = Op(after=[ops[-1] for ops in own])
        self.queues[self.launch[0]].append(join)
        self.launch = None

    def drain(self, streams, flush):
        """The flush may come as soon as a stream's work is done, however late the host asks."""
        self.host()  # with no stream to wait for, it still joins threads
        for stream in streams:
            self.host(self.flushed(stream, flush))

    def issue(self, step):
        match step:
            case steps.Kernel(stream, write, read):
                self.submit(stream, accesses=_touches(read, write))
            case steps.Stencil(stream, write, inputs):
                reads = tuple(_access(each, "read") for each in inputs)
                self.submit(stream, accesses=reads + _touches(write=write))
            case steps.AtomicAdd(stream, dst):
                self.submit(stream, accesses=_touches(dst, dst))
            case steps.HostFunction(stream, write, read):
                op = self.submit(stream, accesses=_touches(read, write))
                op.gpu, op.looks_into = None, stream.device
            case steps.LaunchGraph(_, stream):
                self.launch = stream, self.submit(stream)
            case steps.StartKernel(stream, write):
                self.received = []
                data = self.submit(stream, accesses=_touches(write=write))
                # Without a fence, or in other memory, the flag may arrive before anything else.
                flag = Op(gpu=stream.device, after=[data], flush=FINE)
                self.marks["flag"] = [flag] if write and _coherent(step) else []
                self.queues[flag] += self.marks["flag"]
            case steps.PollFlag():
                self.host(*self.marks["flag"])
            case steps.ReleaseKernel(stream, _, read):
                flag = self.host()
                op = Op(self.index, _touches(read), stream.device, [flag] * _coherent(step))
                op.misses = tuple(self.received)  # the flag is the CPU's, and MPI may use a NIC
                self.queues[stream].append(op)
            case steps.HostRead(src):
                self.host(accesses=_touches(read=src))
            case steps.HostWrite(dst):
                self.host(accesses=_touches(write=dst))
            case steps.Memset(dst):
                self.transfer(step, _touches(write=dst))
            case steps.Memcpy(dst, src, None, True, pull):
                self.peer_copy(*((dst, src) if pull else (src, dst)), _touches(src, dst))
            case steps.Memcpy(dst, src):
                self.transfer(step, _touches(src, dst))
            case steps.Record(stream, event) if stream.kind == "graph":
                self.marks[event] = self.submit(stream)
            case steps.Record(stream, event):
                default = FINE if self.hip else ALL
                flush = {"none": 0, "device": FINE, "default": default, "system": ALL}
                self.submit(stream)
                op = Op(gpu=stream.device, after=self.queues[stream][-1:])
                op.flush = flush[event.release]  # beside the stream: later work need not wait
                self.queues[op].append(op)
                self.marks[event] = op
            case steps.WaitEvent(stream, event):
                self.submit(stream, self.marks[event], takes_turns=not self.hip)
            case steps.Sync(Event() as mark) | steps.Poll(Event() as mark):
                self.host(self.marks[mark])
            case steps.Wait() | steps.WaitAll():
                requests = step.requests if isinstance(step, steps.WaitAll) else [step.request]
                done = [self.marks[request] for request in requests]
                self.host(*done)
                self.received += done
            case steps.Sync(stream):
                wide = stream.kind == "null" and not self.hip
                self.drain([stream, *self.legacy(stream) * wide], ALL)
            case steps.Poll(stream):
                self.drain([stream], FINE if self.hip else ALL)
            case steps.SyncDevice(device):
                self.drain(self.streams(device), ALL)
            case steps.Send(span) | steps.Put(span) | steps.GetTarget(span):
                self.mpi(_touches(read=span), step.request)
            case steps.Recv(span) | steps.Get(span) | steps.PutTarget(span):
                self.mpi(_touches(write=span), step.request)
            case steps.Allreduce() | steps.Sendrecv() if step.stream:
                self.submit(step.stream, accesses=_touches(step.send, step.recv))
            case steps.Allreduce() | steps.Alltoall():
                self.mpi(_touches(step.send, step.recv), step.request)
            case steps.Sendrecv() | steps.Reduce() | steps.Alltoallv() | steps.Allgather():
                self.mpi(_touches(step.send, step.recv))
            case steps.Bcast(dst):
                self.mpi(_touches(write=dst), step.request)
            case steps.Barrier() | steps.Create() | steps.Destroy():
                self.host()
            case steps.IpcRead(src, None):
                self.host(accesses=_touches(read=src))
            case steps.IpcRead(src, event):
                # No rule lets the host learn of the event from the peer's answer: only of the read.
                after = [self.host(), self.marks[event]]
                op = Op(self.index, _touches(read=src), after=after, staged=True)
                self.queues[op].append(op)
            case steps.Free(buffer, stream):
                accesses = (_access(buffer.whole, "free"),)
                if stream:
                    self.marks[buffer] = self.submit(stream, accesses=accesses)
                    return
                if self.hip and buffer.memory not in ("pool", "registered", "pageable"):
                    self.drain(self.streams(buffer.device), ALL)
                self.marks[buffer] = self.host(accesses=accesses)
            case steps.Reuse(buffer, Stream() as stream):
                free = [self.marks[buffer.reuses]] * (buffer.storage in self.same_address)
                self.submit(stream, *free, accesses=(_access(buffer.whole, "allocate"),))
            case steps.Lock(name):
                self.held[self.thread] = self.host()
                self.held[self.thread].lock = name
            case steps.Unlock():
                self.held.pop(self.thread).unlock = self.host()
            case steps.SetBias(descriptor):
                op = self.host(accesses=_touches(write=descriptor))
                op.setting = op
                self.settings[descriptor] = self.thread, op
            case steps.Matmul(stream, descriptor, handle, bias, out):
                op = self.host(accesses=_touches(read=descriptor))
                thread, setting = self.settings[descriptor]
                if thread == self.thread:
                    op.setting = setting
                else:
                    setting.setting = None  # now it matters who set the descriptor last
                self.submit(stream, accesses=_touches(bias, out) + _touches(write=handle))
            case steps.ModuleKernel(stream, module, write):
                self.submit(stream, accesses=_touches(module, write))
            case steps.UnloadModule(module):
                self.host(accesses=(_access(module, "free"),))
            case steps.Reuse() | steps.LoadModule() | steps.BadCall() | steps.CheckError():
                self.host()
            case _:
                raise NotImplementedError(f"the machine cannot run {type(step).__name__}")

    def flushed(self, stream, flush=ALL):
        op = Op(gpu=stream.device, after=self.queues[stream][-1:], flush=flush)
        self.queues[op].append(op)
        return op

    def peer_copy(self, current, other, accesses):
        own, far = (Stream("null", side.buffer.device) for side in (current, other))
        self.submit(own, *map(self.flushed, [far, *self.legacy(far)]), accesses=accesses)
        if not self.hip:
            self.peer_copies[far.device].append(self.flushed(own))

    def transfer(self, step, accesses):
        sides = [accesses[0].place, accesses[-1].place]
        owner = next((side for side in sides if not side.on_host), sides[-1])
        stream = step.stream or Stream("null", owner.device)
        if accesses[0].mode == "read" and sides[0].memory == "pageable":
            self.host(accesses=[a for a in accesses if a.mode == "read"]).stages = True
        op = self.submit(stream, accesses=accesses)
        pageable = any(side.memory == "pageable" for side in sides)
        if stream.kind == "graph":
            waits = False
        elif isinstance(step, steps.Memset):
            waits = not self.hip and not step.stream and sides[0].on_host
        elif step.stream and (step.dst.block or step.src.block):
            waits = False  # no page says of a 2D copy what it says of a plain one
        elif step.stream:
            op.staged = self.hip and sides[0].memory == "pageable" and not sides[1].on_host
            waits = pageable and not op.staged if self.hip else all(s.on_host for s in sides)
        else:
            op.staged = not self.hip and pageable and not step.dst.buffer.on_host
            waits = any(side.on_host for side in sides) and not op.staged
        if waits:
            op.cached = False
            self.drain([stream], FINE if step.stream else ALL)

    def races(self):
        queues = list(self.queues.values())
        place = {op: (q, n) for q, queue in enumerate(queues) for n, op in enumerate(queue)}
        clashes = {op: list(_clashes(op, place)) for op in place}
        locks = [op for op in place if op.lock]
        rivals = defaultdict(dict)  # for which either order is right
        for later, met in clashes.items():
            for earlier, descriptor, _ in met:
                if later.setting and earlier.setting and place[later][0] != place[earlier][0]:
                    rivals[earlier][later] = rivals[later][earlier] = descriptor
        found = set()

        @cache
        def explore(heads, dirty):
            """`dirty` holds (operation, the widest flush since) for what caches may still hold."""

            def done(op):
                return heads[place[op][0]] > place[op][1]

            def amid(op):
                """Its thread has come to the setting, and is not yet past this use of it."""
                return (done(op.setting) or op.setting in ready) and not done(op)

            taken = {op.lock for op in locks if done(op) and not done(op.unlock)}
            fronts = (queue[n] for queue, n in zip(queues, heads, strict=True) if n < len(queue))
            ready = [op for op in fronts if all(map(done, op.after)) and op.lock not in taken]
            for op in ready:
                q, flushed = place[op][0], dict(dirty)
                for earlier, buffer, needs in clashes[op]:
                    late = not done(earlier) or flushed.get(earlier, ALL) < needs
                    late |= earlier in op.misses
                    if late and earlier not in rivals[op]:
                        found.add((earlier.step, op.step, buffer))
                for rival, descriptor in rivals[op].items():
                    if amid(rival):
                        found.add((*sorted((op.step, rival.step)), descriptor))
                for write, level in dirty:
                    if write.gpu == op.gpu:
                        flushed[write] = max(level, op.flush)
                if op.accesses and op.gpu is not None and op.cached:
                    flushed[op] = 0
                still = frozenset(item for item in flushed.items() if item[1] < ALL)
                explore((*heads[:q], heads[q] + 1, *heads[q + 1 :]), still)

        explore((0,) * len(queues), frozenset())
        return found


def _clashes(later, every):
    """Each earlier operation on the same bytes, and the flush that `later` needs after it."""
    for earlier in (op for op in every if op.step < later.step and not op.stages):
        if later.stages and earlier.looks_into is None:
            continue
        for a in earlier.accesses:
            for b in later.accesses:
                apart = a.place != b.place or a.stop <= b.start or b.stop <= a.start
                if apart or (a.mode == "read" and (b.mode == "read" or earlier.staged)):
                    continue
                data = a.mode == "write" and b.mode in ("read", "write")
                needs = 0
                hidden = earlier.gpu not in (later.gpu, later.looks_into)
                if data and isinstance(a.place, Buffer) and hidden:
                    needs = FINE if a.place.memory in FINE_GRAINED else ALL
                yield earlier, a.place, needs
