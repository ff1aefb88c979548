"""The recorder orders threads by what it has observed, and by nothing else."""

import shutil
import subprocess
import sys
from collections import defaultdict

import pytest
from audit.recording import PROGRAMS, recorded
from tools import need

from coherence.audit.trace import records as r

ORDERED = """
    create join async through_idle_thread thread_exit many_joins mutex trylock timedlock clocklock
    many_locks writer_reader reader_writer spin wait timedwait clockwait old_condition
    cancelled_wait barrier semaphore region_start region_end combined_loop task_reduction
    openmp_barrier loop_end sections_end single_end ordered critical named openmp_lock
    task_in_barrier task_in_region_end
"""
UNORDERED = """
    atomic after_create exit_alone after_unlock other_mutex failed_trylock new_mutex new_semaphore
    two_readers between_barriers runtime_lock in_region nowait inner_barrier two_names
"""


@pytest.fixture(scope="module")
def program(stand_in):
    return stand_in.compile(PROGRAMS / "threads.cpp", "-O2", "-fopenmp")


@pytest.fixture
def run(recorder_env, tmp_path):
    return lambda *command, **options: recorded(recorder_env, tmp_path, *command, **options)


def marked(size):
    return lambda it: isinstance(it, r.Memset) and it.dst.size == size


def ordered(trace, is_first=None):
    """Whether each second call comes after each first one, of which one is on another thread."""
    is_first, is_second = is_first or marked(1), marked(2)
    firsts = {index for index, it in enumerate(trace) if is_first(it)}
    assert len({it.thread for it in trace if is_first(it) or is_second(it)}) > 1
    known, released, ended, answers = defaultdict(set), {}, set(), []
    for index, it in enumerate(trace):
        assert getattr(it, "thread", None) not in ended
        if isinstance(it, r.Release):
            assert it.key not in released
            released[it.key] = set(known[it.thread])
        elif isinstance(it, r.Acquire):
            known[it.thread] |= released[it.key]
        elif isinstance(it, r.ThreadEnd):
            ended.add(it.thread)
        elif index in firsts:
            known[it.thread].add(index)
        elif is_second(it):
            answers.append(known[it.thread] == firsts)
    assert firsts and answers
    return all(answers)


def library(folder, source, name, *flags):
    words = need("gcc"), "-shared", "-fPIC", PROGRAMS / source, *flags, "-o", folder / name
    subprocess.run(words, check=True)
    return folder / name


@pytest.mark.parametrize("case", ORDERED.split())
def test_it_orders_two_calls(run, program, case):
    assert ordered(run(program, case)[1])


@pytest.mark.parametrize("case", UNORDERED.split())
def test_it_orders_nothing(run, program, case):
    assert not ordered(run(program, case)[1])


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_hit_lies_on_its_side_of_an_unlock(run, program, when):
    _, trace = run(program, f"hit_{when}_unlock")
    if any(isinstance(it, r.NoWatchpoints) for it in trace):
        pytest.skip("the system refuses watchpoints")
    assert ordered(trace, lambda it: isinstance(it, r.CpuAccess)) == (when == "before")


def test_one_thread_writes_nothing(run, program):
    assert not [it for it in run(program, "alone")[1] if isinstance(it, r.Release | r.Acquire)]


def test_threads_are_numbered_as_they_are_created(run, program):
    _, trace = run(program, "numbers")
    threads = {it.dst.size: it.thread for it in trace if isinstance(it, r.Memset)}
    assert threads == {2: 2, 3: 3, 4: 4, 5: 1 << 30}
    assert [it.thread for it in trace if isinstance(it, r.ThreadEnd)][:3] in ([3, 2, 4], [2, 3, 4])


def test_an_allocators_mutex_orders_nothing(run, program, tmp_path):
    allocator = library(tmp_path, "locking_malloc.c", "libjemalloc.so.2")
    assert not ordered(run(program, "malloc", preload=allocator)[1])


def test_an_unknown_allocator_is_unharmed(run, program, tmp_path):
    allocator = library(tmp_path, "locking_malloc.c", "libown.so")
    run(program, "hit_before_unlock", preload=allocator)


@pytest.mark.parametrize("case", ["lock", "gil"])
def test_pythons_locks_order_and_its_gil_does_not(run, stand_in, case):
    _, trace = run(sys.executable, PROGRAMS / "threads.py", case, env=stand_in.env())
    assert ordered(trace) == (case == "lock")


@pytest.mark.parametrize("case", ["wait", "barrier", "loop_end", "task_reduction"])
def test_a_rank_that_does_not_record_runs(run, program, case):
    assert run(program, case, env={"COHERENCE_AUDIT_RANKS": "1-1"})[1] == []


def test_each_module_keeps_its_own_openmp_runtime(run, tmp_path):
    said = subprocess.check_output([need("gcc"), "-print-file-name=libgomp.so"], text=True)
    copy = shutil.copy(said.strip(), tmp_path / "libgomp.so.7")
    copy.write_bytes(copy.read_bytes().replace(b"libgomp.so.1\0", b"libgomp.so.7\0"))
    library(tmp_path, "openmp_plugin.c", "one.so", "-fopenmp")
    library(tmp_path, "openmp_plugin.c", "two.so", "-fopenmp", copy, f"-Wl,-rpath,{tmp_path}")
    script = """if True:
        from ctypes import CDLL, RTLD_GLOBAL
        two, one = CDLL("./two.so"), CDLL("./one.so", RTLD_GLOBAL)
        print(one.count(), two.count(), "libgomp.so.7" in open("/proc/self/maps").read())
    """
    assert run(sys.executable, "-c", script)[0] == "3 3 True\n"
