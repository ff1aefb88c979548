"""Runs a program's steps on its host threads."""

import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from typing import Any

from coherence.gpu import Call, Runtime
from coherence.program import Listing


class Threads:
    def __init__(self, listing: Listing, gpu: Runtime, owner: ExitStack) -> None:
        # Each phase is the main thread's steps, or one list for each thread that runs in it.
        self.phases: list[tuple[bool, list[list[int]]]] = []
        for threaded, group in groupby(enumerate(listing.steps), lambda each: each[1].thread > 0):
            lanes = groupby(group, lambda each: each[1].thread)
            self.phases.append((threaded, [[index for index, _ in lane] for _, lane in lanes]))
        most = max(len(lanes) for _, lanes in self.phases)
        self.pool = ThreadPoolExecutor(most, initializer=gpu.call, initargs=("SetDevice", gpu.home))
        owner.callback(self.pool.shutdown)

    def run(self, calls: Sequence[Call]) -> list[Any]:
        results: list[Any] = [None] * len(calls)

        def run_lane(lane: list[int], start: threading.Barrier) -> None:
            start.wait()
            for index in lane:
                results[index] = calls[index]()

        for threaded, lanes in self.phases:
            start = threading.Barrier(len(lanes))
            if threaded:
                for future in [self.pool.submit(run_lane, lane, start) for lane in lanes]:
                    future.result()
            else:
                run_lane(lanes[0], start)
        return results
