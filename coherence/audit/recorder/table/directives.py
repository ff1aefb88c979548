"""The entry points and routines of OpenMP offload and OpenACC, under GCC and LLVM."""

from collections.abc import Iterator

from coherence.audit.recorder.table.host import HostRow
from coherence.audit.recorder.table.rows import words


def _recorded(names: str, parameters: str, code: str, shown: str = "function.name()") -> HostRow:
    """The code also sees `call`, and runs only if the call is recorded."""
    start = (
        "if (!follows_directives(function)) return real();\n  "
        f"Directive call({shown}, caller); if (!call) return real();"
    )
    return HostRow(names, parameters, f"{start}\n  {code}")


def _variadic(names: str, parameters: str, call: str) -> HostRow:
    code = (
        f"va_list rest; va_start(rest, {parameters.split()[-1]}); Word result = {call}; "
        "va_end(rest); return result;"
    )
    return HostRow(names, f"{parameters}, ...", code)


def _not_followed(names: str, shown: str = "function.name()", moves_data: bool = False) -> HostRow:
    start = "if (follows_directives(function)) start_offloading();\n  " if moves_data else ""
    return HostRow(names, words(16), f"{start}record_not_followed({shown}, caller); return real();")


def _with_async(names: str, parameters: str, code: str) -> Iterator[HostRow]:
    yield _recorded(names, parameters, f"int queue = NO_QUEUE; {code}")
    yield _recorded(f"{names.split()[0]}_async", f"{parameters}, {QUEUE}", code)


def _acc_data(name: str, step: str) -> HostRow:
    call = f"acc_data(function, caller, {step}, flags, {GNU_MAPS}, queue, waits, rest)"
    return _variadic(name, f"int flags, {MAPS}, int queue, int waits", call)


def _acc_routine(names: str, step: str, *clauses: str) -> Iterator[HostRow]:
    """The clauses are fields of MapItem."""
    item = "MapItem it{MapItem::DATA, {host, size}}; " + "".join(
        f"it.{c} = true; " for c in clauses
    )
    code = f"{item}return acc_routine(call, {step}, it, queue, real);"
    return _with_async(names, "Word host, size_t size", code)


def _acc_copy(name: str, from_device: str, to_device: str) -> Iterator[HostRow]:
    code = f"return acc_copy(call, {{from, to, size, {from_device}, {to_device}}}, queue, real);"
    return _with_async(name, "Word to, Word from, size_t size", code)


def _after(names: str, parameters: str, code: str) -> HostRow:
    return _recorded(names, parameters, f"Word result = real(); {code}; return result;")


QUEUE = "long queue"  # NVIDIA's routines take a long, and GCC's an int
MAPS = "size_t count, Word* addresses, size_t* sizes, uint16_t* kinds"
GNU_MAPS = "GnuMaps{count, addresses, sizes, kinds}"
ON_ACC = "OffloadDevice::of_openacc(), call"
OPENACC = (
    _variadic(
        "GOACC_parallel_keyed",
        f"int flags, Word kernel, {MAPS}",
        f"acc_kernel(function, caller, flags, kernel, {GNU_MAPS}, rest)",
    ),
    _acc_data("GOACC_enter_data", "ENTER"),
    _acc_data("GOACC_exit_data", "EXIT"),
    _acc_data("GOACC_enter_exit_data", f"enter_or_exit({GNU_MAPS})"),
    _acc_data("GOACC_update", "UPDATE"),
    _variadic(
        "GOACC_wait",
        "int queue, int waits",
        "acc_wait_directive(function, caller, queue, waits, rest)",
    ),
    _recorded(
        "GOACC_data_start",
        f"int flags, {MAPS}",
        f"return acc_begin_data(call, flags, {GNU_MAPS}, real);",
        '"acc data"',
    ),
    _recorded(
        "GOACC_declare",
        f"int flags, {MAPS}",
        f"auto maps = {GNU_MAPS};\n  "
        "return acc_work(call, enter_or_exit(maps), maps.items(), {}, real);",
        '"acc declare"',
    ),
    _recorded("GOACC_data_end", "", "return end_data_region(call, acc_region, real);"),
    *_acc_routine("acc_copyin acc_pcopyin acc_present_or_copyin", "ENTER", "to"),
    *_acc_routine("acc_create acc_pcreate acc_present_or_create", "ENTER"),
    *_acc_routine("acc_copyout", "EXIT", "from"),
    *_acc_routine("acc_copyout_finalize", "EXIT", "from", "deletes"),
    *_acc_routine("acc_delete", "EXIT"),
    *_acc_routine("acc_delete_finalize", "EXIT", "deletes"),
    *_acc_routine("acc_update_device", "UPDATE", "to"),
    *_acc_routine("acc_update_self", "UPDATE", "from"),
    *_with_async(
        "acc_attach",
        "Word pointer",
        "return acc_routine(call, ENTER, {MapItem::POINTER, {pointer, 0}}, queue, real);",
    ),
    *_acc_copy("acc_memcpy_to_device", "false", "true"),
    *_acc_copy("acc_memcpy_from_device", "true", "false"),
    *_acc_copy("acc_memcpy_device", "true", "true"),
    _recorded("acc_malloc", "size_t size", f"return allocate_on({ON_ACC}, size, real);"),
    _recorded("acc_free", "Word start", f"return free_on({ON_ACC}, start, real);"),
    _after("acc_deviceptr", "Word host", f"find_mapping({ON_ACC}, host)"),
    _after("acc_wait acc_async_wait", QUEUE, "record_queue_wait(call, queue, NO_QUEUE)"),
    _after("acc_wait_all acc_async_wait_all", "", "record_queue_wait(call, {}, NO_QUEUE)"),
    _after("acc_wait_async", f"{QUEUE}, long waiter", "record_queue_wait(call, queue, waiter)"),
    _after("acc_wait_all_async", "long waiter", "record_queue_wait(call, {}, waiter)"),
    _recorded("acc_async_test", QUEUE, "return acc_test(call, queue, real);"),
    _recorded("acc_async_test_all", "", "return acc_test(call, {}, real);"),
    _after("acc_get_cuda_stream", QUEUE, "record_queue_stream(call, queue, result)"),
    _after(
        "acc_set_cuda_stream",
        f"{QUEUE}, Stream stream",
        "record_queue_stream(call, queue, stream)",
    ),
    _recorded("acc_shutdown", "Word type", "forget_offload_memory(); return real();"),
)


def _gnu_target(name: str, step: str, kernel: bool = False) -> HostRow:
    first, last = ("Word kernel, ", ", Word* launch") if kernel else ("", "")
    given = (
        f"function, {step}, device, {GNU_MAPS}, flags, dependences" + kernel * ", kernel, launch"
    )
    parameters = f"int device, {first}{MAPS}, unsigned flags, Word* dependences{last}"
    return HostRow(name, parameters, f"return GnuTarget{{{given}}}.run(caller);")


GNU_TARGET = (
    _gnu_target("GOMP_target_ext", "COMPUTE", kernel=True),
    _gnu_target("GOMP_target_update_ext", "UPDATE"),
    _gnu_target("GOMP_target_enter_exit_data", "flags & GnuTarget::EXITS ? EXIT : ENTER"),
    _recorded(
        "GOMP_target_data_ext",
        f"int device, {MAPS}",
        f"return gnu_begin_data(call, device, {GNU_MAPS}, real);",
        '"omp target data"',
    ),
    _recorded("GOMP_target_end_data", "", "return end_data_region(call, target_region, real);"),
)


def _llvm_data(name: str, step: str) -> HostRow:
    arrays = (
        "Word* bases, Word* starts, Word* sizes, Word* kinds, const char** names, void** mappers"
    )
    maps = "{count, bases, starts, sizes, kinds, names, mappers}"
    return HostRow(
        f"__tgt_target_data_{name}_mapper __tgt_target_data_{name}_nowait_mapper",
        f"{PLACE}, int64_t device, uint32_t count, {arrays}, {words(4)}",
        f"return llvm_data(function, caller, {step}, place, device, {maps}, real);",
    )


PLACE = "char** place"
LLVM_TARGET = (
    HostRow(
        "__tgt_target_kernel",
        f"{PLACE}, int64_t device, Word teams, Word threads, Word kernel, LlvmKernel* it",
        "return llvm_kernel(function, caller, place, device, teams, threads, kernel, it);",
    ),
    _llvm_data("begin", "ENTER"),
    _llvm_data("end", "EXIT"),
    _llvm_data("update", "UPDATE"),
)

ON_OMP = "openmp_device(function, device), call"
ROUTINES = (
    _recorded(
        "omp_target_alloc", "size_t size, int device", f"return allocate_on({ON_OMP}, size, real);"
    ),
    _recorded(
        "omp_target_free", "Word start, int device", f"return free_on({ON_OMP}, start, real);"
    ),
    _after("omp_get_mapped_ptr", "Word host, int device", f"find_mapping({ON_OMP}, host)"),
    _recorded(
        "omp_target_memcpy",
        "Word to, Word from, size_t size, size_t to_offset, size_t from_offset, int target, "
        "int source",
        "return target_memcpy(call, openmp_device(function, target), "
        "openmp_device(function, source), to + to_offset, from + from_offset, size, real);",
    ),
    _not_followed(
        "omp_target_memcpy_async omp_target_memcpy_rect omp_target_memcpy_rect_async "
        "omp_target_memset omp_target_memset_async",
        moves_data=True,
    ),
)

SUBMIT = f"{words(2)}, LlvmTask* task"
LIST = "int count, LlvmDependence* list, int more, Word others"
WAITED = "if (follows_tasks(caller)) record_dependence_wait(llvm_dependences(count, list));\n "
END_GROUP = "if (end_task_group()) record_task_loop(caller);\n  return 0;"
TASKS = (
    HostRow(
        "GOMP_task",
        "GnuTask::Body body, void* data, GnuTask::Copy copy, size_t size, size_t alignment, "
        "bool deferred, unsigned flags, Word* dependences, Word priority, Word detach",
        "if (!follows_tasks(caller)) return real();\n  return GnuTask{0, body, data, copy, size, "
        "alignment, deferred, flags, dependences, priority, detach}.create(function);",
    ),
    HostRow(
        "GOMP_taskwait_depend",
        "Word* list",
        "real(); if (follows_tasks(caller)) record_dependence_wait(gnu_dependences(list));\n  "
        "return 0;",
    ),
    HostRow(
        "__kmpc_omp_target_task_alloc",
        f"{PLACE}, {words(6)}",
        "return prepare_target_task(caller, place, real());",
    ),
    HostRow(
        "__kmpc_task_allow_completion_event",
        SUBMIT,
        "LlvmTasks::prepared.detached = task; return real();",
    ),
    HostRow("__kmpc_omp_task", SUBMIT, "return LlvmTasks::submit(caller, task, {}, real);"),
    HostRow(
        "__kmpc_omp_task_with_deps",
        f"{SUBMIT}, {LIST}",
        "return LlvmTasks::submit(caller, task, llvm_dependences(count, list), real);",
    ),
    HostRow(
        "__kmpc_omp_task_begin_if0",
        SUBMIT,
        "if (follows_tasks(caller)) UndeferredTask::begin(task);\n  return real();",
    ),
    HostRow("__kmpc_omp_task_complete_if0", SUBMIT, "UndeferredTask::end(task); return real();"),
    HostRow("__kmpc_omp_wait_deps", f"{words(2)}, {LIST}", f"real(); {WAITED} return 0;"),
    HostRow(
        "__kmpc_omp_taskwait_deps_51",
        f"{words(2)}, {LIST}, int nowait",
        'real(); if (nowait) record_not_followed("omp taskwait nowait", caller);\n  '
        f"else {WAITED} return 0;",
    ),
    HostRow(
        "GOMP_taskwait __kmpc_omp_taskwait", words(2), "return wait_for_children(caller, real);"
    ),
    HostRow(
        "GOMP_taskgroup_start __kmpc_taskgroup", words(2), "begin_task_group(); return real();"
    ),
    HostRow("GOMP_taskgroup_end __kmpc_end_taskgroup", words(2), f"real(); {END_GROUP}"),
    # The end of a region that one thread runs waits for its tasks, as a group's end does.
    HostRow(
        "__kmpc_serialized_parallel",
        words(2),
        "if (follows_tasks(caller)) begin_task_group();\n  return real();",
    ),
    HostRow(
        "__kmpc_end_serialized_parallel",
        words(2),
        f"real(); if (!follows_tasks(caller)) return 0;\n  {END_GROUP}",
    ),
    _not_followed("GOMP_taskwait_depend_nowait", '"omp taskwait nowait"'),
    _not_followed("omp_fulfill_event omp_fulfill_event_", '"omp_fulfill_event"'),
    _not_followed(
        "GOMP_interop __tgt_interop_init __tgt_interop_use __tgt_interop_destroy", '"omp interop"'
    ),
    HostRow(
        "GOMP_taskloop GOMP_taskloop_ull __kmpc_taskloop __kmpc_taskloop_5",
        words(16),
        "if (scopes.group) scopes.group->has_loop = true;\n  real(); record_task_loop(caller); "
        "return 0;",
    ),
)

DIRECTIVES = (*OPENACC, *GNU_TARGET, *LLVM_TARGET, *ROUTINES, *TASKS)
