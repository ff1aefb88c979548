"""Which line is the user's, in the layouts that projects have, and what it is called."""

import os
import shutil
from pathlib import Path

import msgspec
import pytest
from audit.tracing import Trace, sample

from coherence.audit.analysis import Analysis
from coherence.audit.folder import Folder, Run
from coherence.audit.labels import labels_in
from coherence.audit.output import terminal
from coherence.audit.projects import project_of_run
from coherence.audit.replay.rank import replay
from coherence.audit.sources import as_built, spellings
from coherence.audit.trace import records as r
from coherence.cli import main


class Program(Trace):
    """A frame is "FUNCTION FILE LINE MODULE", with - for no file. A ~ stands for the home."""

    def __init__(self, home):
        super().__init__()
        self.home, self.table, self.numbers, self.offsets = home, {}, {}, {}

    def site(self, call, at):
        if isinstance(at, int):
            return super().site(call, at)
        native, python = [], []
        for frame in at:
            function, file, line, module = frame.replace("~", str(self.home)).split()
            if file.startswith(str(self.home)):
                self.make(file)
            if module == "python":
                python.append((function.encode(), file.encode(), int(line)))
            elif module == "jit":
                native.append((0, int(line)))
            else:
                place = (None, None) if file == "-" else (file, int(line))
                offset = self.offsets.setdefault(frame, 16 + len(self.offsets))
                self.table.setdefault(f"{module} 1 1", {})[offset] = [(function, *place)]
                if module not in self.numbers:
                    self.numbers[module] = len(self.numbers) + 1
                    self.records.append(r.Module(self.numbers[module], module.encode(), 1, 1))
                native.append((self.numbers[module], offset))
        number = self._sites[call, at] = len(self._sites) + 1
        name = call if call.startswith("MPI") else f"hip{call}"
        self.records.append(r.Site(number, name, f"{number:016x}", tuple(native), tuple(python)))
        return number

    def make(self, *files):
        for path in (self.home / it for it in files):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()

    def race(self, earlier, later, kernel=None):
        data, stream = self.alloc(), self.stream()
        if kernel:
            self.records.append(r.Kernel(1, kernel.encode()))
            self.launch(stream, data, sample=sample(data), at=tuple(earlier))
        else:
            self.memset(data, stream, at=tuple(earlier))
        self.send(data, at=tuple(later))
        self.sync(stream)

    def audited(self, directory="scratch", sources=()):
        here, folder = self.home / directory, Folder(self.home / "audit")
        report = replay(self.save(folder.path))
        folder.symbols.write_bytes(msgspec.json.encode(self.table))
        project = project_of_run(here)
        run = Run(exit_code=0, directory=str(here), project=project and str(project))
        run.sources = spellings(self.home / it for it in sources)
        return Analysis([report], run, folder, None).audit()

    def line(self, *stack, **options):
        self.race(stack, stack[-1:])
        (finding,) = self.audited(**options).findings
        return finding.earlier.line


@pytest.fixture
def program(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    return Program(tmp_path)


APP = "~/app/build/app"
USER = f"step ~/app/src/step.cpp 2 {APP}", f"main ~/app/src/main.cpp 3 {APP}"
SCRIPT = "- - 0 /usr/bin/python3.12", "<module> ~/scratch/run.py 3 python"


@pytest.mark.parametrize(
    ("inner", "files", "directory", "line"),
    [
        ("grid/launch.cpp", [], "app", 2),
        ("grid/launch.cpp", [], "app/build", 2),
        ("grid/launch.cpp", ["app/.git"], "app/runs/small", 2),
        ("grid/launch.cpp", ["app/CMakeLists.txt"], "app/runs/small", 2),
        ("app/grid/launch.cpp", ["app/.git", "app/grid/.git"], "app", 2),
        ("app/build/_deps/grid-src/launch.cpp", [], "app/build", 2),
        ("app/third_party/grid/launch.cpp", [], "app", 2),
        ("app/env/include/grid.h", ["app/env/pyvenv.cfg"], "app", 2),
        ("app/src/nvcc_internal_extended_lambda_implementation", [], "app", 2),
        ("toolkit/include/cccl/cub/dispatch.cuh", [], "scratch", 2),
        ("app/copy/AMReX_Gpu.H", [], "app", 2),
        # The working directory says nothing, so the project of `main` counts.
        ("grid/launch.h", ["app/.git"], "scratch", 2),
        ("grid/launch.h", ["app/.git", ".git"], ".", 2),
        ("grid/launch.h", ["app/.git"], "/", 2),
        ("app/grid/launch.cpp", ["app/.git", "app/grid/.git"], "scratch", 2),
        # These are, or may well be, the user's.
        ("app/include/halo.h", [], "app/src", 1),
        ("app/include/halo.h", [], "scratch", 1),
        ("app/lib/halo.cpp", ["app/lib/Makefile"], "app", 1),
        ("app/lib/halo.cpp", ["app/Makefile", "app/src/Makefile"], "app/src", 1),
        ("mine/halo.cpp", ["app/.git", "mine/.git"], "scratch", 1),
    ],
)
def test_the_default(program, inner, files, directory, line):
    program.make(*files)
    assert program.line(f"launch ~/{inner} 1 {APP}", *USER, directory=directory) == line


@pytest.mark.parametrize("main", ["~/work/app/build/_deps/gtest-src/main.cc 3", "- 0"])
def test_a_run_from_the_folder_above_the_clone(program, main):
    program.make("work/app/.git")
    stack = "step ~/work/app/step.cpp 2 ~/work/app/test", f"main {main} ~/work/app/test"
    assert program.line(*stack, directory="work") == 2


def test_source_may_name_the_folder_above_the_clone(program):
    program.make("work/app/.git")
    script = "- - 0 /usr/bin/python3.12", "<module> ~/work/app/run.py 3 python"
    assert program.line(*script, sources=["work"]) == 3


def test_an_application_that_spack_has_built(program):
    assert program.line("step /stage/app/step.cpp 2 /sw/opt/spack/app-1.0/bin/app") == 2


def test_a_folder_of_the_users_may_be_named_after_numba(program):
    script = "- - 0 /usr/bin/python3.12", "<module> ~/bench/numba/cuda/run.py 3 python"
    assert program.line(*script, directory="bench") == 3


def test_a_submodule_that_is_passed_over_is_named(program):
    program.make("app/halo/.git")
    program.race([f"pack ~/app/halo/pack.cpp 1 {APP}", *USER], USER[1:])
    assert "halo/pack.cpp were taken for a library's" in terminal.text(program.audited("app"))


@pytest.mark.parametrize(
    ("sources", "line"),
    [(["app"], 2), (["link"], 2), (["."], 2), (["app", "app/grid"], 1)],
)
def test_source(program, sources, line):
    program.make("app/.git", "app/grid/.git")
    (program.home / "link").symlink_to("app")
    assert program.line(f"launch ~/app/grid/a.cpp 1 {APP}", *USER, sources=sources) == line


def test_debug_information_may_have_links_and_relative_paths(program):
    program.make("app/src/step.cpp", "app/build/app", "grid/launch.cpp")
    (program.home / "link").symlink_to("app")
    (program.home / "app/grid").symlink_to("../grid")
    launch = f"launch ~/app/grid/launch.cpp 1 {APP}"
    for name in ("../src/step.cpp", "src/step.cpp", "~/link/src/step.cpp"):
        program.race([launch, f"step {name} 2 {APP}", USER[1]], [f"f {name} {len(name)} {APP}"])
    assert [it.earlier.line for it in program.audited("app").findings] == [2, 2, 2]


def test_the_lines_hold_where_the_sources_are_not(program):
    program.make("app/grid/.git")
    program.race([f"launch ~/app/grid/a.cpp 1 {APP}", *USER], USER[1:])
    first = program.audited("app")
    shutil.rmtree(program.home / "app")
    assert first.findings[0].earlier.line == 2 and program.audited("app") == first


@pytest.mark.parametrize(
    "runtime",
    [
        *(
            f"f ~/app/x.c 1 /opt/cray/lib{it}.so.1"
            for it in ("crayacc_amdgpu", "craymp", "u", "fi")
        ),
        "f ~/app/x.c 1 /usr/lib/libomptarget.so.19.1",
        "f - 0 /usr/lib/libcublas.so.13",
        f"libcudart_static_4d8b33 - 0 {APP}",
        f"cudaLaunchKernel - 0 {APP}",
    ],
)
def test_a_runtime_changes_neither_the_line_nor_the_id(program, runtime):
    program.race([runtime, *USER], USER[1:])
    program.race(USER, USER[1:])
    (finding,) = program.audited("app").findings
    assert (finding.earlier.line, finding.pairs) == (2, [finding.id])


def test_an_id_depends_on_neither_the_sources_nor_frames_that_older_releases_left_out(program):
    driver = [f"drive ~/grid/driver.cpp {n} {APP}" for n in range(10, 40)]
    program.race([USER[0], *driver, USER[1]], USER[1:])
    ways = {}, {"directory": "app"}, {"sources": ["app"]}
    # The release that recorded 24 frames gave this id.
    assert {program.audited(**it).findings[0].id for it in ways} == {"c244153e3e"}


@pytest.mark.parametrize(
    ("stack", "line"),
    [
        (["f /build/x.cpp 1 ~/env/site-packages/other/x.so", *SCRIPT], 3),
        (["f - 0 ~/scratch/mine.so", *SCRIPT], 3),
        (["f ~/mine/x.cpp 1 ~/env/site-packages/mine/x.so", *SCRIPT], 1),
        (["f ~/mpi4py/MPI.c 1 ~/lib/mpi4py/MPI.cpython-312.so", *SCRIPT], 3),
        (["f ~/bench/cupy/halo.py 1 python", *SCRIPT], 1),
        (["f /usr/lib64/python3.12/contextlib.py 1 python", *SCRIPT], 3),
        (["f ~/mine/halo.py 1 python", *SCRIPT], 1),
        (["f ~/scratch/env/site-packages/other/x.py 1 python", *SCRIPT], 3),
        (["f ~/site-packages/torch/x.py 1 python", "g ~/site-packages/mine/x.py 2 python"], 2),
    ],
)
def test_under_python(program, stack, line):
    assert program.line(*stack) == line


@pytest.mark.parametrize("function", ["step._omp_fn.0", ".omp_task_entry."])
def test_an_outlined_function_is_the_users(program, function):
    stack = f"{function} ~/app/step.f90 1 {APP}", "GOMP_task - 0 /lib/libgomp.so.1", *USER
    assert program.line(*stack, directory="app") == 1


@pytest.mark.parametrize(
    ("stack", "said"),
    [
        ([f"f ~/app/extern/grid/a.h 1 {APP}", f"step{{}} - 0 {APP}"], "build with -g"),
        ([f"f ~/app/extern/grid/a.h 1 {APP}", f"g ~/app/extern/grid/a.h {{}} {APP}"], "--source"),
        (["- - 1 jit", "- - {} jit", f"run /build/runtime.c 9 {APP}"], "compiled during the run"),
    ],
)
def test_no_line_is_better_than_a_wrong_one(program, stack, said):
    for n in (2, 4):
        program.race([it.format(n) for it in stack], [it.format(n + 1) for it in stack])
    audit = program.audited("app")
    assert [(it.earlier.file, it.later.file) for it in audit.findings] == [(None, None)] * 2
    assert said in terminal.text(audit)


def test_a_race_inside_one_call_of_the_users_says_so(program):
    inside = [f"solve - {n} /lib/libsolver.so" for n in (1, 2)]
    program.race([inside[0], *USER], [inside[1], *USER])
    assert program.audited().findings[0].fix.endswith("the wait may belong inside solve")


TORCH = "~/site-packages/torch/lib/libtorch_cpu.so"


@pytest.mark.parametrize(
    ("stack", "kernel", "title", "wait"),
    [
        (
            [f"amrex::ParallelFor<F> /a/AMReX_GpuLaunch.H 1 {APP}", *USER],
            "void amrex::launch_global<256, F>(F)",
            "amrex::ParallelFor",
            "amrex::Gpu::streamSynchronize()",
        ),
        (
            [f"Kokkos::parallel_for /a/Kokkos_A.hpp 1 {APP}", f"launch /a/YAKL.h 1 {APP}", *USER],
            "void Kokkos::Impl::launch<F>(F)",
            "Kokkos::parallel_for",
            "Kokkos::fence()",
        ),
        (
            [f"yakl::c::parallel_for<F> /a/YAKL_parallel_for.h 1 {APP}", *USER],
            "void yakl::c::hipKernel<F>(F)",
            "yakl::parallel_for",
            "yakl::fence()",
        ),
        (
            [f"at::_ops::add__Tensor::call(A) - 0 {TORCH}", *SCRIPT],
            "void at::native::elementwise_kernel<4>(int)",
            "PyTorch's add_",
            "stream.synchronize() on the stream of run.py:3",
        ),
        (
            ["f - 0 ~/site-packages/cupy/cuda/function.cpython-312.so", *SCRIPT],
            "cupy_add__float64",
            "cupy_add__float64",
            "stream.synchronize()",
        ),
        (
            ["launch ~/site-packages/numba_cuda/numba/cuda/dispatcher.py 1 python", *SCRIPT],
            "__main__::pack[abi:v1][abi:cw51](Array<double, 1>)",
            "pack",
            "stream.synchronize()",
        ),
        # The framework only calls the user's code, or is called from another language.
        ([USER[0], f"run /a/AMReX_Amr.cpp 1 {APP}", USER[1]], "k(int)", "", "hipStreamSync"),
        ([f"f - 0 {TORCH}", *USER], "void at::native::k<4>()", "PyTorch's kernel", "hipStreamSync"),
    ],
)
def test_a_frameworks_words(program, stack, kernel, title, wait):
    program.race(stack, [stack[-1].replace(" 3 ", " 4 ")], kernel)
    (finding,) = program.audited().findings
    assert finding.earlier.title == title and finding.fix.startswith(f"call {wait}")


def test_a_label_is_one_plain_string_in_a_file_that_is_as_old_as_the_build(tmp_path):
    lines = (
        'parallel_for("a", n, f);',
        'Kokkos::parallel_reduce(\n"b" , n, f, sum);',
        'parallel_for("c" + name, n, f);',
        'parallel_for("d", n, f); parallel_for(label, n, f);',
    )
    (path := tmp_path / "app.cpp").write_text("\n".join(lines))
    os.utime(path, (100, 100))
    assert labels_in(*as_built(path, dict.fromkeys(range(1, 6), 100))) == {1: "a", 2: "b"}
    assert labels_in(*as_built(path, {1: 99})) == {}


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--source", "nowhere", "--", "true"], "nowhere is not a folder"),
        (["--source", ".", "--force", ".", "--", "true"], "takes no --source"),
        (["--source", "/elsewhere", "--traces", "."], "Its files are in /src."),
    ],
)
def test_a_wrong_source_is_refused(tmp_path, monkeypatch, capfd, words, said):
    (trace := Trace()).alloc()
    trace.save(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["audit", *words]) == 2 and said in capfd.readouterr().err
    assert not Path("findings.json").exists()
