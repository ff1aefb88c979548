"""What `coherence export` writes."""

import re
from pathlib import Path

import pytest
from launch import coherence

from coherence.errors import InputError
from coherence.export import Subject, reproducer, source
from coherence.export.steps import StepCode
from coherence.program import Listing, calls, steps
from coherence.program.handles import RELEASES, STREAMS, Event, Stream
from coherence.program.loading import call_table, catalogue
from coherence.program.memory import MEMORY

CASES = Path(__file__).with_name("every_step.py")


def text(variant, api="hip"):
    return reproducer(Subject(variant.id, variant.listing, variant.doc, variant.source), api)


def code(text):
    return re.sub(r"//.*", "", text)


def test_every_kind_of_step_has_a_line_and_a_case_that_runs_it(variants):
    named = (getattr(steps, name) for name in steps.__all__)
    kinds = {kind for kind in named if isinstance(kind, type) and hasattr(kind, "verb")}
    listings = [variant.listing for variant in variants.values()]
    lines = {type(s): StepCode(each).line(n) for each in listings for n, s in enumerate(each.steps)}
    assert set(lines) == kinds
    assert all(each and "\n" not in each for each in lines.values())
    assert {b.memory for each in listings for b in each.buffers} == set(MEMORY)
    assert {s.kind for each in listings for s in each.named(Stream)} == {*STREAMS, "graph"}
    assert {e.release for each in listings for e in each.named(Event)} == set(RELEASES)


@pytest.mark.parametrize("call", [calls.kit("novel"), calls.mpi("Send", "novel")])
def test_a_call_without_a_line_is_not_passed_over(call):
    class Novel(steps.BadCall):
        def _call(self):
            return call

    with pytest.raises(NotImplementedError, match="novel"):
        StepCode(Listing((), (Novel(),))).line(0)


def test_the_steps_read_as_the_vendors_calls(variants):
    written = text(variants["memset_then_cpu"]).partition("void steps() {\n")[2].partition("\n}")[0]
    assert written.splitlines() == [
        "  if (conflict == 1) close_gate(nullptr);",
        "  OK(hipMemset(buf0, tag(step1) & 255, 64));  // step 1",
        "  if (conflict == 1) need_gate_closed();",
        "  memcpy(end2, buf0, 64);  // step 2",
        "  if (conflict == 1) open_gate();",
    ]


def test_a_file_holds_only_what_it_uses(variants):
    written = code(text(variants["kernel_then_cpu[wait=stream]"]))
    assert re.findall(r"__global__ void (\w+)", written) == ["gate", "flag", "fill"]
    assert not re.search(
        r"MPI_|mpi\.h|blas|Module|std::thread|Ipc|Register|Graph|nccl|slow|timed_out", written
    )
    assert "void gate(" not in text(variants["last_error[clear=True]"])


def test_cuda_has_no_name_of_hips_and_no_case_loses_its_kernels_text(variants):
    for name, variant in variants.items():
        if name != "amd_only":
            assert not re.findall(r"\b(?:hip|HIP|__HIP)\w*", code(text(variant, "cuda"))), name
    fill = re.search(r"void fill\(.*?\n}", (source.GPU / "kernels.cu").read_text(), re.S).group()
    assert all(fill in text(variants["managed"], api) for api in ("hip", "cuda"))


def test_one_test_of_each_case_in_the_catalogue_exports():
    for variant in {variant.case: variant for variant in catalogue()}.values():
        written = text(variant)
        assert written.startswith(f"// {variant.id}\n")
        listing, printed = variant.listing, re.findall(r"  // steps? (\d+)[ to\d]*$", written, re.M)
        replayed = {
            n for n, s in enumerate(listing.steps) if s.in_graph and listing.original(n) < n
        }
        assert sorted(int(n) - 1 for n in printed) == sorted(
            {*range(len(listing.steps))} - replayed
        )


@pytest.mark.parametrize(
    "words", ["ends in \\", "??/", "a\nint x;", "a\rb\x0cc\u2028d\0", "*/ {{ 1 + 1 }} hipMalloc é"]
)
def test_a_users_text_stays_a_comment(variants, words):
    listing = variants["managed"].listing
    written = reproducer(Subject(words, listing, f"{words} " * 40, words), "cuda")
    assert code(written).split() == code(text(variants["managed"], "cuda")).split()
    assert all(each.isprintable() for each in written.split("\n"))
    assert not re.search(r"(\\|\?\?/)\s*$", written, re.M)
    assert ("{{ 1 + 1 }} hipMalloc" in written) == ("hipMalloc" in words)


def test_cuda_refuses_what_it_lacks(variants):
    with pytest.raises(InputError, match=r"CUDA has no fine memory.*--api hip"):
        text(variants["amd_only"], "cuda")


@pytest.mark.parametrize(
    ("name", "has", "lacks"),
    [
        ("kernel_then_cpu[wait=none]~fix", "cudaStreamSynchronize(stream1));", "MPI"),
        ("kernel_then_cpu[wait=stream]~control", "Nothing promises", "StreamSynchronize(stream1)"),
    ],
)
def test_the_command_exports_controls_and_fixes(name, has, lacks):
    done = coherence("export", name, "--cases", CASES, "--api", "cuda", env={"LC_ALL": "C"})
    assert (done.returncode, done.stderr) == (0, "")
    assert has in done.stdout
    assert lacks not in code(done.stdout)


@pytest.mark.parametrize("words", [["nothing"], ["ipc"], ["amd_only", "--api", "cuda"]])
def test_the_command_refuses_with_a_message_and_no_output(words):
    done = coherence("export", *words, "--cases", CASES)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("coherence: ")


def test_the_command_exports_a_row_of_the_call_table():
    done = coherence("export", call_table()[0].id)
    assert re.search(r"close_gate\(.*\n.*  // step 1\n.*open_gate\(", done.stdout)


def test_the_command_delays_the_races_that_the_kit_delays():
    """The second is implied, and is delayed because the locked form's pass rests on it."""
    done = coherence("export", "descriptor_across_threads[sharing=shared,gpus=1,observer=cpu]")
    assert len(re.findall(r"^//   Conflict \d", done.stdout, re.M)) == 2


def test_a_buffers_name_is_in_its_variable_and_can_break_nothing(variants):
    written = code(text(variants["time_steps[synced=True]"]))
    assert re.findall(r"^Bytes (buf\w+);", written, re.M) == ["buf0_halo_1", "buf1_int", "buf2"]


def test_a_graph_reads_as_a_capture(variants):
    written = text(variants["forked_graph[fork=before_write]"]).partition("void capture() {\n")[2]
    assert re.findall(r"(?:hip|capture_)\w+(?=\()", written.partition("\n}")[0]) == [
        *("hipStreamBeginCapture", "hipEventRecord", "hipStreamWaitEvent"),
        *("hipEventRecord", "capture_gate", "hipMemsetAsync", "hipStreamWaitEvent", "capture_mark"),
        *("hipEventRecord", "hipStreamWaitEvent", "hipEventRecord", "hipStreamWaitEvent"),
    ]


def test_the_rows_of_a_strided_range_are_checked_by_loops():
    (column,) = (v for v in catalogue() if v.case == "column_halo" and "rows=1100" in v.id)
    assert len(re.findall(r'gpu_check\("', text(column))) < 10


def test_fresh_streams_and_events_last_one_trial(variants):
    written = text(variants["stencil_of_atomics[synced=True]"])
    set_up, _, trial = written.partition("void set_up() {")[2].partition("void prepare() {")
    assert "CreateWithFlags" not in set_up
    made = re.findall(r"CreateWithFlags\(&(\w+)", trial)
    assert made == re.findall(r"Destroy\((\w+)", trial) == ["stream1", "stream2", "event1"]


def test_a_pool_keeps_its_default_threshold_if_the_case_says_so(variants):
    assert "ReleaseThreshold" in text(variants["reuse_in_each_turn"])
    assert "ReleaseThreshold" not in text(variants["pool_that_gives_back"])


@pytest.mark.parametrize(("api", "library"), [("hip", "rccl"), ("cuda", "nccl")])
def test_the_build_line_links_the_collectives_library(variants, api, library):
    assert re.search(f"// Build: .* -l{library} ", text(variants["rccl[synced=True]"], api))


def test_a_definition_stays_only_if_later_code_names_it():
    needed = "#define LIMIT 4\nint limit() { return LIMIT; }\nint first, second;\n"
    unused = (
        "// Only unused code calls this.\n"
        "int inner() {\n#if A\n  return 1;\n#endif\n\n  return 0;\n}\n"
        "int outer() { return inner(); }\nint now;\n"
    )
    main = 'int main() {\n  puts("outer"), clock::now();  // inner\n  return limit();\n}\n'
    assert source.without_unused(needed + unused + main) == needed + main
