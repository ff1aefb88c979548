"""What one run of --confirm recorded, and where two runs differ."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from coherence.audit.confirm.instances import CallPosition, Instance, counted_calls
from coherence.audit.confirm.plan import CallId
from coherence.audit.replay import ranges
from coherence.audit.replay.ranges import Ranges
from coherence.audit.trace import records as r
from coherence.audit.trace.read import rank_failed, records
from coherence.results.grouping import grouped

DigestKind = Literal["sent", "received", "overwritten", "memory"]


class DigestKey(NamedTuple):
    """Identifies the data that a digest covers, in a way that is the same in each run."""

    kind: DigestKind
    call: CallId
    place: int  # identifies the buffer, or which of its site's allocations this is
    allocation: str = ""


class Digest(NamedTuple):
    where: DigestKey
    sequence: int
    blocks: tuple[int, ...]
    block_size: int
    reversal: int  # the number of the latest reversal that had begun, or -1


class Difference(NamedTuple):
    rank: int
    digest: Digest
    block: int
    same_calls: bool  # both runs made the same calls up to this point

    @property
    def source(self) -> tuple[str, str, int]:
        """Identifies what differs, in a way that is the same in each iteration and on each rank."""
        where = self.digest.where
        return where.kind, where.allocation or where.call.site, self.block


@dataclass
class RankData:
    digests: list[Digest] = field(default_factory=list)
    calls: Counter[str] = field(default_factory=Counter)  # by site
    moments: dict[CallId, CallPosition] = field(default_factory=dict)
    overtook: set[tuple[CallId, int, str]] = field(default_factory=set)
    changes: Counter[CallId] = field(default_factory=Counter)
    written: dict[CallId, dict[str, Ranges]] = field(default_factory=dict)  # in whole blocks
    builds: set[tuple[bytes, int, int]] = field(default_factory=set)
    invalid: set[str] = field(default_factory=set)
    failed: bool = True
    _at_call: dict[CallId, list[Digest]] = field(default_factory=lambda: defaultdict(list))

    def repeats(self, instance: Instance) -> bool:
        """Whether this run made that instance's calls on the same buffers, in the same order."""
        held, other = (self.moments.get(each.call) for each in (instance.held, instance.other))
        if not held or not other:
            return False
        same_buffers = held.buffers == instance.held.buffers
        same_buffers &= other.buffers == instance.other.buffers
        return same_buffers and (held < other) == (instance.held < instance.other)

    def changed(self, call: CallId) -> bool:
        """Whether the call changed memory. If it started several receives, each one must have."""
        receives = sum(it.where.kind == "received" for it in self._at_call[call])
        return self.changes[call] >= max(receives, 1)

    def sent_new_data(self, call: CallId) -> bool:
        sent = [it.where for it in self._at_call[call] if it.where.kind == "sent"]
        return bool(sent) and self._changed_sends.issuperset(sent)

    @cached_property
    def _changed_sends(self) -> set[DigestKey]:
        """The sends whose data differs from the previous send of that site and buffer.

        A buffer's first send is compared with its second, or else with the site's other sends."""
        found = set()
        sends = (it for it in self.digests if it.where.kind == "sent")
        for of_site in grouped(sends, lambda it: it.where.call.site).values():
            varies = len({it.blocks for it in of_site}) > 1
            for first, *rest in grouped(of_site, lambda it: it.where.place).values():
                if first.blocks != rest[0].blocks if rest else varies:
                    found.add(first.where)
                found |= {b.where for a, b in pairwise([first, *rest]) if a.blocks != b.blocks}
        return found

    def read(self, path: Path, holds: dict[CallId, int]) -> None:
        """Reads a trace. `holds` has the number of the reversal that begins at each call."""
        sites: dict[int, r.Site] = {}
        reversal, seen = -1, set[type]()
        for record, counted in counted_calls(records(path), sites):
            seen.add(type(record))
            if counted:
                self.calls[counted.call.site] += 1
                self.moments[counted.call] = counted
                reversal = holds.get(counted.call, reversal)
            elif isinstance(record, r.ExperimentRecord):
                call = CallId(record.thread, sites[record.site].key, record.nth)
                if isinstance(record, r.Overtook):
                    self.overtook.add((call, record.reversal, record.how))
                elif isinstance(record, r.Changed):
                    self.changes[call] += 1
                    self.written[call] = {sites[it.site].key: _bytes(it) for it in record.where}
                elif isinstance(record, r.Digest):
                    found = [
                        Digest(where, record.sequence, blocks, size, reversal)
                        for where, blocks, size in _digests(record, call, sites)
                    ]
                    self.digests += found
                    self._at_call[call] += found
            elif isinstance(record, r.Module):
                self.builds.add(record.build)
            elif isinstance(record, r.InvalidRun):
                self.invalid.add(record.why)
            elif isinstance(record, r.End):
                self.invalid |= {record.why} - {"exit"}
        self.failed = rank_failed(seen)


@dataclass
class RunData:
    exit_code: int | None  # None if it reached its time limit
    seconds: float
    ranks: dict[int, RankData]

    @property
    def failed(self) -> bool:
        return bool(self.exit_code) or any(it.failed for it in self.ranks.values())

    @property
    def invalid(self) -> set[str]:
        return {why for it in self.ranks.values() for why in it.invalid}

    def differences(self, baseline: "RunData") -> Iterator[Difference]:
        """Yields the differences rank by rank, in the order of this run's calls."""
        for number, rank in self.ranks.items():
            expected = {it.where: it for it in baseline.ranks[number].digests}
            for it in rank.digests:
                if old := expected.get(it.where):
                    pairs = enumerate(zip(old.blocks, it.blocks, strict=False))
                    blocks = [block for block, (a, b) in pairs if a != b]
                    same = old.sequence == it.sequence
                    yield from (Difference(number, it, block, same) for block in blocks)
                elif it.where.kind == "overwritten":
                    yield Difference(number, it, 0, True)

    def other_calls(self, baseline: "RunData") -> set[str]:
        """The call sites that made a different number of calls in the two runs."""
        counts = ((it.calls, baseline.ranks[number].calls) for number, it in self.ranks.items())
        return {site for ours, theirs in counts for site in (ours - theirs) + (theirs - ours)}


@dataclass
class Noise:
    """What differs even between runs in the same order: float atomics, addresses and clocks."""

    sources: set[tuple[str, str, int]] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    order: bool = False  # the order of the calls differs
    failure: bool = False

    def learn(self, digests: RunData, baseline: RunData) -> None:
        for it in digests.differences(baseline):
            self.sources.add(it.source)
            self.order |= not it.same_calls
        self.calls |= digests.other_calls(baseline)
        self.failure |= digests.failed != baseline.failed

    def reaches(self, allocations: set[str], sites: set[str]) -> bool:
        return any(key in allocations or key in sites for _, key, _ in self.sources)


def _digests(
    record: r.Digest, call: CallId, sites: dict[int, r.Site]
) -> Iterator[tuple[DigestKey, tuple[int, ...], int]]:
    match record:
        case r.MemoryDigest():
            for it in record.allocations:
                key = DigestKey("memory", call, it.nth, sites[it.site].key)
                yield key, it.blocks, it.block_size
        case r.Sent():
            yield DigestKey("sent", call, record.place), (record.digest,), 0
        case r.Received():
            yield DigestKey("received", call, record.place), (record.digest,), 0
        case _:
            yield DigestKey("overwritten", call, 0), (), 0


def _bytes(changed: r.ChangedBlocks) -> Ranges:
    blocks = ((edge + 7 * (at % 2)) // 8 for at, edge in enumerate(changed.edges))
    return ranges.of([block * changed.block_size for block in blocks])
