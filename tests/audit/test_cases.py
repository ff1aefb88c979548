"""cases.py always loads, and its cases race as the findings do."""

import ast
import random
from itertools import product

import pytest
from audit import made_up
from audit.made_up import BLOCKING, NULL, ONE, PER_THREAD, TWO, audit, finding, kernel, memory, side
from launch import coherence, results
from msgspec.structs import replace

from coherence.audit.findings import StreamId
from coherence.audit.output.cases import MAX_CASES, cases
from coherence.oracle import APIS, analyse
from coherence.oracle.contract import contract
from coherence.oracle.plan import plan
from coherence.program.effects import Op
from coherence.program.loading import Selection, from_files
from coherence.program.memory import MEMORY

QUEUES = [
    NULL,
    ONE,
    TWO,
    BLOCKING,
    PER_THREAD,
    StreamId("nonblocking", 4, 5),
    StreamId("null", 0, 5),
]
MODES = ("read", "write")
COLLECTIVES = ["Reduce", "Allreduce", "Bcast", "Alltoall", "Alltoallv", "Allgather", "Scan"]


@pytest.fixture
def load(tmp_path):
    def variants(made):
        path = tmp_path / "cases.py"
        path.write_text(cases(made), encoding="ascii")
        return from_files([path])

    return variants


def shapes():
    """Each action, in each mode and form that it has."""
    for mode in MODES:
        yield kernel(mode)
        yield made_up.cpu(mode)
        yield side("fwrite" if mode == "read" else "fread", "file", mode)
        yield side("MPI_Put", "one-sided", mode, blocking=False)
        yield side("ncclSend", "rccl", mode, blocking=False, stream=ONE)
        yield side("ncclAllReduce", "rccl", mode, blocking=False, stream=ONE)
    for blocking in (True, False):
        yield side("hipMemset", "memset", "write", blocking=blocking, stream=NULL)
        yield side("MPI_Send", "send", "read", blocking=blocking)
        yield side("MPI_Recv", "receive", "write", blocking=blocking)
        for mode in MODES:
            yield side("hipMemcpy", "copy", mode, blocking=blocking, stream=NULL)
            yield side("MPI_Reduce", "collective", mode, blocking=blocking)
    yield side("hipFree", "free", "free")
    yield side("hipFreeAsync", "free", "free", blocking=False, stream=ONE)
    yield side("hipMallocAsync", "allocate", "allocate", blocking=False, stream=ONE)


def drawn(draw, shape):
    one = replace(shape)
    if one.stream:
        one.stream = draw.choice([NULL, NULL, PER_THREAD] if one.blocking else QUEUES)
    if one.action == "copy":
        one.other_memory = draw.choice(list(MEMORY))
    if one.action == "collective":
        name = draw.choice(COLLECTIVES)
        one.call = f"MPI_{name}" if one.blocking else f"MPI_I{name.lower()}"
    if one.stream and not one.blocking and draw.random() < 0.2:
        one.graph = made_up.launch(draw.choice([60, 61]))
    return one


def every_pair(seed):
    draw = random.Random(seed)
    for number, (earlier, later) in enumerate(product(shapes(), repeat=2)):
        if earlier.mode == later.mode == "read":
            continue
        size, offset = draw.choice([1, 6, 64, 4097, 1 << 40]), draw.choice([0, 1, 256, 1 << 41])
        whole = draw.choice([None, offset + size, offset + size + 3, 1 << 50])
        yield finding(
            drawn(draw, earlier),
            drawn(draw, later),
            draw.choice([[], [], [], ["threads"]]),
            id=str(number),
            memory=memory(draw.choice(list(MEMORY)), size, offset, whole),
        )


def surely_unordered(one):
    """From the vendors' rules and the builder's limits, without asking the oracle."""
    earlier, later, kind = one.earlier, one.later, one.memory.kind
    if earlier.blocking or earlier.mode == "free":
        return False
    if earlier.action == "copy" and {kind, earlier.other_memory} - {"device", "pool", "managed"}:
        return False  # some copies of host memory are done on return
    if later.action == "free" and not later.stream and kind != "pool":
        return False  # it may wait
    queues = [each.stream for each in (earlier, later) if each.stream]
    if "rccl" in (earlier.action, later.action):
        return kind != "pageable" and {queue.device for queue in queues} == {0} and apart(queues)
    return apart(queues)


def apart(queues):
    kinds = {queue.kind for queue in queues}
    return len(queues) < 2 or (
        queues[0] != queues[1] and ("null" not in kinds or "nonblocking" in kinds)
    )


@pytest.mark.parametrize("api", APIS)
def test_every_pair_is_a_racy_case_or_says_why_not(load, api):
    findings = list(every_pair(api))
    made = audit(*findings, api=api, contract=api)
    variants = {variant.case: variant for variant in load(made)}
    assert len(variants) > len(findings) / 2
    for one in findings:
        variant = variants.get(f"finding_{one.id}")
        if variant is None:
            assert not surely_unordered(one), one
            assert f"\n# {one.id} " in cases(audit(one, contract=api))
            continue
        assert analyse(variant.listing, api).races, one
        assert bool(variant.values["offset"]) == bool(one.memory.offset)
    plan(list(variants.values())[::8], api)  # which derives each fix, and its controls


def test_a_case_keeps_the_memory_the_streams_and_the_form(load):
    copy = side("hipMemcpy", "copy", "read", stream=NULL, other_memory="pinned")
    (variant,) = load(audit(finding(later=copy, memory=memory("fine", 10, 3, 100))))
    assert variant.id == "finding_3fa9c1d2[memory=fine,offset=3,size=10,second_to=pinned]"
    first, second = variant.listing.steps
    assert (first.op, first.queue.kind, second.op) == (Op.KERNEL, "nonblocking", Op.COPY)
    assert (first.accesses[0].start, first.accesses[0].stop, first.buffers[0].size) == (3, 13, 100)
    assert "CUDA has no fine memory" in variant.doc
    assert variant.source == "pack<<<>>> at halo.cpp:85, then hipMemcpy at halo.cpp:88"


def test_huge_ranges_are_cut_and_keep_their_alignment(load):
    (variant,) = load(audit(finding(memory=memory("device", 1 << 33, (1 << 35) + 2, 1 << 36))))
    assert (variant.values["size"], variant.values["offset"] % 4096) == (64 << 20, 2)
    assert f"{1 << 33:,}" in variant.doc and f"{(1 << 35) + 2:,}" in variant.doc


def test_managed_memory_can_be_excluded(load):
    copy = side("hipMemcpy", "copy", "read", stream=NULL, other_memory="managed")
    made = audit(finding(id="a"), finding(memory=memory("managed")), finding(later=copy))
    assert [v.case for v in Selection(exclude=["managed"]).apply(load(made))] == ["finding_a"]


DISPUTED = [
    (api, rule.name)
    for api in APIS
    for rule in contract(api, disputed=True).rules.values()
    if rule.grade == "disputed"
]


def rests_on(variant, api):
    analysis = analyse(variant.listing, api)
    return {getattr(analysis.disputed(race), "name", None) for race in analysis.races}


@pytest.mark.parametrize(("api", "rule"), DISPUTED)
@pytest.mark.parametrize("stream", [BLOCKING, ONE])
def test_a_disputed_wait_between_the_two_calls_is_in_the_case(load, api, rule, stream):
    kind = "device" if rule == "release-default" else "pinned"
    one = finding(kernel(stream=stream), made_up.cpu(), memory=memory(kind))
    one.rule = made_up.disputed(rule, api)
    if rule == "null-sync":  # it promises no visibility, which matters after a write alone
        one.earlier.mode, one.later.mode = "read", "write"
    (variant,) = load(audit(one, api=api, contract=api))
    assert rests_on(variant, api) == {rule}


@pytest.mark.parametrize(
    ("rule", "kind", "earlier"),
    [
        ("memset-device", "device", made_up.memset()),
        ("memset-host", "registered", made_up.memset()),
        ("memset-managed", "managed", made_up.memset()),
        ("copy-device", "device", side("c", "copy", "write", stream=NULL, other_memory="pool")),
        (
            "async-upload",
            "fine",
            side("c", "copy", "write", blocking=False, stream=ONE, other_memory="pageable"),
        ),
    ],
)
def test_a_call_that_is_itself_disputed_gets_no_second_one(load, rule, kind, earlier):
    one = finding(earlier, made_up.cpu(), memory=memory(kind), rule=made_up.disputed(rule))
    (variant,) = load(audit(one))
    assert len(variant.listing.steps) == 2 and rests_on(variant, "hip") == {rule}


@pytest.mark.parametrize(
    ("kind", "waits"), [("device", ["query", "device", "none"]), ("pinned", ["none"])]
)
def test_visibility_is_tried_with_each_wait_that_does_not_promise_it(load, kind, waits):
    variants = load(audit(finding(doubts=["visibility"], memory=memory(kind))))
    assert [variant.values["wait"] for variant in variants] == waits
    assert all(race.finished for v in variants for race in analyse(v.listing, "hip").races)


def test_an_event_without_a_fence_is_the_only_wait_of_its_case(load):
    (variant,) = load(audit(finding(doubts=["visibility", "no-fence"])))
    (race,) = analyse(variant.listing, "hip").races
    assert race.finished and "without a system fence" in variant.doc


def test_all_but_cleared_findings_are_cases(load):
    proven, cleared = made_up.possible("differs", "race"), made_up.possible("same", "cleared")
    race, possible, note = load(audit(proven, made_up.possible(), made_up.note(), cleared))
    assert "only" not in race.doc and "only possible" in possible.doc and "only a note" in note.doc
    assert "def finding_" not in cases(audit(cleared))


def test_two_threads_stay_two_where_one_would_order_the_calls(load):
    (variant,) = load(audit(finding(made_up.cpu("write"), kernel("read"), ["threads"])))
    assert [step.thread for step in variant.listing.steps] == [1, 2]


def test_graph_nodes_stay_in_graphs(load):
    node = kernel(graph=made_up.launch(60))
    branches = finding(node, replace(node, mode="read"), id="b")
    for variant in load(audit(finding(node), branches)):
        (race,) = analyse(variant.listing, "hip").races
        assert variant.listing.steps[race.first].in_graph
        assert variant.listing.steps[race.second].in_graph == (variant.case == "finding_b")


def test_a_race_with_a_plain_free_says_that_it_is_dangerous(load):
    free = side("cudaFree", "free", "free")
    one = finding(later=free, rule=made_up.disputed("free-device", "cuda"))
    (variant,) = load(audit(one, api="cuda", contract="cuda"))
    assert "--dangerous" in variant.doc and rests_on(variant, "cuda") == {"free-device"}


def test_names_from_the_application_stay_text(load):
    def code(made):
        tree = ast.parse(cases(made))
        for function in tree.body[2:]:
            function.name, function.body[0] = "", ast.Pass()
        return ast.dump(tree)

    later = side("MPI_Scan", "collective", "read")
    plain = finding(kernel(graph=made_up.launch(1)), later)
    assert code(made_up.odd()) == code(audit(plain, plain))
    first, second = load(made_up.odd())
    assert first.case != second.case and "{{7*7}}\\N{é\\" in first.source
    assert all(line.isprintable() for line in cases(made_up.odd()).split("\n"))


def test_with_nothing_to_run_the_file_loads_and_says_so(load):
    (variant,) = load(audit())
    assert (variant.case, variant.listing.steps) == ("nothing_to_run", ())
    freed = finding(side("hipFreeAsync", "free", "free", blocking=False, stream=ONE))
    (variant,) = load(audit(freed))
    assert variant.case == "nothing_to_run" and f"# {freed.id} " in cases(audit(freed))


def test_findings_past_the_limit_are_counted():
    unknown = finding(memory=memory("texture"))
    assert "2 findings." in cases(audit(*[unknown] * (MAX_CASES + 2)))


def test_the_simulator_exposes_the_races_and_passes_their_fixes(tmp_path):
    (tmp_path / "cases.py").write_text(cases(audit(*made_up.typical().findings[:6])))
    words = "run", "--backend", "sim", "--cases", "cases.py", "--out", "results.jsonl"
    done = coherence(*words, ranks=2, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    rows = results(tmp_path / "results.jsonl")
    assert [row["verdict"] for id, row in rows.items() if "~" not in id] == ["exposed"] * 6
    assert [row["verdict"] for id, row in rows.items() if id.endswith("~fix")] == ["pass"] * 6
