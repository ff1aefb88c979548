"""Replays traces with one process for each core.

It starts no thread: where memory is short, a pool's threads fail to start and the pool then hangs.
"""

import multiprocessing
import os
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from coherence.audit.replay.report import RankReport

MAX_WORKERS = 16  # a login node is shared
LOG_INTERVAL = 30.0  # seconds between two lines of progress in a batch log
Replayer = Callable[[Path, Callable[[int], None]], RankReport]  # the callback takes bytes read


def replay_all(paths: list[Path], replay: Replayer) -> list[RankReport]:
    """Raises EOFError if a worker is killed."""
    context = multiprocessing.get_context("fork")
    workers = min(len(paths), len(os.sched_getaffinity(0)), MAX_WORKERS)
    readers = []
    try:
        for number in range(workers):
            reader, writer = context.Pipe(duplex=False)
            share = paths[number::workers]
            context.Process(target=_work, args=(share, replay, writer.send)).start()
            writer.close()
            readers.append(reader)
        return _gather(readers, paths)
    finally:
        for worker in multiprocessing.active_children():
            worker.kill()
            worker.join()


def _work(paths: list[Path], replay: Replayer, send: Callable[[object], None]) -> None:
    """Sends its progress in bytes, and then its reports or its error."""
    try:
        send([replay(path, send) for path in paths])
    except (Exception, KeyboardInterrupt) as error:
        error.add_note(traceback.format_exc())
        send(error)


def _gather(readers: list[Connection], paths: list[Path]) -> list[RankReport]:
    total = sum(path.stat().st_size for path in paths if path.exists()) or 1
    reports: list[RankReport] = []
    console, last_logged, done = Console(stderr=True), time.monotonic(), 0
    hidden = not console.is_interactive
    with Progress(console=console, transient=True, auto_refresh=False, disable=hidden) as bar:
        task = bar.add_task(f"Analysing {len(paths)} traces", total=total)
        while readers:
            ready = wait(readers)
            for reader in [it for it in readers if it in ready]:
                match reader.recv():
                    case int(size):
                        done += size
                    case BaseException() as error:
                        raise error
                    case found:
                        reports += found
                        readers.remove(reader)
            bar.update(task, completed=done, refresh=True)
            if hidden and time.monotonic() - last_logged > LOG_INTERVAL:
                console.print(f"Analysing the traces: {done / total:.0%}")
                last_logged = time.monotonic()
    return reports
