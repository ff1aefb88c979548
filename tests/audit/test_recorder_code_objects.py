"""Kernels' names and pointer arguments, from code objects that hipcc has built."""

import ctypes
import struct
import subprocess
from pathlib import Path

import pytest
from tools import need

from coherence.audit.trace import records as r
from coherence.audit.trace.read import records

PROGRAMS = Path(__file__).with_name("programs")
MIXED = "mixed", [4, 8]
IMAGES = {"elf": MIXED, "bundle": MIXED, "compressed-2": MIXED, "compressed-3": MIXED}
IMAGES |= {"unknown": ("mixed", [])}


def compressed(bundle, version):
    """As clang-offload-bundler has it, but for the hash."""
    zstd, room = ctypes.CDLL("libzstd.so.1"), ctypes.create_string_buffer(len(bundle))
    size = zstd.ZSTD_compress(room, len(room), bundle, len(bundle), 3)
    header = struct.Struct("<4sHHIIQ" if version == 2 else "<4sHHQQQ")
    return header.pack(b"CCOB", version, 1, header.size + size, len(bundle), 0) + room[:size]


@pytest.fixture(scope="module")
def launches(audit, tmp_path_factory):
    """Each launch's kernel, and its pointers as offsets in the one allocation."""
    folder = tmp_path_factory.mktemp("code-objects")
    hipcc = need("hipcc", 'hipcc: eval "$(bash .ci/rocm)"'), "--offload-arch=gfx90a", "-O1"
    for words in (
        (*hipcc, "-c", PROGRAMS / "code_object.hip", "-o", "app.o"),
        (need("gcc"), "-shared", "-fPIC", PROGRAMS / "idle_runtime.c", "-o", "libamdhip64.so"),
        (need("g++"), "-no-pie", "app.o", folder / "libamdhip64.so", "-o", "app"),
        (need("objcopy"), "-O", "binary", "--only-section=.hip_fatbin", "app", "bundle"),
    ):
        subprocess.run(words, cwd=folder, check=True)
    bundle = (folder / "bundle").read_bytes()
    (folder / "elf").write_bytes(bundle[bundle.index(b"\x7fELF") :])
    (folder / "unknown").write_bytes(compressed(bundle, 4))
    for version in (2, 3):
        (folder / f"compressed-{version}").write_bytes(compressed(bundle, version))

    ran = audit(folder / "app", *(folder / name for name in IMAGES))
    assert ran.code == 0, ran.output
    (path,) = (ran.folder / "traces").glob("*.trace")
    every = list(records(path))
    (start,) = (it.start for it in every if isinstance(it, r.Allocate))
    names = {it.number: it.name.decode() for it in every if isinstance(it, r.Kernel)}
    return [
        (names[it.kernel], [pointer - start for pointer in it.pointers])
        for it in every
        if isinstance(it, r.Launch)
    ]


def test_a_programs_own_kernels(launches):
    none, mixed, (name, pointers) = launches[:3]
    assert (none, mixed, pointers) == (("none()", []), MIXED, [12])
    assert name.startswith("void for_each<main::{lambda")


def test_each_form_of_a_modules_image(launches):
    assert dict(zip(IMAGES, launches[3:], strict=True)) == IMAGES
