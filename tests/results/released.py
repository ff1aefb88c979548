"""A real run as an earlier kit stored it: the default suite on an H200, with 2 ranks."""

import lzma
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from coherence.results.read import read

PACKED = Path(__file__).with_name("samples") / "h200.jsonl.xz"


def unpack_h200(folder):
    """Writes the results file into the folder, and returns its path."""
    path = Path(folder, "h200.jsonl")
    path.write_bytes(lzma.decompress(PACKED.read_bytes()))
    return path


@cache
def h200():
    """The file as it is read. Tests share it, so they must not change it."""
    with TemporaryDirectory() as folder:
        return read(unpack_h200(folder))
