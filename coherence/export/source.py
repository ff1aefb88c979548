"""Extracts the kit's kernels, converts HIP source to CUDA, and writes C++ comments."""

import re
import textwrap
from pathlib import Path

GPU = Path(__file__).parents[1] / "gpu"

# All C++ here is written with HIP's names. The first pattern that matches gives the CUDA name.
CUDA_NAMES = {
    r"hipHostMalloc": "cudaHostAlloc",
    r"hipHostMallocCoherent": "cudaHostAllocPortable | cudaHostAllocMapped",
    r"hipHostFree": "cudaFreeHost",
    r"hipModule_t": "CUmodule",
    r"hipFunction_t": "CUfunction",
    r"hipModuleLaunchKernel": "cuLaunchKernel",
    r"hipModule(\w+)": r"cuModule\1",
    r"hiprtcGetCode(\w*)": r"nvrtcGetCUBIN\1",
    r"hiprtc(\w+)": r"nvrtc\1",
    r"hipblas(\w+)": r"cublas\1",
    r"HIPBLAS(\w+)": r"CUBLAS\1",
    r"HIP_R_32F": "CUDA_R_32F",
    r"hipDeviceProp_t": "cudaDeviceProp",
    r"hipDeviceAttribute(\w+)": r"cudaDevAttr\1",
    r"hip([A-Z]\w+)": r"cuda\1",
}


def kernels(api: str) -> dict[str, str]:
    """The parts of the kernels that the kit itself runs, without the other vendor's branch."""
    branches = re.compile(r"#ifdef __HIP__\n(.*?)#else\n(.*?)#endif\n", re.S)
    parts: dict[str, str] = {}
    for name in ("kernels.cu", "running.cu"):
        source = (GPU / name).read_text().replace('extern "C" ', "")
        source = branches.sub(r"\1" if api == "hip" else r"\2", source)
        if api != "hip":
            source = re.sub(r"#if defined\(__gfx.*?#endif\n", "", source, flags=re.S)
        parts |= _parts(source)
    return parts


def image_kernel() -> list[str]:
    """The lines of the module cases' kernel, in which NAME and BODY stand for 0 or 1."""
    return _parts((GPU / "image.cu").read_text())["image"].splitlines()


def _parts(source: str) -> dict[str, str]:
    """The text from each `// part: NAME` line to the next, by name."""
    parts = {}
    for part in source.split("\n// part: ")[1:]:
        name, _, text = part.partition("\n")
        parts[name] = text.strip()
    return parts


def to_cuda(source: str) -> str:
    def renamed(name: re.Match[str]) -> str:
        for pattern, replacement in CUDA_NAMES.items():
            if found := re.fullmatch(pattern, name.group()):
                return found.expand(replacement)
        return name.group()

    return re.sub(r"\b(?:hip|HIP)\w+", renamed, source)


def comment(text: str, indent: str = "") -> str:
    """Wraps any text as `//` lines. None ends in a backslash, which would join the next to it."""
    plain = "".join(each if each.isprintable() else " " for each in text)
    lines = textwrap.wrap(
        plain,
        97,
        initial_indent=indent,
        subsequent_indent=indent and indent + "    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return "\n".join("// " + re.sub(r"(\\|\?\?/)$", r"\1 //", line) for line in lines) or "//"
