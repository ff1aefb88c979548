"""An instance is one occasion on which a pair of calls was unordered."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from coherence.audit.confirm.plan import CallId
from coherence.audit.replay.memory import AddressSpace
from coherence.audit.trace import records as r
from coherence.program.effects import Mode

Overtaking = Literal["call", "receive", "send"]


class CallPosition(NamedTuple):
    position: int  # its index among the calls that --confirm counts on this rank
    call: CallId
    buffers: int = 0  # a hash of its buffers, to check that another run makes the same call


class BufferId(NamedTuple):
    """Identifies a transfer's buffer in a way that is the same on every rank."""

    mode: Mode
    allocation: str
    offset: int


@dataclass(eq=False, slots=True)
class Instance:
    """A delay before `hold` keeps `held` back until `other` is done. It ends after `end`."""

    hold: CallPosition
    held: CallPosition
    other: CallPosition
    end: CallPosition
    how: Overtaking  # whether `other` overtakes as a call, or as an open MPI request
    lane: int  # the delayed stream
    hold_number: int  # the engine's number for `hold`
    awaited: int  # the last work in that stream that `other` or the host needs before `end`
    transfer: tuple[CallId, BufferId] | None  # None for two kernels
    held_number: int
    exchange: int = 0  # how many exchanges the rank has made; similar on all ranks
    sends_first: bool = False  # this rank has sent since then, so its peer may have too
    own_delay: bool = False  # delay no earlier work with it, since that might undo its effect
    last_end: float = float("inf")  # after this position, the request is no longer open

    def with_own_delay(self) -> "Instance":
        return replace(self, hold=self.held, hold_number=self.held_number, own_delay=True)


@dataclass
class Instances:
    """The instances of one pair on one rank."""

    chosen: list[Instance] = field(default_factory=list)
    allocations: set[str] = field(default_factory=set)  # sites that the delayed work can reach
    written: set[str] = field(default_factory=set)  # those that its kernels were seen to write
    large: set[str] = field(default_factory=set)  # those too large for a sample to cover
    complete: bool = True  # False if some instances cannot be reversed


def counted_calls(
    records: Iterable[r.Record], sites: dict[int, r.Site]
) -> Iterator[tuple[r.Record, CallPosition | None]]:
    """Numbers the calls as the recorder does. It also fills `sites`."""
    counts: Counter[tuple[int, int]] = Counter()
    memory, position = AddressSpace(), 0
    for record in records:
        moment = None
        if isinstance(record, r.Site):
            sites[record.number] = record
        elif isinstance(record, r.Allocate):
            memory.allocate(record)
        elif isinstance(record, r.Free) and memory.is_allocated(record.start):
            memory.free(memory.find(record.start))
        elif isinstance(record, r.COUNTED) and record.site in sites and not _prepares(record):
            counts[key := (record.thread, record.site)] += 1
            position += 1
            call = CallId(record.thread, sites[record.site].key, counts[key])
            homes = ((memory.find(it), it) for it in _addresses(record))
            buffers = ((it.stop - it.start, at - it.start) for it, at in homes if it.site)
            moment = CallPosition(position, call, hash(tuple(buffers)))
        yield record, moment


def _prepares(record: r.Record) -> bool:
    return isinstance(record, r.Message) and record.form == "persistent"


def _addresses(record: r.Record) -> Iterable[int]:
    match record:
        case r.Launch():
            return record.pointers
        case r.Memset():
            return [record.dst.start]
        case r.Copy():
            return [it.start for it in (record.dst, record.src) if it]
        case r.Message() | r.Rccl() | r.FileCall():
            return [it.start for it in record.reads + record.writes]
    return ()
