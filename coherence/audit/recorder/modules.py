"""Which libraries belong to MPI or to the GPU runtime. Python and C++ share these expressions."""


def _files(stems: str) -> str:
    """A whole name, so that an application's libmpi_halo.so is its own. A wheel adds a digest."""
    return f"^({'|'.join(stems.split())})([-.][0-9a-f]+)*[.]so"


_MPI = """
    libmpi libmpi(ch|chcxx|chfort|chf90|fort|cxx)(_.*)?
    libmpi_(cray|gnu|amd|aocc|intel|nvidia|nvhpc|abi|cxx|java|mt|dbg|ilp64)(_[0-9]+)?
    libmpi_(mpifh|usempi.*|ibm(_mpifh|_usempi.*)?|gtl_.*|shm_heap_proxy)
"""
_UNDER_MPI = """
    libopen-(pal|rte) libmca_.* mca_.* libpmi[2x]? libfabric lib.*-fi libhcoll libgdrapi
    libuc[cmpst](_.*)? libxpmem libcxi(utils)? libpsm(2|_infinipath) libibverbs libmlx5.* libyaksa
    libhwloc hwloc_.*
"""
# hipBLASLt is not among them: its C++ interface has no wrapper, so its launches must count.
# NVIDIA's compilers open the driver for its cache, and run nothing.
_RUNTIME = """
    libamdhip64 libhsa(kmt|-.*) librccl(-.*)? librocprof.* libroctracer.* librocjitsu.*
    libcuda(rt)? libnccl(-.*)? libcublasLt libcupti libnvidia-.* libnvrtc.* libnvJitLink
"""
MPI = _files(_MPI)
# Their GPU calls, and their waits above all, are not the application's.
INTERNAL = _files(_MPI + _UNDER_MPI + _RUNTIME)
