"""Each number that the kit passes to a vendor's library, against the vendor's own."""

import json
from contextlib import nullcontext
from ctypes import sizeof
from pathlib import Path
from unittest.mock import patch

import pytest
from launch import python

from coherence.gpu import binding, blaslt, load, native, rccl, runtime
from coherence.gpu.sim.status import ERRORS


def copy_kind(dst, src):
    return load("sim").direction(dst, src)


def shared():
    """What both vendors call by one name, less the prefix."""
    return {
        "ErrorNotReady": binding.NOT_READY,
        "ErrorPeerAccessAlreadyEnabled": binding.PEER_ALREADY_ENABLED,
        "ErrorPeerAccessNotEnabled": binding.PEER_NOT_ENABLED,
        "StreamNonBlocking": runtime.NON_BLOCKING,
        "StreamPerThread": load("sim").queue("per_thread").handle,
        "EventDisableTiming": runtime.NO_TIMING,
        "EventInterprocess": runtime.INTERPROCESS,
        "StreamCaptureModeThreadLocal": runtime.CAPTURE_THREAD_LOCAL,
        "MemAttachGlobal": runtime.ATTACH_GLOBAL,
        "MemPoolAttrReleaseThreshold": native.RELEASE_THRESHOLD,
        "IpcMemLazyEnablePeerAccess": native.LAZY_PEER_ACCESS,
        "MemcpyHostToHost": copy_kind("pinned", "pageable"),
        "MemcpyHostToDevice": copy_kind("device", "registered"),
        "MemcpyDeviceToHost": copy_kind("noncoherent", "pool"),
        "MemcpyDeviceToDevice": copy_kind("fine", "uncached"),
        "MemcpyDefault": copy_kind("managed", "pinned"),
    }


def hip_numbers():
    memory, releases = binding.HIP_MEMORY, binding.HIP_RELEASES
    return {f"hip{name}": value for name, value in shared().items()} | {
        **{name: number for number, name in ERRORS.items()},
        "hipDeviceMallocFinegrained": memory["fine"],
        "hipDeviceMallocUncached": memory["uncached"],
        "hipHostMallocCoherent": memory["pinned"],
        "hipHostMallocNonCoherent": memory["noncoherent"],
        "hipEventDefault": releases["default"],
        "hipEventReleaseToSystem": releases["system"],
        "hipEventReleaseToDevice": releases["device"],
        "hipEventDisableSystemFence": releases["none"],
        "hipHostRegisterPortable | hipHostRegisterMapped": runtime.PORTABLE_AND_MAPPED,
        "sizeof(hipIpcMemHandle_t)": sizeof(native.IpcHandle),
        "sizeof(hipIpcEventHandle_t)": sizeof(native.IpcHandle),
        **{name: number for number, name in rccl.ERRORS.items()},
        "ncclUint8": rccl.UINT8,
        "ncclUint32": rccl.UINT32,
        "ncclSum": rccl.SUM,
        "sizeof(ncclUniqueId)": sizeof(rccl.UniqueId),
        # As Hip.arch reads the properties.
        "sizeof(hipDeviceProp_t) <= 1 << 14": 1,
        "offsetof(hipDeviceProp_t, name) + sizeof(hipDeviceProp_t::name)": 256,
    }


# The first two are newer than 5.2. The last changed with 6.0, as the stand-in checks.
LATER = ["hipDeviceMallocUncached", "hipEventDisableSystemFence", "hipIpcMemLazyEnablePeerAccess"]


@pytest.mark.parametrize(("headers", "later"), [("7.1", []), ("5.2", LATER)])
def test_hip_s_numbers_are_those_of_amd_s_headers(rocm, tmp_path, headers, later):
    ours = {name: value for name, value in hip_numbers().items() if name not in later}
    prints = "".join(f'printf("%ld\\n", (long)({name}));\n' for name in ours)
    source = f"#include <cstddef>\n#include <cstdio>\nint main() {{\n{prints}}}"
    rocm.cxx(
        headers,
        "-include",
        rocm.built(headers) / "lib/rccl.h",  # which includes HIP's
        "-xc++",
        "-",
        "-o",
        tmp_path / "numbers",
        input=source,
    )
    assert ours == dict(zip(ours, map(int, rocm.run(tmp_path / "numbers").split()), strict=True))


def test_cuda_s_numbers_are_those_of_nvidia_s_bindings():
    cuda = pytest.importorskip("cuda.bindings.runtime")
    from coherence.gpu.cuda import Cuda

    spaces = cuda, cuda.cudaError_t, cuda.cudaMemcpyKind, cuda.cudaMemPoolAttr
    spaces += (cuda.cudaStreamCaptureMode,)
    theirs = {
        name: int(getattr(space, f"cuda{name}"))
        for name in shared()
        for space in spaces
        if hasattr(space, f"cuda{name}")
    }
    assert shared() == theirs
    assert (
        cuda.cudaHostRegisterPortable | cuda.cudaHostRegisterMapped == runtime.PORTABLE_AND_MAPPED
    )
    assert cuda.cudaHostAllocPortable | cuda.cudaHostAllocMapped == Cuda().memory_flags["pinned"]
    assert sizeof(native.IpcHandle) == cuda.CUDA_IPC_HANDLE_SIZE


def test_the_calls_by_ctypes_are_in_nvidia_s_driver_api():
    driver = pytest.importorskip("cuda.bindings.driver")
    from coherence.gpu.cuda import Cuda

    mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
    assert mode == runtime.CAPTURE_THREAD_LOCAL
    with patch("ctypes.CDLL"):
        symbols = Cuda()._native.names
    # The bindings hold the name of each symbol that they may look up.
    internals = Path(driver.__file__).parent.glob("_*/*driver*.so")
    known = b"".join(path.read_bytes() for path in internals)
    for name in *native.WORD_CALLS, "StreamEndCapture":
        assert symbols.get(name, f"cu{name}").encode() + b"\0" in known


@pytest.mark.parametrize(("version", "refused"), [("12.8.0", True), ("12.9.1", False)])
def test_a_cuda_bindings_that_holds_the_gil_is_refused_host_functions(version, refused):
    cuda = pytest.importorskip("coherence.gpu.cuda")
    outcome = pytest.raises(binding.GpuError, match=version) if refused else nullcontext()
    with patch.object(cuda, "__version__", version), outcome:
        cuda.Cuda().without_gil("EventSynchronize")


@pytest.mark.parametrize(("wheel", "major"), [("6.2", 6), ("7.2", 7), ("newest", 7)])
def test_hipblaslt_s_types_are_those_of_each_hip_python(rocm, monkeypatch, wheel, major):
    """The stand-in library checks the calls and the attributes."""
    program = (
        "from hip import hip, hipblas; print([hip.hipDataType.HIP_R_32F.value, "
        "hipblas.hipblasComputeType_t.HIPBLAS_COMPUTE_32F.value])"
    )
    monkeypatch.setattr(blaslt, "amd_library", lambda stem, beside: None)
    ours = blaslt.hipblaslt(rocm.libraries, major)
    theirs = json.loads(python("-c", program, env=rocm.real(wheel)).stdout)
    assert [ours.float32, ours.compute32] == theirs
