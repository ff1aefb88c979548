"""Captures a program's graphs anew for each trial: their nodes hold that trial's tags."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from coherence.gpu import Call, GpuError, Queue, Runtime
from coherence.program import Listing, Stream


class Graphs:
    def __init__(
        self,
        listing: Listing,
        gpu: Runtime,
        queues: dict[Stream, Queue],
        bind: Callable[[int], Call],
        owner: ExitStack,
    ) -> None:
        self.listing, self.gpu, self.queues, self.bind = listing, gpu, queues, bind
        # For one trial: a gate's kernels, by the node that they are before (False) or after (True).
        self.added: dict[tuple[int, bool], Call] = {}
        self._executables: dict[int, Any] = {}  # by the first launch of each
        self._made = owner.enter_context(ExitStack())

    def launch(self, index: int, queue: Queue) -> Call:
        launch, first = self.gpu.function("GraphLaunch"), self.listing.original(index)

        def run() -> Any:
            graph = self._executables[first]
            return (graph,) if isinstance(graph, GpuError) else launch(graph, queue.handle)

        return self.gpu.on(queue.device, run)

    def capture(self, stop: int) -> None:
        for start, group in self.listing.launches.items():
            if self.listing.original(start) == start < stop:
                try:
                    self._executables[start] = self._instantiate(group[1:])
                except GpuError as error:  # its launch fails, as the other ranks expect the trial
                    self._executables[start] = error
        self.added.clear()

    def destroy(self) -> None:
        self._made.close()

    def _instantiate(self, nodes: range) -> Any:
        """Each branch is forked at the start and joined at the end, which orders no two nodes."""
        branches = dict.fromkeys(self.listing.steps[node].queue for node in nodes)
        origin, *others = (self.queues[branch] for branch in branches if branch)
        calls = [call for other in others for call in self._edge(origin, other)]
        for node in nodes:
            around = self.added.get((node, False)), self.bind(node), self.added.get((node, True))
            calls += filter(None, around)
        calls += (call for other in others for call in self._edge(other, origin))

        def record() -> None:
            for call in calls:
                self.gpu.check("capturing a graph", call() or (0,))

        self._made.callback(calls.clear)  # until then, they keep their host functions alive
        executable = self.gpu.instantiate(origin, record)
        self._made.callback(self.gpu.call, "GraphExecDestroy", executable)
        return executable

    def _edge(self, source: Queue, target: Queue) -> list[Call]:
        event = self.gpu.event(device=source.device)
        bind = partial(self.gpu.bind, device=source.device)
        self._made.callback(self.gpu.call, "EventDestroy", event)
        return [
            bind("EventRecord", event, source.handle),
            bind("StreamWaitEvent", target.handle, event, 0),
        ]
