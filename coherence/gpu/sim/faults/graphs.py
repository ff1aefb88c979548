"""Faults in graphs. None affects a gate kernel or a flag kernel, or an edge from one."""

from coherence.gpu.sim.memory import Area
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.node.graphs import Executable, GraphRun
from coherence.gpu.sim.schedule import Stream, Work

MIN_FAN_OUT = 3


class GraphFaults(Node):
    def __init__(self, quirks: frozenset[str], last_rank: bool) -> None:
        super().__init__(quirks, last_rank)
        # The end of each stream's latest launch, and the nodes of its side branches.
        self.launched: dict[Stream, tuple[Work, list[Work]]] = {}

    def StreamDestroy(self, handle: int) -> None:
        self.launched.pop(self.get(handle), None)
        super().StreamDestroy(handle)

    def _fill(self, area: Area, byte: int, stream: Stream) -> Work:
        if "graph-memset-stops-short" in self.quirks and self._capture_of(stream):
            area = area._replace(width=area.width // 4)
        return super()._fill(area, byte, stream)

    def _copy(self, kind: str, dst: Area, src: Area, stream: Stream) -> Work:
        work = super()._copy(kind, dst, src, stream)
        if "graph-copy-to-host-stale" in self.quirks and self._capture_of(stream):
            work.late = self.memory.on_host(dst.address)
        return work

    def _run(self, executable: Executable, stream: Stream) -> GraphRun:
        run = super()._run(executable, stream)
        writers = [node for node in run.nodes.values() if node.size]
        for writer in writers:
            readers = [node for node in writers if writer in node.after]
            if "graph-first-launch-drops-edges" in self.quirks and not executable.launches:
                for reader in readers:
                    _cut([writer], reader)
            elif "graph-drops-fan-out-edge" in self.quirks and len(readers) >= MIN_FAN_OUT:
                _cut([writer], readers[-1])
        if "graph-later-roots-start-early" in self.quirks:
            for node in list(run.nodes.values())[1:]:
                _cut([run.start], node)
        if "graph-replay-skips-node" in self.quirks and executable.launches and writers:
            writers[-1].run = lambda: None
        _cut([node for node in writers if node.late], run.end)
        origin = executable.graph.origin
        side = [node for captured, node in run.nodes.items() if captured.stream is not origin]
        if "later-work-skips-graph-branch" in self.quirks:
            _cut(side, run.end)
        self.launched[stream] = run.end, side
        return run

    def _await_stream(self, stream: Stream) -> None:
        if stream in self.launched:
            end, side = self.launched.pop(stream)
            if "stream-sync-skips-graph-branch" in self.quirks:
                _cut(side, end)
            elif "later-work-skips-graph-branch" in self.quirks:
                self.schedule.wait(side)
        super()._await_stream(stream)


def _cut(earlier: list[Work], later: Work) -> None:
    later.after = [work for work in later.after if work not in earlier]
