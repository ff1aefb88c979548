"""A small fixed pool of streams, assigned so that a program's streams run concurrently."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from itertools import count

from coherence.gpu import Queue, Runtime
from coherence.program import Stream

KITS_STREAM = Stream("nonblocking", 0, -1)
SPARE = 3  # how many more to try, where a stream shares a hardware queue


def _unordered(a: Stream, b: Stream) -> bool:
    return a != b and a.device == b.device and not a.waits_with(b)


class StreamPool:
    def __init__(self, gpu: Runtime, apart: Callable[[Queue, Queue], bool]) -> None:
        self.gpu, self._apart = gpu, cache(apart)
        self._made: dict[tuple[str, int], list[Queue]] = defaultdict(list)

    def null(self, device: int = 0) -> Queue:
        return self._nth(Stream("null", device), 0)

    def _nth(self, like: Stream, n: int) -> Queue:
        made = self._made[like.kind, like.device]
        while len(made) <= n:
            made.append(self.gpu.queue(like.kind, like.device))
        return made[n]

    def assign(self, streams: Iterable[Stream]) -> tuple[dict[Stream, Queue], bool]:
        """Also returns whether all of them, the null streams included, can run concurrently."""
        wanted = sorted(streams, key=lambda stream: stream.number != 0)
        chosen = {Stream("null", s.device): self.null(s.device) for s in (Stream("null"), *wanted)}
        all_apart = True
        for stream in (stream for stream in wanted if stream.kind not in ("null", "graph")):
            rivals = [queue for other, queue in chosen.items() if _unordered(stream, other)]
            tries = len(chosen) + SPARE if stream.number else 1
            unused = []
            for queue in (self._nth(stream, n) for n in range(tries)):
                if queue not in chosen.values():
                    unused.append(queue)
                    if all(self._apart(queue, rival) for rival in rivals):
                        break
            else:
                queue, all_apart = unused[0], False
            chosen[stream] = queue
        # Any free stream can capture: the runtime chooses where a graph's branches run.
        # Streams kept for that alone would never be waited for, so their faults would hide.
        for branch in (stream for stream in wanted if stream.kind == "graph"):
            pooled = (self._nth(Stream("nonblocking", branch.device), n) for n in count())
            chosen[branch] = next(queue for queue in pooled if queue not in chosen.values())
        return chosen, all_apart
