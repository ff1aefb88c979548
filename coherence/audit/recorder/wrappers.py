"""Generates the recorder's main C++ file: its headers, and a wrapper for each row of the table."""

import platform
from collections.abc import Iterator

from coherence.audit.confirm.plan import Action
from coherence.audit.recorder.modules import CUDA_LIBRARIES, INTERNAL
from coherence.audit.recorder.table import ROWS, driver
from coherence.audit.recorder.table.directives import DIRECTIVES
from coherence.audit.recorder.table.host import LIBC, OPENMP, HostRow
from coherence.audit.recorder.table.rows import Row
from coherence.audit.trace.records import HEADER
from coherence.site.launcher import RANK, SIZE

DELAY_MS = 20  # the length of a delay of --force, and of a probe
PARTS = (
    "contexts",
    "host_functions",
    "launches",
    "messages",
    "ordering",
    "process",
    "rccl",
    "transfers",
    "files",
    "openmp",
    "openacc",
    "gnu_target",
    "llvm_target",
)
IN_OPENMP = OPENMP + DIRECTIVES  # looked up in the OpenMP runtime of each caller
# x86-64 also has an older ABI for condition variables, whose callers must bypass the recorder.
CONDITIONS = ("pthread_cond_wait", "pthread_cond_timedwait")
VERSIONS = dict.fromkeys(CONDITIONS, "GLIBC_2.3.2") if platform.machine() == "x86_64" else {}
STD_NAMES = "_Z[!0-9N]*; _ZN[!8]*;"  # not _Z24hip... and _ZN8hip_impl..., which are wrappers
# What a wrapper returns if no library has its function.
MISSING = {"RUNTIME": 302, "LIBRARY": 2, "MPI": 16, "REGISTRATION": 0}


def source() -> str:
    return "\n".join(_lines()) + "\n"


def exports() -> str:
    """The linker's version script. It keeps the recorder's std templates from replacing others."""
    if not VERSIONS:
        return f"{{ local: {STD_NAMES} }};\n"
    # The other exports must have no version, so they cannot be listed.
    versioned = "".join(f"  {name};\n" for name in VERSIONS)
    return f"{VERSIONS[CONDITIONS[0]]} {{\nglobal:\n{versioned}local: {STD_NAMES}\n}};\n"


def _lines() -> Iterator[str]:
    yield f'#define TRACE_HEADER "{HEADER.decode().strip()}\\n"'
    yield f"#define DELAY_MS {DELAY_MS}"
    yield f"#define PLAN_ACTIONS {', '.join(it.name for it in Action)}"
    yield f'#define INTERNAL_MODULES "{INTERNAL}"'
    yield "#define CUDA_LIBRARIES " + ", ".join(f'"lib{name}"' for name in CUDA_LIBRARIES)
    yield f'#define DRIVERS_WORK "{driver.WORK}"'
    yield f'#define SECOND_CONTEXT "{driver.SECOND_CONTEXT}"'
    for macro, variables in (("RANK_VARIABLES", RANK), ("SIZE_VARIABLES", SIZE)):
        yield f"#define {macro} " + ", ".join(f'"{name}"' for name in variables)
    yield "#define OPENMP_NAMES " + ", ".join(f'"{name}"' for name, _ in _named(IN_OPENMP))
    yield from (f'#include "{part}.h"' for part in ("old_glibc", *PARTS))
    yield "namespace recorder {"

    names = sorted(name for row in ROWS for name in row.names)
    place = {name.symbol: f"functions[{index}]" for index, name in enumerate(names)}
    family = {name: row.family for row in ROWS for name in row.names}
    yield "static Function functions[] = {"
    for name in names:
        per_thread = str(name.per_thread).lower()
        yield f'  {{"{name.symbol}", "{name.shown}", {family[name]}, {name.api}, {per_thread}}},'
    yield "};"

    for number, row in enumerate(ROWS):
        yield from _body(number, row)
        arguments = "".join(f", {name}" for _, name in row.typed)
        for name in row.names:
            head = f"EXPORT Word wrap_{name.symbol}({row.parameters})"
            given = f"{place[name.symbol]}, __builtin_return_address(0){arguments}"
            yield f'{head} asm("{name.symbol}");'
            yield f"{head} {{ return body{number}({given}); }}"

    yield "Function* wrapped(const char* name) {"
    yield "  return look_up(std::begin(functions), std::end(functions), name);"
    yield "}"
    yield from _libc_wrappers()
    yield from _openmp_wrappers()
    yield "}  // namespace recorder"


def _named(rows: tuple[HostRow, ...]) -> list[tuple[str, HostRow]]:
    return [(name, row) for row in rows for name in row.names.split()]


def _libc_wrappers() -> Iterator[str]:
    yield "static LibcFunction libc[] = {"
    for name, _ in _named(LIBC):
        shown = name.strip("_").removesuffix("_chk").replace("64", "")
        version = f'"{VERSIONS[name]}"' if name in VERSIONS else "nullptr"
        yield f'  {{{{"{name}", "{shown}", LIBRARY, NO_API, false}}, {version}}},'
    yield "};"
    yield "void find_libc_functions() { find_all(std::begin(libc), std::end(libc)); }"
    for index, (name, row) in enumerate(_named(LIBC)):
        yield from _host_wrapper(name, row, f"LibcFunction& function = libc[{index}];")


def _openmp_wrappers() -> Iterator[str]:
    for index, (name, row) in enumerate(_named(IN_OPENMP)):
        user = "body" if "body" in row.parameters else "caller"
        yield from _host_wrapper(name, row, f"OpenMpFunction function({index}, Word({user}));")


def _host_wrapper(name: str, row: HostRow, function: str) -> Iterator[str]:
    head = f"EXPORT Word wrap_{name}({row.parameters})"
    yield f'{head} asm("{name}");'
    yield f"{head} {{"
    yield "  [[maybe_unused]] void* caller = __builtin_return_address(0);"
    yield f"  {function}"
    yield f"  [[maybe_unused]] auto real = [&] {{ return function({row.arguments}); }};"
    yield f"  {row.code}"
    yield "}"


def _body(number: int, row: Row) -> Iterator[str]:
    parameters = "".join(f", {kind} {name}" for kind, name in row.typed)
    forward = f"real({', '.join(name for _, name in row.typed)})"
    # The row of a large-count function comes right after the row of its int form.
    fallback = row.fallback.replace("PREVIOUS(", f"body{number - 1}(int_form(function), caller, ")
    skipped = {
        "REGISTRATION": "state == OFF || !the<Settings>().chosen",
        "MPI": "!call || !the<Mpi>().known",
    }.get(row.family, "!call")
    yield "[[gnu::noinline]]"
    yield f"static Word body{number}(Function& function, void* caller{parameters}) {{"
    yield f"  auto real = (Word(*)({', '.join(kind for kind, _ in row.typed)}))function.real();"
    yield f"  if (!real) {{ {fallback or f'return {MISSING[row.family]};'} }}"
    yield "  Call call(function, caller);"
    yield f"  if ({skipped}) return {forward};"
    yield f"  {row.before}"
    yield f"  Word result = {forward};"
    yield "  int status = result;"
    yield f"  if (!status) {{ {row.after} }}"
    yield f"  {row.always}"
    yield "  return result;"
    yield "}"
