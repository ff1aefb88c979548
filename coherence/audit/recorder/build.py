"""Compiles the recorder on first use, and keeps it in the user's cache."""

import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from coherence.audit.recorder.wrappers import exports, source
from coherence.errors import NotReady

CPP = Path(__file__).with_name("cpp")
COMPILERS = ("g++", "c++", "clang++")
FLAGS = ("-std=c++17", "-O1", "-fPIC", "-pthread", "-fvisibility=hidden")
# CXX may be a wrapper that adds MPI or a GPU runtime.
LINK = ("-shared", "-Wl,--as-needed,--gc-sections")
# With a static C++ library, the recorder cannot force an older one on the application.
STATIC = ("-static-libstdc++", "-Wl,--exclude-libs,ALL")
# glibc 2.34 moved these into libc, with new versions. Linked against stubs that have no versions,
# the recorder also finds them in a container with an older glibc.
MOVED_TO_LIBC = {
    "libdl.so.2": "dladdr dlerror dlopen dlvsym",
    "libpthread.so.0": "pthread_detach pthread_getcpuclockid "
    "pthread_getspecific pthread_key_create pthread_key_delete "
    "pthread_once pthread_setspecific pthread_sigmask",
}
FIX = "Load a compiler for C++17, such as `module load gcc`, or name one with CXX=/path/to/g++."


def recorder() -> Path:
    text = source()
    headers = (path.read_text() for path in sorted(CPP.iterdir()))
    parts = [text, *FLAGS, *LINK, *MOVED_TO_LIBC.values(), *headers]
    parts += [platform.machine(), *platform.libc_ver(), os.environ.get("CXX", "")]
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "coherence"
    library = cache / f"recorder-{digest}.so"
    if not library.exists():
        try:
            cache.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=cache) as folder:
                _compile(Path(folder), text).replace(library)
        except OSError as error:
            raise NotReady(
                f"cannot store the recorder in {cache}: {error.strerror}.",
                fix="Set XDG_CACHE_HOME to a folder in which you can write.",
            ) from None
    return library


def _compile(folder: Path, text: str) -> Path:
    compiler = _compiler()
    print(f"Compiling the recorder with {compiler[0]}, once.", file=sys.stderr, flush=True)
    main, compiled, library = (folder / f"recorder.{suffix}" for suffix in ("cpp", "o", "so"))
    main.write_text(text)
    _check(_run(*compiler, *FLAGS, f"-I{CPP}", "-c", main, "-o", compiled))
    for name, functions in MOVED_TO_LIBC.items():
        stub = folder / f"{name}.cpp"
        stub.write_text("".join(f'extern "C" void {it}() {{}}\n' for it in functions.split()))
        soname = f"-Wl,-soname,{name}"
        _check(_run(*compiler, *LINK, "-nostdlib", soname, stub, "-o", folder / name))
    (script := folder / "exports").write_text(exports())
    link = [*compiler, *FLAGS, *LINK, "-Xlinker", f"--version-script={script}", str(compiled)]
    link += [*(str(folder / name) for name in MOVED_TO_LIBC), "-o", str(library)]
    if _run(*link, *STATIC).returncode:  # some systems have no libstdc++.a
        _check(_run(*link))
    return library


def _check(done: subprocess.CompletedProcess[str]) -> None:
    if done.returncode:
        output = "\n".join(done.stdout.strip().splitlines()[:12])
        raise NotReady(f"{done.args[0]} could not build the recorder:\n{output}", fix=FIX)


def _compiler() -> list[str]:
    """Cray's CC is no default, since it would link MPI and the GPU runtime into the recorder."""
    if given := shlex.split(os.environ.get("CXX", "")):
        if not shutil.which(given[0]):
            raise NotReady(f"CXX names {given[0]}, which is not a program.", fix=FIX)
        return given
    if found := next(filter(shutil.which, COMPILERS), None):
        return [found]
    raise NotReady("the recorder needs a C++ compiler, and none was found.", fix=FIX)


def _run(*words: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
