"""Replays a trace once more, to learn at which calls each pair can be reversed."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from coherence.audit.confirm.instances import (
    Buffer,
    How,
    Instance,
    Instances,
    Moment,
    counted_calls,
)
from coherence.audit.confirm.plan import CallId
from coherence.audit.confirm.polls import Polls
from coherence.audit.replay.pairs import Pair
from coherence.audit.replay.pending import issued_in_order
from coherence.audit.replay.rank import Replay
from coherence.audit.replay.report import RankReport
from coherence.audit.replay.touches import Exact, Reach, Step, Touch
from coherence.audit.trace import records as r
from coherence.oracle.agents import UNKNOWN, Use
from coherence.oracle.clocks import last_done
from coherence.program.handles import Request

ALWAYS, THEN_ONE_IN = 20, 10
# A launch that is held must include the earlier ones of its line, since a scalar may choose the
# buffer. It goes back so many instances of the pair, and so many launches, at most.
INSTANCES_BACK, LAUNCHES_BACK = 4, 256
MOST_BEHIND = 1024  # calls behind one gate; a GPU's queue takes no more
SAMPLED_WHOLE = 1 << 18  # bytes of an allocation, by default


@dataclass(slots=True)
class Issued:
    use: Use
    moment: Moment
    step: Step
    request: Request | None


@dataclass
class Progress:
    count: int = 0
    recent: deque[int] = field(default_factory=lambda: deque(maxlen=INSTANCES_BACK + 1))
    latest: list[Instance] = field(default_factory=list)  # if they are not among the chosen
    steps: set[Touch] = field(default_factory=set)  # whose allocations are noted


class Planner(Replay):
    def __init__(self, report: RankReport, contract: str) -> None:
        super().__init__(report, contract)
        self.pairs.on_meeting = self._met
        self.pending.most_alike = None  # each launch that a gate must hold
        self._now = Moment(0, CallId(0, "0", 0))
        self._last_send = self._last_work = self._exchanges = 0
        self._step: tuple[Step, Request | None] | None = None
        self._work: dict[object, deque[Issued]] = defaultdict(lambda: deque(maxlen=LAUNCHES_BACK))
        self._open: dict[Request, list[Issued]] = {}
        self._waiting: list[tuple[Instance, Use, Request, Pair]] = []
        self._recent: deque[Issued] = deque(maxlen=MOST_BEHIND)
        self._found: dict[Pair, Instances] = defaultdict(Instances)
        self._progress: dict[Pair, Progress] = defaultdict(Progress)

    def play(self, records: Iterable[r.Record]) -> None:
        super().play(self._followed(records))
        for pair, progress in self._progress.items():
            self._found[pair].chosen += progress.latest
        self.report.instances = {pair: self._found[pair] for pair in self.report.pairs}

    def _followed(self, records: Iterable[r.Record]) -> Iterator[r.Record]:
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
        """An exchange is the sends that follow some GPU work."""
        if isinstance(record, r.Work):
            self._last_work = self._now.position
        elif isinstance(record, r.StartRequests) or getattr(record, "reads", None):
            self._exchanges += self._last_work > self._last_send
            self._last_send = self._now.position

    def _run(self, it: Step, request: Request | None = None) -> list[tuple[Touch, Use]]:
        self._step = it, request
        accesses = super()._run(it, request)
        issued = [Issued(use, self._now, it, request) for _, use in accesses]
        if request:
            self._open[request] = issued
        for (touch, use), each in zip(accesses, issued, strict=True):
            if touch.doer.is_work:
                self._work[_alike(touch, use)].append(each)
        self._recent += issued[:1]
        return accesses

    def _wait(self, requests: list[Request]) -> None:
        super()._wait(requests)
        for request in requests:
            self._open.pop(request, None)

    def _extend(self, it: Instance, hold: Use, request: Request, pair: Pair, moved: bool) -> bool:
        """A receive gets as long as it can: the peer may need this rank's own sends first."""
        thread = it.other.call.thread
        host = self.engine.threads.get(thread)
        if request not in self._open or not host:
            it.last_end = self._now.position
            return False
        known = hold.seen_by(host.clock) != UNKNOWN or self.engine.would_order(hold, thread)
        if it.how == "receive" and moved and not known and self._now.call.thread == thread:
            it.end = self._now
            if self._recent and hold.seen_by(self._recent[-1].use.before) != UNKNOWN:
                self._note_allocations(pair, [self._recent[-1].step])
            it.sends_first = self._last_send >= min(it.hold, it.other).position
            it.awaited = max(it.awaited, last_done(host.clock, hold.actor.lane))
        return True

    def _met(self, pair: Pair, old: Touch, earlier: Use, new: Touch, later: Use) -> None:
        assert self._step
        found, progress = self._found[pair], self._progress[pair]
        second = Issued(later, self._now, *self._step)
        first = self._issued(old, earlier)
        if first and first.use is not earlier:
            return  # a later call like it stands for it
        found.complete &= bool(first and self._can_be_reversed(first, second, (old, new)))
        # The CPU's access cannot be planned, but another pair's reversal may include it.
        if not first or (first.moment == second.moment and new.doer.action != "cpu"):
            return
        self._note_allocations(pair, [first.step, second.step])
        kernels = (it for it in (old, new) if isinstance(it, Reach))
        found.written |= {self._key(each.site) for it in kernels for each in it.writes.regions}
        if not progress.recent or progress.recent[-1] != self._now.position:
            progress.recent.append(self._now.position)
            progress.count += 1
            progress.latest = []
        instance, hold = self._instance(first, second, old, new, progress)
        (found.chosen if _is_chosen(progress.count) else progress.latest).append(instance)
        if _is_chosen(progress.count):
            self._note_allocations(pair, self._behind(hold))
        request = first.request or second.request
        if request and instance.how != "call":
            self._waiting.append((instance, hold, request, pair))

    def _behind(self, hold: Use) -> Iterator[Step]:
        """Held work may carry a difference elsewhere, and then wipe out the first."""
        for it in reversed(self._recent):
            if it.use.call < hold.call:
                return
            if hold.seen_by(it.use.before) != UNKNOWN:
                yield it.step

    def _issued(self, touch: Touch, use: Use) -> Issued | None:
        among = (each for all_ in self._open.values() for each in all_)
        if touch.doer.is_work:
            return self._work[_alike(touch, use)][-1]
        return next((it for it in among if it.use is use), None)

    def _can_be_reversed(self, first: Issued, second: Issued, both: tuple[Touch, Touch]) -> bool:
        if first.moment == second.moment or not issued_in_order(first.use, second.use):
            return False  # within one graph, or in whichever order two threads come
        if any(it.kind == "pageable" for it in both):
            return False  # there are no digests of such memory
        if first.request:
            return both[1].doer.is_work and first.use.host is second.use.host
        return True

    def _instance(
        self, first: Issued, second: Issued, old: Touch, new: Touch, progress: Progress
    ) -> tuple[Instance, Use]:
        if first.request:  # the GPU's work is the later call, and is held until the request is done
            hold, held, other, passing = second, second, first, old
        else:
            hold = self._earliest(old, first, second, progress)
            held, other, passing = first, second, new
        how: How = "call"
        if other.request and (passing.mode == "write" or other is first):
            how = "receive" if passing.mode == "write" else "send"
        transfer = None
        if isinstance(old, Exact):
            transfer = first.moment.call, self._buffer(old)
        elif isinstance(new, Exact):
            transfer = second.moment.call, self._buffer(new)
        lane = hold.use.actor.lane
        clock = second.use.issued if first.request else second.use.before
        awaited = last_done(clock, lane)
        it = Instance(
            hold.moment, held.moment, other.moment, second.moment, how, id(lane), hold.use.call,
            awaited, transfer, held.use.call, self._exchanges,
        )  # fmt: skip
        return it, hold.use

    def _earliest(self, old: Touch, first: Issued, second: Issued, progress: Progress) -> Issued:
        since = progress.recent[0] if len(progress.recent) > INSTANCES_BACK else 0
        found = first
        for it in reversed(self._work[_alike(old, first.use)]):
            if it.moment.position < since or it.use.seen_by(second.use.before) != UNKNOWN:
                break
            if it.moment < found.moment and it.use.host is first.use.host:
                found = it
        return found

    def _note_allocations(self, pair: Pair, steps: Iterable[Step]) -> None:
        found, progress = self._found[pair], self._progress[pair]
        for touch in {touch for step in steps for touch, _ in step.touches} - progress.steps:
            progress.steps.add(touch)
            for region in (it for it in touch.regions if it.site):
                found.allocations.add(self._key(region.site))
                if region.stop - region.start > SAMPLED_WHOLE:
                    found.large.add(self._key(region.site))

    def _buffer(self, touch: Exact) -> Buffer:
        return Buffer(touch.mode, self._key(touch.region.site), touch.bytes[0] - touch.region.start)

    def _key(self, site: int | None) -> str:
        return self.report.site(site or 0).key


def _alike(touch: Touch, use: Use) -> object:
    what = (touch.pointers, touch.regions) if isinstance(touch, Reach) else touch.bytes
    return use.actor.lane, touch.doer.site, touch.doer.graph, touch.mode, touch.kind, what


def _is_chosen(count: int) -> bool:
    """The one in ten moves on, so that it does not keep in step with the application's periods."""
    tens, rest = divmod(count, THEN_ONE_IN)
    return count <= ALWAYS or rest == tens % THEN_ONE_IN
