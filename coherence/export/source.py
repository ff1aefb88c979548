"""C++ as text: the kit's kernels, dropping what is unused, CUDA's names, and safe comments."""

import re
import textwrap
from pathlib import Path

GPU = Path(__file__).parents[1] / "gpu"

# All C++ here is written in HIP's names. The first pattern that fits a name gives CUDA's.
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
DEFINITION = re.compile(
    r"(?:^//.*\n)*^(?:#define \w+[ (]|[A-Za-z_\[]).*\n(?:(?:[ }]|#pragma).*\n)*", re.M
)
DEFINED = re.compile(r"(?:#define|struct|enum) (\w+)|\b(?!alignas)(\w+)(?:[(\[;]| =)")
NOT_CODE = re.compile(r'//.*|"(?:\\.|[^"\\\n])*"')


def kernels(api: str) -> str:
    """The kernels that the kit itself runs, with the other vendor's branch left out."""
    _, _, source = (GPU / "kernels.cu").read_text().partition("\n")
    branches = re.compile(r"#ifdef __HIP__\n(.*?)#else\n(.*?)#endif\n", re.S)
    return branches.sub(r"\1" if api == "hip" else r"\2", source).replace('extern "C" ', "")


def image_kernel() -> list[str]:
    """The lines of the module cases' kernel, in which NAME and BODY stand for 0 or 1."""
    found = DEFINITION.search((GPU / "image.cu").read_text())
    assert found
    return [line for line in found.group().splitlines() if not line.startswith("//")]


def pruned(source: str) -> str:
    """Drops each top-level definition that `main` does not need, with its comment."""
    uses: dict[str, set[str]] = {}
    for definition in DEFINITION.findall(source):
        uses.setdefault(_name(definition), set()).update(re.findall(r"\w+", _code(definition)))
    needed, waiting = set(), {"main"}
    while waiting:
        needed |= waiting
        waiting = {name for user in waiting for name in uses[user] & uses.keys()} - needed

    def kept(found: re.Match[str]) -> str:
        return found.group() if _name(found.group()) in needed else ""

    return re.sub(r"\n{3,}", "\n\n", DEFINITION.sub(kept, source))


def _code(definition: str) -> str:
    return NOT_CODE.sub("", definition)


def _name(definition: str) -> str:
    found = DEFINED.search(_code(definition))
    assert found, definition
    return found.group(1) or found.group(2)


def in_cuda(source: str) -> str:
    def renamed(name: re.Match[str]) -> str:
        for pattern, replacement in CUDA_NAMES.items():
            if found := re.fullmatch(pattern, name.group()):
                return found.expand(replacement)
        return name.group()

    return re.sub(r"\b(?:hip|HIP)\w+", renamed, source)


def comment(text: str, indent: str = "") -> str:
    """Any text as `//` lines. A backslash at a line's end would swallow the line after it."""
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
