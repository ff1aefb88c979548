"""The simulated RCCL, behind its C API. An operation posts its data, then awaits the others'."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from coherence.gpu.sim import mailboxes
from coherence.gpu.sim.mailboxes import Mailboxes
from coherence.gpu.sim.memory import Area, Bytes
from coherence.gpu.sim.node import Node
from coherence.gpu.sim.schedule import NAP, Stream, Work
from coherence.gpu.sim.status import Failure

SYSTEM_ERROR, INVALID_ARGUMENT = 2, 4
UINT8, UINT32, SUM = 1, 3, 0
WIDTHS = {UINT8: 1, UINT32: 4}
CONNECTING = 60  # seconds
# The other ranks run the same program, so they are far more likely slow than behind a gate.
GRACE = 10_000


@dataclass
class Operation:
    """Its two pieces of work. In a group, all are posted before any is awaited."""

    posts: list[Work]
    receipts: list[Work]


class SimRccl:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.group: list[Operation] | None = None

    def GetUniqueId(self) -> bytes:
        return mailboxes.create()

    def CommInitRank(self, ranks: int, unique_id: bytes, rank: int) -> int:
        if not 0 <= rank < ranks <= mailboxes.MOST_RANKS:
            raise Failure(INVALID_ARGUMENT)
        try:
            boxes = Mailboxes(unique_id, ranks, rank)
        except OSError:
            raise Failure(SYSTEM_ERROR) from None
        # The maker of the id must not end before all have opened it.
        for peer in range(ranks):
            boxes.post(boxes.to(peer), np.zeros(0, np.uint8))
        deadline = time.monotonic() + CONNECTING
        for place in map(boxes.of, range(ranks)):
            while not boxes.arrived(place):
                if time.monotonic() > deadline:
                    boxes.close()
                    raise Failure(SYSTEM_ERROR)
                time.sleep(NAP)
            boxes.take(place, 0)
        return self.node.keep(boxes)

    def CommDestroy(self, comm: int) -> None:
        schedule = self.node.schedule
        schedule.wait([work for work in schedule.pending if work.kind == "rccl"])
        self.node.get(comm).close()
        self.node.drop(comm)

    def GroupStart(self) -> None:
        self.group = []

    def GroupEnd(self) -> None:
        operations, self.group = self.group or [], None
        posts = [work for each in operations for work in each.posts]
        self._submit(posts + [work for each in operations for work in each.receipts])

    def AllReduce(self, send: int, recv: int, count: int, dtype: int, op: int, *on: int) -> None:
        if (dtype, op) != (UINT32, SUM):
            raise Failure(INVALID_ARGUMENT)
        boxes, stream = self._where(*on)
        everyone = range(boxes.ranks)
        post = self._post(boxes, Area(send, 4 * count), list(map(boxes.to, everyone)), stream)
        places = list(map(boxes.of, everyone))
        total = partial(self._sum, boxes, places, count)
        receipt = self._receipt(boxes, Area(recv, 4 * count), places, total, stream)
        self._issue(Operation([post], [receipt]))

    def Send(self, buffer: int, count: int, dtype: int, peer: int, *on: int) -> None:
        boxes, stream = self._where(*on)
        area = _message(boxes, buffer, count, dtype, peer)
        self._issue(Operation([self._post(boxes, area, [boxes.to(peer)], stream)], []))

    def Recv(self, buffer: int, count: int, dtype: int, peer: int, *on: int) -> None:
        boxes, stream = self._where(*on)
        area, place = _message(boxes, buffer, count, dtype, peer), boxes.of(peer)
        take = partial(boxes.take, place, area.size)
        self._issue(Operation([], [self._receipt(boxes, area, [place], take, stream)]))

    def _where(self, comm: int, handle: int) -> tuple[Mailboxes, Stream]:
        return self.node.get(comm), self.node.uncaptured(handle)

    def _issue(self, operation: Operation) -> None:
        if self.group is None:
            self._submit(operation.posts + operation.receipts)
        else:
            self.group.append(operation)

    def _submit(self, works: list[Work]) -> None:
        for work in works:
            self.node.schedule.submit(work)

    def _post(self, boxes: Mailboxes, area: Area, places: list[int], stream: Stream) -> Work:
        def run() -> None:
            data = self.node.memory.load(stream.device, area)
            for place in places:
                boxes.post(place, data)

        return Work("rccl", stream, run)

    def _receipt(
        self,
        boxes: Mailboxes,
        area: Area,
        places: list[int],
        take: Callable[[], Bytes],
        stream: Stream,
    ) -> Work:
        def run() -> None:
            self.node.memory.store(stream.device, area, take())

        def ready() -> bool:
            return all(map(boxes.arrived, places))

        return Work("rccl", stream, run, area.size, ready=ready, grace=GRACE)

    def _sum(self, boxes: Mailboxes, places: list[int], count: int) -> Bytes:
        total = boxes.take(places[0], 4 * count).view(np.uint32)
        for place in places[1:]:
            total += boxes.take(place, 4 * count).view(np.uint32)
        return total.view(np.uint8)


def _message(boxes: Mailboxes, buffer: int, count: int, dtype: int, peer: int) -> Area:
    if dtype not in WIDTHS or not 0 <= peer < boxes.ranks:
        raise Failure(INVALID_ARGUMENT)
    return Area(buffer, count * WIDTHS[dtype])
