"""The simulated RCCL among several ranks, each a simulator of its own."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from coherence.gpu import GpuError, host, load
from coherence.gpu.sim import mailboxes

RANKS, WORDS = 3, 5000


class Rank:
    def __init__(self, number, unique_id, quirks):
        self.number, self.runtime = number, load("sim", quirks)
        self.rccl = self.runtime.binding.rccl(self.runtime)
        self.rccl.connect(unique_id, RANKS, number, shares_gpu=False)
        self.queue = self.runtime.queue("nonblocking")
        self.own, self.got = (self.runtime.alloc("device", 4 * WORDS).address for _ in range(2))

    def words(self, address):
        return host.view(address, 4 * WORDS).view(np.uint32)

    def enqueue(self):
        self.words(self.own)[:] = np.arange(WORDS) * 10**self.number
        ring = (self.number + 1) % RANKS, (self.number - 1) % RANKS
        assert not self.rccl.sendrecv(self.own, self.got, 4 * WORDS, *ring, self.queue)()
        assert not self.rccl.allreduce(self.own, self.own, WORDS, self.queue)()

    def wait(self):
        self.runtime.call("StreamSynchronize", self.queue.handle)


@pytest.mark.parametrize("quirks", [[], ["lazy", "caches"]])
def test_ranks_exchange_in_stream_order_and_keep_nothing(quirks):
    unique_id = mailboxes.create()
    with ThreadPoolExecutor(RANKS) as threads:
        ranks = list(threads.map(lambda number: Rank(number, unique_id, quirks), range(RANKS)))
        for rank in ranks:  # one after the other: an enqueue waits for nobody
            rank.enqueue()
        list(threads.map(Rank.wait, ranks))
    for rank in ranks:
        before = (rank.number - 1) % RANKS
        assert (rank.words(rank.got) == np.arange(WORDS) * 10**before).all()
        assert (rank.words(rank.own) == np.arange(WORDS) * 111).all()
        rank.rccl.close()
    assert os.fstat(mailboxes.ADDRESS.unpack(unique_id)[1]).st_blocks == 0


def test_an_id_from_another_machine_is_refused():
    runtime = load("sim")
    process, descriptor, inode = mailboxes.ADDRESS.unpack(mailboxes.create())
    foreign = mailboxes.ADDRESS.pack(process, descriptor, inode + 1)
    with pytest.raises(GpuError, match="ncclCommInitRank failed: ncclSystemError"):
        runtime.binding.rccl(runtime).connect(foreign, 2, 1, shares_gpu=False)
