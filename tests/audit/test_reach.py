"""A kernel may touch each allocation that it can reach, with or without a sample."""

import pytest
from audit.tracing import Trace, found, sample

OPEN = "possible unmeasured"
PAGEABLE = 1 << 20


@pytest.fixture
def t():
    return Trace()


def reached(t, arguments, buffers):
    """Those of the buffers whose send is open beside a launch with these arguments."""
    first = len(t.records)  # so that each launch has a line of its own
    t.launch(s := t.stream(), *arguments, at=first)
    for line, buffer in enumerate(buffers, first + 1):
        t.send(buffer, at=line)
    t.sync(s)
    own = {later: how for (earlier, later), how in found(t).items() if earlier == first}
    assert set(own.values()) <= {OPEN}
    return [buffer for line, buffer in enumerate(buffers, first + 1) if line in own]


def test_a_pointer_reaches_its_whole_allocation_and_no_other(t):
    a, b = t.alloc(), t.alloc()
    assert reached(t, [a + 2048], [a, a + 4032, b, PAGEABLE]) == [a, a + 4032]


def test_each_of_many_arguments_counts(t):
    *given, other = (t.alloc() for _ in range(201))
    assert reached(t, given, [*given, other]) == given


@pytest.mark.parametrize("uploaded", [True, False])
def test_tables_lead_on_to_other_tables_and_may_form_a_ring(t, uploaded):
    outer, inner, data, other = buffers = [t.alloc() for _ in range(4)]
    t.table(outer, inner, uploaded=uploaded)
    t.table(inner, data + 8, outer, uploaded=uploaded)
    assert reached(t, [outer], buffers) == [outer, inner, data]
    assert reached(t, [other], buffers) == [other]


@pytest.mark.parametrize("uploaded", [True, False])
def test_an_upload_replaces_a_table_and_what_samples_find_adds_up(t, uploaded):
    table, old, new = t.alloc(), t.alloc(), t.alloc()
    t.table(table, old, uploaded=uploaded)
    t.table(table, new, uploaded=uploaded)
    assert reached(t, [table], [old, new]) == ([new] if uploaded else [old, new])


def test_an_upload_leaves_the_other_parts_of_a_table(t):
    table, one, other = t.alloc(), t.alloc(), t.alloc()
    t.table(table, one)
    t.table(table + 8, other)
    assert reached(t, [table], [one, other]) == [one, other]


def test_the_same_launch_reaches_more_after_an_upload(t):
    table, data, s = t.alloc(), t.alloc(), t.stream()
    t.launch(s, table, at=1)
    t.send(data, at=2)
    t.table(table, data)
    t.launch(s, table, at=1)
    t.send(data, at=3)
    assert found(t) == {(1, 3): OPEN}


def test_a_table_ends_with_its_allocation(t):
    table, data = t.alloc(), t.alloc()
    t.table(table, data)
    t.free(table)
    assert reached(t, [t.alloc(start=table)], [table, data]) == [table]


def test_each_kernel_reaches_a_symbol_and_what_it_points_to(t):
    given, data, other, symbol = t.alloc(), t.alloc(), t.alloc(), t.symbol()
    t.table(symbol, data)
    buffers = [given, data, other, symbol]
    assert reached(t, [given], buffers) == [given, data, symbol]
    assert reached(t, [], buffers) == [data, symbol]


@pytest.mark.parametrize("written", [False, True])
def test_two_kernels_meet_in_a_symbol_only_if_one_is_seen_to_write_it(t, written):
    symbol = t.symbol()
    changes = sample(symbol, 64, changed=(0, 8) if written else ())
    t.launch(t.stream(), t.alloc(), sample=changes, at=1)
    t.launch(t.stream(), t.alloc(), at=2)
    assert found(t) == ({(1, 2): "possible kernel-reads"} if written else {})


def test_an_upload_to_a_symbol_is_open_beside_any_kernel(t):
    symbol = t.symbol()
    t.launch(t.stream(), t.alloc(), at=1)
    t.copy(symbol, t.alloc("pinned"), t.stream(), at=2)
    assert found(t) == {(1, 2): "possible kernel-reads"}


@pytest.mark.parametrize("with_symbol", [False, True])
@pytest.mark.parametrize("arguments", [[], [PAGEABLE + 4096]])
def test_a_kernel_with_no_pointer_to_an_allocation_may_touch_anything(t, arguments, with_symbol):
    buffers = [t.alloc(kind) for kind in ("device", "pinned", "managed")]
    buffers += [PAGEABLE, t.symbol()] if with_symbol else [PAGEABLE]
    assert reached(t, arguments, buffers) == buffers


def test_it_also_reaches_what_was_allocated_since_its_last_launch(t):
    s, _ = t.stream(), t.alloc()
    t.launch(s, at=1)
    t.sync(s)
    late = t.alloc()
    t.launch(s, at=1)
    t.send(late, at=2)
    assert found(t) == {(1, 2): OPEN}


def test_with_no_pointer_a_sample_proves_only_its_own_launch(t):
    a, s = t.alloc(), t.stream()
    for sampled in (True, True, False):
        t.launch(s, sample=sample(a) if sampled else None, at=1)
        t.send(a, at=2 if sampled else 3)
        t.sync(s)
    assert found(t) == {(1, 2): "race", (1, 3): "possible varies"}


def test_a_write_that_a_sample_saw_counts_although_no_pointer_leads_there(t):
    given, hidden, s = t.alloc(), t.alloc(), t.stream()
    for sampled in (True, True, False):
        t.sync(s)
        t.launch(s, given, sample=sample(hidden) if sampled else None, at=1)
    t.send(hidden, at=2)
    assert found(t) == {(1, 2): "race"}


@pytest.mark.parametrize("writer", [1, 2, None])
def test_kernels_on_two_streams_are_open_if_they_share_an_allocation(t, writer):
    shared = t.alloc()
    for line in (1, 2):
        changes = sample(shared, changed=(0, 64) if line == writer else ())
        t.launch(t.stream(), shared, t.alloc(), sample=changes, at=line)
    t.launch(t.stream(), t.alloc(), at=3)
    assert found(t) == {(1, 2): "possible kernel-reads" if writer else OPEN}


@pytest.mark.parametrize(
    ("starts", "how"), [((0, 0, 0), "race"), ((0, 64, 128), "possible varies")]
)
def test_samples_speak_for_other_launches_only_if_the_writes_stay_in_place(t, starts, how):
    a, s = t.alloc(), t.stream()
    for start in starts:
        t.launch(s, a, sample=sample(a, changed=(start, 256)), at=1)
    t.sync(s)
    t.launch(s, a, at=1)
    t.send(a + 192, at=2)
    assert found(t) == {(1, 2): how}


def test_an_upload_replaces_only_the_entries_that_it_covers(t):
    table, a, b, c = (t.alloc() for _ in range(4))
    t.table(table, a, b, size=16)
    t.table(table, c, size=8)
    assert reached(t, [table], [a, b, c]) == [a, b, c]
    t.table(table, a, size=16)
    assert reached(t, [table], [a, b, c]) == [a]


def test_a_kernel_reaches_a_symbol_that_is_named_only_later(t):
    t.launch(t.stream(), t.alloc(), at=1)
    t.copy(t.alloc("pinned"), t.symbol(), t.stream(), at=2)
    assert found(t) == {(1, 2): OPEN}


def test_a_sample_clears_no_access_of_the_cpu(t):
    a = t.alloc("pinned")
    t.launch(t.stream(), a, sample=sample(a, changed=(0, 64)), at=1)
    t.cpu(a + 1024, store=True, at=2)
    assert found(t) == {(1, 2): "possible kernel-reads"}


def test_a_string_function_that_stores_is_a_race(t):
    t.copy(t.alloc(), name := t.alloc("pinned"), t.stream(), at=1)
    t.cpu(name, store=True, in_string_function=True, at=2)
    assert found(t) == {(1, 2): "race"}


@pytest.mark.parametrize(("polled", "how"), [(True, "possible flag"), (False, "race")])
def test_a_flag_among_its_data_counts_once_a_probe_shows_the_poll(t, polled, how):
    a = t.alloc("pinned")
    t.launch(t.stream(), a, sample=sample(a, changed=(0, 68)), at=1)
    t.cpu(a, at=3)
    t.cpu(a + 64, at=2)
    t.probe(polled, at=2)
    assert found(t) == {(1, 2): how, (1, 3): how}
