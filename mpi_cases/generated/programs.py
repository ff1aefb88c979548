"""Writes the program of one row: earlier work, the call in its setting, a wait, and a reader."""

from dataclasses import dataclass, field
from typing import Any

from coherence import Program, Request, Span, Stream
from coherence.program.handles import Graph
from coherence.program.memory import DEVICE_MEMORY, HOST_MEMORY
from mpi_cases._patterns import order_streams, produce
from mpi_cases._ranges import MIN_ROWS_BYTES, Buffers, Range, allocate, ranges
from mpi_cases.generated.calls import CALLS
from mpi_cases.generated.rules import earlier_side

PLACES = {"sixth": 6, "twentieth": 20}
OTHER_LAUNCHES = 18
NODES = ("kernel", "reader", "memset", "copy", "upload", "host_function")
BYTES = {"zero": 0, "ones": 0xFF}


@dataclass
class Writer:
    """Its fields are the axes."""

    p: Program
    call: str
    setting: str
    target: str
    shape: str
    source: str | None = None
    gpu: str | None = None
    layout: str | None = None
    after: str | None = None
    reader: str | None = None
    wait: str | None = None
    stream: str | None = None
    completion: str | None = None
    match: str | None = None
    value: str | None = None
    _pending: list[Request] = field(default_factory=list, init=False)
    _persistent: dict[Span | None, Request] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._call = CALLS[self.call]
        sides = {"target": self.target, "source": self.source}
        self._gpus = {side: int(self.gpu in (f"far_{side}", "second")) for side in sides}
        self._held = [
            (kind, self._gpus[side]) if kind and side != self._call.on_peer else None
            for side, kind in sides.items()
        ]

    def write(self) -> None:
        p = self.p
        if self.setting == "no_peer_access":
            p.peer_access(False)
        self._buffers = buffers = self._allocate(self.shape)
        self._others(PLACES.get(self.setting, 1) - 1)
        self._stream = self._new_stream()
        match self.setting:
            case "twice":
                self._twice()
            case "graph":
                self._in_graph()
            case "replayed":
                self._replayed()
            case _:
                self._earlier_work(self._stream)
                self._make(buffers, self._stream)
        if self._call.is_mpi:
            self._complete(self._pending[-1:])
        if self.reader:
            self._read()
        self._complete(self._pending[:])
        if self._fresh and self.target != "pageable":  # each trial then allocates anew
            for gpu in sorted({0, *self._gpus.values()}):
                p.sync_device(gpu)
            p.free(buffers.whole("target").buffer.whole)

    # The call

    def _allocate(self, shape: str) -> Buffers:
        call = self._call
        least = max(call.min_bytes, MIN_ROWS_BYTES if self.layout else 1)
        parts, (target, source) = ranges(shape, call.unit, least), self._held
        return allocate(self.p, parts, target, source, in_rows=bool(self.layout))

    def _new_stream(self) -> Stream:
        if self.stream:
            return self.p.stream(self.stream, int(self.gpu == "second"), fresh=self._fresh)
        # A blocking call runs in the null stream of its source's GPU, or else of its target's.
        on_gpu = self.source not in (None, *HOST_MEMORY)
        return self.p.stream("null", self._gpus["source" if on_gpu else "target"])

    @property
    def _fresh(self) -> bool:
        return self.setting == "fresh"

    def _make(self, buffers: Buffers, stream: Stream) -> None:
        for dst, src in buffers.each(in_rows=bool(self.layout)):
            self._complete(self._pending[:] if len(buffers.ranges) > 1 else [])
            self._once(dst, src, stream)

    def _once(self, dst: Span | None, src: Span | None, stream: Stream) -> None:
        queued = stream if self._call.kind == "queued" else None
        request = self._persistent.get(own := dst or src)
        request = request or self._call.make(self.p, dst, src, queued, **self._keywords(own))
        if request and request.persistent:
            self.p.start(self._persistent.setdefault(own, request))
        self._pending += [request] if request else []

    def _keywords(self, own: Any) -> dict[str, object]:
        call, more = self._call, dict[str, object]()
        if call.on_peer:
            more["peer_memory"] = getattr(self, call.on_peer)
        if call.kind == "window":
            more["flush"] = self.completion
        if self.value:
            more["value"] = BYTES[self.value]
        if self.match == "shorter":
            more["peer_size"] = max(1, own.size * 2 // 3)
        elif self.match == "one_tag":
            more["tag"] = 0
        elif self.match:
            more[self.match] = True
        return more

    def _complete(self, requests: list[Request]) -> None:
        if requests and self.completion == "waitall":
            self.p.wait(*self._pending)
            self._pending.clear()
            return
        for request in requests:
            (self.p.poll if self.completion == "test" else self.p.wait)(request)
            self._pending.remove(request)

    # Settings

    def _others(self, count: int) -> None:
        """So many streams, events and calls of the same kind come first, and stay pending."""
        if not count:
            return
        parts = [Range(64 * n, 64 * n, 64) for n in range(count)]
        target, source = self._held
        for dst, src in allocate(self.p, parts, target, source).each(in_rows=False):
            self._once(dst, src, stream := self._new_stream())
            if self.wait and "event" in self.wait:
                self.p.record(stream)

    def _twice(self) -> None:
        """On the same bytes with other values, and then at once on other bytes."""
        self._make(self._buffers, self._stream)
        self._complete(self._pending[:])
        if self._buffers.sources:
            self._refill_source()
        self._make(self._buffers, self._stream)
        tested, self._pending = self._pending, []
        self._make(self._allocate(self.shape), self._stream)
        self._pending += tested

    def _refill_source(self) -> None:
        source, is_mpi = self._buffers.whole("source"), self._call.is_mpi
        if source.buffer.on_host:
            if not is_mpi:
                self.p.sync(self._stream)
            self.p.host_write(source)
        else:
            self.p.kernel(self._stream, write=source)
            if is_mpi:
                self.p.sync(self._stream)

    def _captured(self, buffers: Buffers) -> Graph:
        origin = self.p.stream("nonblocking", self._stream.device)
        with self.p.capture(origin) as graph:
            if self.after in NODES:
                self._earlier_work(origin)
            self._make(buffers, origin)
        return graph

    def _in_graph(self) -> None:
        graph = self._captured(self._buffers)
        if self.after not in NODES:
            self._earlier_work(self._stream)
        self.p.launch_graph(graph, self._stream)

    def _replayed(self) -> None:
        """A graph of the same shape and many other launches come between two launches."""
        p, stream, buffers = self.p, self._stream, self._buffers
        graph, other = self._captured(buffers), self._captured(self._allocate("small"))
        p.launch_graph(graph, stream)
        scratch = p.alloc("device", 64 * OTHER_LAUNCHES, stream.device, name="scratch")
        for n in range(OTHER_LAUNCHES):
            produce(p, "kernel" if n % 6 else "memset", scratch[64 * n :][:64], stream)
        p.launch_graph(other, stream)
        p.kernel(stream, write=buffers.whole("source" if buffers.sources else "target"))
        p.launch_graph(graph, stream)

    # Before and after

    def _earlier_work(self, stream: Stream) -> None:
        if not self.after:
            return
        p, buf = self.p, self._buffers.whole(earlier_side(self.call, self.source, self.after))
        match self.after:
            case "reader":
                p.kernel(stream, read=buf)
            case "event":
                p.kernel(other := self._stream_for(buf), write=buf)
                order_streams(p, "wait_event", other, stream)
            case "null_rule":
                p.kernel(self._partner(), write=buf)
            case _:
                produce(p, self.after, buf, stream)
        if self._call.is_mpi:
            self._wait(stream)

    def _stream_for(self, buf: Span) -> Stream:
        on_gpu = buf.buffer.memory in DEVICE_MEMORY
        return self.p.stream("nonblocking", buf.buffer.device if on_gpu else self._stream.device)

    def _partner(self) -> Stream:
        """A stream that the null stream's rule orders with the call's."""
        kind = "blocking" if self._stream.kind == "null" else "null"
        return self.p.stream(kind, self._stream.device)

    def _wait(self, reader: Stream) -> None:
        p, stream = self.p, self._stream

        def event(release: str = "system") -> Any:
            return p.record(stream, release=release, fresh=self._fresh)

        match self.wait:
            case "stream":
                p.sync(stream)
            case "device":
                p.sync_device(stream.device)
            case "event":
                p.sync(event())
            case "default_event":
                p.sync(event("default"))
            case "poll_event":
                p.poll(event())
            case "poll_stream":
                p.poll(stream)
            case "wait_event" | "destroyed_event":
                awaited = event("default" if reader.device == stream.device else "system")
                p.wait_event(reader, awaited)
                if self.wait == "destroyed_event":
                    p.destroy(awaited)
            case "relay":
                p.wait_event(relay := p.stream("nonblocking", stream.device), event())
                p.sync(relay)
            case "destroyed_stream":
                p.destroy(stream)
                p.sync_device(stream.device)

    def _read(self) -> None:
        p, overwrite = self.p, self.reader == "overwrite"
        buf = self._buffers.whole("source" if overwrite else "target")
        if self.wait in ("same_stream", "null_rule"):
            stream = self._stream if self.wait == "same_stream" else self._partner()
        else:
            stream = self._stream_for(buf)
        if not self._call.is_mpi:
            self._wait(stream)
        match self.reader:
            case "cpu" | "cpu_in_place":
                p.host_read(buf)
            case "overwrite" if buf.buffer.memory == "pageable":
                p.host_write(buf)
            case "overwrite":
                p.kernel(stream, write=buf)
            case "kernel":
                p.kernel(stream, read=buf)
            case "copy":
                p.memcpy(p.alloc("pinned", buf.size), buf, stream)
            case "host_function":
                p.host_function(stream, read=buf)
            case "send":
                p.send(buf)
