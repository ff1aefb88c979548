"""Queries about the shared libraries that this process has already loaded."""

import ctypes
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from coherence.gpu.native import mapped


def loaded(name: str) -> list[str]:
    """The mapped files of one library, also under the hashed name that a wheel gives it."""
    whole = re.compile(rf"{re.escape(name)}(-[0-9a-f]+)?\.so")
    return [path for path in mapped(name) if whole.match(Path(path).name)]


def function(path: str | None, name: str) -> Any:
    """None if the library lacks it. Nothing new is loaded; no path means the global scope."""
    with suppress(OSError, AttributeError):
        return getattr(ctypes.CDLL(path, os.RTLD_NOLOAD), name)
    return None


def library_of(symbol: Any) -> str:
    """The file that a function's code is in."""
    info = (ctypes.c_char_p * 4)()  # a Dl_info, whose first field is the file's name
    found = function(None, "dladdr")(ctypes.cast(symbol, ctypes.c_void_p), info)
    return os.path.realpath(os.fsdecode(info[0])) if found and info[0] else ""


def suffix(path: str) -> str:
    """1.14.0, of libhsa-runtime64.so.1.14.0."""
    return Path(path).name.partition(".so.")[2]


def linked_major(path: str, name: str) -> int | None:
    """The major version of the library `name` that a file was linked against."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        if found := re.search(rb"\0%s\.so\.(\d+)\0" % name.encode(), data):
            return int(found[1])
    return None
