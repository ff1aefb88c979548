"""How long planning takes: time-step loops, the engine alone, and random programs. Needs no GPU.

Each figure comes from a process of its own, and is CPU time.
"""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from rich.console import Console

from coherence import fuzz
from coherence.oracle.contract import contract
from coherence.oracle.engine import Engine
from coherence.oracle.history import History
from coherence.oracle.plan import plan
from coherence.program import Test
from coherence.program.loading import Selection
from coherence.runner.job import choice
from coherence.runner.job.progress import tracked

TURN = 7  # steps


def halo(p, turns, waits=True):
    out, into = p.alloc("device", 65536), p.alloc("device", 65536)
    stream = p.stream("nonblocking")
    for _ in range(turns):
        request = p.irecv(into)
        p.kernel(stream, write=out)
        p.sync(stream)
        p.send(out)
        p.wait(request)
        p.kernel(stream, read=into)
        if waits:
            p.sync(stream)


def loop(turns, waits):
    entries = plan([Test(halo, "halo", {"turns": turns, "waits": waits})], "hip")
    return f"{len(entries) - 1} twins"


def engine(calls):
    effects = [step.effect for step in Test(halo, "halo", {"turns": 1}).listing.steps]
    running, history, races = Engine(contract("hip")), History(1), 0
    for call in range(calls):
        for earlier in map(history.add, running.apply(call, effects[call % TURN])):
            races += not all(earlier.values())
    return f"{races} races"


def random_programs(count):
    console = Console(file=sys.stderr)
    places = tracked(console, "Drawing", fuzz.random_tests(count, seed=0))
    variants = choice.drawn(Selection(), places, lambda listing: True)
    return f"{len(plan(variants, 'hip', lambda all: tracked(console, 'Planning', all))):,} rows"


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measured(work, *arguments):
    before, start = peak(), time.process_time()
    found = work(*arguments)
    seconds = time.process_time() - start
    return f"{seconds:8.2f}{peak():9.0f}{peak() - before:9.1f}  {found}"


def main():
    rows = {
        "correct loop, 70 turns": (loop, 70, True),
        "correct loop, 700 turns": (loop, 700, True),
        "racy loop, 70 turns": (loop, 70, False),
        "racy loop, 700 turns": (loop, 700, False),
        "engine, 100,000 calls": (engine, 100_000),
        "engine, 1,000,000 calls": (engine, 1_000_000),
        "5,000 random programs": (random_programs, 5000),
    }
    print(f"{'':26}{'seconds':>8}{'peak MB':>9}{'added MB':>9}")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, work in rows.items():
            print(f"{name:26}{pool.submit(measured, *work).result()}", flush=True)


if __name__ == "__main__":
    main()
