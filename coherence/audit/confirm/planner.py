"""Replays a trace again, to find the calls at which each pair can be reversed."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from coherence.audit.confirm.instances import (
    BufferId,
    CallPosition,
    Instance,
    Instances,
    Overtaking,
    counted_calls,
)
from coherence.audit.confirm.plan import CallId
from coherence.audit.confirm.polls import Polls
from coherence.audit.replay.accesses import (
    ExactAccess,
    KernelAccess,
    MemoryAccess,
    Operation,
    TimedAccess,
)
from coherence.audit.replay.pairs import Pair
from coherence.audit.replay.pending import issued_in_order
from coherence.audit.replay.rank import Replay
from coherence.audit.replay.report import RankReport
from coherence.audit.trace import records as r
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import last_done
from coherence.program.handles import Request

ALWAYS_CHOSEN, THEN_ONE_IN = 20, 10
# A delay must also cover earlier launches from the same line, since a scalar argument may select
# the buffer. It reaches back at most this many instances of the pair, and this many launches.
INSTANCES_BACK, LAUNCHES_BACK = 4, 256
MAX_HELD_CALLS = 1024  # a GPU's queue accepts no more calls behind one delay
SAMPLED_WHOLE = 1 << 18  # the largest allocation that a sample covers whole, by default


@dataclass(slots=True)
class Issued:
    use: Use
    moment: CallPosition
    operation: Operation
    request: Request | None


@dataclass
class Progress:
    count: int = 0
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=INSTANCES_BACK + 1))
    latest: list[Instance] = field(default_factory=list)  # the last occasion is always chosen
    noted: set[MemoryAccess] = field(default_factory=set)  # accesses whose allocations are recorded


class Planner(Replay):
    def __init__(self, report: RankReport, contract: str) -> None:
        super().__init__(report, contract)
        self.pairs.on_conflict = self._on_conflict
        self.pending.max_per_site = None  # a delay must cover every launch
        self._now = CallPosition(0, CallId(0, "0", 0))
        self._last_send = self._last_work = self._exchanges = 0
        self._operation: tuple[Operation, Request | None] | None = None
        self._work: dict[object, deque[Issued]] = defaultdict(lambda: deque(maxlen=LAUNCHES_BACK))
        self._open: dict[Request, list[Issued]] = {}
        self._waiting: list[tuple[Instance, Use, Request, Pair]] = []
        self._recent: deque[Issued] = deque(maxlen=MAX_HELD_CALLS)
        self._found: dict[Pair, Instances] = defaultdict(Instances)
        self._progress: dict[Pair, Progress] = defaultdict(Progress)

    def play(self, records: Iterable[r.Record]) -> None:
        super().play(self._counted(records))
        for pair, progress in self._progress.items():
            self._found[pair].chosen += progress.latest
        self.report.instances = {pair: self._found[pair] for pair in self.report.pairs}

    def _counted(self, records: Iterable[r.Record]) -> Iterator[r.Record]:
        polls = Polls()
        self.report.polls = polls.rows
        for record, moment in counted_calls(records, self.report.sites):
            polls.add(record, moment and moment.call)
            if moment:
                self._now = moment
                self._count_exchanges(record)
            if isinstance(record, r.Expose):
                self.report.exposed.add(self._key(self.memory.find(record.start).site))
            yield record
            if self._waiting:
                moved = bool(moment)
                self._waiting = [it for it in self._waiting if self._extend(*it, moved)]

    def _count_exchanges(self, record: r.Record) -> None:
        """An exchange is a group of sends that follows GPU work."""
        if isinstance(record, r.Work):
            self._last_work = self._now.position
        elif isinstance(record, r.StartRequests) or getattr(record, "reads", None):
            self._exchanges += self._last_work > self._last_send
            self._last_send = self._now.position

    def _run(self, operation: Operation, request: Request | None = None) -> list[TimedAccess]:
        self._operation = operation, request
        accesses = super()._run(operation, request)
        issued = [Issued(use, self._now, operation, request) for _, use in accesses]
        if request:
            self._open[request] = issued
        for (access, use), each in zip(accesses, issued, strict=True):
            if access.call.in_stream:
                self._work[_work_key(access, use)].append(each)
        self._recent += issued[:1]
        return accesses

    def _wait(self, requests: list[Request]) -> None:
        super()._wait(requests)
        for request in requests:
            self._open.pop(request, None)

    def _extend(
        self, instance: Instance, hold: Use, request: Request, pair: Pair, moved: bool
    ) -> bool:
        """Extends a receive's reversal as far as it can, since the peer may first need this rank's
        sends. Returns False once the request is complete."""
        thread = instance.other.call.thread
        host = self.engine.threads.get(thread)
        if request not in self._open or not host:
            instance.last_end = self._now.position
            return False
        known = hold.seen_by(host.clock) != UNKNOWN or self.engine.would_order(hold, thread)
        if instance.how == "receive" and moved and not known and self._now.call.thread == thread:
            instance.end = self._now
            if self._recent and hold.seen_by(self._recent[-1].use.before) != UNKNOWN:
                self._note_allocations(pair, [self._recent[-1].operation])
            instance.sends_first = self._last_send >= min(instance.hold, instance.other).position
            instance.awaited = max(instance.awaited, last_done(host.clock, hold.actor.lane))
        return True

    def _on_conflict(
        self, pair: Pair, old: MemoryAccess, earlier: Use, new: MemoryAccess, later: Use
    ) -> None:
        assert self._operation
        found, progress = self._found[pair], self._progress[pair]
        second = Issued(later, self._now, *self._operation)
        first = self._issued(old, earlier)
        if first and first.use is not earlier:
            return  # a later, identical call covers this one
        found.complete &= bool(first and self._can_be_reversed(first, second, old, new))
        # A CPU access cannot be reversed on purpose, but another pair's reversal may include it.
        if not first or (first.moment == second.moment and new.call.action != "cpu"):
            return
        self._note_allocations(pair, [first.operation, second.operation])
        kernels = (it for it in (old, new) if isinstance(it, KernelAccess))
        found.written |= {self._key(each.site) for it in kernels for each in it.writes.regions}
        if not progress.recent or progress.recent[-1] != self._now.position:
            progress.recent.append(self._now.position)
            progress.count += 1
            progress.latest = []
        instance, hold = self._instance(first, second, old, new, progress)
        (found.chosen if _is_chosen(progress.count) else progress.latest).append(instance)
        if _is_chosen(progress.count):
            self._note_allocations(pair, self._held_behind(hold))
        request = first.request or second.request
        # Work that is done within its call cannot be held back beyond that call.
        if request and instance.how != "call" and (not first.request or new.call.in_stream):
            self._waiting.append((instance, hold, request, pair))

    def _held_behind(self, hold: Use) -> Iterator[Operation]:
        """Yields the delayed work, which may copy a difference elsewhere and erase the original."""
        for it in reversed(self._recent):
            if it.use.call < hold.call:
                return
            if hold.seen_by(it.use.before) != UNKNOWN:
                yield it.operation

    def _issued(self, access: MemoryAccess, use: Use) -> Issued | None:
        among = (each for all_ in self._open.values() for each in all_)
        if access.call.in_stream:
            return self._work[_work_key(access, use)][-1]
        return next((it for it in among if it.use is use), None)

    def _can_be_reversed(self, first: Issued, second: Issued, *both: MemoryAccess) -> bool:
        if first.moment == second.moment or not issued_in_order(first.use, second.use):
            return False  # both are in one graph, or two threads make them in any order
        if any(it.kind == "pageable" and not all(each.site for each in it.regions) for it in both):
            return False  # there are no digests of such memory
        if first.request:
            waits = both[1].call.in_stream or both[1].call.directive
            return waits and first.use.host is second.use.host
        return True

    def _instance(
        self,
        first: Issued,
        second: Issued,
        old: MemoryAccess,
        new: MemoryAccess,
        progress: Progress,
    ) -> tuple[Instance, Use]:
        if first.request:  # the later call is GPU work: delay it until the request is done
            hold, held, other, passing = second, second, first, old
        else:
            since = progress.recent[0] if len(progress.recent) > INSTANCES_BACK else 0
            hold = self._earliest(old, first, second, since)
            held, other, passing = first, second, new
        how: Overtaking = "call"
        if other.request and (passing.mode == "write" or other is first):
            how = "receive" if passing.mode == "write" else "send"
        transfer = None
        if isinstance(old, ExactAccess):
            transfer = first.moment.call, self._buffer(old)
        elif isinstance(new, ExactAccess):
            transfer = second.moment.call, self._buffer(new)
        lane = hold.use.actor.lane
        clock = second.use.issued if first.request else second.use.before
        awaited = last_done(clock, lane)
        it = Instance(
            hold.moment, held.moment, other.moment, second.moment, how, id(lane), hold.use.call,
            awaited, transfer, held.use.call, self._exchanges,
        )  # fmt: skip
        return it, hold.use

    def _earliest(self, old: MemoryAccess, first: Issued, second: Issued, since: int) -> Issued:
        found = first
        for it in reversed(self._work[_work_key(old, first.use)]):
            if it.moment.position < since or it.use.seen_by(second.use.before) != UNKNOWN:
                break
            if it.moment < found.moment and it.use.host is first.use.host:
                found = it
        return found

    def _note_allocations(self, pair: Pair, operations: Iterable[Operation]) -> None:
        found, progress = self._found[pair], self._progress[pair]
        accesses = {access for it in operations for access, _ in it.accesses}
        for access in accesses - progress.noted:
            progress.noted.add(access)
            for region in (it for it in access.regions if it.site):
                found.allocations.add(self._key(region.site))
                if region.stop - region.start > SAMPLED_WHOLE:
                    found.large.add(self._key(region.site))

    def _buffer(self, access: ExactAccess) -> BufferId:
        region = access.region
        return BufferId(access.mode, self._key(region.site), access.bytes[0] - region.start)

    def _key(self, site: int | None) -> str:
        return self.report.site(site or 0).key


def _work_key(access: MemoryAccess, use: Use) -> object:
    target = (access.pointers, access.regions) if isinstance(access, KernelAccess) else access.bytes
    return use.actor.lane, access.call.site, access.call.graph, access.mode, access.kind, target


def _is_chosen(count: int) -> bool:
    """Chooses the first instances, then one in ten, with a shifting phase to avoid aliasing."""
    tens, rest = divmod(count, THEN_ONE_IN)
    return count <= ALWAYS_CHOSEN or rest == tens % THEN_ONE_IN
