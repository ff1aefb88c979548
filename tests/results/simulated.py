"""Small runs of the simulator with faulty quirks, for tests of what is made of their violations."""

import json
import tempfile
from functools import cache
from pathlib import Path

from launch import ROOT, python
from msgspec.structs import replace
from results.made_up import header

from coherence.results.read import RunFile, read

READS = "kernel_then[memory=pinned,observer=cpu"
ENGINES = "one_stream_keeps_order[first={},second={},size=64]"
MEMSET = "{}[setting=alone,target={},{}shape=ragged"
SHAPES = [
    MEMSET.format(call, memory, layout)
    for call, layout in (
        ("memset", ""),
        ("memset", "layout=rows,"),
        ("memset_async", "layout=rows,"),
    )
    for memory in ("device", "pinned")
]
WAITS = [READS, "kernel_on_each_stream", "each_gpu[gpu=1]"]
ORDER = [ENGINES.format(*pair) for pair in (("copy", "kernel"), ("memset", "kernel"))]
ORDER += [ENGINES.format("kernel", "memset"), "copy_overtakes_kernel[size=64]"]
GRAPHS = ["kernel_then_graph[first=same", "launches_back_to_back"]
RUNS = {
    "stream-sync-returns-early": WAITS,
    "stream-sync-returns-early event-sync-returns-early": WAITS,
    "null-sync-returns-early": WAITS,
    "per-thread-sync-returns-early": WAITS,
    "tail-stays-invisible": [READS],
    "event-fires-early": [READS, "kernel_then_kernel[first=nonblocking,second=nonblocking"],
    "second-record-ignored": ["event_recorded_again[wait=sync,on=same", "wait_passed_on"],
    "copy-overtakes-kernel": ORDER,
    "memset-overtakes-kernel": ORDER,
    "kernel-overtakes-copy": ORDER,
    "kernel-overtakes-memset": ORDER,
    "memset-drops-tail": SHAPES,
    "memset-2d-ignores-pitch": SHAPES,
    "memset-rounds-up": SHAPES[:2],
    "memset-of-zero-dropped": SHAPES[:2],
    "memset-ignores-offset": ["call_memset[call=plain,memory=device,offset=64,size=64]"],
    "pinned-memset-2d-fills-one-row": SHAPES,
    "pinned-memset-2d-fills-one-row copy-overtakes-kernel": SHAPES + ORDER,
    "graph-later-roots-start-early": GRAPHS,
    "graph-ignores-earlier-work": GRAPHS,
    "host-function-holds-nothing": ["host_function_holds_stream[consumer=kernel"],
    "repeated-copy-dropped": ["second_copy_from_pinned[size=64]", READS],
}


@cache
def _runs():
    with tempfile.TemporaryDirectory() as folder:
        paths = {quirks: Path(folder, f"{at}.jsonl") for at, quirks in enumerate(RUNS)}
        commands = [
            ["run", "--backend", "sim", "--trials", "2", f"--out={path}"]
            + [f"--quirk={quirk}" for quirk in quirks.split()]
            + [word for text in RUNS[quirks] for word in ("-k", text)]
            for quirks, path in paths.items()
        ]
        done = python(ROOT / "tests/runner/many_runs.py", json.dumps(commands))
        assert json.loads(done.stdout.splitlines()[-1]) == [1] * len(RUNS), done.stderr
        return {quirks: read(path) for quirks, path in paths.items()}


def with_quirks(quirks):
    return _runs()[quirks]


def as_if_on_hip(file, version, **fields):
    """The same results under a made-up first line, which names HIP but no release of ROCm."""
    run = header(None, components={"HIP": version}, **fields)
    return RunFile.of(file.path, replace(run, peers=file.run.peers), file.lines[1:])
