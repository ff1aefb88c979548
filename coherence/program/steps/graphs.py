"""The launch of a graph. Its nodes are the steps that follow it, on the graph's branches."""

from coherence.program import effects
from coherence.program.calls import Call, kit
from coherence.program.effects import Effect
from coherence.program.handles import Graph, Stream
from coherence.program.steps.base import Movable


class LaunchGraph(Movable, stored_as="LaunchGraph"):
    graph: Graph
    stream: Stream
    verb = "launch_graph"

    def _effects(self) -> tuple[Effect, ...]:
        return (effects.graph_launch(self.stream),)

    def _call(self) -> Call:
        return kit("launch_graph", self.graph, self.stream, device=self.stream.device)
