"""Stream capture, and launches of what it captured."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from coherence.program import steps
from coherence.program.builder.draft import MAX_STEPS, Draft
from coherence.program.effects import Op
from coherence.program.handles import Event, Graph, Span, Stream
from coherence.program.mistakes import CaseError, require

CAPTURED = {Op.KERNEL, Op.MEMSET_ASYNC, Op.COPY_ASYNC, Op.COPY_2D_ASYNC, Op.HOST_FUNCTION}


@dataclass
class Capture:
    origin: Stream
    branches: dict[Stream, Stream] = field(default_factory=dict)  # by the stream that captures
    nodes: list[steps.Step] = field(default_factory=list)
    # By stream and by event: the nodes that come before it. The origin must come to know them all.
    behind: dict[object, int] = field(default_factory=dict)  # a bit for each node


class GraphSteps(Draft):
    def __init__(self) -> None:
        super().__init__()
        self._graphs: dict[Graph, list[steps.Step]] = {}
        self._captured: set[Event] = set()

    def capture(self, stream: Stream) -> AbstractContextManager[Graph]:
        """The block's steps become a graph. A stream joins by waiting for one of its events."""
        return self._block("capture", self._capturing(stream))

    def launch_graph(self, graph: Graph, stream: Stream) -> None:
        """hipGraphLaunch. A graph has one executable for each stream that launches it."""
        require(self._own(graph, Graph) in self._graphs, "launch a graph after its `with` block")
        same = graph.device == self._own(stream, Stream).device
        require(same, f"{graph} and {stream} are on different GPUs")
        self._add(steps.LaunchGraph(graph, stream))
        for node in self._graphs[graph]:
            for span in node.handles:
                if isinstance(span, Span):
                    self._own(span, Span, strided=True)
            self._append(replace(node))

    def _append(self, step: steps.Step) -> None:
        if self._captured and not step.in_graph and self._captured.intersection(step.numbered):
            raise CaseError.here("an event that was recorded in a capture serves that graph alone")
        super()._append(step)

    def _capturing(self, stream: Stream) -> Iterator[Graph]:
        require(self._own(stream, Stream).kind != "null", "the null stream cannot be captured")
        graph, capture = self._keep(Graph(self._counts[Graph], stream.device)), Capture(stream)
        self._fork(capture, stream)
        with self._diverting("capture", lambda step: self._node(capture, step)):
            yield graph
        work = [(n, node) for n, node in enumerate(capture.nodes) if node.op in CAPTURED]
        require(work, "this capture has no work; put kernels, copies or memsets in its block")
        for position, node in work:
            if not capture.behind[stream] >> position & 1:
                raise CaseError(
                    f"{node.where}: the capture ends before this step's stream is joined; record "
                    f"an event after it, and make {stream} wait for that"
                )
        self._graphs[graph] = capture.nodes

    def _fork(self, capture: Capture, stream: Stream) -> None:
        fits = stream.kind != "null" and stream.device == capture.origin.device
        require(fits, f"{stream} cannot join the capture; use a created stream of the same GPU")
        branch = Stream("graph", stream.device, self._counts[Stream] + 1)
        capture.branches[stream], capture.behind[stream] = self._keep(branch), 0

    def _node(self, capture: Capture, step: steps.Step) -> None:
        stream, event, behind = step.queue, step.effect.target, capture.behind
        plain = step.op in CAPTURED and step.verb not in ("matmul", "launch")
        if not stream or not (plain or isinstance(event, Event)):
            raise CaseError.here(
                f"this {step.verb} cannot be captured: a graph takes kernels, host functions, "
                "events, and memsets and copies on a stream"
            )
        require(len(capture.nodes) < MAX_STEPS, f"a program has at most {MAX_STEPS:,} steps")
        if step.op is Op.WAIT_EVENT:
            require(event in behind, f"{event} was not recorded in this capture; wait outside it")
            if stream not in behind:
                self._fork(capture, stream)
            behind[stream] |= behind[event]
        require(stream in behind, f"{stream} is not capturing; make it wait for a captured event")
        if step.op is Op.RECORD and isinstance(event, Event):
            used = event not in self._captured and any(event in s.numbered for s in self._steps)
            require(not used and not event.ipc, "in a capture, record a new event, without ipc=")
            self._captured.add(event)
            behind[event] = behind[stream]
        for buffer in (part.buffer for part in step.handles if isinstance(part, Span)):
            fixed = buffer.memory != "pageable" and not buffer.reuses
            require(fixed, f"a graph cannot use {buffer}: it is pageable, or from p.reuse()")
        behind[stream] |= 1 << len(capture.nodes)
        branch = capture.branches[stream]
        capture.nodes.append(step.mapped(lambda part: branch if part == stream else part))
