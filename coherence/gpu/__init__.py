"""One runtime interface, with hip, cuda and sim behind it. It knows nothing of tests."""

import re
from collections.abc import Sequence

from coherence.errors import InputError, NotReady
from coherence.gpu.binding import Call, GpuError, Queue
from coherence.gpu.host import Scalar
from coherence.gpu.runtime import Binding, Block, Runtime

__all__ = ["BACKENDS", "Block", "Call", "GpuError", "Queue", "Runtime", "Scalar", "load"]

BACKENDS = ("hip", "cuda", "sim")
HINTS = {
    "hip": "load a ROCm module, and ask the scheduler for GPUs",
    "cuda": "it needs an NVIDIA driver, a GPU, and the `cuda` extra",
}


def load(backend: str | None, quirks: Sequence[str] = (), last_rank: bool = True) -> Runtime:
    """Loads the named back end. With no name it tries HIP and then CUDA, never the simulator.

    The simulator's single-rank faults affect the process for which `last_rank` is true.
    """
    if quirks and backend != "sim":
        raise InputError("quirks belong to the simulator; add --backend sim")
    failures = []
    for name in [backend] if backend else ["hip", "cuda"]:
        try:
            return Runtime(_binding(name, quirks, last_rank))
        except (ImportError, RuntimeError, OSError, ValueError, GpuError) as error:
            # hip-python puts bytes into its messages.
            message = re.sub(r"\bb'([^']*)'", r"\1", " ".join(str(error).split()))
            failures.append(f"  {name}: {message[:300]} ({HINTS[name]})")
    cause = "\n".join(["no GPU could be used.", *failures])
    raise NotReady(cause, fix="To try the kit without one, use the back end sim (--backend sim).")


def _binding(name: str, quirks: Sequence[str], last_rank: bool) -> Binding:
    if name == "hip":
        from coherence.gpu.hip import Hip

        return Hip()
    if name == "cuda":
        from coherence.gpu.cuda import Cuda

        return Cuda()
    from coherence.gpu.sim import Sim

    return Sim(quirks, last_rank)
