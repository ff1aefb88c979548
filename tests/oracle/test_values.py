"""Right values, against an interpreter that moves real bytes; and the tags that fill them."""

from itertools import combinations, pairwise, product

import numpy as np
import pytest
from oracle.samples import built, drawn, with_libraries

from coherence.oracle import Origin, Tags, Term, Value, analyse, observers, right_values
from coherence.oracle.values import SEPARATE_TERMS
from coherence.program import Listing

UNSET = -1
TRIALS = np.arange(127)


def tiled(word, start, stop):
    return np.resize(np.roll(np.array([word], "<u4").view(np.uint8), -start), stop - start)


def interpret(listing, ranks, root, tag):
    """Each allocation as an array with a row for each rank."""
    memory = {b: np.empty((ranks, b.size), np.int16) for b in listing.all_buffers}

    def at(span):
        return memory[span.buffer][:, span.start : span.stop]

    def fill(span, *origin):
        for rank in range(ranks):
            at(span)[rank] = tiled(tag(Term(Origin(*origin), rank)), span.start, span.stop)

    def total(span):
        words = np.ascontiguousarray(at(span)).astype(np.uint8).view("<u4")
        unset = (at(span) == UNSET).any(axis=0)
        return np.where(unset, UNSET, words.sum(0, np.uint32).view(np.uint8).astype(np.int16))

    for buffer, array in memory.items():
        array[:] = UNSET
        if not buffer.reuses:
            fill(buffer.whole, "fill", buffer.number)
    for index, step in enumerate(listing.steps):
        end = step.end and listing.ends[index].whole
        match step.verb:
            case "memset" | "host_write":
                fill(step.dst, "step", index)
            case "kernel" if step.read:
                at(step.write or end)[:] = at(step.read)
            case "kernel" | "launch":
                fill(step.write, "step", index)
            case "check_error":
                fill(end, "step", index)
            case "memcpy" | "host_read":
                at(end or step.dst)[:] = at(step.src)
            case "send" | "put":
                at(end)[:] = np.roll(at(step.span), 1, axis=0)
            case "ipc_read":
                at(end)[:] = np.roll(at(step.src), 1, axis=0)
            case "recv" | "get":
                at(step.span)[:] = np.roll(at(end), 1, axis=0)
            case "sendrecv":
                at(step.recv)[:] = np.roll(at(step.send), 1, axis=0)
            case "reduce":
                at(step.recv)[root] = total(step.send)
            case "allreduce":  # also iallreduce: a request delivers at its post
                at(step.recv)[:] = total(step.send)
            case "bcast":
                at(step.dst)[:] = at(step.dst)[root]
            case "alltoall":
                used = step.send.size // (4 * ranks) * 4 * ranks
                blocks = at(step.send)[:, :used].reshape(ranks, ranks, used // ranks)
                at(step.recv)[:, :used] = blocks.swapaxes(0, 1).reshape(ranks, used)
            case "matmul":
                at(step.out)[:] = np.tile(at(step.bias), step.out.size // step.bias.size)
            case "free":
                del memory[step.buffer]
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

    wanted = {role(b): array for b, array in interpret(short, ranks, root, tag).items()}
    got = {key: np.full_like(array, UNSET) for key, array in wanted.items()}
    for rank, checks in enumerate(right_values(listing, ranks, root, stop)):
        words = tags.words([check.value for check in checks], trial)[0]
        for (span, _), word in zip(checks, words, strict=True):
            row = got[role(span.buffer)][rank]
            row[span.start : span.stop] = tiled(word, span.start, span.stop)
    return all(np.array_equal(got[key], wanted[key]) for key in wanted)


def small():
    return [each for each in drawn(1200) if each.buffers[0].size < 5000]


@pytest.mark.parametrize(("ranks", "root"), [(1, 0), (2, 1), (3, 1)])
def test_right_values_are_what_the_steps_leave_one_after_another(ranks, root):
    chosen = [each for each in small() if each.uses_mpi] + small()[:150] + with_libraries(120)[:60]
    for listing in chosen:
        assert agrees(listing, ranks, root), listing.describe("hip")


def test_right_values_before_a_step_are_those_of_the_program_cut_there():
    chosen = small()[:100] + with_libraries(120)[:30]
    assert sum(any(b.reuses for b in each.buffers) for each in chosen) > 5
    for listing in chosen:
        for stop in range(len(listing.steps)):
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
    assert (lanes[:memsets] < 128).all() and (lanes[memsets:] >= 128).all() and lanes.all()
    assert np.diff(lanes, axis=0).all()  # so even one stale byte shows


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


def test_a_copy_to_an_odd_offset_turns_the_word():
    tags = Tags(built(writes, 0, 1), 1)
    terms = (Term(Origin("step", 0), 0),)
    plain, turned = tags.words([Value(terms), Value(terms, 1)], TRIALS[:1])[0]
    assert list(tiled(turned, 0, 4)) == list(tiled(plain, 1, 5))


def test_a_bias_is_a_small_whole_float():
    listing = next(each for each in with_libraries(120) if each.calling("set_bias"))
    _, step = listing.calling("set_bias")[0]
    bias = Tags(listing, 2).of(Term(Origin("fill", step.bias.buffer.number), 1), TRIALS)
    floats = bias.view(np.float32)
    assert (floats == floats.round()).all() and 0 < floats.min() < floats.max() < 2**14
