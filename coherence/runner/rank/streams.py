"""A small fixed pool of streams, assigned so that a program's streams run concurrently."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from itertools import count

from coherence.gpu import Queue, Runtime
from coherence.program import Stream

KITS_STREAM = Stream("nonblocking", 0, -1)
SPARE = 3  # how many more to try, where a stream shares a hardware queue


def _unordered(a: Stream, b: Stream) -> bool:
    return a != b and a.device == b.device and not a.waits_with(b)


class StreamPool:
    def __init__(self, gpu: Runtime, apart: Callable[[Queue, Queue], bool]) -> None:
        self.gpu, self._probe = gpu, apart
        self._probed: dict[frozenset[Queue], bool] = {}
        self._made: dict[tuple[str, int], list[Queue]] = defaultdict(list)

    def null(self, device: int = 0) -> Queue:
        return self._nth(Stream("null", device), 0)

    def _nth(self, like: Stream, n: int) -> Queue:
        made = self._made[like.kind, like.device]
        while len(made) <= n:
            made.append(self.gpu.queue(like.kind, like.device))
        return made[n]

    def apart(self, a: Queue, b: Queue) -> bool:
        if (pair := frozenset((a, b))) not in self._probed:
            self._probed[pair] = self._probe(a, b)
        return self._probed[pair]

    def share_a_queue(self, chosen: Mapping[Stream, Queue], a: Stream, b: Stream) -> bool:
        """Of the streams that `assign` has chosen. Fresh ones and a graph's cannot be probed."""
        pooled = all(s in chosen and not s.fresh and s.kind != "graph" for s in (a, b))
        return pooled and _unordered(a, b) and not self.apart(chosen[a], chosen[b])

    def assign(
        self,
        streams: Iterable[Stream],
        conflict: Callable[[Stream, Stream], bool] = lambda a, b: False,
    ) -> dict[Stream, Queue]:
        """If there are too few hardware queues, it keeps those apart whose steps `conflict`."""
        wanted = sorted(streams, key=lambda stream: stream.number != 0)
        chosen = {Stream("null", s.device): self.null(s.device) for s in (Stream("null"), *wanted)}
        for stream in (stream for stream in wanted if stream.kind not in ("null", "graph")):
            rivals = [other for other in chosen if _unordered(stream, other)]
            queue = (
                self._unused(stream, chosen, rivals)
                or self._unused(stream, chosen, [each for each in rivals if conflict(stream, each)])
                or self._unused(stream, chosen, [])
            )
            assert queue
            chosen[stream] = queue
        # Any free stream can capture: the runtime chooses where a graph's branches run.
        # Streams kept for that alone would never be waited for, so their faults would hide.
        for branch in (stream for stream in wanted if stream.kind == "graph"):
            pooled = (self._nth(Stream("nonblocking", branch.device), n) for n in count())
            chosen[branch] = next(queue for queue in pooled if queue not in chosen.values())
        return chosen

    def _unused(
        self, like: Stream, chosen: Mapping[Stream, Queue], rivals: list[Stream]
    ) -> Queue | None:
        """The first of the pool that is not chosen yet, and that runs beside each of the rivals."""
        tries = len(chosen) + SPARE if like.number else 1
        unused = (q for n in range(tries) if (q := self._nth(like, n)) not in chosen.values())
        return next((q for q in unused if all(self.apart(q, chosen[s]) for s in rivals)), None)
