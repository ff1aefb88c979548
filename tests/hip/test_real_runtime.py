"""The real hip-python over AMD's real runtime and compiler, on a machine without a GPU."""

import pickle
import re
from ctypes import sizeof
from functools import cache
from itertools import pairwise
from pathlib import Path

import pytest
from launch import coherence, python

from coherence.gpu.compiler import IMAGES
from coherence.gpu.runtime import KERNELS, RUNNING_KERNELS
from coherence.gpu.sim.kernels import PARAMETERS
from coherence.gpu.sim.node import Node

TARGETS = [("gfx90a", "6.3"), ("gfx942", "6.3"), ("gfx90a", "5.2")]
for_each_target = pytest.mark.parametrize(("arch", "runtime"), TARGETS)
COMPILE = """
import pickle, sys
from coherence.gpu.compiler import IMAGES, image_source, kernel_source, running_source
from coherence.gpu.hip import Hip

sources = [kernel_source(), running_source(), *(image_source(*image) for image in IMAGES)]
print(pickle.dumps(Hip().compile(sources, sys.argv[1])).hex())
"""
# What writes back or invalidates a cache, or goes to memory as a read-modify-write.
FLUSHES = re.compile(r"buffer_(wb|inv)|dcache|_atomic")
# A letter for each instruction that bears on what the CPU and a running kernel see of each other.
LETTERS = {
    "l": r"global_load_ubyte \S+ \S+ \S+$",  # of data, through the caches
    "s": r"global_store_byte \S+ \S+ \S+$",
    "F": r"global_store_dword .* offset:8",  # raises the kernel's flag
    "P": r"global_load_dword .* (glc|sc0 sc1)$",  # reads the host's flag past the caches
    "W": r"buffer_wbl2",
    "I": r"buffer_inv",
    ".": r"s_waitcnt vmcnt\(0\)",
    "|": r"s_barrier",
}
LOOK_UP = """
import sys
from coherence.gpu import GpuError
from coherence.gpu.hip import Hip

for name in sys.argv[1:]:
    for look_up in Hip().function, Hip().without_gil:
        try:
            look_up(name)
        except GpuError as error:
            print(error)
try:
    Hip().rccl(None)
except GpuError as error:
    print(error, file=sys.stderr)
"""


@pytest.fixture(scope="module")
def compiled(rocm, tmp_path_factory):
    @cache
    def files(arch, runtime):
        ran = python("-c", COMPILE, arch, env=rocm.real(runtime=runtime))
        assert ran.returncode == 0, ran.stderr
        folder = tmp_path_factory.mktemp(arch)
        for n, code in enumerate(pickle.loads(bytes.fromhex(ran.stdout))):
            (folder / str(n)).write_bytes(code)
        return sorted(folder.iterdir())

    return files


def kernels_of(rocm, path):
    """Each kernel's argument sizes and largest block, from the code object's own notes."""
    found = {}
    for text in rocm.llvm("readelf", "--notes", path).split("- .agpr_count")[1:]:
        arguments = re.findall(r"\.size: +(\d+)\n +\.value_kind: +(?!hidden)\w", text)
        threads = int(re.search(r"max_flat_workgroup_size: +(\d+)", text)[1])
        found[re.search(r"\.symbol: +(\w+)\.kd", text)[1]] = list(map(int, arguments)), threads
    return found


def machine_code(rocm, path, kernel):
    """Each instruction's text, by its offset in the kernel."""
    listing = rocm.llvm("objdump", f"--disassemble-symbols={kernel}", path)
    rows = re.findall(r"^\t(.+?) *// ([0-9A-F]+):.*?( <.+>)?$", listing, re.M)
    return {int(at, 16) - int(rows[0][1], 16): text + target for text, at, target in rows}


def in_a_loop(code):
    """The instructions that control can come back to."""
    after = {at: set() for at in code}
    for at, following in pairwise([*code, None]):
        if following and not code[at].startswith(("s_endpgm", "s_branch")):
            after[at].add(following)
        if target := re.search(r"<\w+\+(\w+)>", code[at]):
            after[at].add(int(target[1], 16))
    for middle in code:
        for reached in after.values():
            if middle in reached:
                reached |= after[middle]
    return [text for at, text in code.items() if at in after[at]]


@pytest.mark.skipif(Path("/dev/kfd").exists(), reason="this machine has an AMD GPU")
@pytest.mark.parametrize(
    ("wheel", "runtime", "ranks"),
    [("6.2", "5.2", None), ("7.2", "6.3", None), ("newest", "6.3", 2)],
)
def test_without_a_gpu_the_run_is_refused(rocm, tmp_path, wheel, runtime, ranks):
    env = rocm.real(wheel, runtime)
    ran = coherence("run", "--backend", "hip", env=env, ranks=ranks, cwd=tmp_path)
    assert ran.returncode == 3, ran.stderr
    assert ran.stderr.count("no GPU could be used") == 1
    assert "hipGetDeviceCount failed: hipErrorNoDevice" in ran.stderr
    assert "--backend sim" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert not list(tmp_path.rglob("*.jsonl"))


@for_each_target
def test_hiprtc_builds_the_kernels_that_the_simulator_models(rocm, compiled, arch, runtime):
    def modelled(kernel):
        return list(map(sizeof, PARAMETERS[kernel])), 1024

    kernels, running, *images = compiled(arch, runtime)
    assert f"amdgcn-amd-amdhsa--{arch}" in rocm.llvm("readelf", "--notes", kernels)
    assert kernels_of(rocm, kernels) == {kernel: modelled(kernel) for kernel in KERNELS}
    everything = KERNELS + RUNNING_KERNELS
    assert kernels_of(rocm, running) == {kernel: modelled(kernel) for kernel in everything}
    for (name, body), image in zip(IMAGES, images, strict=True):
        body = f"body_{body}"
        assert kernels_of(rocm, image) == {f"image_{name}": modelled(body), body: ([], 1024)}


@for_each_target
def test_only_the_check_kernel_touches_the_caches(rocm, compiled, arch, runtime):
    code = {
        kernel: machine_code(rocm, compiled(arch, runtime)[0], kernel).values()
        for kernel in KERNELS
    }
    assert all("s_endpgm" in each for each in code.values())
    assert [kernel for kernel in KERNELS if any(map(FLUSHES.search, code[kernel]))] == ["check"]


@for_each_target
def test_the_gate_s_loop_reads_the_flag_and_the_clock(rocm, compiled, arch, runtime):
    past_the_cache = {"gfx90a": "glc", "gfx942": "sc0 sc1"}[arch]
    code = machine_code(rocm, compiled(arch, runtime)[0], "gate")
    loop = "\n".join(in_a_loop(code))
    assert re.search(rf"^global_load_dword .* {past_the_cache}$", loop, re.M), loop
    assert "s_memrealtime" in loop


@for_each_target
def test_the_running_kernels_fence_between_data_and_flag(rocm, compiled, arch, runtime):
    def letters(kernel):
        code = machine_code(rocm, compiled(arch, runtime)[1], kernel).values()
        return "".join(key for text in code for key in LETTERS if re.match(LETTERS[key], text))

    # Each wave writes back and waits for that, before the barrier that lets the flag go up.
    assert re.match(r"sW\.I\|[WI.|]*F[P.|]+$", letters("publish"))
    # The first copy has its bytes before the flag goes up. The second loads them anew.
    assert re.match(r"l\.s\.?\|F[P.]+\|W\.I\|W\.?Il\.s[P.]*$", letters("consume"))


@pytest.mark.parametrize("runtime", ["6.3", "5.2"])
def test_the_three_atomics_are_three_instructions_on_gfx90a(rocm, compiled, runtime):
    code = machine_code(rocm, compiled("gfx90a", runtime)[1], "add").values()
    found = sorted(text.split()[0] for text in code if FLUSHES.search(text))
    assert found == ["global_atomic_add", "global_atomic_add_f32", "global_atomic_cmpswap"]


@pytest.mark.parametrize(("runtime", "lacks"), [("6.3", []), ("5.2", ["hipLaunchHostFunc"])])
def test_what_a_real_stack_lacks_is_named(rocm, runtime, lacks):
    calls = [name for name in dir(Node) if name[0].isupper()]
    ran = python("-c", LOOK_UP, *calls, env=rocm.real("6.2", runtime))
    assert ran.returncode == 0, ran.stderr
    assert [line.split()[-1] for line in ran.stdout.splitlines()] == 2 * lacks
    assert "librccl.so could not be loaded" in ran.stderr


@pytest.mark.parametrize("wheel", ["6.2", "newest"])
def test_a_failed_compilation_gives_the_compiler_s_words(rocm, wheel):
    program = "from coherence.gpu.hip import Hip; Hip().compile(['int a = nonsense;'], 'gfx90a')"
    said = python("-c", program, env=rocm.real(wheel)).stderr
    assert "NotReady: the hip run-time compiler could not build the kernels for gfx90a" in said
    assert "undeclared identifier 'nonsense'" in said
