"""Programs that reach the GPU through CUDA's driver, over the stand-in for libcuda."""

import json
from pathlib import Path

import pytest
from audit.recording import PROGRAMS, recorded
from launch import coherence
from stand_in.building import check
from tools import need

from coherence.audit.call_names import as_called
from coherence.audit.findings import Frame
from coherence.audit.trace import records as r


@pytest.fixture(scope="module")
def programs(tmp_path_factory, stand_in):
    """One has a static runtime, and the other a shared one."""
    folder = tmp_path_factory.mktemp("over-driver")
    driver = f"-L{stand_in.lib('driver')}", "-l:libcuda.so.1"

    def build(name, *flags):
        source = PROGRAMS / "over_driver.c"
        check(need("gcc"), "-fPIC", f"-I{stand_in.include}", source, *flags, "-o", folder / name)
        return str(folder / name)

    libraries = (
        build("libcublas.so.13", "-shared", "-O2", "-DCUBLAS", *driver),
        build("libgomp-plugin-nvptx.so.1", "-shared", "-DPLUGIN", *driver),
    )
    runtimes = {
        "static": build("runtime.o", "-c", "-fvisibility=hidden"),
        "shared": build("libcudart.so.13", "-shared", *driver),
    }
    source = PROGRAMS / "driver_calls.cpp"
    return {
        kind: stand_in.compile(source, "-Wl,--no-as-needed", runtime, *libraries, api="driver")
        for kind, runtime in runtimes.items()
    }


@pytest.fixture
def audited(audit, programs, mpich):
    return lambda steps, runtime="static": audit(programs[runtime], *steps.split(), env=mpich.env)


@pytest.fixture
def calls(programs, recorder_env, mpich, tmp_path):
    def run(steps, runtime="static"):
        command = programs[runtime], *steps.split()
        _, records = recorded(recorder_env, tmp_path, *command, env=mpich.env)
        found = [it for it in records if isinstance(it, r.Work | r.Order | r.UntracedModule)]
        return found[:-1]  # the program's last wait

    return run


def outcome(ran):
    assert ran.found, ran.output
    findings = [(it["certainty"], it["earlier"]["call"]) for it in ran.found["findings"]]
    return ran.code, findings + [gap["id"] for gap in ran.found["gaps"]]


def test_a_kernel_is_named_and_measured_with_no_runtime(audited):
    ran = audited("entry_point launch send")
    assert outcome(ran) == (1, [("race", "cuLaunchKernel")])
    assert "count_up<<<>>>" in ran.output
    assert outcome(audited("entry_point launch wait send")) == (0, [])


@pytest.mark.parametrize("way", ["", "dlsym", "entry_point", "runtime"])
def test_each_way_to_the_driver_is_traced(calls, way):
    memset, launch, wait = calls(f"{way} memset launch wait", "shared")
    assert (memset.dst.size, memset.blocking, launch.pointers) == (64, False, (memset.dst.start,))
    assert wait.how == "sync_stream" and memset.stream == launch.stream == wait.stream > 2


def test_the_per_thread_flag_selects_the_stream(calls):
    found = calls("entry_point per_thread memset wait wait_for_null")
    assert [it.stream for it in found] == [r.PER_THREAD_STREAM] * 2 + [r.NULL_STREAM]


@pytest.mark.parametrize(("version", "device"), [("", 0), ("cuda_12", 1)])
def test_the_version_selects_the_wrapper(calls, version, device):
    """Before CUDA 13, cuCtxSynchronize ignores an argument, and waits for the current context."""
    memset, wait = calls(f"entry_point {version} blocking_memset other_gpu wait_for_context")
    assert (memset.blocking, memset.device) == (True, 0)
    assert (wait.how, wait.device) == ("sync_device", device)


@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_a_call_that_a_runtime_passes_down_counts_once(calls, runtime):
    found = calls("cudaMemsetAsync cudaStreamSynchronize", runtime)
    assert [type(it) for it in found] == [r.Memset, r.Order]


def test_the_bytes_of_a_2d_copy(calls):
    memset, copy = calls("memset copy_rows")
    assert copy.dst == r.Block(memset.dst.start + 20, 8, 2, 16, 1, 0, 0)
    assert (copy.src.pitch, copy.direction) == (8, 3)


@pytest.mark.parametrize(
    ("steps", "call"), [("cudaMemsetAsync", "cudaMemsetAsync"), ("cublasDgemm", "cublasDgemm")]
)
def test_a_finding_names_the_users_call(audited, steps, call):
    ran = audited(f"{steps} send")
    assert outcome(ran) == (1, [("race", call)])
    assert Path(ran.found["findings"][0]["earlier"]["file"]).name == "driver_calls.cpp"
    assert f"{call} on stream 1 writes them" in ran.output


def test_a_stack_that_ends_inside_a_library_gives_no_name():
    stack = [Frame("cublasXerbla", None, None, "/lib/libcublas.so.13", 0)]
    assert as_called("cuLaunchKernel", stack) == ("cuLaunchKernel", stack)


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("cudaMemsetAsync cublasDgemm cudaStreamSynchronize send", (0, [])),
        ("cublasCreate cublasDgemm launch_beside wait_here send", (0, [])),
        ("cublasSgemm", (0, [])),
        ("memset own_function", (0, [])),
        ("closed_mapping", (1, [("race", "cuLaunchKernel")])),
        ("cublasDgemm cublasPoll send", (1, [("race", "cublasDgemm")])),
        ("memset plugin_wait send", (1, [("race", "cuMemsetD8Async")])),
    ],
)
def test_libraries_beside_a_shared_runtime(audited, steps, expected):
    assert outcome(audited(steps, "shared")) == expected


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("entry_point ask_for_old memset", (0, [])),
        ("entry_point call_old memset", (4, ["module:driver_calls"])),
        ("dlsym call_old memset", (4, ["module:driver_calls"])),
        ("memset other_context wait_here send", (4, ["contexts"])),
        ("memset wait new_context wait_here", (0, [])),
        ("memset other_gpu wait_here send", (1, [("race", "cuMemsetD8Async")])),
        ("reload", (5, [("possible", "cuLaunchKernel")])),
        ("mappings", (5, [("possible", "cuLaunchKernel")])),
        ("memset map_and_unmap send", (1, [("race", "cuMemsetD8Async")])),
        ("two_threads", (5, [("possible", "cudaMemsetAsync")])),
    ],
)
def test_nothing_is_lost_in_silence(audited, steps, expected):
    ran = audited(steps)
    assert outcome(ran) == expected
    assert ("cuMemsetD8, which has no wrapper" in ran.output) == ("call_old" in steps)


def again(option, ran, command, env):
    done = coherence("audit", option, ran.folder, "--", *command, env=env)
    findings = json.loads((ran.folder / "findings.json").read_text())["findings"]
    return done.returncode, [it["certainty"] for it in findings], done.stdout + done.stderr


def test_force(audited, programs, recorder_env, mpich):
    steps = "entry_point memset check"
    command = programs["static"], *steps.split()
    code, _, output = again("--force", audited(steps), command, recorder_env | mpich.env)
    assert code == 1 and "failed" in output, output


@pytest.mark.parametrize(
    ("steps", "expected"), [("reads_halo", (1, ["race"])), ("reads_interior", (0, ["cleared"]))]
)
def test_confirm(audited, programs, recorder_env, mpich, steps, expected):
    ran = audited(steps)
    assert ran.code == 5
    *result, output = again("--confirm", ran, (programs["static"], steps), recorder_env | mpich.env)
    assert tuple(result) == expected, output
