"""The application's streams and events by their handles, and the graphs that it captures."""

from dataclasses import dataclass, field
from itertools import count
from typing import Literal, NamedTuple

from coherence.audit.replay.touches import Created
from coherence.audit.trace import records
from coherence.audit.trace.records import NULL_STREAM, PER_THREAD_STREAM, Call, Order, Work
from coherence.oracle.disputes import DisputingEngine
from coherence.program import Event, Stream


@dataclass(eq=False)
class Graph:
    nodes: list[tuple[Work | Order, Stream]] = field(default_factory=list)  # each on its branch
    branches: dict["Live", Stream] = field(default_factory=dict)
    whole: bool = True  # False if it does something that is not modelled


@dataclass(eq=False, slots=True)
class Live:
    stream: Stream  # the engine's
    queue: Created  # as a finding names it
    capture: Graph | None = None

    def join(self, graph: Graph) -> None:
        self.capture = graph
        graph.branches.setdefault(self, Stream("graph", self.queue.device, len(graph.branches) + 1))


class Default(NamedTuple):
    device: int
    thread: int | None


class Queues:
    def __init__(self, engine: DisputingEngine) -> None:
        self.engine = engine
        self.executables: dict[int, Graph] = {}
        self._graphs: dict[int, Graph] = {}
        self._streams: dict[int | Default, Live] = {}
        self._destroyed: list[Stream] = []
        self._events: dict[int, Event] = {}
        self._captured: dict[int, Graph] = {}  # by the handle of an event that was recorded in it
        self._numbers, self._lanes = count(1), count(1)

    def stream(self, call: Call, handle: int) -> Live:
        if live := self._streams.get(handle):
            return live
        if handle not in (NULL_STREAM, PER_THREAD_STREAM):
            return self.create(call, handle, "blocking")  # the kind that orders most
        key = Default(call.device, call.thread if handle else None)
        if key not in self._streams:
            stream = self._fresh(call, "per_thread") if handle else Stream("null", call.device)
            queue = Created("per_thread" if handle else "null", 0, call.device)
            self._streams[key] = Live(stream, queue)
        return self._streams[key]

    def create(
        self, call: Call, handle: int, kind: Literal["blocking", "nonblocking"], site: int = 0
    ) -> Live:
        self.destroy_stream(handle)
        queue = Created(kind, next(self._numbers), call.device, site)
        self._streams[handle] = Live(self._fresh(call, kind), queue)
        return self._streams[handle]

    def thread_ended(self, thread: int) -> None:
        for key in [it for it in self._streams if isinstance(it, Default) and it.thread == thread]:
            self.destroy_stream(key)

    def destroy_stream(self, handle: int | Default) -> None:
        if live := self._streams.pop(handle, None):
            self._destroyed.append(live.stream)

    def event(self, call: Call, handle: int) -> Event:
        return self._events.get(handle) or self.create_event(call, handle, "default")

    def create_event(self, call: Call, handle: int, release: str) -> Event:
        self.destroy_event(handle)
        self._events[handle] = Event(handle, call.device, release)
        return self._events[handle]

    def destroy_event(self, handle: int) -> None:
        self._captured.pop(handle, None)
        if event := self._events.pop(handle, None):
            self.engine.forget(event)

    def capture(self, call: records.Capture) -> None:
        live = self.stream(call, call.stream)
        if call.what == "begin":
            live.join(Graph())
        elif graph := live.capture:
            for each in graph.branches:
                each.capture = None
            graph.branches.clear()
            self._graphs[call.graph] = graph

    def graph(self, call: records.Graph) -> None:
        if call.what == "instantiate":
            self.executables[call.executable] = self._graphs.get(call.graph) or Graph()
        else:
            self.executables.pop(call.executable, None)
            self._graphs.pop(call.graph, None)

    def captured(self, call: Order, live: Live) -> bool:
        """Whether a record, a wait for an event or a host function goes into a graph."""
        if call.how == "record":
            self._captured.pop(call.event, None)
        source = self._captured.get(call.event) if call.how == "wait_event" else None
        if source and source.branches:
            live.join(source)
        if not (graph := live.capture):
            return False
        if call.how == "record":
            self._captured[call.event] = graph
        if call.how == "record" or source is graph:
            graph.nodes.append((call, graph.branches[live]))
        else:
            graph.whole = False
        return True

    def _fresh(self, call: Call, kind: str) -> Stream:
        """It takes the place of a drained one, so that clocks do not grow with the trace."""
        for it in self._destroyed:
            if (it.kind, it.device) == (kind, call.device) and self._drained(it, call.thread):
                self._destroyed.remove(it)
                return it
        return Stream(kind, call.device, next(self._lanes))

    def _drained(self, stream: Stream, thread: int) -> bool:
        agent, known = self.engine.streams.get(stream), self.engine.threads[thread].clock
        if agent is None:
            return True
        return all(lane in known and known[lane][0] >= at[0] for lane, at in agent.clock.items())
