"""Tracks the application's streams, events and captured graphs by their handles."""

from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from coherence.audit.replay.accesses import CreatedStream
from coherence.audit.trace import records
from coherence.audit.trace.records import NULL_STREAM, PER_THREAD_STREAM, CallRecord, Order, Work
from coherence.oracle.disputes import DisputingEngine
from coherence.program import Event, Stream

CreatedKind = Literal["blocking", "nonblocking"]


@dataclass(eq=False)
class GraphNodes:
    nodes: list[tuple[Work | Order, Stream]] = field(default_factory=list)  # with their branches
    branches: dict["StreamState", Stream] = field(default_factory=dict)
    fully_modelled: bool = True  # False if it has a node of a kind that is not modelled


@dataclass(eq=False, slots=True)
class StreamState:
    stream: Stream  # as the engine knows it
    label: CreatedStream  # as a finding names it
    capture: GraphNodes | None = None

    def join(self, graph: GraphNodes) -> None:
        self.capture = graph
        graph.branches.setdefault(self, Stream("graph", self.label.device, len(graph.branches) + 1))


class DefaultStream(NamedTuple):
    device: int
    thread: int | None


class Streams:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.executables: dict[int, GraphNodes] = {}
        self._graphs: dict[int, GraphNodes] = {}
        self._streams: dict[int | DefaultStream, StreamState] = {}
        self._destroyed: list[Stream] = []
        self._events: dict[int, Event] = {}
        self._captured: dict[int, GraphNodes] = {}  # by the handle of each event recorded in it
        self._numbers, self._lanes = count(1), count(1)

    def stream(self, record: CallRecord, handle: int) -> StreamState:
        if state := self._streams.get(handle):
            return state
        if handle not in (NULL_STREAM, PER_THREAD_STREAM):
            return self.create(record, handle, "blocking")  # never seen: assume the strictest
        key = DefaultStream(record.device, record.thread if handle else None)
        if key not in self._streams:
            stream = self._new(record, "per_thread") if handle else Stream("null", record.device)
            label = CreatedStream("per_thread" if handle else "null", 0, record.device)
            self._streams[key] = StreamState(stream, label)
        return self._streams[key]

    def create(
        self, record: CallRecord, handle: int, kind: CreatedKind, site: int = 0
    ) -> StreamState:
        self.destroy_stream(handle)
        label = CreatedStream(kind, next(self._numbers), record.device, site)
        self._streams[handle] = StreamState(self._new(record, kind), label)
        return self._streams[handle]

    def adopt(self, handle: int, queue: StreamState) -> StreamState:
        """Returns the stream of this handle. One whose creation was not seen is the queue."""
        return self._streams.setdefault(handle, queue)

    def thread_ended(self, thread: int) -> None:
        for key in list(self._streams):
            if isinstance(key, DefaultStream) and key.thread == thread:
                self.destroy_stream(key)

    def destroy_stream(self, handle: int | DefaultStream) -> None:
        if (state := self._streams.pop(handle, None)) and state.stream.kind != "queue":
            self._destroyed.append(state.stream)

    def event(self, record: CallRecord, handle: int) -> Event:
        return self._events.get(handle) or self.create_event(record, handle, "default")

    def create_event(self, record: CallRecord, handle: int, release: str) -> Event:
        self.destroy_event(handle)
        self._events[handle] = Event(handle, record.device, release)
        return self._events[handle]

    def destroy_event(self, handle: int) -> None:
        self._captured.pop(handle, None)
        if event := self._events.pop(handle, None):
            self.engine.forget(event)

    def capture(self, record: records.Capture) -> None:
        state = self.stream(record, record.stream)
        if record.what == "begin":
            state.join(GraphNodes())
        elif graph := state.capture:
            for each in graph.branches:
                each.capture = None
            graph.branches.clear()
            self._graphs[record.graph] = graph

    def graph(self, record: records.Graph) -> None:
        if record.what == "instantiate":
            self.executables[record.executable] = self._graphs.get(record.graph) or GraphNodes()
        else:
            self.executables.pop(record.executable, None)
            self._graphs.pop(record.graph, None)

    def captured(self, record: Order, state: StreamState) -> bool:
        """Returns whether this record, wait or host function is captured into a graph."""
        if record.how == "record":
            self._captured.pop(record.event, None)
        source = self._captured.get(record.event) if record.how == "wait_event" else None
        if source and source.branches:
            state.join(source)
        if not (graph := state.capture):
            return False
        if record.how == "record":
            self._captured[record.event] = graph
        if record.how == "record" or source is graph:
            graph.nodes.append((record, graph.branches[state]))
        else:
            graph.fully_modelled = False
        return True

    def _new(self, record: CallRecord, kind: str) -> Stream:
        """Reuses a destroyed stream that has finished its work, so that the clocks stay small."""
        for it in self._destroyed:
            if (it.kind, it.device) == (kind, record.device) and self._drained(it, record.thread):
                self._destroyed.remove(it)
                return it
        return Stream(kind, record.device, next(self._lanes))

    def _drained(self, stream: Stream, thread: int) -> bool:
        agent, known = self.engine.streams.get(stream), self.engine.threads[thread].clock
        if agent is None:
            return True
        return all(lane in known and known[lane][0] >= at[0] for lane, at in agent.clock.items())
