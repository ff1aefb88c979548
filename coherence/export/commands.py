"""The header lines that say how to build and run a reproducer, also on a Cray."""

from collections.abc import Iterator
from dataclasses import dataclass

from coherence.program import Listing
from coherence.program.effects import Op

ANY_MPI = '-I"$MPI_HOME/include" -L"$MPI_HOME/lib" -lmpi'
# As in OLCF's Frontier guide, "GPU-Aware MPI". GTL is the library that takes device pointers.
CRAY_MPI = '-I"$MPICH_DIR/include" -L"$MPICH_DIR/lib" -lmpi $CRAY_XPMEM_POST_LINK_OPTS -lxpmem'
CRAY_GTL = {
    "hip": "$PE_MPICH_GTL_DIR_amd_{arch} $PE_MPICH_GTL_LIBS_amd_{arch}",
    "cuda": '-L"$CRAY_MPICH_ROOTDIR/gtl/lib" -lmpi_gtl_cuda',
}
# Without the path, a program loads the system's default MPI whatever the modules say.
CRAY_SETTINGS = "MPICH_GPU_SUPPORT_ENABLED=1 LD_LIBRARY_PATH=$CRAY_LD_LIBRARY_PATH:$LD_LIBRARY_PATH"


@dataclass(frozen=True)
class Machine:
    arch: str = "gfx90a"  # only hipcc needs it; nvcc detects the GPU
    network: bool = False  # the two ranks are on two nodes


def libraries(listing: Listing, api: str) -> list[str]:
    needed = []
    if listing.calling("set_bias"):
        needed.append("hipblaslt" if api == "hip" else "cublasLt")
    if listing.calling("load_module"):
        needed += ["hiprtc"] if api == "hip" else ["nvrtc", "cuda"]
    if any(listing.doing({Op.RCCL})):
        needed.append("rccl" if api == "hip" else "nccl")
    return needed


@dataclass(frozen=True)
class Commands:
    listing: Listing
    api: str
    machine: Machine
    plain: bool = False

    def how_to_build(self) -> Iterator[str]:
        yield f"// Build: {self._build(ANY_MPI)}"
        if self.listing.calling("set_bias") and self.api == "hip":
            yield "//        The hipBLASLt calls need ROCm 6.0 or later."
        if self.listing.calling("host_function") and self.api == "hip":
            yield "//        hipLaunchHostFunc needs HIP 5.3 or later."

    @property
    def run(self) -> str:
        return "mpiexec -n 2 ./repro" if self.listing.uses_mpi else "./repro"

    def on_a_cray(self) -> Iterator[str]:
        """A Cray has no $MPI_HOME, and usually no mpiexec."""
        gpus = self.listing.devices[-1] + 1
        if not self.listing.uses_mpi:
            yield f"// Cray:  srun -N 1 -n 1 --gpus-per-node={gpus} ./repro"
            return
        gtl = CRAY_GTL[self.api].format(arch=self.machine.arch)
        build = self._build(f"{CRAY_MPI} {gtl}")
        nodes, gpus = (2, gpus) if self.machine.network else (1, max(gpus, 2))
        run = f"{CRAY_SETTINGS} srun -N {nodes} -n 2 --gpus-per-node={gpus} ./repro"
        if self.plain:  # one line, to keep the plain form short
            yield f"// Cray:  {build} && {run}"
            return
        toolkit = f"rocm and craype-accel-amd-{self.machine.arch}" if self.api == "hip" else "CUDA"
        yield f"// Cray:  {build}"
        yield f"//        {run}"
        yield f"//        First load the modules for cray-mpich, {toolkit}."

    def _build(self, mpi: str) -> str:
        listing = self.listing
        flags = [f"-l{name}" for name in libraries(listing, self.api)]
        if listing.uses_mpi and self.plain:  # the full form defines these macros itself
            flags.append("-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX")
        if listing.uses_mpi:
            flags.append(mpi)
        if any(step.thread for step in listing.steps):
            flags.append("-lpthread")
        hipcc = f"hipcc --offload-arch={self.machine.arch}"
        compiler = hipcc if self.api == "hip" else "nvcc -x cu -arch=native"
        return " ".join([compiler, "-std=c++17 -O2 repro.cpp -o repro", *flags])
