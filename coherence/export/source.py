"""Works on C++ as text: the kit's kernels, unused helpers, CUDA's names, and comments."""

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
# A line at the left margin, with the comment above it, and its body and the blank lines below.
TOP_LEVEL = re.compile(r"(?://.*\n)*.*\n(?:(?:#.*\n|\n)*[ }].*\n)*\n*")
COMMENT_OR_STRING = re.compile(r'//.*|"(?:\\.|[^"\\])*"')
# Of a macro, function, type or variable. A line that declares several variables has no match.
DEFINED_NAME = re.compile(r"(?:#define |\w[\w:<>* ]* )(?P<name>\w+)(?:[(\[;]| [=({])")


def kernels(api: str) -> str:
    """The kernels that the kit itself runs, without the other vendor's branches."""
    source = "\n".join(_below_heading(name) for name in ("kernels.cu", "running.cu"))
    branches = re.compile(r"#ifdef __HIP__\n(.*?)#else\n(.*?)#endif\n", re.S)
    source = branches.sub(r"\1" if api == "hip" else r"\2", source.replace('extern "C" ', ""))
    if api != "hip":
        source = re.sub(r"#if defined\(__gfx.*?#endif\n", "", source, flags=re.S)
    return source


def image_kernel() -> list[str]:
    """The lines of the module cases' kernel, in which NAME and BODY stand for 0 or 1."""
    return _below_heading("image.cu").partition("\n\n")[0].splitlines()


def _below_heading(name: str) -> str:
    return (GPU / name).read_text().partition("\n\n")[2]


def without_unused(source: str) -> str:
    """Leaves out each definition that no later code names, with its comment."""
    used = {"main", "capture"}  # capture() alone is called before it is defined
    kept = []
    for piece in reversed(TOP_LEVEL.findall(source)):
        code = COMMENT_OR_STRING.sub("", piece).lstrip()
        defined = DEFINED_NAME.match(code)
        if not defined or defined["name"] in used:
            kept.append(piece)
            used.update(re.findall(r"(?<!::)\b\w+", code))
    return "".join(reversed(kept))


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
