"""The mutation score, quickly: each fault against the rows of the catalogue that catch it.

benchmarks/mutation.py runs the whole suite under every quirk.
"""

import json
from collections import Counter
from functools import reduce
from operator import and_

import pytest
from launch import coherence, lines, python, results
from runner.causes import CAUSES, FURTHER, cause
from runner.running import HERE, keep, sample_of_the_suite

from coherence.gpu.sim.quirks import FAULTY, LEGAL
from coherence.program import Stream
from coherence.program.loading import Selection, catalogue

READ = "kernel_then[memory=pinned,observer=cpu,sync={}]"
ON_STREAM = "kernel_on_each_stream[stream={},sync=stream]"
KERNELS = "kernel_then_kernel[first={},second={},sync={}]"
WRITES = "one_stream_keeps_order[first={},second={},size=64]"
MEMSET = "memset[setting=alone,target={}]"
MOVED = "{}[setting=alone,source=device,target=device,{}]"
RAGGED, ROWS = "shape=ragged", "layout=rows,shape=ragged"
FILLED = "kernel_then_mpi[call={},memory=device,sync=stream]"
POSTED = "request_then_kernel[call={},memory=pinned,done=wait]"
WINDOW = "put_then_target_reads[epoch={},memory=pinned,reader=cpu,close=first]"
CATCHES = {
    "stream-sync-returns-early": READ.format("stream"),
    "null-sync-returns-early": ON_STREAM.format("null"),
    "per-thread-sync-returns-early": ON_STREAM.format("per_thread"),
    "device-sync-returns-early": READ.format("device"),
    "device-sync-skips-nonblocking": READ.format("device"),
    "event-sync-returns-early": READ.format("event"),
    "event-fires-early": READ.format("event"),
    "stream-query-lies": READ.format("poll_stream"),
    "event-query-lies": READ.format("poll_event"),
    "stream-wait-ignored": KERNELS.format("nonblocking", "nonblocking", "wait_event"),
    "cross-device-wait-ignored": "event_across_devices[memory=device,sync=wait_event]",
    "ipc-event-ignored": "ipc_handle[offset=0,sync=ipc_event]",
    "null-ignores-blocking": KERNELS.format("blocking", "null", "none"),
    "blocking-ignores-null": KERNELS.format("null", "blocking", "none"),
    "per-thread-ignores-null": KERNELS.format("null", "per_thread", "none"),
    "small-upload-ignores-null": "null_stream_orders[first=blocking,second=null,then=upload",
    "copy-overtakes-kernel": "copy_overtakes_kernel[size=64]",
    "kernel-overtakes-copy": WRITES.format("copy", "kernel"),
    "kernel-overtakes-memset": WRITES.format("memset", "kernel"),
    "memset-overtakes-kernel": WRITES.format("kernel", "memset"),
    "peer-overtakes-kernel": "kernel_then_peer_copy[size=64]",
    "copy-to-host-returns-early": "kernel_then_memcpy[stream=blocking",
    "copy-from-host-returns-early": "upload_then_kernel[source=pinned,size=64]",
    "free-returns-early": "free_as_synchronization[memory=device",
    "tail-stays-invisible": READ.format("stream"),
    "stream-sync-skips-flush": "kernel_then[memory=device,observer=cpu,sync=stream]",
    "system-event-skips-flush": "kernel_then[memory=device,observer=cpu,sync=event]",
    "stale-host-write": "host_write_then_kernel[memory=pinned,size=64]",
    "repeated-copy-dropped": "second_copy_from_pinned[size=64]",
    "memset-ignores-offset": "memset_then_read[memory=device,offset=64,sync=stream]",
    "pool-reuses-too-soon": "free_on_another_stream[freed_on=user]",
    "stale-module": "new_image_at_old_address",
    "matmul-ignores-stream": "kernel_then_product",
    "descriptor-read-late": "descriptor_changed_after_launch",
    "sync-early-on-one-rank": READ.format("stream"),
    "sync-early-on-one-device": "kernel_writes_peer[observer=cpu,sync=device]",
    "sync-early-in-one-size-range": "kernel_by_size[memory=device,call=send,size=4100,sync=stream]",
    "sync-early-one-in-fifty": "kernel_then[",
    "sync-early-on-sixth-gpu": "each_gpu[gpu=5]",
    "fifth-stream-sync-returns-early": "many_streams[streams=12,sync=stream]",
    "ninth-stream-event-fires-early": "many_streams[streams=12,sync=event]",
    "ninth-stream-query-lies": "many_streams[streams=12,sync=poll_stream]",
    "first-stream-sync-returns-early": "fresh_stream[kind=nonblocking,sync=stream]",
    "first-event-sync-returns-early": "fresh_event[wait=sync]",
    "first-event-wait-ignored": "fresh_event[wait=wait_event]",
    "second-record-ignored": "event_recorded_again[wait=sync,on=same,again=True]",
    "wait-follows-later-record": "wait_keeps_its_record",
    "ipc-wait-ignored-from-33rd-record": "ipc_event_recorded_again",
    "ninth-waiter-ignored": "many_waiting_streams[streams=9]",
    "seventeenth-wait-ignored": "many_waits_on_one_stream[events=20,needed=19]",
    "destroy-drops-pending-work": "stream_destroyed_while_busy[sync=device]",
    "device-sync-skips-destroyed": "stream_destroyed_while_busy[sync=device]",
    "null-ignores-destroyed": "null_stream_after_destroyed_stream",
    "destroy-ends-waits": "event_destroyed_under_wait[replaced=False]",
    "new-event-ends-old-waits": "event_destroyed_under_wait[replaced=True]",
    "peer-copy-ignores-other-gpu": "work_then_peer_copy[current=destination,stream=null]",
    "staged-copy-runs-early": "copy_without_peer_access[copy=async,size=64]",
    "memset-rounds-up": MEMSET.format(f"device,{RAGGED}"),
    "memset-drops-tail": MEMSET.format(f"device,{RAGGED}"),
    "memset-of-zero-dropped": MEMSET.format(f"device,{RAGGED},value=zero"),
    "memset-extends-sign": MEMSET.format(f"device,{RAGGED},value=ones"),
    "memset-2d-ignores-pitch": MEMSET.format(f"device,{ROWS}"),
    "pinned-memset-2d-fills-one-row": MEMSET.format(f"pinned,{ROWS}"),
    "copy-rounds-up": MOVED.format("memcpy", RAGGED),
    "copy-ignores-offset": MOVED.format("memcpy", RAGGED),
    "copy-stops-at-4-mib": MOVED.format("memcpy", "shape=large"),
    "copy-2d-drops-last-row": MOVED.format("memcpy", ROWS),
    "copy-2d-mixes-pitches": MOVED.format("memcpy", ROWS),
    "copy-2d-ignores-stream": "order_of_engines[first=kernel,second=copy_2d]",
    "graph-drops-fan-out-edge": "one_writer_many_readers[readers=8",
    "graph-first-launch-drops-edges": "first_launch_of_a_graph",
    "graph-replay-skips-node": "launches_back_to_back",
    "graph-ignores-earlier-work": "kernel_then_graph[first=same,launch=nonblocking",
    "graph-later-roots-start-early": "kernel_then_graph[first=same,launch=nonblocking",
    "later-work-skips-graph-branch": "side_branch_ends_last[then=same_stream]",
    "stream-sync-skips-graph-branch": "side_branch_ends_last[then=stream]",
    "graph-copy-to-host-stale": "graph_copies_to_host[size=64,sync=stream]",
    "graph-memset-stops-short": "graph_keeps_order[first=kernel,second=memset]",
    "host-function-holds-nothing": "host_function_holds_stream[consumer=kernel,kind=nonblocking]",
    "host-function-runs-early": "work_then_host_function[producer=kernel,on=same",
    "pool-loses-first-writes": "pool_maps_anew[freed_on=same",
    "rccl-ignores-earlier-work": "kernel_then_rccl[call=allreduce,on=same]",
    "rccl-holds-nothing": "rccl_then_kernel[call=allreduce,on=same,sync=none]",
    "rccl-in-place-wrong": "bucket_of_two_streams[waits_for=both]",
    "rccl-message-stops-at-4-mib": "rccl_transfer[call=sendrecv,shape=large]",
    "fence-keeps-writes": "kernel_sets_flag[memory=pinned,fence=True,observer=cpu,size=4096]",
    "fence-keeps-reads": "cpu_sets_flag[memory=pinned,fence=True,cached=True,writer=cpu]",
    "integer-atomics-lost": "atomics_then_copy[memory=fine,kind=int,sync=stream]",
    "float-atomics-lost": "atomics_then_copy[memory=fine,kind=float,sync=stream]",
    "mpi-message-swaps-pieces": "mpi_transfer[call=send,",
    "mpi-message-drops-tail": MOVED.format("send", RAGGED),
    "mpi-message-stops-at-16-mib": "mpi_transfer[call=recv,",
    "mpi-recv-rounds-up": MOVED.format("recv", RAGGED),
    "mpi-vector-send-ignores-stride": MOVED.format("send", ROWS),
    "mpi-vector-recv-fills-gaps": MOVED.format("recv", ROWS),
    "mpi-restart-sends-first-data": FILLED.format("persistent_send"),
    "mpi-long-reduce-drops-rank": MOVED.format("reduce", RAGGED),
    "mpi-long-bcast-loses-half": f"bcast[setting=alone,target=device,{RAGGED}]",
    "mpi-in-place-allreduce-omits-own": FILLED.format("allreduce_in_place"),
    "mpi-in-place-reduce-doubles-root": FILLED.format("reduce_in_place"),
    "mpi-allgather-starts-with-own": FILLED.format("allgather"),
    "mpi-alltoallv-packs-blocks": FILLED.format("alltoallv"),
    "mpi-put-drops-tail": MOVED.format("put", f"{RAGGED},completion=local"),
    "mpi-isend-wait-early": "overwritten_under_isend[memory=device,size=1048576,wait=first]",
    "mpi-irecv-wait-early": "overwritten_under_irecv[wait=first]",
    "mpi-ibcast-wait-early": POSTED.format("ibcast"),
    "mpi-ialltoall-wait-early": POSTED.format("ialltoall"),
    "mpi-iallreduce-wait-early": POSTED.format("iallreduce_in_place"),
    "mpi-waitall-skips-last": "waitall_then_kernel[messages=2,waits_for=all]",
    "mpi-test-succeeds-early": "request_then_kernel[call=irecv,memory=device,done=test]",
    "mpi-flush-leaves-get-pending": "get_then_kernel[memory=device,size=64,flush=remote]",
    "mpi-fence-completes-nothing": WINDOW.format("fence"),
    "mpi-win-wait-early": WINDOW.format("pscw"),
    "mpi-short-message-clears-rest": "kernel_then_short_message[shape=dense,sync=stream]",
    "mpi-short-message-overtakes": "receives_match_in_order[match=any,",
    "mpi-wildcard-recv-stops-at-8-kib": "wildcard_then_kernel[size=131072]",
    "mpi-restarted-recv-wait-early": "receive_restarted[done=wait]",
    "stream-sync-stops-at-eight": "deep_queue[depth=70,producer=kernel,sync=stream]",
}
OF_MPI = [quirk for quirk in CATCHES if quirk.startswith("mpi-")]
BETWEEN_GPUS = [
    quirk for quirk in CATCHES if quirk.startswith(("ipc-", "rccl-", "sync-early-on-one-rank"))
]
ON_ONE_RANK = [quirk for quirk in CATCHES if quirk not in OF_MPI + BETWEEN_GPUS]
# Quirks that wait more would hide what those that wait less might wrongly set off.
LEGAL_TOGETHER = [
    ["lazy", "caches", "errors-fade", "small-upload-returns-early"],
    [
        "blocking-memset",
        "memset-waits-unless-at-base",
        "blocking-device-copy",
        "pool-free-waits",
        "waits-as-real-hip",
        "null-sync-waits-for-all",
        "shared-queues",
        "one-gpu",
        "no-host-access",
        "hardware-float-atomics-dropped",
    ],
]


def command(out, quirks, *more):
    flags = [word for quirk in quirks for word in ("--quirk", quirk)]
    return ["run", "--backend", "sim", *flags, *more, "--out", str(out)]


def run(out, quirks, *more, ranks=None):
    return coherence(*command(out, quirks, *more), ranks=ranks)


def test_every_quirk_is_listed_and_tried():
    listed = json.loads(coherence("list", "--quirks", "--json").stdout)
    assert {each["name"] for each in listed if each["faulty"]} == {*CATCHES} == {*FAULTY}
    assert {*FURTHER} < {*CAUSES} == {*FAULTY}
    together = {quirk for quirks in LEGAL_TOGETHER for quirk in quirks}
    assert {each["name"] for each in listed if not each["faulty"]} == together == {*LEGAL}
    assert len(FAULTY) >= 25


@pytest.mark.parametrize(
    ("quirks", "ranks"),
    [(ON_ONE_RANK, None), (BETWEEN_GPUS, 2), (OF_MPI, 2)],
    ids=["on one rank", "between GPUs", "of MPI"],
)
def test_a_fault_gives_a_violation_that_names_its_cause(quirks, ranks, tmp_path):
    files = {quirk: tmp_path / f"{quirk}.jsonl" for quirk in quirks}
    commands = [
        command(out, [quirk], *keep(CATCHES[quirk], *FURTHER.get(quirk, ())))
        for quirk, out in files.items()
    ]
    done = python(HERE / "many_runs.py", json.dumps(commands), ranks=ranks)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    codes = dict(zip(quirks, json.loads(done.stdout.splitlines()[-1]), strict=True))
    assert {quirk: code for quirk, code in codes.items() if code != 1} == {}, done.stderr
    found, right = {}, {}
    for quirk, out in files.items():
        broken = [row for row in lines(out, "result") if row["verdict"] == "violation"]
        further = FURTHER.get(quirk, {})
        assert set(further) < {row["id"] for row in broken}, quirk
        for row in broken:
            evidence = row["evidence"]
            assert row["ordered"] and evidence["expected"] != evidence["found"], quirk
            found[quirk, row["id"]] = cause(row)
            right[quirk, row["id"]] = further.get(row["id"], CAUSES[quirk])
        if quirk == "sync-early-on-one-rank":
            assert [row["saw"] for row in broken] == [[1]]
    assert {key: said for key, said in found.items() if said != right[key]} == {}


@pytest.mark.parametrize("quirk", [quirk for quirk in CATCHES if "many_streams" in CATCHES[quirk]])
def test_a_fault_in_one_stream_is_caught_after_graphs_have_had_their_streams(quirk, tmp_path):
    out, wide = tmp_path / "run.jsonl", "one_writer_many_readers[readers=8,fork=after_write]"
    run(out, [quirk], "--trials", 1, *keep(wide, CATCHES[quirk]))
    rows = results(out)
    assert [name for name in rows if "~" not in name] == [wide, CATCHES[quirk]]
    assert rows[CATCHES[quirk]]["verdict"] == "violation"


def test_many_streams_needs_each_stream_that_the_default_suite_leaves_in_the_pool():
    def needs(variant):
        own = (s for s in variant.listing.named(Stream) if s.number and not (s.fresh or s.device))
        return Counter(stream.kind == "blocking" for stream in own)

    variants = Selection().apply(catalogue())
    tested = reduce(and_, (needs(v) for v in variants if v.id.startswith("many_streams[")))
    others = [v for v in variants if not v.id.startswith("many_streams[")]
    assert [v.id for v in others if not needs(v) <= tested] == []


def test_faults_in_mpi_spare_the_kit_s_own_traffic_and_leave_no_request_behind(tmp_path):
    """With all of them at once, programs that send nothing, or small whole words, still pass."""
    out, faults = tmp_path / "run.jsonl", [quirk for quirk in FAULTY if quirk.startswith("mpi-")]
    broken = "waitall_then_kernel[messages=2,waits_for=all]", POSTED.format("ibcast")
    sound = "barrier_as_synchronization[sync=stream]", "ipc_handle[offset=0,sync=ipc_event]"
    done = run(out, faults, *keep(*broken, *sound), ranks=2)
    assert (done.returncode, done.stderr) == (1, "")
    verdicts = [results(out)[name]["verdict"] for name in (*broken, *sound)]
    assert verdicts == ["violation", "violation", "pass", "pass"]


@pytest.mark.parametrize("quirks", LEGAL_TOGETHER, ids=["waiting less", "waiting more"])
def test_legal_quirks_raise_no_alarm_in_the_default_suite(quirks, tmp_path):
    out = tmp_path / "run.jsonl"
    done = run(out, quirks, "--trials", 1, *sample_of_the_suite(), ranks=2)
    assert done.returncode == 0, done.stdout + done.stderr
    assert sum(row["verdict"] == "pass" for row in lines(out, "result")) > 100


def test_a_runtime_that_only_stages_small_uploads_is_healthy(tmp_path):
    out, chosen = tmp_path / "run.jsonl", ("-k", "call=async,src=pageable", "-k", "source_refilled")
    assert run(out, ["small-upload-returns-early"], *chosen).returncode == 0
    uploads = [(row["behaviour"], row["promise"]) for row in lines(out, "call")]
    assert uploads == [("returns early", "disputed")] * 2
    refilled = results(out)["source_refilled_under_copy[source=pageable,sync=none]"]
    assert refilled["verdict"] == "pass"


def test_one_quirk_gives_the_call_table_of_real_hip(tmp_path):
    """As HIP 6.3.3 gave it on AMD's emulator: of 42 calls at 64 bytes, these 14 return early."""
    out = tmp_path / "run.jsonl"
    assert run(out, ["waits-as-real-hip"], "--family", "calls", "--trials", 1).returncode == 0
    rows = [row for row in lines(out, "call") if row["size"] == 64]
    early = [(r["call"], r["memory"], r["offset"]) for r in rows if r["behaviour"] != "waits"]
    on_the_gpu = ("device", "fine", "uncached", "pool", "managed")
    assert len(rows) == 42
    assert sorted(early) == sorted(
        [
            *(("hipMemset", memory, 0) for memory in ("device", "pool")),
            *(("hipMemsetAsync", memory, 0) for memory in on_the_gpu),
            ("hipMemsetAsync", "device", 64),
            *(("hipMemcpy", "device to device", offset) for offset in (0, 64)),
            ("hipMemcpyAsync", "device to device", 0),
            ("hipMemcpyAsync", "pinned to device", 0),
            ("hipMemcpyAsync", "device to pinned", 0),
            ("hipFreeAsync", "pool", 0),
        ]
    )


@pytest.mark.parametrize("more", [[], ["no-host-access"]], ids=["MI250X", "no large BAR"])
def test_the_smoke_suite_can_fail_where_real_hip_waits(tmp_path, more):
    out = tmp_path / "run.jsonl"
    assert run(out, ["waits-as-real-hip", *more], "--suite", "smoke", ranks=2).returncode == 0
    rows = lines(out, "result")
    passed = [row for row in rows if row["verdict"] == "pass" and row["controls"]]
    assert {row["family"] for row in passed} == {row["family"] for row in rows}
    assert "async_memset_then" in {row["case"] for row in passed}


def test_dropping_unsafe_atomics_is_legal(tmp_path):
    out, chosen = tmp_path / "run.jsonl", ("--suite", "full", *keep("atomics"))
    assert run(out, ["hardware-float-atomics-dropped"], *chosen).returncode == 0
    assert results(out)["hardware_float_atomics[memory=fine]"]["verdict"] == "exposed"


def test_a_missing_release_shows_where_caches_hold_writes_back(tmp_path):
    out = tmp_path / "run.jsonl"
    assert run(out, ["caches"], "-k", "event_release[memory=device").returncode == 0
    verdicts = {row["params"]["release"]: row["verdict"] for row in lines(out, "result")}
    assert verdicts["none"] == verdicts["default"] == "exposed"
    assert verdicts["system"] == "pass"
