"""The variables and modules that affect behaviour, and stay the same from launch to launch."""

import os
import re

from coherence.results.facets import is_volatile
from coherence.results.variables import SECRET, stored_value, stored_values

SWEPT = "COHERENCE_SWEPT"  # names the variables whose values tell a sweep's columns apart
PREFIXES = (
    *("HIP_", "HSA_", "AMD_", "GPU_", "ROC_", "ROCR_", "ROCM_", "DEBUG_CLR_", "DEBUG_HIP_"),
    *("CUDA_", "MPICH_", "MPIR_CVAR_", "GTL_", "FI_", "UCX_", "OMPI_MCA_", "NCCL_", "RCCL_"),
    *("MV2_USE_", "MVP_ENABLE_", "I_MPI_OFFLOAD"),
)
# Set by a launcher or a binding wrapper for one job, one node or one rank.
_PER_LAUNCH = re.compile(
    r"OMPI_MCA_(orte|prte|ess|pmix|plm|ras|rmaps|hwloc|schizo|oob|routed)(_.*)?"
    r"|OMPI_MCA_(PREFIXES|num_\w+|initial_\w+|cpu_type|mpi_oversubscribe|shmem_RUNTIME_\w+)"
    r"|FI_CXI_(HW)?COLL_.*|UCX_NET_DEVICES|FI_CXI_DEVICE_NAME|GPU_(ID|INDEX|UUIDS?)"
    r"|NCCL_(HOSTID|COMM_ID)"
    r"|.*_(HOST(NAME)?|URI|URL|UUID|PID|DIRECTORY|TMPDIR|FILE|STEP_?ID)",
    re.IGNORECASE,
)
_NAMES_A_RUNTIME = re.compile(r"(?<![a-z])(rocm|hip|hsa|amd|cuda)[a-z]*[-/_a-z]*\d", re.I)


def _text(value: str) -> str:
    return os.fsencode(value).decode(errors="replace")


def names_a_runtime(module: str) -> bool:
    return bool(_NAMES_A_RUNTIME.search(module))


def is_recorded(name: str, value: str, simulated: bool) -> bool:
    private = stored_value(name, value) == SECRET
    versioned = re.search(r"_VER(SION)?(_|$)", name) or _NAMES_A_RUNTIME.search(value)
    per_launch = is_volatile(name) or _PER_LAUNCH.fullmatch(name)
    return name.startswith(PREFIXES) and not (private or per_launch or (simulated and versioned))


def variables(simulated: bool = False) -> dict[str, str]:
    return stored_values(_recorded(simulated), swept(simulated))


def swept(simulated: bool = False) -> list[str]:
    named = os.environ.get(SWEPT, "").replace(",", " ").split()
    return [name for name in _recorded(simulated) if name in named]


def _recorded(simulated: bool) -> dict[str, str]:
    kept = sorted(item for item in os.environ.items() if is_recorded(*item, simulated))
    return {_text(name): _text(value) for name, value in kept}


def modules(simulated: bool = False) -> list[str]:
    """A simulated run omits the modules of a GPU runtime, so that it shows no real version."""
    every = filter(None, _text(os.environ.get("LOADEDMODULES", "")).split(":"))
    return sorted({name for name in every if not (simulated and names_a_runtime(name))})
