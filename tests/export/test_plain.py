"""`coherence export --plain`: its text, and its runs over the stand-in runtime."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from launch import coherence
from tools import need

from coherence import fuzz
from coherence.errors import InputError
from coherence.export import Subject, plain_reproducer
from coherence.export.steps import StepCode
from coherence.oracle import APIS, analyse
from coherence.program.loading import catalogue, from_files

CASES = Path(__file__).with_name("every_step.py")
ALL = from_files([CASES])
MEMSET = "memset_by_size[call=reduce,size=64,sync=none]"


def plain(variant, api="hip"):
    return plain_reproducer(Subject(variant.id, variant.listing, variant.doc, variant.source), api)


def code(text):
    return re.sub(r"//.*", "", text)


@pytest.fixture(scope="module")
def built_in():
    return {variant.id: variant for variant in catalogue()}


@pytest.fixture(scope="module")
def written():
    randoms = (fuzz.named(f"fuzz[seed=1,n={n}]") for n in range(10))
    return [(variant, plain(variant)) for variant in (*ALL, *randoms)]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("name", [MEMSET, "memset_then[observer=reduce,offset=0,sync=none]"])
def test_the_16_int_memset_has_at_most_60_lines(built_in, name, api):
    assert len(plain(built_in[name], api).text.splitlines()) <= 60


def test_there_is_no_gate_and_no_trial(written):
    for variant, (text, _) in written:
        body = text[text.index("#include") :]
        assert not re.findall(r"(?<![a-z])(?:gate|conflict|trial|usleep)", body), variant.id


def test_each_step_is_on_the_line_that_is_given_for_it(written):
    for variant, (text, step_lines) in written:
        listing, lines = variant.listing, text.split("\n")
        assert len(step_lines) == len(listing.steps)
        for index, step in enumerate(listing.steps):
            first = listing.original(index) if step.in_graph else index
            assert lines[step_lines[index] - 1].strip().startswith(StepCode(listing).line(first))
            assert step_lines.index(step_lines[index]) == first


def test_only_steps_come_between_two_synchronizations_of_each_gpu(written):
    for variant, (text, step_lines) in written:
        before, steps, after = text.partition("int main() {")[2].split("\n\n")
        own = {text.split("\n")[number - 1] for number in step_lines}
        others = {line.strip() for line in steps.split("\n") if line not in own}
        assert others <= {"in_threads({", "[] {", "},", "});"}, variant.id
        for part in (before.rpartition("pattern(")[2], after.partition("check_data(")[0]):
            assert part.count("hipDeviceSynchronize") == len(variant.listing.devices), variant.id


@pytest.mark.parametrize(
    ("name", "api", "said"),
    [
        ("memset_then_cpu", "hip", r"Racy by HIP's contract: step 1 \(hipMemset\).*ambiguous"),
        ("kernel_then_cpu[wait=stream]", "cuda", "Ordered by CUDA's contract"),
        ("last_error[clear=False]", "hip", "A misuse by HIP's contract: "),
    ],
)
def test_the_header_says_what_the_contract_promises(variants, name, api, said):
    assert re.search(said, plain(variants[name], api).text.replace("\n// ", " "))


def test_cuda_has_no_name_of_hips_and_refuses_what_it_lacks(variants):
    for name, variant in variants.items():
        if name != "amd_only":
            assert not re.findall(r"\b(?:hip|HIP|__HIP)\w*", code(plain(variant, "cuda").text))
    with pytest.raises(InputError, match="CUDA has no fine memory"):
        plain(variants["amd_only"], "cuda")


@pytest.mark.parametrize(
    "words", ["ends in \\", "??/", "a\nint x;\r\0", "*/ {{ 1 + 1 }} é", "\n  x();  // step 1"]
)
def test_a_users_text_stays_a_comment(variants, words):
    usual = plain(variants["managed"])
    subject = Subject(words, variants["managed"].listing, f"{words} " * 40, words)
    text, step_lines = plain_reproducer(subject, "hip")
    assert code(text).split() == code(usual.text).split()
    assert not re.search(r"(\\|\?\?/)\s*$", text, re.M)
    assert text.split("\n")[step_lines[0] - 1] == usual.text.split("\n")[usual.step_lines[0] - 1]


def test_the_command_exports_a_fix():
    done = coherence("export", "kernel_then_cpu[wait=none]~fix", "--plain", "--cases", CASES)
    assert (done.returncode, done.stderr) == (0, "")
    assert "  OK(hipStreamSynchronize(stream1));  // step 2\n  memcpy(" in done.stdout


def test_an_ordered_program_is_right_even_if_the_gpu_starts_only_when_waited_for(run_plain):
    for variant in ALL:
        if analyse(variant.listing, "hip").ordered:
            # The CPU waits for a running kernel by a flag, which the stand-in cannot see.
            status, _, said = run_plain(
                variant.id, fault="" if variant.listing.kernels else "lazy-gpu"
            )
            assert status == 0, (variant.id, said)


@pytest.mark.parametrize(
    ("name", "fault", "status", "message"),
    [
        ("memset_then_cpu", "lazy-gpu", 1, "wrong data: end2["),
        ("kernel_then_reduce", "lazy-gpu", 1, "wrong data: buf1["),
        ("one_sided[synced=False]", "lazy-gpu", 1, "wrong data: end2["),
        ("replayed_graph[synced=False]", "lazy-gpu", 1, "wrong data: end12["),
        ("rows[to=device]", "swapped-rows", 1, "wrong data: buf1[243]"),
        ("last_error[clear=False]", "", 1, "wrong data"),
        ("memset_then_cpu", "no-gpu", 3, "hipGetDeviceCount"),
        ("memset_then_cpu", "hidden-memory", 3, "the CPU cannot read"),
        ("two_gpus[synced=True]", "one-gpu", 3, "needs 2 GPUs"),
        ("slow_beside_a_kernel", "fast-clock", 3, "time limit"),
    ],
)
def test_the_exit_code_tells_wrong_data_from_no_run(run_plain, name, fault, status, message):
    outcome = run_plain(name, fault=fault)
    assert (outcome.code, message in outcome.errors) == (status, True), outcome.errors


def test_it_declines_another_number_of_ranks(run_plain):
    assert run_plain("kernel_then_reduce", ranks=3).code == 3


def test_the_build_line_gives_no_warning(built_in, variants, tmp_path):
    """hipcc is slow to start, so programs with kernels and helpers share the memset's file."""
    need("hipcc", "hipcc, which .ci/rocm fetches")
    memset = plain(built_in[MEMSET]).text
    heads, parts = [], []
    for n, name in enumerate(
        ["odd_ranges", "slow_beside_a_kernel", "forked_graph[fork=after_write]"]
    ):
        head, _, body = re.split(r"^(typedef )", plain(variants[name]).text, maxsplit=1, flags=re.M)
        heads.append(head)
        parts.append(f"namespace n{n} {{\ntypedef {body}}}\n")
    (tmp_path / "repro.cpp").write_text("".join([*heads, *parts, memset]))
    (line,) = re.findall(r"^// Build: (.*)", memset, re.M)
    mpi = {"MPI_HOME": str(Path(need("mpiexec")).parents[1])}
    compile_only = line.partition(" -L")[0] + " -c -Wall -Werror"
    subprocess.run(compile_only, shell=True, cwd=tmp_path, env=os.environ | mpi, check=True)
