"""`Program`: what a case calls. Each method checks its arguments and adds one step."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import TypeVar

from coherence.program import steps
from coherence.program.handles import (
    CACHES,
    RELEASES,
    STREAMS,
    WORD,
    Buffer,
    Descriptor,
    Event,
    Handle,
    Module,
    Request,
    Span,
    Stream,
)
from coherence.program.listing import Listing
from coherence.program.memory import DEVICE_MEMORY, MEMORY
from coherence.program.mistakes import CaseError, call_stack, caller, one_of, require, whole_number
from coherence.program.validity import check_parts, check_whole

MAX_SIZE = 1 << 30
MAX_DEVICE = 63
MAX_STEPS = 5000
MAX_NAME = 60
T = TypeVar("T")
MADE_BY: dict[type, str] = {
    Span: "a buffer from p.alloc()",
    Stream: "a stream from p.stream()",
    Event: "an event from p.record()",
    Request: "a request, as from p.isend(), p.irecv(), p.put() or p.get()",
    Descriptor: "a descriptor from p.descriptor()",
    Handle: "a handle from p.handle()",
    Module: "a module from p.load_module()",
}
_CHECKED: set[type] = set()  # the kinds of step whose parts were found to agree


class Program:
    """The steps that every rank runs. Ranks form a ring."""

    def __init__(self) -> None:
        self.controls: list[Listing] = []
        self._steps: list[steps.Step] = []
        self._made: dict[int, object] = {}  # by identity: another program's may be equal
        self._counts: Counter[type] = Counter()
        self._names: Counter[str] = Counter()
        self._reused: set[Buffer] = set()
        self._gone: set[object] = set()  # freed buffers, unloaded modules, finished requests
        self._biases: dict[Descriptor, Span] = {}
        self._handles: dict[Stream, Handle] = {}
        self._thread = self._threads = 0
        self._unentered: dict[object, str] = {}  # blocks still without a `with`, and the complaint
        self._built = self._is_control = False

    # Memory and streams

    def alloc(self, memory: str, size: int, device: int = 0, *, name: str | None = None) -> Span:
        """A buffer of `size` bytes. `device` counts from the rank's own GPU.

        Explanations, evidence and reproducers call it by its `name`.
        """
        one_of(memory, MEMORY, "memory kind")
        whole_number(size, 1, MAX_SIZE, "size")
        buffer = Buffer(
            self._counts[Buffer], memory, size, self._device(device), name=self._name(name)
        )
        return self._keep(buffer).whole

    def stream(self, kind: str, device: int = 0) -> Stream:
        created = one_of(kind, STREAMS, "stream kind") in ("blocking", "nonblocking")
        number = self._counts[Stream] + 1 if created else 0
        return self._keep(Stream(kind, self._device(device), number))

    def memset(self, buf: Span, stream: Stream | None = None) -> None:
        """hipMemset; with a stream, hipMemsetAsync."""
        self._add(steps.Memset(self._own(buf, Span), self._optional(stream, Stream)))

    def memcpy(self, dst: Span, src: Span, stream: Stream | None = None) -> None:
        """hipMemcpy; with a stream, hipMemcpyAsync."""
        self._add(steps.Memcpy(*self._pair(dst, src), self._optional(stream, Stream)))

    def memcpy_peer(self, dst: Span, src: Span, stream: Stream | None = None) -> None:
        """hipMemcpyPeer; with a stream, hipMemcpyPeerAsync."""
        self._pair(dst, src)
        on_gpus = dst.buffer.memory in DEVICE_MEMORY and src.buffer.memory in DEVICE_MEMORY
        require(
            on_gpus and dst.buffer.device != src.buffer.device,
            "memcpy_peer needs device memory on two different GPUs; use memcpy otherwise",
        )
        self._add(steps.Memcpy(dst, src, self._optional(stream, Stream), peer=True))

    def kernel(self, stream: Stream, write: Span | None = None, read: Span | None = None) -> None:
        """Fills `write`, or copies `read` to `write`, or only reads `read`."""
        require(write is not None or read is not None, "a kernel needs write=, read= or both")
        if write is not None and read is not None:
            self._pair(write, read)
        spans = self._optional(write, Span), self._optional(read, Span)
        self._add(steps.Kernel(self._own(stream, Stream), *spans))

    def host_write(self, buf: Span) -> None:
        self._add(steps.HostWrite(self._own(buf, Span)))

    def host_read(self, buf: Span) -> None:
        self._add(steps.HostRead(self._own(buf, Span)))

    def free(self, buf: Span, stream: Stream | None = None) -> None:
        """hipFree or its host twin; with a stream, hipFreeAsync. Each trial allocates anew."""
        buffer = self._own(buf, Span).buffer
        require(buf == buffer.whole, f"free the whole of {buffer}, not {buf}")
        require(not stream or buffer.memory == "pool", "only pool memory is freed on a stream")
        self._add(steps.Free(buffer, self._optional(stream, Stream)))
        self._gone.add(buffer)

    def reuse(self, freed: Span, stream: Stream | None = None) -> Span:
        """Allocates again. A trial counts only if the new buffer got the address of `freed`."""
        require(isinstance(freed, Span) and freed.buffer in self._gone, "reuse a freed buffer")
        old = freed.buffer
        require(
            old not in self._reused, f"{old} has been reused already; free and reuse its new owner"
        )
        require(
            (old.memory == "pool") == (stream is not None),
            "pool memory, and no other kind, is allocated on a stream",
        )
        self._reused.add(old)
        name = self._name(old.storage.name or None)
        new = self._keep(replace(old, number=self._counts[Buffer], reuses=old, name=name))
        self._add(steps.Reuse(new, self._optional(stream, Stream)))
        return new.whole

    # Synchronization

    def record(self, stream: Stream, *, release: str = "default", ipc: bool = False) -> Event:
        """`release` is "default", "system", "device" or "none" (hipEventDisableSystemFence)."""
        one_of(release, RELEASES, "release")
        device = self._own(stream, Stream).device
        event = self._keep(Event(self._counts[Event] + 1, device, release, bool(ipc)))
        self._add(steps.Record(stream, event))
        return event

    def wait_event(self, stream: Stream, event: Event) -> None:
        self._add(steps.WaitEvent(self._own(stream, Stream), self._own(event, Event)))

    def sync(self, x: Stream | Event) -> None:
        self._add(steps.Sync(self._waitable(x)))

    def poll(self, x: Stream | Event) -> None:
        self._add(steps.Poll(self._waitable(x)))

    def sync_device(self, device: int = 0) -> None:
        self._add(steps.SyncDevice(self._device(device)))

    # MPI

    def send(self, buf: Span, *, peer_memory: str | None = None) -> None:
        """To the next rank, which checks what arrives."""
        self._add(steps.Send(buf, self._peer(buf, peer_memory)))

    def recv(self, buf: Span, *, peer_memory: str | None = None) -> None:
        """From the previous rank."""
        self._add(steps.Recv(buf, self._peer(buf, peer_memory)))

    def isend(self, buf: Span, *, peer_memory: str | None = None) -> Request:
        return self._post(steps.Send, buf, peer_memory)

    def irecv(self, buf: Span, *, peer_memory: str | None = None) -> Request:
        return self._post(steps.Recv, buf, peer_memory)

    def put(self, buf: Span, *, peer_memory: str | None = None, flush: str = "local") -> Request:
        """MPI_Put into the next rank's window. `wait` is then a "local" or "remote" flush."""
        return self._post(steps.Put, buf, peer_memory, one_of(flush, ("local", "remote"), "flush"))

    def get(self, buf: Span, *, peer_memory: str | None = None, flush: str = "local") -> Request:
        """MPI_Get from the previous rank's window."""
        return self._post(steps.Get, buf, peer_memory, one_of(flush, ("local", "remote"), "flush"))

    def wait(self, request: Request) -> None:
        self._add(steps.Wait(self._own(request, Request)))
        self._gone.add(request)

    def sendrecv(self, send: Span, recv: Span) -> None:
        self._add(steps.Sendrecv(*self._pair(send, recv)))

    def reduce(self, send: Span, recv: Span) -> None:
        """MPI_SUM of uint32; the root rotates."""
        self._add(steps.Reduce(*self._pair(send, recv)))

    def allreduce(self, send: Span, recv: Span) -> None:
        self._add(steps.Allreduce(*self._pair(send, recv)))

    def iallreduce(self, send: Span, recv: Span) -> Request:
        request = self._keep(Request(self._counts[Request]))
        self._add(steps.Allreduce(*self._pair(send, recv), request=request))
        return request

    def alltoall(self, send: Span, recv: Span) -> None:
        """Uses the largest whole-word blocks that fit."""
        self._add(steps.Alltoall(*self._pair(send, recv)))

    def bcast(self, buf: Span) -> None:
        self._add(steps.Bcast(self._own(buf, Span)))

    def ipc_read(self, buf: Span, after: Event | None = None) -> None:
        """The next rank's GPU reads `buf` by IPC handle, having waited for the IPC event."""
        buffer = self._own(buf, Span).buffer
        shareable = buffer.memory == "device" and not buffer.reuses
        require(shareable, "ipc_read needs a buffer from p.alloc('device', ...)")
        event = self._optional(after, Event)
        require(not event or event.ipc, "record the event for another rank with ipc=True")
        self._add(steps.IpcRead(buf, event))

    # Host threads

    def thread(self) -> AbstractContextManager[None]:
        """Blocks that follow one another run at the same time; the next plain step joins them."""
        return self._block("thread", self._in_thread())

    def lock(self, name: str = "mutex") -> AbstractContextManager[None]:
        return self._block("lock", self._locked(name))

    def _block(self, verb: str, body: Iterator[None]) -> AbstractContextManager[None]:
        """With `with` forgotten, all steps would run on one thread, and pass."""
        self._unentered[body] = f"{caller()}: write `with p.{verb}():`, and indent its steps"

        @contextmanager
        def entered() -> Iterator[None]:
            del self._unentered[body]
            yield from body

        return entered()

    def _in_thread(self) -> Iterator[None]:
        require(not self._thread, "threads cannot be nested")
        self._thread = self._threads = self._threads + 1
        yield
        self._thread = 0

    def _locked(self, name: str) -> Iterator[None]:
        require(self._thread, "take a lock inside `with p.thread():`")
        require(isinstance(name, str) and name.isidentifier(), "name a lock like a variable")
        self._add(steps.Lock(name))
        yield
        self._add(steps.Unlock(name))

    # Libraries

    def descriptor(self) -> Descriptor:
        return self._keep(Descriptor(self._counts[Descriptor]))

    def handle(self, device: int = 0) -> Handle:
        """A BLASLt handle with its workspace."""
        return self._keep(Handle(self._counts[Handle], self._device(device)))

    def set_bias(self, descriptor: Descriptor, bias: Span) -> None:
        known = self._biases.get(self._own(descriptor, Descriptor), self._own(bias, Span))
        require(bias.size == known.size, f"every bias of {descriptor} needs {known.size} bytes")
        require(bias.buffer.memory == "pinned", "keep a bias in pinned memory: any GPU may read it")
        self._biases[descriptor] = bias
        self._add(steps.SetBias(descriptor, bias))

    def matmul(
        self, descriptor: Descriptor, out: Span, stream: Stream, handle: Handle | None = None
    ) -> None:
        """A product that leaves the bias in each column of `out`; by default a handle a stream."""
        require(self._own(descriptor, Descriptor) in self._biases, "call p.set_bias() first")
        bias = self._own(self._biases[descriptor], Span)
        columns, rest = divmod(self._own(out, Span).size, bias.size)
        require(
            not rest and not out.overlaps(bias) and max(columns, bias.size // WORD) <= 1024,
            f"`out` must be apart from the bias, and 1 to 1024 times its {bias.size} bytes "
            "(which may be 4096 at most)",
        )
        if self._own(stream, Stream) not in self._handles and handle is None:
            self._handles[stream] = self.handle(stream.device)
        handle = self._optional(handle, Handle) or self._handles[stream]
        require(handle.device == stream.device, f"{handle} and {stream} are on different GPUs")
        self._add(steps.Matmul(stream, descriptor, handle, bias, out))

    def load_module(self, name: int = 0, body: int = 0, cache: str = "none") -> Module:
        """Loads one of four images (two kernel names, two bodies), each from the same address."""
        image = one_of(name, (0, 1), "kernel name"), one_of(body, (0, 1), "kernel body")
        module = self._keep(Module(self._counts[Module], *image))
        self._add(steps.LoadModule(module, one_of(cache, CACHES, "cache")))
        return module

    def launch(self, module: Module, stream: Stream, write: Span) -> None:
        """Looks up the module's kernel by name, and fills `write` with it."""
        require(self._own(stream, Stream).device == 0, "modules are loaded on the rank's own GPU")
        self._add(steps.Launch(stream, self._own(module, Module), self._own(write, Span)))

    def unload_module(self, module: Module) -> None:
        """Releases the image. The module goes too, unless a cache keeps it."""
        self._add(steps.UnloadModule(self._own(module, Module)))
        self._gone.add(module)

    def bad_call(self, clear: bool = False) -> None:
        """A call that fails harmlessly; `clear` fetches its error at once."""
        self._add(steps.BadCall(bool(clear)))

    def check_error(self) -> None:
        """hipGetLastError, expecting success."""
        self._add(steps.CheckError())

    # Twins, and the end

    def control(self, body: Callable[..., None], **params: object) -> None:
        """Names a further control: this program passes only if that one is exposed."""
        require(callable(body), "control takes a case function, then its parameters")
        require(not self._is_control, "a control cannot itself have a control")
        other = Program()
        other._is_control = True
        body(other, **params)
        self.controls.append(other.build())

    def build(self) -> Listing:
        self._built = True
        if complaint := next(iter(self._unentered.values()), None):
            raise CaseError(complaint)
        listing = Listing.of((b for b in self._made.values() if isinstance(b, Buffer)), self._steps)
        check_whole(listing)
        return listing

    def _add(self, step: steps.Step) -> None:
        require(not self._built, "this program is built, and cannot change")
        require(len(self._steps) < MAX_STEPS, f"a program has at most {MAX_STEPS:,} steps")
        # Frozen from here on; a copy of each step would cost a fifth of the time to build.
        vars(step).update(thread=self._thread, stack=call_stack(), key=len(self._steps))
        if type(step) not in _CHECKED:
            check_parts(step)
            _CHECKED.add(type(step))
        self._steps.append(step)

    def _keep(self, thing: T) -> T:
        require(not self._built, "this program is built, and cannot change")
        kind = type(thing)
        if self._counts[kind] == MAX_STEPS:
            raise CaseError.here(f"a program has at most {MAX_STEPS:,} {kind.__name__.lower()}s")
        self._counts[kind] += 1
        self._made[id(thing)] = thing
        return thing

    def _name(self, name: str | None) -> str:
        """A name that is given again, as in a loop, gets a number: halo, halo.2, halo.3."""
        if name is None:
            return ""
        fits = isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= MAX_NAME
        require(fits, f"a name is a line of 1 to {MAX_NAME} characters, not {name!r:.70}")
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def _own(self, thing: T, kind: type) -> T:
        if not isinstance(thing, kind):
            raise CaseError.here(f"expected {MADE_BY[kind]}, not {thing!r:.60}")
        whole = thing.buffer if isinstance(thing, Span) else thing
        if id(whole) not in self._made:
            raise CaseError.here(f"{thing} belongs to another program")
        if whole in self._gone:
            raise CaseError.here(f"{whole} was already freed, unloaded or waited for")
        return thing

    def _optional(self, thing: T | None, kind: type) -> T | None:
        return None if thing is None else self._own(thing, kind)

    def _waitable(self, x: Stream | Event) -> Stream | Event:
        if not isinstance(x, Stream | Event):
            raise CaseError.here(f"expected a stream or an event, not {x!r:.60}")
        return self._own(x, type(x))

    def _device(self, device: int) -> int:
        return whole_number(device, 0, MAX_DEVICE, "device")

    def _pair(self, a: Span, b: Span) -> tuple[Span, Span]:
        sizes = self._own(a, Span).size, self._own(b, Span).size
        if a.size != b.size:
            raise CaseError.here(f"{a} and {b} must be of one size, not {sizes} bytes")
        if a.overlaps(b):
            raise CaseError.here(f"{a} and {b} overlap; use separate bytes")
        return a, b

    def _peer(self, buf: Span, memory: str | None) -> str:
        own = self._own(buf, Span).buffer.memory
        return own if memory is None else one_of(memory, MEMORY, "memory kind")

    def _post(
        self, kind: type[steps.Message], buf: Span, memory: str | None, flush: str = ""
    ) -> Request:
        request = self._keep(Request(self._counts[Request], flush))
        self._add(kind(buf, self._peer(buf, memory), request=request))
        return request
