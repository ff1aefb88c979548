"""A test's graphs. Each trial captures them again, because their nodes hold that trial's tags."""

from collections.abc import Callable, Iterator

from coherence.export import emit, names
from coherence.program import Listing, Stream


class GraphCode:
    """Each public method gives the C++ lines for one part of the file."""

    def __init__(self, listing: Listing) -> None:
        self.listing = listing
        launches = listing.launches.items()
        # The nodes of each graph, by the step that first launches it.
        self.nodes = {i: group[1:] for i, group in launches if listing.original(i) == i}
        self.forked = dict.fromkeys(b for start in self.nodes for b in self._branches(start)[1:])

    def declarations(self) -> Iterator[str]:
        for start in self.nodes:
            graph = self.listing.steps[start].call.arguments[0]
            yield f"hipGraphExec_t {names.executable(start)};  // instantiated from {graph}"
        yield from (f"hipEvent_t fork_{branch}, join_{branch};" for branch in self.forked)

    def set_up(self) -> Iterator[str]:
        for branch in self.forked:
            for event in (f"fork_{branch}", f"join_{branch}"):
                create = f"OK(hipEventCreateWithFlags(&{event}, hipEventDisableTiming));"
                yield emit.on_device(branch.device, create)

    def capture(self, node: Callable[[int], Iterator[str]]) -> Iterator[str]:
        """Forks each branch at the start and joins it at the end, which adds no dependency."""
        for start, nodes in self.nodes.items():
            origin, *others = self._branches(start)
            begin = f"OK(hipStreamBeginCapture({origin}, hipStreamCaptureModeThreadLocal));"
            yield emit.on_device(origin.device, begin)
            yield from (_edge(f"fork_{other}", origin, other) for other in others)
            for index in nodes:
                yield from node(index)
            yield from (_edge(f"join_{other}", other, origin) for other in others)
            yield emit.on_device(
                origin.device, f"{names.executable(start)} = end_capture({origin});"
            )

    def clean_up(self) -> Iterator[str]:
        yield from (f"OK(hipGraphExecDestroy({names.executable(start)}));" for start in self.nodes)

    def _branches(self, start: int) -> list[Stream]:
        queues = (self.listing.steps[node].queue for node in self.nodes[start])
        return [queue for queue in dict.fromkeys(queues) if queue]


def _edge(event: str, source: Stream, target: Stream) -> str:
    calls = f"OK(hipEventRecord({event}, {source})); OK(hipStreamWaitEvent({target}, {event}, 0));"
    return emit.on_device(source.device, calls)
