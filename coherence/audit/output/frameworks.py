"""The names and the fixes of frameworks, for users who never call the runtime themselves."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from coherence.audit.findings import Finding, Frame, Place
from coherence.audit.output import names
from coherence.report.words import plain


class Framework(NamedTuple):
    name: str
    files: str  # matches its source files, and its libraries
    namespace: str = ""
    wait: str = ""  # empty if its users call the runtime for that
    wait_for_null: str = ""  # set for Python, where `wait` is a method of a stream

    @property
    def in_python(self) -> bool:
        return bool(self.wait_for_null)

    def declares(self, function: str) -> bool:
        return bool(self.namespace) and names.bare(function).startswith(f"{self.namespace}::")


# One that is built on another comes first. Newer releases of YAKL leave the waiting to Kokkos.
FRAMEWORKS = (
    Framework(
        "PyTorch",
        r"-packages/torch/|/lib(torch|c10)\w*\.so|/ATen/|/torch/csrc/|/torchinductor_",
        "at",
        "stream.synchronize()",
        "torch.cuda.default_stream().synchronize()",
    ),
    Framework(
        "CuPy",
        r"-packages/cupy(x|_backends)?/|/cupy(_backends)?/.*\.cpython-",
        "",
        "stream.synchronize()",
        "cupy.cuda.Stream.null.synchronize()",
    ),
    Framework(
        "Numba",
        r"-packages/(numba_cuda/)?numba/(cuda|hip)/",
        "",
        "stream.synchronize()",
        "numba.cuda.synchronize()",
    ),
    Framework("Kokkos", r"/Kokkos_\w+\.[hc]pp$|/libkokkos\w*\.so", "Kokkos", "Kokkos::fence()"),
    Framework("YAKL", r"/YAKL(_\w+)?\.(h|cpp)$", "yakl", "yakl::fence()"),
    Framework(
        "AMReX",
        r"/AMReX(_\w+)?\.(H|cpp)$|/libamrex\w*\.so",
        "amrex",
        "amrex::Gpu::streamSynchronize()",
    ),
    Framework("RAJA", r"/include/RAJA/", "RAJA"),
    Framework("Thrust", r"/include/(cccl/)?thrust/|/thrust/(system|detail)/", "thrust"),
)
TORCH_OPERATION = re.compile(r"at::_ops::(\w+?)(_[A-Z]\w*|_out)?::(call|redispatch)")
# With these doubts, a wait is only a part of the fix.
NEEDS_MORE = {"threads", "string", "flag"}


def owner(frames: Sequence[Frame], kernel: str | None = None) -> Framework | None:
    seen = set(map(of_frame, frames))
    return next((it for it in FRAMEWORKS if it in seen or it.declares(kernel or "")), None)


@cache
def of_frame(frame: Frame) -> Framework | None:
    """Applications also add to a framework's namespace, so a known file decides."""
    for it in FRAMEWORKS:
        if any(re.search(it.files, path) for path in (frame.file or "", frame.module)):
            return it
    return None if frame.file else owner([], frame.function)


def title(place: Place, kernel: str | None, label: str) -> str:
    """A short name for a framework's kernel, or nothing if the kernel has a name of its own."""
    inner = _inside(place)
    framework = owner(inner, kernel) if kernel else None
    if not kernel or not framework:
        return ""
    if not framework.namespace:
        return names.clipped(names.bare(re.sub(r"\[abi:\w+\]", "", kernel)).rpartition("::")[2])
    functions = [names.bare(it.function) for it in reversed(inner) if of_frame(it) == framework]
    if framework.in_python:
        found = next(filter(None, map(TORCH_OPERATION.fullmatch, functions)), None)
        return f"PyTorch's {found[1] if found else 'kernel'}"
    if not framework.declares(kernel) and "<" not in kernel:
        return ""  # the user wrote this kernel, and only launches it through the framework
    operation = functions[0].rpartition("::")[2] if functions else ""
    if not operation.isidentifier():
        return f"{framework.name}'s kernel"
    labelled = f' "{names.clipped(label)}"' if label and operation.startswith("parallel_") else ""
    return f"{framework.namespace}::{operation}{labelled}"


def fix(finding: Finding) -> str:
    """The wait for the earlier call in its framework's terms, or nothing if there is none."""
    earlier, later, stream = finding.earlier, finding.later, finding.earlier.stream
    framework = owner(_inside(earlier), earlier.kernel)
    if not framework or not framework.wait or not stream or stream.of_directives:
        return ""
    unusual = any(it.graph or it.host_function for it in (earlier, later))
    if unusual or earlier.mode == "free" or NEEDS_MORE.intersection(finding.doubts):
        return ""
    # The fix goes before the later call, so it must be in that call's language.
    if not later.frame or later.frame.in_python != framework.in_python:
        return ""
    wait = framework.wait
    if framework.in_python:
        on_stream = f"{wait} on the stream of {names.where(earlier)}"
        wait = framework.wait_for_null if stream.kind == "null" else on_stream
    return plain(f"call {wait} before {names.where(later)}")


def _inside(place: Place) -> list[Frame]:
    """The frames between the user's line and the call."""
    if place.frame in place.stack and place.no_line != "library":
        return place.stack[: place.stack.index(place.frame)]
    return place.stack
