"""Right values, against an interpreter that moves real bytes; and the tags that fill them."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from oracle.samples import built, drawn, with_all_steps, with_libraries

from coherence.oracle import Origin, Tags, Term, analyse, observers, right_values
from coherence.oracle.tags import SLOPE, WORDS
from coherence.oracle.values import SEPARATE_TERMS
from coherence.program import Listing, steps
from coherence.program.flows import ADDERS

UNSET = -1
TRIALS = np.arange(127)


def pattern(word, slope, at):
    """The bytes at those offsets."""
    return ((int(word) + slope * (at // 4)) % 2**32 >> at % 4 * 8 & 0xFF).astype(np.int16)


def offsets(span):
    every = np.arange(span.start, span.stop)
    return every[(every - span.start) % span.stride < span.block] if span.block else every


def floats(listing):
    """The buffers that hold one float throughout."""
    biases = {step.bias.buffer for step in listing.steps if step.verb == "set_bias"}
    adds = (step for step in listing.steps if step.verb == "atomic_add" and step.kind != "int")
    return biases | {step.dst.buffer for step in adds}


def interpret(listing, ranks, root, tag, flat):
    """Each allocation as an array with a row for each rank."""
    memory = {b: np.full((ranks, b.size), UNSET, np.int16) for b in listing.all_buffers}

    def load(span):
        return memory[span.buffer][:, offsets(span)]

    def store(span, data, rank=slice(None)):
        memory[span.buffer][rank, offsets(span)] = data

    def tags(*origin):
        return np.array([tag(Term(Origin(*origin), rank)) for rank in range(ranks)])

    def fill(span, words, slope=SLOPE):
        store(span, [pattern(word, slope, offsets(span)) for word in words])

    def words(span, kind="<u4"):
        return np.ascontiguousarray(load(span)).astype(np.uint8).view(kind)

    def total(span):
        unset = (load(span) == UNSET).any(axis=0)
        return np.where(unset, UNSET, words(span).sum(0, np.uint32).view(np.uint8).astype(np.int16))

    def add(span, amounts, kind):
        sums = words(span, kind)
        for _ in range(ADDERS):
            sums += amounts.astype(kind)[:, None]
        store(span, np.where(load(span) == UNSET, UNSET, sums.view(np.uint8).astype(np.int16)))

    def passed(span, step):
        return np.roll(load(span), -1 if step.backward else 1, axis=0)

    for buffer in memory:
        if not buffer.reuses:
            fill(buffer.whole, tags("fill", buffer.number), 0 if buffer in flat else SLOPE)
    for index, step in enumerate(listing.steps):
        end, own = step.end and listing.ends[index].whole, ("step", listing.original(index))
        match step:
            case steps.Memset(dst, _, None):
                fill(dst, tags(*own), slope=0)
            case steps.Memset(dst, _, value):
                store(dst, value)
            case steps.Kernel(_, dst, src) | steps.HostFunction(_, dst, src) if src:
                store(dst or end, load(src))
            case steps.HostWrite(dst) | steps.Kernel(_, dst) | steps.HostFunction(_, dst):
                fill(dst, tags(*own))
            case steps.Stencil(_, dst, inputs):
                at = 0
                for src in inputs:
                    store(end[at : at + src.size], load(src))
                    at += src.size + -src.size % 4
                if dst:
                    fill(dst, tags(*own))
            case steps.AtomicAdd(_, dst, kind):
                add(dst, tags(*own), "<u4" if kind == "int" else "<f4")
            case steps.StartKernel(_, dst) if dst:
                fill(dst, tags(*own))
            case steps.ReleaseKernel(_, _, src) if src:
                store(end, load(src))
            case steps.ModuleKernel():
                fill(step.write, tags(*own), slope=0)
            case steps.CheckError():
                fill(end, tags(*own))
            case steps.Memcpy() | steps.HostRead():
                store(end or step.dst, load(step.src))
            case steps.Send(span) | steps.Put(span) | steps.GetTarget(span):
                store(end[: span.size], passed(span, step))
            case steps.IpcRead(src):
                store(end, np.roll(load(src), 1, axis=0))
            case steps.Recv(span) | steps.Get(span) | steps.PutTarget(span):
                memory[span.buffer][:, offsets(span)[: end.size]] = passed(end, step)
            case steps.Sendrecv(send, recv):
                store(recv, passed(send, step))
            case steps.Reduce(send, recv):
                store(recv, total(send), root)
            case steps.Allreduce(send, recv):  # also iallreduce: a request delivers at its post
                store(recv, total(send))
            case steps.Bcast(dst):
                store(dst, load(dst)[root])
            case steps.Alltoall(send, recv) if used := send.size // (4 * ranks) * 4 * ranks:
                blocks = load(send[:used]).reshape(ranks, ranks, used // ranks)
                store(recv[:used], blocks.swapaxes(0, 1).reshape(ranks, used))
            case steps.Allgather(send, recv) if each := step.flow.move(0, 0, ranks).size:
                store(recv[: each * ranks], load(send[:each]).ravel())
            case steps.Alltoallv(send, recv):  # the counts and displacements are MPI's arguments
                for giver, taker in product(range(ranks), repeat=2):
                    source, target, size = step.flow.move(giver, taker, ranks)
                    if size:
                        store(recv[target:][:size], load(send[source:][:size])[giver], taker)
            case steps.Matmul():
                store(step.out, np.tile(load(step.bias), step.out.size // step.bias.size))
            case steps.Free(buffer):
                del memory[buffer]
    return memory


def cut(listing, stop):
    """The program that ends there. It has not yet allocated what later steps reuse."""
    later = {step.buffer for step in listing.steps[stop:] if step.verb == "reuse"}
    return Listing(tuple(b for b in listing.buffers if b not in later), listing.steps[:stop])


def role(buffer):
    """The kit's buffers are numbered after the case's, of which a cut program has fewer."""
    return buffer if buffer.end_of is None else buffer.end_of


def agrees(listing, ranks, root=0, stop=None):
    trial, tags = np.array([5]), Tags(listing, ranks)
    short = listing if stop is None else cut(listing, stop)
    same = {
        Origin("fill", b.number): Origin("fill", listing.ends[i].number)
        for i, b in short.ends.items()
    }

    def tag(term):
        return tags.of(Term(same.get(term.origin, term.origin), term.rank), trial)[0]

    memory = interpret(short, ranks, root, tag, floats(listing))
    wanted = {role(buffer): array for buffer, array in memory.items()}
    got = {key: np.full_like(array, UNSET) for key, array in wanted.items()}
    for rank, checks in enumerate(right_values(listing, ranks, root, stop)):
        words = tags.words([check.value for check in checks], trial)[0]
        for (span, value), word in zip(checks, words, strict=True):
            row = got[role(span.buffer)][rank]
            row[span.start : span.stop] = pattern(
                word, tags.slope(value), offsets(span) + value.shift
            )
    return all(np.array_equal(got[key], wanted[key]) for key in wanted)


def small(listings):
    return [each for each in listings if each.buffers[0].size < 5000]


@pytest.mark.parametrize(("ranks", "root"), [(1, 0), (2, 1), (3, 1)])
def test_right_values_are_what_the_steps_leave_one_after_another(ranks, root):
    chosen = small(drawn(1200))[:150] + small(with_all_steps(1000)) + with_libraries(120)[:60]
    for listing in chosen:
        assert agrees(listing, ranks, root), listing.describe("hip")


def test_right_values_before_a_step_are_those_of_the_program_cut_there():
    chosen = small(drawn(1200))[:100] + small(with_all_steps(1000))[:100] + with_libraries(120)[:30]
    assert sum(any(b.reuses for b in each.buffers) for each in chosen) > 5
    for listing in chosen:
        for stop in {listing.group(index).start for index in range(len(listing.steps))}:
            assert agrees(listing, 2, 1, stop), (stop, listing.describe("hip"))


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_non_blocking_sum_leaves_the_bytes_of_a_blocking_one(ranks):
    def body(p, blocking):
        send, recv = p.alloc("device", 64), p.alloc("pinned", 64)
        p.host_write(send[8:24])
        sides = send[:32], recv[16:48]
        p.allreduce(*sides) if blocking else p.wait(p.iallreduce(*sides))

    assert agrees(built(body, False), ranks)
    assert right_values(built(body, False), ranks) == right_values(built(body, True), ranks)


@pytest.mark.parametrize("call", ["alltoallv", "allgather"])
@pytest.mark.parametrize("ranks", [2, 3])
def test_uneven_blocks_can_be_summed(call, ranks):
    def body(p):
        a, b = p.alloc("pinned", 100), p.alloc("pinned", 100)
        getattr(p, call)(a, b)
        p.allreduce(b, a)

    assert agrees(built(body), ranks)


@pytest.mark.parametrize("ranks", [2, 3])
def test_a_loop_that_sums_its_own_sums_keeps_few_terms(ranks):
    def body(p):
        a, b = p.alloc("pinned", 64), p.alloc("pinned", 64)
        p.memset(a[:16])
        for _ in range(60):
            p.allreduce(a, b)
            p.wait(p.iallreduce(b, a))

    listing = built(body)
    # Early turns first: terms that multiply would never reach the last, and 2**32 times a tag is 0.
    for stop in (*range(1, 50, 4), len(listing.steps)):
        checks = right_values(listing, ranks, stop=stop)[0]
        assert max(len(check.value.terms) for check in checks) <= SEPARATE_TERMS
        assert agrees(listing, ranks, stop=stop)


@pytest.mark.parametrize(
    ("then", "ranks"),
    [
        (lambda p, buf: p.send(buf), [0, 1, 2]),
        (lambda p, buf: p.reduce(buf, p.alloc("pinned", 64)), [1]),
        (lambda p, buf: p.host_write(buf), [0, 1, 2]),
        (lambda p, buf: (p.host_write(buf), p.sync_device(), p.host_write(buf)), []),
    ],
)
def test_which_ranks_can_see_a_race(then, ranks):
    def body(p):
        p.kernel(p.stream("null"), write=(buf := p.alloc("pinned", 64)))
        then(p, buf)

    analysis = analyse(built(body), "hip")
    assert observers(analysis, analysis.races[0], ranks=3, root=1) == ranks


@pytest.mark.parametrize(("writes_again", "ranks"), [(False, []), (True, [0])])
def test_a_late_read_of_reused_memory_shows_only_once_it_is_written(writes_again, ranks):
    def body(p):
        stream = p.stream("nonblocking")
        p.kernel(p.stream("null"), read=(buf := p.alloc("pool", 64)))
        p.free(buf, stream)
        again = p.reuse(buf, stream)
        if writes_again:
            p.memset(again, stream)

    analysis = analyse(built(body), "hip")
    assert [rank for race in analysis.races for rank in observers(analysis, race, 1)] == ranks


@pytest.mark.parametrize(("by_memset", "ranks"), [(True, []), (False, [0])])
def test_a_copy_within_one_late_write_shows_only_if_its_bytes_differ(by_memset, ranks):
    def body(p):
        buf = p.alloc("pinned", 4)
        p.memset(buf) if by_memset else p.kernel(p.stream("null"), write=buf)
        p.memcpy(buf[1:2], buf[3:4], p.stream("nonblocking"))

    analysis = analyse(built(body), "hip")
    assert observers(analysis, analysis.races[0], ranks=1) == ranks


def writes(p, memsets, others):
    buf = p.alloc("pinned", 64)
    for _ in range(memsets):
        p.memset(buf)
    for _ in range(others):
        p.host_write(buf)


def table(memsets, others, ranks):
    """The tags by origin, rank and trial."""
    tags = Tags(built(writes, memsets, others), ranks)
    terms = [[Term(origin, rank) for rank in range(ranks)] for origin in tags.origins]
    return np.array([[tags.of(term, TRIALS) for term in row] for row in terms])


def distinct(array, axis):
    return np.diff(np.sort(array, axis), axis=axis).all()


@pytest.mark.parametrize(("memsets", "others"), [(1, 1), (3, 7), (126, 126), (0, 380)])
@pytest.mark.parametrize("ranks", [1, 2, 16])
def test_tags_tell_the_step_the_rank_and_the_trial_apart(memsets, others, ranks):
    tags = table(memsets, others, ranks)
    assert all(distinct(tags, axis) for axis in range(3))
    lanes = tags[..., None].view(np.uint8)
    assert (lanes[:memsets] == lanes[:memsets, ..., :1]).all()
    assert lanes.all()
    for kind in (lanes[:memsets], lanes[memsets:]):
        assert np.diff(kind, axis=0).all()  # so even one stale byte shows


def test_no_word_of_another_write_is_a_memset_s():
    assert (WORDS % 0x01010101).all()


@pytest.mark.parametrize("in_a_turn", [1, 2, 63, 125, 126, 127])
@pytest.mark.parametrize("ranks", [1, 3])
def test_each_of_many_memsets_differs_from_the_last_at_its_address(in_a_turn, ranks):
    def body(p):
        buf = p.alloc("pinned", 4 * in_a_turn)
        for n in range(max(300, 4 * in_a_turn)):
            p.memset(buf[n % in_a_turn * 4 :][:4])

    listing = built(body)
    tags = Tags(listing, ranks)
    for address, rank in product(range(in_a_turn), range(ranks)):
        turns = range(address, len(listing.steps), in_a_turn)
        stored = [tags.of(Term(Origin("step", index), rank), TRIALS) for index in turns]
        assert all((old != new).all() for old, new in pairwise(stored))


@pytest.mark.parametrize("ranks", [2, 3, 8])
def test_stale_parts_never_cancel_in_a_sum(ranks):
    tags = table(3, 3, ranks)
    late = np.array(list(product((0, 1), repeat=ranks))[1:], np.uint32)
    for fresh, stale in combinations(tags, 2):
        assert (late @ (fresh - stale)).all()


@pytest.mark.parametrize("by", [1, 4, 7, 32])
def test_bytes_that_a_copy_puts_at_the_wrong_offset_are_wrong(by):
    def right(start):
        listing = built(
            lambda p: p.memcpy(p.alloc("pinned", 32), p.alloc("pinned", 64)[start:][:32])
        )
        tags, (span, value) = Tags(listing, 1), right_values(listing, 1)[0][0]
        [[word]] = tags.words([value], TRIALS[:1])
        return pattern(word, tags.slope(value), offsets(span) + value.shift).reshape(-1, 4)

    assert (right(0) != right(by)).any(axis=1).all()


def test_a_bias_is_a_small_whole_float():
    listing = next(each for each in with_libraries(120) if each.calling("set_bias"))
    _, step = listing.calling("set_bias")[0]
    bias = Tags(listing, 2).of(Term(Origin("fill", step.bias.buffer.number), 1), TRIALS)
    floats = bias.view(np.float32)
    assert (floats == floats.round()).all() and 0 < floats.min() < floats.max() < 2**14
