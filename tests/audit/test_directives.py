"""OpenMP offload and OpenACC under real compilers, and Cray's Fortran over a mock of its runtime.

GCC falls back to the host. clang offloads to the CPU, with device copies and a real `nowait`."""

import json
import re
import shutil
import sys
from functools import cache
from pathlib import Path

import pytest
from stand_in.building import STAND_IN, check, run
from tools import need

from coherence.audit.trace import records as r
from coherence.audit.trace.read import records

PROGRAMS = Path(__file__).with_name("programs")
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
GNU = "-foffload=disable"
TASKS = """host_task_after_target target_after_host_task thread_that_ran_the_task barrier
    end_of_region grandchild chain late_step declared_variable routines
    child_of_an_undeferred_task load_behind_a_host_task implicit_scalar"""
UNIFIED = """load store two_kernels send_from_the_middle mapped_meanwhile
    receive_before_the_first_map"""
BESIDE_HIP = "hip_then_directive device_synchronization"
QUEUES = f"""routines test_of_a_queue all_queues_in_one wait_clause_of_a_kernel nested_regions
    {BESIDE_HIP} queue_as_stream"""


@pytest.fixture(scope="module")
def build(tmp_path_factory, system_mpich, stand_in):
    @cache
    def built(source, model, *more):
        source, out = PROGRAMS / source, tmp_path_factory.mktemp("program") / "app"
        compiler = [system_mpich.fortran, "-w"] if source.suffix == ".F90" else [system_mpich.cc]
        flags = {"openacc": ["-fopenacc", GNU], "openmp": ["-fopenmp", GNU], "cray": []}.get(model)
        if model == "clang":
            libraries = Path(clang := need("clang-19")).resolve().parents[1] / "lib"
            flags = [f"-cc={clang}", "-fopenmp", "-fopenmp-targets=x86_64-pc-linux-gnu", "-fno-lto"]
            flags.append(f"-Wl,-rpath,{libraries}")
        if more:
            flags += [f"-L{stand_in.lib('hip')}", f"-Wl,-rpath,{stand_in.lib('hip')}"]
        check(*compiler, "-g", "-O2", *flags, source, *more, "-o", out, cwd=out.parent)
        return out

    return built


@pytest.fixture(scope="module")
def audited(audit, system_mpich):
    def on_ranks(program, *words, ranks=1, env=None):
        command = *system_mpich.launcher(ranks), program, *words
        return audit(*command, env=system_mpich.env | ONE_THREAD | (env or {}))

    return on_ranks


@pytest.fixture(scope="module")
def again(recorder_env, system_mpich):
    """Runs `coherence audit OPTION DIR` with the audit's own command."""

    def with_option(option, ran):
        command = () if option == "--traces" else ("--", *ran.found["command"])
        words = sys.executable, "-m", "coherence", "audit", option, ran.folder, *command
        done = run(*words, env=recorder_env | system_mpich.env | ONE_THREAD)
        found = json.loads((ran.folder / "findings.json").read_bytes())
        return done.returncode, done.stdout + done.stderr, found["findings"]

    return with_option


def marked(source, model):
    """By function, the lines of its earlier and its later call under that model."""
    other = "omp" if model == "openacc" else "acc"
    found, name = {}, None
    for number, line in enumerate((PROGRAMS / source).read_text().splitlines(), 1):
        name = (re.match(r"static void (\w+)|  subroutine (\w+)", line) or {0: name})[0]
        if re.search(r"(//|!) (earlier|later)$", line) and not re.search(
            f"(pragma |!.){other}", line
        ):
            found.setdefault(name.split()[-1], []).append(number)
    return found


def functions(finding):
    sides = finding["earlier"], finding["later"], *finding["other_earlier"], *finding["other_later"]
    return " ".join(frame["function"] for side in sides for frame in side["stack"])


BUILDS = [
    ("waits.c", "openacc"),
    ("waits.c", "openmp"),
    ("waits.c", "clang"),
    ("waits.F90", "openacc"),
    ("waits.F90", "openmp"),
]


@pytest.mark.parametrize(("source", "model"), BUILDS)
def test_twelve_missing_waits_are_named_at_their_lines(audited, build, source, model):
    ran, cases = audited(build(source, model), "all", "racy", ranks=2), marked(source, model)
    assert (ran.code, len(cases), ran.found["gaps"]) == (1, 12, []), ran.output
    by_line = {it["earlier"]["line"]: it for it in ran.found["findings"]}
    assert len(ran.found["findings"]) == 12 and by_line.keys() == {it[0] for it in cases.values()}
    sentinel = "!$" if source.endswith("F90") else "#pragma "
    for name, (earlier, later) in cases.items():
        finding = by_line[earlier]
        assert finding["earlier"]["file"] == str(PROGRAMS / source)
        assert later in [frame["line"] for frame in finding["later"]["stack"]], name
        assert finding["certainty"] == ("possible" if name == "receive_under_kernel" else "race")
        wait = f"{sentinel}acc wait" if model == "openacc" else f"{sentinel}omp taskwait"
        if name == "kernel_then_update":
            wait = "add wait(1)" if model == "openacc" else "depend"
        assert ("MPI_Wait" if name == "receive_then_update" else wait) in finding["fix"], name
    if model == "clang":
        assert {it["memory"]["variable"] for it in by_line.values()} == {"a", "sum", "out"}
    assert ran.found["runtime"] == "host" and "[HOST] " in ran.output


@pytest.mark.parametrize(("source", "model"), BUILDS)
def test_their_fixed_forms_pass(audited, build, source, model):
    ran = audited(build(source, model), "all", "fixed", "check", ranks=2)
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
    assert ran.output.count("48 steps, 0 wrong") == 2


@pytest.mark.parametrize("model", ["openmp", "clang"])
def test_tasks_that_are_ordered_pass_and_compute_the_same(audited, build, model):
    ran = audited(build("tasks.c", model), "fixed", *TASKS.split(), "detached")
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
    assert "0 wrong" in ran.output.splitlines()


@pytest.mark.parametrize("name", TASKS.split())
@pytest.mark.parametrize("model", ["openmp", "clang"])
def test_tasks_that_are_not_ordered_never_pass(audited, build, model, name):
    ran = audited(build("tasks.c", model), "racy", name)
    assert ran.code in (1, 5) and not ran.found["gaps"], ran.output


@pytest.mark.parametrize("model", ["openmp", "clang"])
def test_tasks_before_the_first_directive_are_followed(audited, build, model):
    program = build("first_task.c", model)
    for ran in (audited(program, it) for it in ("receive", "received")):
        assert (ran.code, ran.found["findings"]) == (0, []) and "got 7" in ran.output, ran.output
    assert audited(program, "grandchild").code in (1, 5)


def test_a_taskwait_with_nowait_is_no_wait(audited, build):
    assert audited(build("first_task.c", "clang"), "nowait").code == 5


def test_a_cancelled_task_does_not_run(audited, build):
    ran = audited(build("first_task.c", "openmp"), "cancelled", env={"OMP_CANCELLATION": "true"})
    assert "1 ran" in ran.output.splitlines()


@pytest.mark.parametrize("model", ["openmp", "clang"])
def test_memory_that_no_directive_maps(audited, build, model):
    program = build("unified.c", model, "-fno-inline", "-fno-optimize-sibling-calls")
    ran = audited(program, "fixed", *UNIFIED.split())
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
    found = audited(program, "racy", *UNIFIED.split()).found["findings"]
    assert not [name for name in UNIFIED.split() if not any(name in functions(it) for it in found)]


def test_each_of_two_runtimes_is_asked_for_its_own_devices(audited, build, system_mpich, tmp_path):
    library = build("tasks.c", "clang", "-shared", "-fPIC", "-Dmain=run")
    (source := tmp_path / "main.c").write_text(
        "int run(int, char**), omp_get_level(void);\n"
        "int main(int count, char** words) { return omp_get_level() + run(count, words) * 0; }\n"
    )
    check(system_mpich.cc, source, "-lgomp", library, "-o", tmp_path / "app")
    codes = [audited(tmp_path / "app", it, "end_of_region").code for it in ("racy", "fixed")]
    assert codes == [1, 0]


def test_libgomp_on_a_device_with_its_own_memory(audited, build, tmp_path):
    plugin = tmp_path / "libgomp-plugin-nvptx.so.1"
    check(need("gcc"), "-shared", "-fPIC", STAND_IN / "gomp_plugin.c", "-o", plugin)
    program, env = build("attached.c", "openacc", "-fopenmp"), {"LD_LIBRARY_PATH": str(tmp_path)}
    assert audited(program, "fixed", env=env).code == 0
    (finding,) = audited(program, "racy", env=env).found["findings"]
    assert (finding["certainty"], finding["earlier"]["call"]) == ("race", "acc update")


def test_a_queues_number_reaches_another_runtime_whole(audit, tmp_path):
    (library := tmp_path / "own.c").write_text(
        '#include <stdio.h>\nvoid acc_wait(long it) { printf("queue %ld\\n", it); }\n'
    )
    (main := tmp_path / "main.c").write_text("void acc_wait(long); int main() { acc_wait(-1); }")
    check(need("gcc"), "-shared", "-fPIC", library, "-o", tmp_path / "libacchost.so")
    check(need("gcc"), main, tmp_path / "libacchost.so", "-o", tmp_path / "app")
    assert "queue -1" in audit(tmp_path / "app").output


def test_a_task_that_ran_late_is_judged_where_it_was_created(audited, build):
    ran = audited(build("tasks.c", "clang"), "racy", "late_step")
    (trace,) = (ran.folder / "traces").glob("*.trace")
    assert b"pending" in trace.read_bytes() and r.Pending not in map(type, records(trace))
    (finding,) = ran.found["findings"]
    assert (finding["earlier"]["call"], finding["later"]["call"]) == ("omp target", "MPI_Sendrecv")


def test_clangs_tasks_are_judged_the_same_on_the_applications_thread(audited, build):
    program, env = build("waits.c", "clang"), {"LIBOMP_USE_HIDDEN_HELPER_TASK": "0"}
    assert len(audited(program, "all", "racy", ranks=2, env=env).found["findings"]) == 12
    assert audited(program, "all", "fixed", ranks=2, env=env).code == 0


@pytest.mark.parametrize(("model", "names"), [("openacc", QUEUES), ("clang", BESIDE_HIP)])
def test_routines_clauses_and_hip_beside_directives(audited, build, model, names):
    program = build("queues.c", model, "-lamdhip64", "-fno-inline", "-fno-optimize-sibling-calls")
    ran = audited(program, "fixed", *names.split())
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
    found = audited(program, "racy", *names.split()).found["findings"]
    missed = [name for name in names.split() if not any(name in functions(it) for it in found)]
    assert not missed


def test_force_delays_a_target_task(audited, build, again):
    ran = audited(build("waits.c", "clang"), "kernel_then_send", "racy", "check", ranks=2)
    code, output, _ = again("--force", ran)
    assert (ran.code, code, output.count("4 steps, 4 wrong")) == (1, 1, 2), output


def test_confirm_proves_a_receive_under_a_target_task(audited, build, again):
    ran = audited(build("waits.c", "clang"), "receive_under_kernel", "racy", ranks=2)
    code, output, (finding,) = again("--confirm", ran)
    assert (ran.code, code, finding["experiment"]["outcome"]) == (5, 1, "differs"), output


@pytest.mark.parametrize(("form", "outcome"), [("racy", "differs"), ("fixed", "same")])
@pytest.mark.parametrize("model", ["openacc", "clang"])
def test_confirm_lets_a_message_overtake_a_blocking_kernel(
    audited, build, again, model, form, outcome
):
    program = build("queues.c", model, "-lamdhip64", "-fno-inline", "-fno-optimize-sibling-calls")
    ran = audited(program, form, "kernel_under_receive")
    _, output, (finding,) = again("--confirm", ran)
    assert (ran.code, finding["experiment"]["outcome"]) == (5, outcome), output


@pytest.mark.parametrize("model", ["openacc", "openmp"])
def test_a_runtime_that_cannot_be_delayed_says_so(audited, build, again, model):
    ran = audited(build("waits.c", model), "receive_under_kernel", "racy", ranks=2)
    for option, expected in (("--force", 2), ("--confirm", 5)):
        code, output, _ = again(option, ran)
        assert code == expected and "this runtime cannot be delayed" in output


@pytest.mark.parametrize(
    ("name", "gap", "cause"),
    [
        ("stride", "call:omp-target-update-with-a-stride", "were not recorded"),
        ("mapper", "call:omp-declare-mapper", "were not recorded"),
        ("async", "call:omp_target_memcpy_async", "were not recorded"),
        ("taskloop", "call:omp-taskloop", "in the order in which they happened to run"),
        ("older", "module:app", "through __tgt_target_data_update, which has no wrapper"),
        ("newer", "module:libomptarget.so", "this version's __tgt_target_kernel"),
    ],
)
def test_what_is_not_followed_is_a_gap(audit, build, name, gap, cause):
    ran = audit(build("unfollowed.c", "clang"), name)
    assert (ran.code, [it["id"] for it in ran.found["gaps"]]) == (4, [gap]), ran.output
    assert cause in ran.output


def test_a_depend_clause_that_gfortran_drops_is_looked_up_in_the_source(audit, build):
    program = build("combined.F90", "openmp")
    ran = audit(program, "with", "2000", env=ONE_THREAD)
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
    assert re.search(r"gfortran has dropped the depend clause at combined\.F90:1[45]", ran.output)
    ran = audit(program, "without", "3", env=ONE_THREAD)
    assert ran.code == 1 and "gfortran" not in ran.output


def test_too_many_unordered_tasks_are_a_gap(audit, build):
    ran = audit(build("combined.F90", "openmp"), "without", "600", env=ONE_THREAD)
    assert (ran.code, [it["id"] for it in ran.found["gaps"]]) == (1, ["pending-limit"])


def test_that_source_must_be_readable_once(audit, again, system_mpich, tmp_path):
    source, program = shutil.copy(PROGRAMS / "combined.F90", tmp_path), tmp_path / "app"
    check(system_mpich.fortran, "-g", "-fopenmp", GNU, source, "-o", program)
    before = audit(program, "with", "3", env=ONE_THREAD)
    Path(source).unlink()
    after = audit(program, "with", "3", env=ONE_THREAD)
    assert (after.code, [it["id"] for it in after.found["gaps"]]) == (4, ["depend"]), after.output
    assert (before.code, again("--traces", before)[0]) == (0, 0)


@pytest.fixture(scope="module")
def cray(build, stand_in):
    check(need("make"), "-C", STAND_IN, f"OUT={stand_in.lib('hip')}", "cray")
    return build("cray.F90", "cray", "-lcrayacc_amdgpu")


@pytest.mark.parametrize(
    ("what", "certainty", "earlier", "later"),
    [
        ("kernel", "race", "acc parallel loop async(1)", "reduce"),
        ("update", "note", "acc update self(a) async(1)", "reduce"),
        ("plain_update", "note", "acc parallel loop async(1)", "acc update self(a)"),
    ],
)
def test_crays_fortran(audited, cray, what, certainty, earlier, later):
    ran, lines = audited(cray, what, "racy"), (PROGRAMS / "cray.F90").read_text().splitlines()
    (finding,) = ran.found["findings"]
    assert (ran.code, finding["certainty"]) == (int(certainty == "race"), certainty), ran.output
    assert lines[finding["earlier"]["line"] - 1].endswith(f"! {earlier}")
    assert lines[finding["later"]["line"] - 1].endswith(f"! {later}")
    assert "`!$acc wait`" in finding["fix"] and "hip" not in finding["fix"]
    ran = audited(cray, what, "fixed")
    assert (ran.code, ran.found["findings"]) == (0, []), ran.output
