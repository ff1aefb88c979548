"""The single occasions on which a pair of calls was unordered."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from coherence.audit.confirm.plan import CallId
from coherence.audit.replay.memory import AddressSpace
from coherence.audit.trace import records as r
from coherence.program.effects import Mode

How = Literal["call", "receive", "send"]


class Moment(NamedTuple):
    position: int  # among the rank's counted calls
    call: CallId
    buffers: int = 0  # a digest of them, which tells whether the nth call is still the same


class Buffer(NamedTuple):
    """The bytes of a transfer, by names that hold on each rank."""

    mode: Mode
    allocation: str
    offset: int


@dataclass(eq=False, slots=True)
class Instance:
    """A gate in front of `hold` keeps `held` back until `other` is done, and opens after `end`."""

    hold: Moment
    held: Moment
    other: Moment
    end: Moment
    how: How  # in which way the other call gets ahead: at once, or through its open request
    lane: int  # the gate's stream
    hold_number: int  # in the engine's count, as is
    awaited: int  # the last work in that stream that `other` or the host needs by the end
    transfer: tuple[CallId, Buffer] | None  # None for two kernels
    held_number: int
    exchange: int = 0  # how many the rank has made by then; it is much the same on each rank
    sends_first: bool = False  # its rank has sent something since, so its peer may have too
    own_gate: bool = False  # nothing earlier may be held with it, which might undo its effect
    last_end: float = float("inf")  # after this position, the request is no longer open

    def with_own_gate(self) -> "Instance":
        return replace(self, hold=self.held, hold_number=self.held_number, own_gate=True)


@dataclass
class Instances:
    """Those of one pair on one rank."""

    chosen: list[Instance] = field(default_factory=list)
    allocations: set[str] = field(default_factory=set)  # that the held work can reach
    written: set[str] = field(default_factory=set)  # of those, what its kernels were seen to write
    large: set[str] = field(default_factory=set)  # those that samples watch only in part
    complete: bool = True  # False if some cannot be reversed at all


def counted_calls(
    records: Iterable[r.Record], sites: dict[int, r.Site]
) -> Iterator[tuple[r.Record, Moment | None]]:
    """Counts the calls as the recorder does. `sites` is filled on the way."""
    counts: Counter[tuple[int, int]] = Counter()
    memory, position = AddressSpace(), 0
    for record in records:
        moment = None
        if isinstance(record, r.Site):
            sites[record.number] = record
        elif isinstance(record, r.Allocate):
            memory.allocate(record)
        elif isinstance(record, r.Free) and memory.find(record.start) is not memory.rest:
            memory.free(memory.find(record.start))
        elif isinstance(record, r.COUNTED) and record.site in sites and not _prepares(record):
            counts[key := (record.thread, record.site)] += 1
            position += 1
            call = CallId(record.thread, sites[record.site].key, counts[key])
            homes = ((memory.find(it), it) for it in _addresses(record))
            buffers = ((it.stop - it.start, at - it.start) for it, at in homes if it.site)
            moment = Moment(position, call, hash(tuple(buffers)))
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
