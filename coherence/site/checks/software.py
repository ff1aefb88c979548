"""Are the loaded libraries the ones that were meant, and do they fit together?"""

import os
import re

from coherence.gpu import Runtime
from coherence.results.facets import SETTING, Facet, Facets, differences, stack_facets
from coherence.results.schema import Stack
from coherence.site import environment, libraries, mpi, rocm
from coherence.site.checks.result import CheckResult
from coherence.site.stack import default_label

_MPI_MODULE = re.compile(r"mpich|open-?mpi|mvapich|hpc-?x|(?<![a-z])[io]?mpi(?![a-z0-9])", re.I)
_LOAD_ONE = "module load rocm/{}, and check that ROCM_PATH and LD_LIBRARY_PATH name no other"


def release(stack: Stack, expect_rocm: str | None) -> CheckResult | None:
    name, label, hip = "runtime", default_label(stack), stack.components.get("HIP")
    subject = {"simulator": "the simulator", "": "no GPU runtime"}.get(label, label)
    found = f"{subject} is loaded" + (f", from {hip.path}" if hip else "")
    if hip and not stack.version:
        found += ", and no file of that installation names its ROCm release"
    if expect_rocm is None:
        if hip and not stack.version:
            return CheckResult(name, "warning", found, "name the column yourself with --label")
        return CheckResult(name, "ok", found) if label else None
    expected = rocm.parse_version(expect_rocm)
    if hip and stack.version and rocm.meets(stack.version, expected):
        return CheckResult(name, "ok", f"{found}, as expected")
    if hip and stack.version:
        fix = _LOAD_ONE.format(expected)
    elif hip:
        fix = "leave out --expect-rocm, and name the column with --label"
    else:
        fix = "use --backend hip on a node with that ROCm, or leave out --expect-rocm"
    return CheckResult(name, "fatal", f"ROCm {expected} was expected, but {found}", fix)


def one_hip_runtime() -> CheckResult | None:
    name, files = "one HIP runtime", libraries.loaded("libamdhip64")
    if len(files) < 2:
        return CheckResult(name, "ok", "one is loaded") if files else None
    found = f"{len(files)} HIP runtimes are loaded, and neither knows the other's memory: "
    return CheckResult(name, "fatal", found + " and ".join(files), _LOAD_ONE.format("VERSION"))


def mpi_library() -> CheckResult | None:
    if not (version := mpi.version()):
        return None
    origin = f"the {wheel} wheel" if (wheel := mpi.wheel()) else mpi.path()
    found = f"{version}, from {origin}"
    return shadowed_mpi() or _other_cray_mpich(found) or CheckResult("MPI library", "ok", found)


def _other_cray_mpich(found: str) -> CheckResult | None:
    """Where the module's folder lacks the file that mpi4py links, the loader takes the default."""
    if not mpi.is_cray():
        return None
    number = mpi.version().split()[-1]
    for module in environment.modules():
        named = re.match(r"cray-mpich/(\d+\.\d+\.\d+)", module)
        if named and not f"{number}.".startswith(f"{named[1]}."):
            return CheckResult(
                "MPI library",
                "warning",
                f"the module is {module}, but the library is {found}",
                "load the PrgEnv that mpi4py was built with, and put $CRAY_LD_LIBRARY_PATH "
                "first in LD_LIBRARY_PATH",
            )
    return None


def shadowed_mpi() -> CheckResult | None:
    modules = [each for each in environment.modules() if _MPI_MODULE.search(each.rsplit("/", 1)[0])]
    if not (modules and (wheel := mpi.wheel())):
        return None
    return CheckResult(
        "MPI library",
        "fatal",
        f"the {wheel} wheel's MPI is loaded in place of the site's ({', '.join(modules)})",
        f"pip uninstall {wheel}; "
        'MPICC="cc -shared" pip install --force-reinstall --no-binary=mpi4py mpi4py',
    )


def missing_gtl() -> CheckResult | None:
    if not (mpi.cray_switch_on() and mpi.is_cray()) or mpi.gtl():
        return None
    return CheckResult(
        "Cray GTL",
        "fatal",
        f"{mpi.CRAY_SWITCH} is on, but Cray's GPU library is not loaded, so MPI_Init would abort",
        f"{_preload('hip')} ({mpi.GTL['cuda']}.so for NVIDIA GPUs)",
    )


def _preload(api: str) -> str:
    export = f"export LD_PRELOAD=$CRAY_MPICH_ROOTDIR/gtl/lib/{mpi.GTL[api]}.so"
    if os.environ.get("CRAY_MPICH_ROOTDIR"):
        return export
    return f"load a PrgEnv and cray-mpich, which sets CRAY_MPICH_ROOTDIR; {export}"


def gtl(stack: Stack) -> CheckResult | None:
    if not (files := mpi.gtl("hip")):
        return missing_gtl()
    built_for = libraries.linked_major(files[0], "libamdhip64")
    ours = int(hip.version.partition(".")[0]) if (hip := stack.components.get("HIP")) else None
    if not (built_for and ours) or built_for == ours:
        return CheckResult("Cray GTL", "ok", f"{files[0]} is loaded")
    return CheckResult(
        "Cray GTL",
        "fatal",
        f"{files[0]} is built for HIP {built_for}, but the runtime is HIP {ours}",
        f"module load a cpe and cray-mpich made for HIP {ours}, or a ROCm with HIP {built_for}",
    )


def gpu_support(runtime: Runtime, told: bool | None) -> CheckResult:
    name, api = "GPU-aware MPI", runtime.api
    if told is not None:
        return CheckResult(name, "ok", f"{'on' if told else 'off'}, as --device-mpi says")
    if mpi.gpu_aware(api):
        return CheckResult(name, "ok", "MPI says that it takes device pointers")
    if runtime.binding.simulated and not mpi.is_cray():
        return CheckResult(name, "ok", "not needed: simulated device memory is host memory")
    if mpi.is_cray():
        steps = [] if mpi.gtl(api) else [_preload(api)]
        fix = "; ".join([f"export {mpi.CRAY_SWITCH}=1", *steps])
    else:
        fix = f"load an MPI built for {api.upper()}"
        if mpi.version().startswith("MPICH"):
            fix += ", and export MPIR_CVAR_ENABLE_GPU=1"
        elif mpi.version().startswith("Open MPI") and api == "cuda":
            fix += ", and export OMPI_MCA_opal_cuda_support=1"
        fix += "; if this one takes device pointers though it does not say so, add --device-mpi all"
    found = "MPI's GPU support is off, so the tests that give it device memory are skipped"
    return CheckResult(name, "warning", found, fix)


def same_stack(stack: Stack, first: Stack) -> CheckResult:
    if not (found := differences(_with_paths(first), _with_paths(stack))):
        return CheckResult("same stack", "ok", "all ranks loaded the same software stack")
    shown = "; ".join(found[:3]) + (f"; and {len(found) - 3} more" if found[3:] else "")
    fix = (
        "load the same modules for all ranks (srun --export=ALL), or exclude the node that differs"
    )
    return CheckResult(
        "same stack", "fatal", f"the software stack differs from rank 0's: {shown}", fix
    )


def _with_paths(stack: Stack) -> Facets:
    """Within one job, another copy of a library is an error even if its version is the same."""
    paths = {Facet(SETTING, f"{name} from"): it.path for name, it in stack.components.items()}
    return stack_facets(stack) | {facet: path for facet, path in paths.items() if path}
