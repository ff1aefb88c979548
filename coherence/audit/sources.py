"""Tells the user's source files from a library's. What it learns from the file system is cached
beside the traces, so that the answer is the same on another machine."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from coherence.audit import projects
from coherence.audit.depend_clauses import depends_in
from coherence.audit.findings import Frame
from coherence.audit.folder import Run, read_or
from coherence.audit.labels import labels_in
from coherence.errors import InputError
from coherence.report.words import some
from coherence.results.grouping import grouped

MAIN = ("main", "MAIN__", "_QQmain")
INSTALLED = re.compile(
    r"/(site|dist)-packages/|/_deps/|/\.julia/(packages|compiled|artifacts)/|/opt/spack/"
    r"|^/usr/local/include/|^/(usr/local|opt)/(cuda|rocm|nvidia)[-.\d]*/|/include/cccl/"
    r"|nvcc_internal_\w+$"
)
C_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".C", ".hpp")
MAX_FOLDERS = 5


class SourceFile(msgspec.Struct, frozen=True):
    path: str  # absolute, and without symbolic links
    boundary: str | None = None  # see projects.py
    project: str | None = None
    labels: dict[int, str] = {}  # of the kernels that it launches, by line
    depends: dict[int, bool] = {}  # by line: whether that OpenMP directive has a depend clause


class Sources:
    def __init__(self, stored: Path, run: Run, frames: Mapping[Frame, int]) -> None:
        """`frames` has all frames of the run, each with the time at which its module was built."""
        self._files = read_or(stored, dict[str, SourceFile], {})
        self._survey(stored, run, frames)
        self._names = {it.file for it in frames if it.file}
        mains = (self._file(it.file) for it in frames if it.file and it.function in MAIN)
        programs = {it.project for it in mains if it.project and not INSTALLED.search(it.path)}
        self._home = [run.project] if run.project else []
        self.named = [it for it in run.sources if self._matches(it)]
        self.hinted = True  # whether the user chose the roots, by --source or by where the job ran
        if self.named:
            inside = (it for it in programs if any(_under(it, root) for root in self.named))
            self._roots = [*self.named, *inside]
            if not any(self._within(name, self._roots) for name in self._names):
                clones = {self._file(name).boundary or "" for name in self._names}
                self._roots += (it for it in clones if os.path.dirname(it) in self.named)
        elif any(self._within(name, self._home) for name in self._names):
            self._roots = self._home
        else:
            self._roots, self.hinted = sorted(programs), False
        self.own_path = cache(lambda name: self._within(name, self._roots))

    def owns(self, frame: Frame) -> bool:
        return bool(frame.file and self.own_path(frame.file))

    def is_placed(self, frame: Frame) -> bool:
        """A relative name that was not found could be anywhere."""
        return os.path.isabs(self._file(frame.file or "").path)

    def is_installed(self, frame: Frame) -> bool:
        """An extension that the user installed still has its sources, and does not count."""
        if self.owns(frame):
            return False
        if frame.file not in self._files and INSTALLED.search(frame.module):
            return True
        return bool(INSTALLED.search(self._file(frame.file or "").path))

    def is_nested(self, frame: Frame) -> bool:
        """Whether it is in another project inside the user's, such as a submodule."""
        boundary = self._file(frame.file or "").boundary
        vendored = projects.DEPENDENCIES.fullmatch(Path(boundary or "").parent.name)
        around = (*self._roots, *(self._home if self.hinted or vendored else ()))
        return not self.owns(frame) and any(_under(boundary, it) for it in around)

    def label(self, frame: Frame) -> str:
        return self._file(frame.file).labels.get(frame.line or 0, "") if frame.file else ""

    def depends(self, frame: Frame) -> bool | None:
        """None if the directive could not be read. Only Fortran's can have lost its clause."""
        if (frame.file or "").endswith(C_SUFFIXES):
            return False
        return self._file(frame.file or "").depends.get(frame.line or 0)

    def require(self, given: Sequence[Path], traces: str) -> None:
        """Raises if a folder of --source holds none of the run's source files."""
        for folder in given:
            if any(map(self._matches, spellings([folder]))):
                continue
            seen = grouped(sorted(self._names), os.path.dirname)
            likely = sorted(seen, key=lambda it: (not it.startswith("/"), it.startswith("/usr/")))
            found = f"Its files are in {some(likely, MAX_FOLDERS)}." if seen else "Build with -g."
            raise InputError(
                f"no call of the run came from a source file under --source {folder}. {found} The "
                f"traces are kept: run `coherence audit --traces {traces} --source DIR`."
            )

    def _file(self, name: str) -> SourceFile:
        return self._files.get(name) or SourceFile(name)

    def _matches(self, folder: str) -> bool:
        return any(_under(it, folder) or _under(self._file(it).path, folder) for it in self._names)

    def _within(self, name: str, roots: Iterable[str]) -> str | None:
        """The file's path from the root that it belongs to."""
        file = self._file(name)
        for root in roots:
            # --source may also name a folder that exists only in the debug information.
            for path in (file.path, name) if root in self.named else (file.path,):
                if _under(path, root) and not _under(file.boundary, root):
                    rest = path.removeprefix(root.rstrip("/"))
                    if not INSTALLED.search(rest):
                        return rest
        return None

    def _survey(self, stored: Path, run: Run, frames: Mapping[Frame, int]) -> None:
        before = len(self._files)
        for name, its in grouped(frames, lambda it: it.file).items():
            if not name or name in self._files:
                continue
            if path := _find(name, its[0].module, run):
                around = projects.boundary(path.parent), projects.project(path.parent)
                boundary, project = (str(it) if it else None for it in around)
                text, lines = as_built(path, {it.line: frames[it] for it in its if it.line})
                read = labels_in(text, lines), depends_in(text, lines)
                self._files[name] = SourceFile(str(path), boundary, project, *read)
        if len(self._files) > before:
            with suppress(OSError, UnicodeError):  # the folder may belong to another user
                stored.write_bytes(msgspec.json.encode(self._files))


def spellings(folders: Iterable[Path]) -> list[str]:
    """Debug information may name a folder with its symbolic links, or without them."""
    both = (form(it) for it in folders for form in (os.path.abspath, os.path.realpath))
    return list(dict.fromkeys(map(stored_path, both)))


def stored_path(path: str | Path) -> str:
    """The path as valid text, like the names from a trace."""
    return os.fsencode(path).decode(errors="replace")


def _find(name: str, module: str, run: Run) -> Path | None:
    """A relative name starts where the compiler ran, which is usually near its output."""
    near = Path(module).parents if os.path.isabs(module) else ()
    starts = (*near, run.directory, run.project, *run.sources)
    paths = [name] if os.path.isabs(name) else [os.path.join(it, name) for it in starts if it]
    return next((Path(os.path.realpath(it)) for it in paths if os.path.isfile(it)), None)


def as_built(path: Path, built: Mapping[int, int]) -> tuple[str, set[int]]:
    """The file's text, and those of the lines that were built after its last change."""
    try:
        changed, text = int(path.stat().st_mtime), path.read_text(errors="replace")
    except OSError:
        return "", set()
    return text, {line for line, time in built.items() if changed <= time}


def _under(path: str | None, folder: str) -> bool:
    return path is not None and path.startswith(f"{folder.rstrip('/')}/")
