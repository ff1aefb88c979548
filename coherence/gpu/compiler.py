"""The kernel sources, and compiling them in a child: a broken hiprtc can end its process."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from coherence.errors import NotReady

# Both compilers cache under the home folder, to which every node would then write.
NO_CACHES = {"AMD_COMGR_CACHE": "0", "CUDA_CACHE_DISABLE": "1"}
IMAGES = [(name, body) for name in (0, 1) for body in (0, 1)]


def kernel_source() -> str:
    return Path(__file__).with_name("kernels.cu").read_text()


def running_source() -> str:
    return kernel_source() + Path(__file__).with_name("running.cu").read_text()


def image_source(name: int, body: int) -> str:
    source = Path(__file__).with_name("image.cu").read_text()
    return source.replace("NAME", str(name)).replace("BODY", str(body))


def compile_in_subprocess(backend: str, sources: Sequence[str], arch: str) -> list[bytes]:
    child = subprocess.run(
        [sys.executable, "-m", __name__],
        input=pickle.dumps((backend, sources, arch)),
        capture_output=True,
        env=os.environ | NO_CACHES,
        cwd=Path(__file__).parents[2],  # so that the child imports this copy of the kit
    )
    if child.returncode:
        message = child.stderr.decode(errors="replace").strip()[-2000:]
        raise NotReady(
            f"the {backend} run-time compiler could not build the kernels for {arch} "
            f"(exit status {child.returncode}).\n{message}".rstrip(),
            fix="Check that the compiler belongs to the loaded runtime.",
        )
    codes: list[bytes] = pickle.loads(
        child.stdout[child.stdout.rindex(OUTPUT_MARKER) + len(OUTPUT_MARKER) :]
    )
    return codes


def run_compiler(rtc: Any, prefix: str, output: str, source: str, option: str) -> bytes:
    """hiprtc and NVRTC differ in their prefix, and in what they call the code object."""

    def call(name: str, *arguments: object) -> Any:
        status, *values = getattr(rtc, prefix + name)(*arguments)
        if status and name != "CompileProgram":
            sys.exit(f"{prefix}{name} failed with status {int(status)}")
        return values[0] if values else status

    def fetch(what: str) -> bytes:
        text = bytearray(call(f"Get{what}Size", program))
        call(f"Get{what}", program, text)
        return bytes(text)

    program = call("CreateProgram", source.encode(), b"coherence.cu", 0, [], [])
    if call("CompileProgram", program, 1, [option.encode()]):
        sys.exit(fetch("ProgramLog").rstrip(b"\0").decode(errors="replace"))
    return fetch(output)


OUTPUT_MARKER = b"\0coherence code objects\0"  # a compiler may print to standard output too

if __name__ == "__main__":
    backend, sources, arch = pickle.load(sys.stdin.buffer)
    binding = import_module(f"coherence.gpu.{backend}")
    try:
        compiled = [binding.compile_source(source, arch) for source in sources]
    except (ImportError, RuntimeError, OSError) as error:
        sys.exit(str(error))
    sys.stdout.buffer.write(OUTPUT_MARKER + pickle.dumps(compiled))
