"""Capturing a graph, and launching it. Within a launch, only its edges order the nodes."""

from dataclasses import dataclass, replace

from coherence.gpu.sim.capture import Capture
from coherence.gpu.sim.node.state import State
from coherence.gpu.sim.schedule import Stream, Work
from coherence.gpu.sim.status import INVALID_VALUE, UNCAPTURABLE, UNJOINED, Failure


@dataclass(eq=False)
class Executable:
    graph: Capture
    launches: int = 0


@dataclass
class GraphRun:
    """One launch. `start` and `end` are in the stream, and each node in a branch of its own."""

    start: Work
    nodes: dict[Work, Work]  # by the captured node
    end: Work


class Graphs(State):
    def StreamBeginCapture(self, handle: int, mode: int) -> None:
        stream = self.uncaptured(handle)
        if stream.kind == "null":
            raise Failure(UNCAPTURABLE)
        self.captures.append(Capture(stream))

    def StreamEndCapture(self, handle: int) -> int:
        stream = self.stream(handle)
        capture = self._capture_of(stream)
        if not capture or capture.origin is not stream:
            raise Failure(INVALID_VALUE)
        self.captures.remove(capture)
        if not capture.joined:
            raise Failure(UNJOINED)
        return self.keep(capture)

    def GraphInstantiateWithFlags(self, graph: int, flags: int) -> int:
        return self.keep(Executable(self.get(graph)))

    def GraphDestroy(self, graph: int) -> None:
        self.drop(graph)

    def GraphExecDestroy(self, handle: int) -> None:
        self.drop(handle)

    def GraphLaunch(self, handle: int, stream_handle: int) -> None:
        executable = self.get(handle)
        run = self._run(executable, self.uncaptured(stream_handle))
        executable.launches += 1
        for work in run.start, *run.nodes.values(), run.end:
            self.schedule.submit(work)

    def _run(self, executable: Executable, stream: Stream) -> GraphRun:
        start = Work("graph", stream)
        nodes: dict[Work, Work] = {}
        for node in executable.graph.nodes:
            after = [start, *(nodes[earlier] for earlier in node.after)]
            nodes[node] = replace(node, stream=Stream("branch", node.stream.device), after=after)
        return GraphRun(start, nodes, Work("marker", stream, after=list(nodes.values())))
