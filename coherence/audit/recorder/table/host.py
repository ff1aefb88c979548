"""The functions of the C library and of OpenMP that order threads or use files."""

from typing import NamedTuple

from coherence.audit.recorder.table.rows import words


class HostRow(NamedTuple):
    """The code is C++. It sees the parameters, `caller`, `function`, and `real()` to pass on."""

    names: str
    parameters: str
    code: str

    @property
    def arguments(self) -> str:
        each = (it.split()[-1] for it in self.parameters.split(",") if it)
        return ", ".join(it for it in each if it != "...")


def _each(form: str, parts: str) -> str:
    """Replaces the star in `form` with each of the parts. A dash is the empty part."""
    return " ".join(form.replace("*", part.strip("-")) for part in parts.split())


LOCK = f"void* lock, {words(2)}"
TRIES = "- try timed clock"


def _lock(names: str, kind: str, writer: str = "false") -> HostRow:
    return HostRow(names, LOCK, f"return after_lock(lock, {kind}, caller, real(), {writer});")


def _unlock(name: str, kind: str) -> HostRow:
    return HostRow(name, "void* lock", f"before_unlock(lock, {kind}, caller); return real();")


THREADS = (
    _lock(_each("pthread_mutex_*lock", TRIES), "MUTEX"),
    _lock(_each("pthread_rwlock_*rdlock", TRIES), "READ_WRITE"),
    _lock(_each("pthread_rwlock_*wrlock", TRIES), "READ_WRITE", writer="true"),
    _lock(_each("pthread_spin_*lock", "- try"), "SPIN"),
    _lock(_each("sem_*wait", TRIES), "SEMAPHORE"),
    _unlock("pthread_mutex_unlock", "MUTEX"),
    _unlock("pthread_rwlock_unlock", "READ_WRITE"),
    _unlock("pthread_spin_unlock", "SPIN"),
    _unlock("sem_post", "SEMAPHORE"),
    HostRow(
        "pthread_mutex_init pthread_spin_init pthread_barrier_init sem_init",
        LOCK,
        "forget_lock(lock); return real();",
    ),
    HostRow(
        _each("pthread_cond_*wait", "- timed clock"),
        f"void* condition, void* mutex, {words(2)}",
        "ConditionWait wait(mutex, caller); return real();",
    ),
    HostRow("pthread_barrier_wait", "void* it", "return wait_at_barrier(it, caller, real);"),
    HostRow(
        "pthread_join " + _each("pthread_*join_np", "try timed clock"),
        f"pthread_t id, {words(3)}",
        "return join(id, caller, real);",
    ),
)


def _moving(names: str, parameters: str, direction: str, arguments: str) -> HostRow:
    code = f"return file_call(function, caller, {direction}, {arguments});"
    return HostRow(names, parameters, code)


BUFFER = f"int file, void* buffer, {words(3)}"
PARTS = f"int file, iovec* parts, int count, {words(2)}"
ITEMS = "void* buffer, size_t item, size_t count, void* file"
CHECKED_ITEMS = "void* buffer, size_t room, size_t item, size_t count, void* file"
VECTORS = "*v p*v p*v64 p*v2 p*v64v2"
FILE_CALLS = (
    _moving(_each("* __*_chk", "read pread pread64"), BUFFER, "FROM_FILE", "buffer, real"),
    _moving("write pwrite pwrite64", BUFFER, "TO_FILE", "buffer, real"),
    _moving(_each(VECTORS, "read"), PARTS, "FROM_FILE", "parts, count, real"),
    _moving(_each(VECTORS, "write"), PARTS, "TO_FILE", "parts, count, real"),
    _moving("fread fread_unlocked", ITEMS, "FROM_FILE", "buffer, real, item"),
    _moving("__fread_chk __fread_unlocked_chk", CHECKED_ITEMS, "FROM_FILE", "buffer, real, item"),
    _moving("fwrite fwrite_unlocked", ITEMS, "TO_FILE", "buffer, real, item"),
)


def _writing(names: str, parameters: str, condition: str = "true", result: str = "int") -> HostRow:
    folder = "folder" if "int folder" in parameters else "AT_FDCWD"
    code = f"return {condition} ? writing<{result}>({folder}, path, caller, real) : real();"
    return HostRow(names, parameters, code)


OPEN = "const char* path, int flags, Word mode"
WRITTEN = (
    _writing(_each("* __*_2", "open open64"), OPEN, "flags_write(flags)"),
    _writing(_each("* __*_2", "openat openat64"), f"int folder, {OPEN}", "flags_write(flags)"),
    _writing("creat creat64", "const char* path, Word mode"),
    _writing(
        "fopen fopen64 freopen freopen64",
        "const char* path, const char* mode, void* file",
        "mode && mode_writes(mode)",
        "FILE*",
    ),
    _writing("rename", "Word old, const char* path"),
    _writing("renameat renameat2", f"{words(2)}, int folder, const char* path, Word flags"),
)


def _gnu_region(names: str, first_word: str = "0") -> HostRow:
    rest = HostRow("", words(6), "")
    code = (
        f"ParallelRegion region(function, body, data, {first_word}); "
        f"return function(run_gnu_region, &region, {rest.arguments});"
    )
    return HostRow(names, f"void* body, Word* data, {rest.parameters}", code)


def _exclusive(enter: str, leave: str, parameters: str, name: str) -> tuple[HostRow, HostRow]:
    return (
        HostRow(enter, parameters, f"return after_enter({name}, real());"),
        HostRow(leave, parameters, f"before_leave({name}); return real();"),
    )


SCHEDULES = """
    static dynamic guided runtime nonmonotonic_dynamic nonmonotonic_guided nonmonotonic_runtime
    maybe_nonmonotonic_runtime
"""
LOCKS = "omp_*_lock omp_*_nest_lock omp_*_lock_ omp_*_nest_lock_"  # C's and Fortran's
OPENMP = (
    _gnu_region("GOMP_parallel GOMP_parallel_sections " + _each("GOMP_parallel_loop_*", SCHEDULES)),
    _gnu_region("GOMP_parallel_reductions", first_word="*data"),
    HostRow(
        "__kmpc_fork_call __kmpc_fork_teams",
        "Word place, int count, void* body, ...",
        "va_list rest; va_start(rest, body); fork_llvm(function, place, count, body, rest); "
        "va_end(rest); return 0;",
    ),
    HostRow(
        "GOMP_barrier GOMP_loop_end GOMP_sections_end __kmpc_barrier __kmpc_copyprivate",
        words(6),
        "return team_barrier(function, real);",
    ),
    HostRow(
        _each("GOMP_*_cancel", "barrier loop_end sections_end") + " __kmpc_cancel_barrier",
        words(2),
        "return team_barrier(function, real, true);",
    ),
    *_exclusive("GOMP_critical_start", "GOMP_critical_end", "", "function.unnamed_critical()"),
    *_exclusive("GOMP_critical_name_start", "GOMP_critical_name_end", "Word lock", "lock"),
    *_exclusive(
        "__kmpc_critical __kmpc_critical_with_hint",
        "__kmpc_end_critical",
        f"{words(2)}, Word lock, Word hint",
        "lock",
    ),
    *_exclusive(
        "GOMP_ordered_start __kmpc_ordered",
        "GOMP_ordered_end __kmpc_end_ordered",
        words(2),
        "function.ordered()",
    ),
    *_exclusive(_each(LOCKS, "set"), _each(LOCKS, "unset"), "Word lock", "lock"),
    HostRow(
        _each(LOCKS, "test"), "Word lock", "int got = real(); return after_enter(lock, got, got);"
    ),
    HostRow(_each(LOCKS, "init destroy"), "void* lock", "forget_lock(lock); return real();"),
)

LIBC = (*THREADS, *FILE_CALLS, *WRITTEN)
