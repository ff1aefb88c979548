"""OpenMP's tasks. A target task runs in a stream, and a host task is a thread of its own."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from coherence.audit.replay.accesses import CreatedStream
from coherence.audit.replay.streams import StreamState
from coherence.audit.replay.threads import Threads
from coherence.audit.trace.records import (
    Dependence,
    Directive,
    NewTask,
    TaskPlace,
    TaskRuns,
    TaskWait,
)
from coherence.oracle.clocks import Clock, Visibility, merged, released
from coherence.program import Event, Stream
from coherence.program.effects import Effect, Op

MAX_STREAMS = 512  # past it, a task is taken to follow an older one, which is a gap
MAX_KEYS = 1 << 16  # past it, the key that was used longest ago is forgotten
AWAITED = Event(-2, release="system")  # carries the clock of the tasks that are waited for
# The kinds of earlier dependence on the same address that each kind waits for.
WAITS_FOR = {"in": ("out", "inoutset"), "inoutset": ("in", "out"), "out": ("in", "out", "inoutset")}


class Tasks:
    def __init__(self, threads: Threads, apply: Callable[[Effect], None]) -> None:
        self.threads, self.engine, self.apply = threads, threads.engine, apply
        self._done: dict[Hashable, Clock] = {}  # the finished tasks of each scope and dependence
        self._streams: dict[int, list[StreamState]] = defaultdict(list)  # by GPU
        self._places: dict[int, TaskPlace] = {}  # of unfinished host tasks
        self.forgotten = 0

    def begin_target(self, record: Directive, place: TaskPlace, thread: int) -> StreamState:
        """Reuses a stream whose work comes before this task anyway, so that clocks stay small."""
        awaited = self._awaited(place.parent, place.dependences or ())
        known = merged(self.engine.threads[thread].clock, awaited)
        states, agents = self._streams[record.device], self.engine.streams
        free = (it for it in states if merged(known, agents[it.stream].clock) is known)
        if not (state := next(free, None)) and len(states) >= MAX_STREAMS:
            state = states[self.forgotten % MAX_STREAMS]
            self.forgotten += 1
        elif not state:
            stream = Stream("task", record.device, len(states))
            states.append(state := StreamState(stream, CreatedStream("task", 0, record.device)))
        self._wait(Op.TASK_AFTER, awaited, state.stream)
        return state

    def end_target(self, place: TaskPlace, stream: Stream) -> None:
        clock = self.engine.streams[stream].clock
        self._finish(place, released(clock, stream.device, Visibility.SYSTEM))

    def create(self, record: NewTask, thread: int) -> None:
        self._places[record.task] = record.place
        self.engine.release(thread, ("task", record.task))

    def runs(self, record: TaskRuns, switch: Callable[[int], None]) -> None:
        """`switch` makes the engine's thread the one whose calls follow."""
        if record.task not in self._places:
            return
        if not record.begins:
            self._finish(self._places.pop(record.task), self.threads.leave_task(record.thread))
            return
        place = self._places[record.task]
        switch(self.threads.enter_task(record.thread, ("task", record.task)))
        self._wait(Op.WAIT_DEPENDENCES, self._awaited(place.parent, place.dependences or ()))

    def wait(self, record: TaskWait) -> None:
        if record.how == "dependences":
            self._wait(Op.WAIT_DEPENDENCES, self._awaited(record.scope, record.dependences))
        else:
            self._wait(Op.WAIT_TASKS, self._done.get((record.how, record.scope), {}))

    def _wait(self, op: Op, clock: Clock, stream: Stream | None = None) -> None:
        self.engine.events[AWAITED] = clock
        self.apply(Effect(op, order=stream, target=AWAITED))

    def _awaited(self, parent: int, dependences: Iterable[Dependence]) -> Clock:
        clock: Clock = {}
        for address, kind in dependences:
            earlier = [(parent, address, it) for it in WAITS_FOR.get(kind, ())]
            for key in (*earlier, (parent, "any" if kind == "all" else "all")):
                clock = merged(clock, self._done.get(key, {}))
        return clock

    def _finish(self, place: TaskPlace, clock: Clock) -> None:
        for key in _keys(place):
            self._done[key] = merged(self._done.pop(key, {}), clock)
        while len(self._done) > MAX_KEYS:
            del self._done[next(iter(self._done))]


def _keys(place: TaskPlace) -> Iterator[Hashable]:
    """All that can wait for the task. `omp_all_memory` is a dependence on every address."""
    yield from (("children", place.parent), ("group", place.group), ("barrier", place.barrier))
    for address, kind in place.dependences or ():
        yield place.parent, "any"
        yield (place.parent, "all") if kind == "all" else (place.parent, address, kind)
