"""Finds the project that a folder belongs to, from the files around it."""

import os
import re
from pathlib import Path

# A folder with one of these is a checkout, a submodule, or an environment of installed packages.
MARKS = (".git", ".hg", ".svn", "pyvenv.cfg", "conda-meta", ".spack")
BUILD_FILES = ("CMakeLists.txt", "Makefile", "meson.build", "pyproject.toml", "fpm.toml")
# Each folder inside one of these is another project.
DEPENDENCIES = re.compile(
    r"_deps|(site|dist)-packages|extern(als?)?|(third|3rd)[-_]?party|tpls?|vendor|subprojects",
    re.IGNORECASE,
)
PART = re.compile(r"src|source|bin|build.*")


def boundary(folder: Path) -> Path | None:
    """The nearest folder, from this one up, at which one project ends and another begins."""
    for it in _upward(folder):
        if DEPENDENCIES.fullmatch(it.parent.name) or _has(it, MARKS):
            return it
    return None


def project(folder: Path) -> Path | None:
    """Without a boundary, it is the top of the tree of build files."""
    if found := boundary(folder):
        return found
    for it in _upward(folder):
        if _has(it, BUILD_FILES):
            found = it
        elif found:
            break
    return found


def project_of_run(here: Path) -> Path | None:
    """The working directory may also be a build folder beside the sources."""
    whole = project(here) or (here.parent if PART.fullmatch(here.name) else here)
    return whole if _upward(whole) else None


def _upward(folder: Path) -> list[Path]:
    """The home folder and those above it hold everything, so they are no project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    return [it for it in (folder, *folder.parents) if not home.is_relative_to(it)]


def _has(folder: Path, names: tuple[str, ...]) -> bool:
    return any(os.path.exists(folder / name) for name in names)
