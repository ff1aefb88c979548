"""Memory, streams, the work on them, and waiting for it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from coherence.program import steps
from coherence.program.builder.draft import Draft
from coherence.program.handles import (
    RELEASES,
    STREAMS,
    Buffer,
    Event,
    Span,
    Stream,
)
from coherence.program.memory import DEVICE_MEMORY, MEMORY
from coherence.program.mistakes import CaseError, one_of, require, whole_number
from coherence.program.steps.kernels import ATOMICS

MAX_SIZE = 1 << 30
MAX_NAME = 60
MAX_INPUTS = 64


class GpuSteps(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._names: Counter[str] = Counter()
        self._reused: set[Buffer] = set()
        self._pools_keep: bool | None = None
        self._peer_access = True

    # Memory and streams

    def peer_access(self, on: bool) -> None:
        """With False, the whole program runs with peer access off, so copies may be staged."""
        require(isinstance(on, bool), f"peer_access takes True or False, not {on!r:.60}")
        require(not self._counts[Buffer], "call p.peer_access() before the first p.alloc()")
        self._peer_access = on

    def alloc(
        self, memory: str, size: int, device: int = 0, *, name: str | None = None, keep: bool = True
    ) -> Span:
        """A buffer of `size` bytes. `device` counts from the rank's own GPU.

        Explanations, evidence and reproducers call it by its `name`. With `keep=False`, the pool
        has its default release threshold, and gives freed pages back at a synchronization.
        """
        one_of(memory, MEMORY, "memory kind")
        whole_number(size, 1, MAX_SIZE, "size")
        require(keep or memory == "pool", "keep=False is for pool memory")
        if memory == "pool":
            agrees = self._pools_keep in (None, bool(keep))
            require(agrees, "a pool has one release threshold: give all its buffers the same keep=")
            self._pools_keep = bool(keep)
        shape = memory, size, self._device(device)
        buffer = Buffer(
            self._counts[Buffer],
            *shape,
            name=self._name(name),
            keep=bool(keep),
            peer_access=self._peer_access,
        )
        return self._keep(buffer).whole

    def stream(self, kind: str, device: int = 0, *, fresh: bool = False) -> Stream:
        """A `fresh` stream is created anew for each trial, so that its first use is tested."""
        created = one_of(kind, STREAMS, "stream kind") in ("blocking", "nonblocking")
        require(created or not fresh, f"the {kind} stream is not created, so it cannot be fresh")
        number = self._counts[Stream] + 1 if created else 0
        return self._keep(Stream(kind, self._device(device), number, bool(fresh)))

    def create_stream(self, kind: str, device: int = 0) -> Stream:
        """Each trial creates it at this step, so it can take the place of a destroyed one."""
        self._add(steps.Create(new := self.stream(kind, device, fresh=True)))
        return new

    def create_event(self, device: int = 0, *, release: str = "default") -> Event:
        """As `create_stream`. Record it with `p.record(stream, event=...)`."""
        flags = self._device(device), one_of(release, RELEASES, "release")
        new = self._keep(Event(self._counts[Event] + 1, *flags, fresh=True))
        self._add(steps.Create(new))
        return new

    def destroy(self, x: Stream | Event) -> None:
        """hipStreamDestroy or hipEventDestroy, which need not wait. Each trial creates it anew."""
        if isinstance(self._waitable(x), Stream):
            require(x.number, f"the {x} stream is not created, so it cannot be destroyed")
        require(isinstance(x, Stream) or not x.ipc, f"another rank has opened {x}; keep it")
        self._add(steps.Destroy(x))
        self._gone.add(x)

    def _with_destroyed_fresh(self) -> list[steps.Step]:
        old = (step.target for step in self._steps if isinstance(step, steps.Destroy))
        fresh = {each: replace(each, fresh=True) for each in old}
        return [s.mapped(lambda x: fresh.get(x, x)) for s in self._steps] if fresh else self._steps

    def memset(self, buf: Span, stream: Stream | None = None, value: int | None = None) -> None:
        """hipMemset; with a stream, hipMemsetAsync. `value` is the byte; by default it varies."""
        byte = None if value is None else whole_number(value, -1, 255, "value") & 0xFF
        dst = self._own(buf, Span, strided=True)
        self._add(steps.Memset(dst, self._optional(stream, Stream), byte))

    def memcpy(self, dst: Span, src: Span, stream: Stream | None = None) -> None:
        """hipMemcpy; with a stream, hipMemcpyAsync."""
        self._pair(dst, src, strided=True)
        if dst.block and src.block and dst.block != src.block:
            raise CaseError.here(f"a 2D copy has one width: give {dst} and {src} the same block")
        self._add(steps.Memcpy(dst, src, self._optional(stream, Stream)))

    def memcpy_peer(
        self, dst: Span, src: Span, stream: Stream | None = None, *, pull: bool = False
    ) -> None:
        """hipMemcpyPeer; with a stream, hipMemcpyPeerAsync.

        Without a stream, the source's GPU is current, or with `pull` the destination's.
        """
        require(not (pull and stream), "pull= is for a copy without a stream")
        self._pair(dst, src)
        on_gpus = dst.buffer.memory in DEVICE_MEMORY and src.buffer.memory in DEVICE_MEMORY
        require(
            on_gpus and dst.buffer.device != src.buffer.device,
            "memcpy_peer needs device memory on two different GPUs; use memcpy otherwise",
        )
        self._add(
            steps.Memcpy(dst, src, self._optional(stream, Stream), peer=True, pull=bool(pull))
        )

    def kernel(
        self, stream: Stream, write: Span | None = None, read: Span | Sequence[Span] | None = None
    ) -> None:
        """Fills `write`, or copies `read` to `write`, or only reads `read`.

        With a list it reads them all, whatever their sizes, and then fills `write`.
        """
        if not isinstance(read, Sequence):
            self._add(steps.Kernel(*self._routine("a kernel", stream, write, read)))
            return
        require(0 < len(read) <= MAX_INPUTS, f"read= takes a list of 1 to {MAX_INPUTS} buffers")
        inputs = tuple(self._own(each, Span) for each in read)
        self._add(steps.Stencil(self._own(stream, Stream), self._optional(write, Span), inputs))

    def host_function(
        self, stream: Stream, read: Span | None = None, write: Span | None = None
    ) -> None:
        """hipLaunchHostFunc: as `kernel`, but the CPU does it, in the stream's order."""
        self._add(steps.HostFunction(*self._routine("a host function", stream, write, read)))

    def atomic_add(self, stream: Stream, buf: Span, kind: str = "int") -> None:
        """Several blocks add to each word: as "int", "float", or "unsafe_float" (by hardware)."""
        one_of(kind, ATOMICS, "kind of atomic")
        self._add(steps.AtomicAdd(self._own(stream, Stream), self._own(buf, Span), kind))

    def host_write(self, buf: Span) -> None:
        """Plain CPU stores."""
        self._add(steps.HostWrite(self._own(buf, Span)))

    def host_read(self, buf: Span) -> None:
        """Plain CPU loads."""
        self._add(steps.HostRead(self._own(buf, Span)))

    def free(self, buf: Span, stream: Stream | None = None) -> None:
        """hipFree or its host form; with a stream, hipFreeAsync. Each trial allocates anew."""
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

    def record(
        self,
        stream: Stream,
        *,
        release: str = "default",
        ipc: bool = False,
        fresh: bool = False,
        event: Event | None = None,
    ) -> Event:
        """Records a new event, or `event` again. A `fresh` one is created anew for each trial.

        `release` is "default", "system", "device" or "none" (hipEventDisableSystemFence).
        """
        one_of(release, RELEASES, "release")
        device = self._own(stream, Stream).device
        if event is None:
            require(not (ipc and fresh), "an event that another rank opens cannot be fresh")
            flags = release, bool(ipc), bool(fresh)
            event = self._keep(Event(self._counts[Event] + 1, device, *flags))
        else:
            own = self._own(event, Event).release
            same = (
                release in ("default", own)
                and (event.ipc or not ipc)
                and (event.fresh or not fresh)
            )
            require(same, f"{event} keeps the flags of its first record; give only event=")
            require(event.device == device, f"{event} and {stream} are on different GPUs")
        self._add(steps.Record(stream, event))
        return event

    def wait_event(self, stream: Stream, event: Event) -> None:
        """hipStreamWaitEvent."""
        self._add(steps.WaitEvent(self._own(stream, Stream), self._own(event, Event)))

    def sync(self, x: Stream | Event) -> None:
        """hipStreamSynchronize or hipEventSynchronize."""
        self._add(steps.Sync(self._waitable(x)))

    def sync_device(self, device: int = 0) -> None:
        """hipDeviceSynchronize."""
        self._add(steps.SyncDevice(self._device(device)))

    def _routine(
        self, what: str, stream: Stream, write: Span | None, read: Span | None
    ) -> tuple[Stream, Span | None, Span | None]:
        require(write is not None or read is not None, f"{what} needs write=, read= or both")
        if write is not None and read is not None:
            self._pair(write, read)
        spans = self._optional(write, Span), self._optional(read, Span)
        return self._own(stream, Stream), *spans

    def _name(self, name: str | None) -> str:
        """A name that is given again, as in a loop, gets a number: halo, halo.2, halo.3."""
        if name is None:
            return ""
        fits = isinstance(name, str) and name.isprintable() and 0 < len(name.strip()) <= MAX_NAME
        require(fits, f"a name is a line of 1 to {MAX_NAME} characters, not {name!r:.70}")
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name}.{self._names[name]}"

    def _waitable(self, x: Stream | Event) -> Stream | Event:
        if not isinstance(x, Stream | Event):
            raise CaseError.here(f"expected a stream or an event, not {x!r:.60}")
        return self._own(x, type(x))
