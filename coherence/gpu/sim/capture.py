"""Stream capture: work becomes the nodes of a graph, and the order of streams its edges."""

from coherence.gpu.sim.schedule import Stream, Work


class Capture:
    def __init__(self, origin: Stream) -> None:
        self.origin = origin
        self.nodes: list[Work] = []  # in the order of capture, so dependencies come first
        self.tails: dict[Stream, list[Work]] = {origin: []}  # what each stream's next node follows

    def add(self, work: Work) -> None:
        work.after, self.tails[work.stream] = self.tails[work.stream], [work]
        self.nodes.append(work)

    def follow(self, stream: Stream, nodes: list[Work]) -> None:
        """A fork if the stream is new to the capture, and else a join."""
        self.tails[stream] = list(dict.fromkeys([*self.tails.get(stream, ()), *nodes]))

    @property
    def joined(self) -> bool:
        reached = set(self.tails[self.origin])
        for node in reversed(self.nodes):
            if node in reached:
                reached.update(node.after)
        return len(reached) == len(self.nodes)
