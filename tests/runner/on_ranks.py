"""Tests that every rank runs together. test_worlds.py launches them, as

mpiexec -n 3 python -m mpi4py -m pytest -x --with-mpi tests/runner/on_ranks.py
"""

import pytest
from mpi4py import MPI

from coherence import Program, gpu
from coherence.errors import InputError, NotReady
from coherence.gpu import GpuError, host
from coherence.oracle import Origin, analyse
from coherence.runner.execute.bound import BoundProgram
from coherence.runner.rank import ranks as module
from coherence.runner.rank.capabilities import Capabilities
from coherence.runner.rank.context import RankContext
from coherence.runner.rank.ranks import Ranks, first_of

pytestmark = pytest.mark.mpi(min_size=3)
WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
LAST = SIZE - 1


@pytest.fixture(scope="module")
def ranks():
    return Ranks(WORLD)


@pytest.fixture(scope="module")
def context(ranks):
    return RankContext(gpu.load("sim"), ranks)


def word(bound, span):
    return int(host.view(bound.data.address(span), 4).view("u4")[0])


def test_one_node_is_one_group(ranks):
    assert (ranks.nodes, ranks.members) == (1, list(range(SIZE)))
    assert WORLD.allgather(ranks.leader) == [True] + [False] * LAST


def test_groups_share_out_the_ranks_evenly(monkeypatch):
    monkeypatch.setattr(module, "GROUP", LAST)
    groups = sorted({tuple(members) for members in WORLD.allgather(Ranks(WORLD).members)})
    assert [rank for group in groups for rank in group] == list(range(SIZE))
    assert sorted(map(len, groups)) == [SIZE // 2, SIZE - SIZE // 2]


def test_the_lowest_rank_with_a_value_speaks_for_all():
    assert first_of(WORLD, f"from {RANK}" if RANK else None) == "from 1"
    assert first_of(WORLD, None) is None


@pytest.mark.parametrize(
    ("error", "refusal", "text"),
    [
        (InputError("no"), InputError, "^no$"),
        (GpuError("no"), NotReady, f"^rank {LAST} on .*: no$"),
    ],
)
def test_one_rank_s_refusal_is_everyone_s(ranks, error, refusal, text):
    def work():
        if RANK == LAST:
            raise error

    with pytest.raises(refusal, match=text):
        ranks.together(work)


def test_the_leader_alone_works_and_all_get_its_answer(ranks):
    worked = []
    assert ranks.from_leader(lambda: worked.append(RANK) or "plan") == "plan"
    assert WORLD.allreduce(worked) == [0]


def test_ranks_that_share_a_gpu_take_turns(mpi_tmp_path):
    sharing, log = Ranks(WORLD), mpi_tmp_path / "log"
    sharing.share("one address")

    def work():
        for _ in range(50):
            with log.open("a") as stream:
                stream.write(f"{RANK}\n")

    sharing.in_turn(work)
    assert log.read_text().split() == [str(rank) for rank in range(SIZE) for _ in range(50)]


def test_what_one_rank_lacks_all_skip(context, monkeypatch):
    monkeypatch.setattr(context.gpu, "count", 1 if RANK == LAST else 2)
    p = Program()
    p.host_write(p.alloc("pinned", 64, device=1))
    missing = Capabilities(context).missing(analyse(p.build(), "hip"))
    assert missing == "it needs 2 GPUs in a rank, and a rank sees 1"


def test_a_message_goes_to_the_next_rank_with_a_new_value_each_trial(context):
    p = Program()
    out, into = p.alloc("pinned", 64), p.alloc("pinned", 64)
    p.host_write(out)
    p.sendrecv(out, into)
    bound, seen = BoundProgram(context, p.build()), []
    with bound.owner:
        for _ in range(3):
            assert bound.trial(bound.calls) == []
            sent = WORLD.allgather(int(bound.data.tag(Origin("step", 0))))
            assert word(bound, into) == sent[RANK - 1]
            seen += sent
    assert len(set(seen)) == 3 * SIZE


def test_the_root_rotates_and_alone_gets_the_sum(context):
    p = Program()
    send, recv = p.alloc("pinned", 40), p.alloc("pinned", 40)
    p.reduce(send, recv)
    bound, roots = BoundProgram(context, p.build()), []
    with bound.owner:
        for _ in range(SIZE):
            assert bound.trial(bound.calls) == []
            total = sum(WORLD.allgather(word(bound, send))) % 2**32
            roots += WORLD.allreduce([RANK] * (word(bound, recv) == total))
    assert sorted(roots) == list(range(SIZE))


def test_a_step_that_one_rank_leaves_out_is_seen_by_its_neighbour(context):
    p = Program()
    buf = p.alloc("pinned", 64)
    p.host_write(buf)
    p.send(buf)
    bound = BoundProgram(context, p.build())
    with bound.owner:
        wrong = bound.trial(bound.calls[1:] if RANK == 0 else bound.calls)
    assert WORLD.allreduce([RANK] * bool(wrong)) == [0, 1]
