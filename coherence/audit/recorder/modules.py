"""Which libraries belong to MPI or to the GPU runtime. Python and C++ share these expressions."""


def _files(stems: str) -> str:
    """Matches whole names, so an application's libmpi_halo.so does not match. Wheels add a hash."""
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
# hipBLASLt and cuBLASLt are not listed. hipBLASLt's C++ interface and the functions that cuBLAS
# calls in cuBLASLt have no wrappers, so their launches must be recorded.
# NVIDIA's compiler libraries are listed: they open the driver only for its cache.
_RUNTIME = """
    libamdhip64 libhsa(kmt|-.*) librccl(-.*)? librocprof.* libroctracer.* librocjitsu.*
    libgomp-plugin-.* libomptarget.* libLLVMOffload
    libcuda(rt)? libnccl(-.*)? libcupti libnvidia-.* libnvrtc.* libnvJitLink
"""
# NVIDIA's libraries, each by the start of its functions' names. Its file is "lib" and that name.
# Their work is traced at the driver, but their variables, locks and polls are their own affair.
CUDA_LIBRARIES = ("cublas", "cufft", "cusparse", "cusolver", "curand", "cudnn", "cutensor", "npp")
MPI = _files(_MPI)
# GPU calls from these libraries are not the application's, so their waits order nothing.
INTERNAL = _files(_MPI + _UNDER_MPI + _RUNTIME)
