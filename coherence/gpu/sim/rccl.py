"""The simulated RCCL, behind its C API. An operation posts its data, then awaits the others'."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from coherence.gpu.sim import mailboxes
from coherence.gpu.sim.mailboxes import Mailboxes
from coherence.gpu.sim.memory import Area, Bytes
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.schedule import POLL_SECONDS, Stream, Work
from coherence.gpu.sim.status import Failure

SYSTEM_ERROR, INVALID_ARGUMENT = 2, 4
UINT8, UINT32, SUM = 1, 3, 0
WIDTHS = {UINT8: 1, UINT32: 4}
CONNECT_SECONDS = 60
# The other ranks run the same program, so they are more likely slow than delayed on purpose.
PEER_POLLS = 10_000


class SimRccl:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.group: list[Work] | None = None

    def GetUniqueId(self) -> bytes:
        return mailboxes.create()

    def CommInitRank(self, ranks: int, unique_id: bytes, rank: int) -> int:
        if not 0 <= rank < ranks <= mailboxes.MAX_RANKS:
            raise Failure(INVALID_ARGUMENT)
        try:
            boxes = Mailboxes(unique_id, ranks, rank)
        except OSError:
            raise Failure(SYSTEM_ERROR) from None
        # The rank that made the id must not exit before all ranks have opened the file.
        for peer in range(ranks):
            boxes.post(boxes.next_to(peer), np.zeros(0, np.uint8))
        deadline = time.monotonic() + CONNECT_SECONDS
        for offset in map(boxes.next_from, range(ranks)):
            while not boxes.arrived(offset):
                if time.monotonic() > deadline:
                    boxes.close()
                    raise Failure(SYSTEM_ERROR)
                time.sleep(POLL_SECONDS)
            boxes.take(offset, 0)
        return self.node.keep(boxes)

    def CommDestroy(self, comm: int) -> None:
        schedule = self.node.schedule
        schedule.wait([work for work in schedule.pending if work.kind == "rccl"])
        self.node.get(comm).close()
        self.node.drop(comm)

    def GroupStart(self) -> None:
        self.group = []

    def GroupEnd(self) -> None:
        works, self.group = self.group or [], None
        # All sends come before any receive, which is the work that waits for another rank.
        self._issue(*sorted(works, key=lambda work: work.ready is not None))

    def AllReduce(self, send: int, recv: int, count: int, dtype: int, op: int, *on: int) -> None:
        if (dtype, op) != (UINT32, SUM):
            raise Failure(INVALID_ARGUMENT)
        boxes, stream = self._where(*on)
        everyone = range(boxes.ranks)
        post = self._post(boxes, Area(send, 4 * count), list(map(boxes.next_to, everyone)), stream)
        offsets = list(map(boxes.next_from, everyone))
        total = partial(self._sum, boxes, offsets, count)
        receipt = self._receipt(boxes, Area(recv, 4 * count), offsets, total, stream)
        self._issue(post, receipt)

    def Send(self, buffer: int, count: int, dtype: int, peer: int, *on: int) -> None:
        boxes, stream = self._where(*on)
        area = _message(boxes, buffer, count, dtype, peer)
        self._issue(self._post(boxes, area, [boxes.next_to(peer)], stream))

    def Recv(self, buffer: int, count: int, dtype: int, peer: int, *on: int) -> None:
        boxes, stream = self._where(*on)
        area, offset = _message(boxes, buffer, count, dtype, peer), boxes.next_from(peer)
        take = partial(boxes.take, offset, area.size)
        self._issue(self._receipt(boxes, area, [offset], take, stream))

    def _where(self, comm: int, handle: int) -> tuple[Mailboxes, Stream]:
        return self.node.get(comm), self.node.uncaptured(handle)

    def _issue(self, *works: Work) -> None:
        if self.group is None:
            for work in works:
                self.node.schedule.submit(work)
        else:
            self.group += works

    def _post(self, boxes: Mailboxes, area: Area, offsets: list[int], stream: Stream) -> Work:
        def run() -> None:
            data = self.node.memory.load(stream.device, area)
            for offset in offsets:
                boxes.post(offset, data)

        return Work("rccl", stream, run)

    def _receipt(
        self,
        boxes: Mailboxes,
        area: Area,
        offsets: list[int],
        take: Callable[[], Bytes],
        stream: Stream,
    ) -> Work:
        def run() -> None:
            self.node.memory.store(stream.device, area, take())

        def ready() -> bool:
            return all(map(boxes.arrived, offsets))

        return Work("rccl", stream, run, area.size, ready=ready, peer_polls=PEER_POLLS)

    def _sum(self, boxes: Mailboxes, offsets: list[int], count: int) -> Bytes:
        total = boxes.take(offsets[0], 4 * count).view(np.uint32)
        for offset in offsets[1:]:
            total += boxes.take(offset, 4 * count).view(np.uint32)
        return total.view(np.uint8)


def _message(boxes: Mailboxes, buffer: int, count: int, dtype: int, peer: int) -> Area:
    if dtype not in WIDTHS or not 0 <= peer < boxes.ranks:
        raise Failure(INVALID_ARGUMENT)
    return Area(buffer, count * WIDTHS[dtype])
